package changestream

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// getMore is one request for a cursor's next reply.
type getMore struct {
	size           int
	await, timeout time.Duration
}

// prefetch is a getMore that the server works on while the previous reply is parsed, looked up and
// queued. Nothing else may use the cursor until it is done.
type prefetch struct {
	cancel context.CancelFunc
	done   chan struct{}
	reply  server.Batch
	err    error
}

func (r *Reader) getMore() getMore {
	if r.onTrial {
		return getMore{size: r.batchSize, await: r.await, timeout: trialTimeout}
	}
	return getMore{size: r.batchSize, await: r.await, timeout: replyTimeout << r.stream.tuning.timeouts}
}

// receive returns the cursor's next reply.
func (r *Reader) receive(ctx context.Context) (server.Batch, error) {
	p := r.prefetch
	if p == nil {
		return r.getMore().send(ctx, r.cursor)
	}
	r.prefetch = nil
	defer context.AfterFunc(ctx, p.cancel)()
	<-p.done
	return p.reply, p.err
}

func (g getMore) send(ctx context.Context, c *server.Cursor) (server.Batch, error) {
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	return c.Next(ctx, g.size, g.await)
}

func (g getMore) prefetch(ctx context.Context, c *server.Cursor) *prefetch {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // the request outlives the call that starts it
	p := &prefetch{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer cancel()
		p.reply, p.err = g.send(ctx, c)
	}()
	return p
}
