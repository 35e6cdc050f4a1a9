package server

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	// commandTimeout bounds the requests that scan nothing.
	commandTimeout = 20 * time.Second
	// A GrowingTimeout starts with these, and then doubles. Both let a stream go on within 30 seconds.
	firstTimeout, secondTimeout = 15 * time.Second, 25 * time.Second

	closeTimeout = time.Second // a cursor that is not killed times out on its server
)

// GrowingTimeout bounds requests that may rightly take long. To the client a slow request looks the same as a silent
// connection, and it must succeed in the end. So the timeout grows each time that it expires. The zero value is ready
// for use, and it is safe for concurrent use.
type GrowingTimeout struct {
	mu       sync.Mutex
	expiries int
	slow     bool // a request has taken longer than firstTimeout since the last call of Progressed
}

// Run calls f with a context that ends at the timeout.
func (t *GrowingTimeout) Run(ctx context.Context, f func(context.Context) error) error {
	t.mu.Lock()
	expiries := t.expiries
	t.mu.Unlock()
	limit, began := firstTimeout, time.Now()
	if expiries > 0 {
		limit = secondTimeout << (expiries - 1)
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := f(bounded)
	took := time.Since(began)

	t.mu.Lock()
	defer t.mu.Unlock()
	// The driver passes the deadline on to the server, less a round trip, so the error may come a little early.
	if !mongo.IsTimeout(err) || ctx.Err() != nil || took < limit/2 {
		t.slow = t.slow || took > firstTimeout
		return err
	}
	t.expiries = max(t.expiries, expiries+1)
	return fmt.Errorf("no reply in %s: %w", limit, err)
}

// Progressed says that the stream will not have to repeat the requests so far. Unless one of them needed the longer
// timeout, the next silent connection is noticed as soon as the first was.
func (t *GrowingTimeout) Progressed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.slow {
		t.expiries = 0
	}
	t.slow = false
}

// closeCursor kills a cursor, unless the server has closed it.
func closeCursor(ctx context.Context, cursor *mongo.Cursor) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_ = cursor.Close(ctx)
}

// decodeAll is Cursor.All, which after an error would kill the cursor without any timeout.
func decodeAll[Document any](ctx context.Context, cursor *mongo.Cursor) (all []Document, err error) {
	defer closeCursor(ctx, cursor)
	for cursor.Next(ctx) {
		var document Document
		if err := cursor.Decode(&document); err != nil {
			return nil, err
		}
		all = append(all, document)
	}
	return all, cursor.Err()
}

// askUntilAnswered calls ask, and again every second while no call has returned. It returns the first result.
//
// A firewall that has forgotten one idle connection has usually forgotten them all, and the driver tries each in turn.
// Each of these calls takes another one, and the driver closes those whose call is cancelled.
func askUntilAnswered[Reply any](ctx context.Context, ask func(context.Context) (Reply, error)) (Reply, error) {
	return firstAnswer(ctx, time.Second, math.MaxInt, ask)
}

// firstAnswer calls ask, and again after each delay in which no call has returned, up to a number of calls. It returns the
// first result, and cancels the other calls.
func firstAnswer[Reply any](ctx context.Context, delay time.Duration, calls int, ask func(context.Context) (Reply, error)) (Reply, error) {
	type result struct {
		reply Reply
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := make(chan result, 1)
	for n := 1; ; n++ {
		var again <-chan time.Time
		if n < calls {
			again = time.After(delay)
		}
		go func() {
			reply, err := ask(ctx)
			select {
			case first <- result{reply, err}:
			default:
			}
		}()
		select {
		case r := <-first:
			return r.reply, r.err
		case <-ctx.Done():
			r := <-first // its error says more than the context's
			return r.reply, r.err
		case <-again:
		}
	}
}
