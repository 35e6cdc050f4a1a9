package changestream

import (
	"context"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// getMore returns a function that requests the next reply. That function does not use the Reader, so any goroutine may call it.
func (r *Reader) getMore() func(context.Context) (server.Batch, error) {
	r.asked = r.cursors.Limit(r.batchSize)
	client, cursor, size, await, onTrial := r.client, r.cursors.Cursor(), r.asked, r.await, r.onTrial
	return func(ctx context.Context) (server.Batch, error) {
		if onTrial {
			ctx, cancel := context.WithTimeout(ctx, trialTimeout)
			defer cancel()
			return cursor.Next(ctx, size, await)
		}
		return nextReply(ctx, client, cursor, size, await)
	}
}

// nextReply sends a getMore with the usual timeout.
func nextReply(ctx context.Context, client *server.Client, cursor *server.Cursor, size int, await time.Duration) (reply server.Batch, err error) {
	err = client.Replies.Run(ctx, func(ctx context.Context) (err error) {
		reply, err = cursor.Next(ctx, size, await)
		return err
	})
	return reply, err
}

// receive returns the next reply, which may have been read ahead or prefetched.
func (r *Reader) receive(ctx context.Context) (server.Batch, error) {
	reply, readAhead, err := r.cursors.Take(ctx)
	if readAhead || err != nil {
		return reply, err
	}
	if wait := r.prefetched; wait != nil {
		r.prefetched = nil
		defer context.AfterFunc(ctx, r.cancelPrefetch)()
		return wait()
	}
	return r.getMore()(ctx)
}

// prefetch requests the next reply in the background. The request outlives the call that starts it.
func (r *Reader) prefetch(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	getMore := r.getMore()
	wait := sync.OnceValues(func() (server.Batch, error) {
		defer cancel()
		return getMore(ctx)
	})
	r.prefetched, r.cancelPrefetch = wait, cancel
	go wait() //nolint:errcheck // receive gets the same result
}
