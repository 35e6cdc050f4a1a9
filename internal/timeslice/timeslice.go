// Package timeslice reads a backlog with several cursors, and gives the same events in the same order as one cursor would.
//
// The caller reads the current cursor. While that is far behind the source's newest change, further cursors read ahead,
// each over a short slice of cluster time. A cursor has no end, so each reads a little way into the next slice.
//
// The next slice's cursor takes over only if it has the very event that was delivered last, and it goes on after that
// event. So every cursor that is opened is checked against another one, and no estimate of where a slice begins or ends
// can lose or repeat an event. A slice that fails this check is thrown away, and the current cursor reads on.
package timeslice

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// Reply is a cursor's answer to one read. R is the type that implements it.
type Reply[R any] interface {
	// Count returns the number of events, and Bytes the memory that they keep alive.
	Count() int
	Bytes() int
	// Event returns an event's time and its token. Tokens sort in the order of the stream.
	Event(i int) (at checkpoint.Time, token []byte)
	// From returns the reply without its first i events.
	From(i int) R
	// Closed reports whether the server has closed the cursor.
	Closed() bool
}

// Config says how to read a source whose cursors have the type C. Open, Read and Close are called concurrently.
type Config[C any, R Reply[R]] struct {
	// Cursors is how many may read at once. If it is 0, the number that reads fastest is found by trying.
	Cursors int
	// OpenEarly is for a source whose new cursors are slow to give their first event. It is the number of extra
	// slices that are opened before their turn to read. The Reader then skips a slice that has no event in time. With a
	// fixed number of cursors it first waits for one slice to take over, so that a short backlog uses them too.
	OpenEarly int
	// SliceEvents is how many events a slice should have.
	SliceEvents int
	// MaxBytes bounds the replies that wait for their turn. Each cursor may pass its share by one reply.
	MaxBytes int

	// Open returns a cursor that starts with the events at a time.
	Open func(ctx context.Context, at checkpoint.Time) (C, error)
	// Read returns up to size events. It must return in a bounded time, and with OpenEarly should wait a moment for one.
	Read  func(ctx context.Context, cursor C, size int) (R, error)
	Close func(ctx context.Context, cursor C)
	// Head returns the time of the source's newest change.
	Head func(ctx context.Context) (checkpoint.Time, error)

	// Joined counts the slices whose cursors have taken over.
	Joined *atomic.Int64
	Log    *slog.Logger
}

// Reader holds the current cursor and the slices after it. For each reply the caller calls Take, reads Cursor itself if
// that returned nothing, and then calls Delivered. Its methods must not be called concurrently.
type Reader[C any, R Reply[R]] struct {
	config  Config[C, R]
	current C
	// joined is the slice that the current cursor came from, until its replies have all been taken.
	joined *slice[C, R]
	later  []*slice[C, R] // in order
	// Until waitUntil, the Reader waits for a slice that has no event yet, even if Config.OpenEarly is set.
	waitUntil time.Time

	// lastTime and lastToken belong to the event that was delivered last.
	lastTime  checkpoint.Time
	lastToken []byte

	meter     meter
	tuner     tuner
	askedAt   time.Time // when Take was last called
	head      checkpoint.Time
	headAt    time.Time // when head was read
	retry     backoff.BackOff
	notBefore time.Time // after a failure, no slice is started until then

	// lifetime ends when the Reader is closed. Slices read under it, because they outlive the call that starts them.
	lifetime   context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	reading    atomic.Int64 // the slices that are being read, including discarded ones
}

// New returns a Reader that begins with an open cursor, and closes it in the end. It does no I/O.
func New[C any, R Reply[R]](ctx context.Context, config Config[C, R], first C) *Reader[C, R] {
	r := &Reader[C, R]{config: config, current: first, tuner: newTuner(config.Cursors, config.SliceEvents, config.OpenEarly), retry: sleep.NewBackOff()}
	if config.Cursors > 1 {
		r.waitUntil = time.Now().Add(2 * maxOpening)
	}
	r.lifetime, r.end = context.WithCancel(context.WithoutCancel(ctx))
	return r
}

// Cursor returns the current cursor. The caller may read it after Take has returned no reply, or while Pending is false.
// That read must have ended before the next call of Delivered or Close.
func (r *Reader[C, R]) Cursor() C { return r.current }

// Pending reports whether the next reply may be one that was read ahead.
func (r *Reader[C, R]) Pending() bool { return r.joined != nil || r.reachedNextSlice() }

func (r *Reader[C, R]) reachedNextSlice() bool {
	return len(r.later) > 0 && r.lastTime >= r.later[0].start
}

// Take returns the next reply if it was read ahead. Such a reply is never empty. An error is that of the current cursor.
func (r *Reader[C, R]) Take(ctx context.Context) (reply R, ok bool, err error) {
	r.askedAt = time.Now()
	for r.reachedNextSlice() {
		rest, joined, err := r.joinNext(ctx)
		if err != nil {
			return reply, false, err
		}
		if joined && rest.Count() > 0 {
			return rest, true, nil
		}
	}
	if r.joined == nil {
		return reply, false, nil
	}
	reply, ok, err = r.joined.next(ctx)
	if !ok && ctx.Err() == nil {
		r.joined = nil
	}
	return reply, ok, err
}

var errDisagree = errors.New("it lacks the event that the cursor before it gave last")

// joinNext makes the next slice's cursor the current one, if that has read the last event that was delivered. It then
// returns the rest of the reply with that event. Otherwise it discards the slice. It fails only if ctx ends.
func (r *Reader[C, R]) joinNext(ctx context.Context) (rest R, joined bool, err error) {
	next := r.later[0]
	next.proceed()
	rest, joined, failure := next.skipThrough(ctx, r.lastToken)
	if ctx.Err() != nil {
		return rest, false, ctx.Err()
	}
	r.later = r.later[1:]
	if joined {
		r.releaseCurrent()
		r.current, r.joined, r.waitUntil = next.cursor, next, time.Time{}
		r.config.Joined.Add(1)
		r.retry.Reset()
		return rest, true, nil
	}
	r.discard(next)
	if failure != nil {
		// If the cause lies with the source, the current cursor will meet it in its own place in the stream.
		r.config.Log.Debug("a cursor that was reading ahead is not used", "from", next.start, "error", failure)
		r.Stop()
		r.notBefore = time.Now().Add(r.retry.NextBackOff())
	}
	return rest, false, nil
}

// skipThrough takes the slice's replies up to the one with a token, and returns what follows the token in that reply.
// It returns neither that nor an error if the slice has stopped reading before the token.
func (s *slice[C, R]) skipThrough(ctx context.Context, token []byte) (rest R, found bool, err error) {
	for {
		reply, ok, err := s.next(ctx)
		if !ok || reply.Closed() {
			return rest, false, err
		}
		i, found := sort.Find(reply.Count(), func(i int) int {
			_, other := reply.Event(i)
			return bytes.Compare(token, other)
		})
		switch {
		case found:
			return reply.From(i + 1), true, nil
		case i < reply.Count():
			return rest, false, errDisagree
		}
	}
}

// Delivered tells the Reader of a reply, wherever it came from, and starts further slices if they are due.
func (r *Reader[C, R]) Delivered(ctx context.Context, reply R) {
	count := reply.Count()
	if count == 0 || r.config.Cursors == 1 {
		return
	}
	var token []byte
	r.lastTime, token = reply.Event(count - 1)
	r.lastToken = append(r.lastToken[:0], token...)
	r.meter.add(count, reply.Bytes(), r.config.SliceEvents/2, func(i int) checkpoint.Time {
		at, _ := reply.Event(i)
		return at
	})
	waits := r.config.OpenEarly == 0 || time.Now().Before(r.waitUntil)
	for !waits && r.reachedNextSlice() && len(r.later[0].replies) == 0 {
		r.discard(r.later[0])
		r.later = r.later[1:]
	}
	if !reply.Closed() {
		r.plan(ctx, count)
	}
	for _, s := range r.later[:min(len(r.later), r.tuner.cursors-1)] {
		s.proceed()
	}
}

// Stop discards the slices after the current cursor, for example because that has reached the source's newest change.
func (r *Reader[C, R]) Stop() {
	r.discardLater()
	r.tuner.restart()
}

func (r *Reader[C, R]) discardLater() {
	for _, s := range r.later {
		r.discard(s)
	}
	r.later = nil
}

// Close closes every cursor, and returns when nothing is running any more.
func (r *Reader[C, R]) Close() {
	r.end()
	r.Stop()
	r.releaseCurrent()
	r.background.Wait()
}

// releaseCurrent closes the current cursor in the background, once its slice has stopped reading it.
func (r *Reader[C, R]) releaseCurrent() {
	if r.joined != nil {
		r.discard(r.joined)
		r.joined = nil
		return
	}
	cursor := r.current
	r.background.Go(func() { r.config.Close(context.WithoutCancel(r.lifetime), cursor) })
}

// discard closes a slice's cursor in the background. A read under way may end first, since cancelling it would close its connection.
func (r *Reader[C, R]) discard(s *slice[C, R]) {
	s.discarded.Store(true)
	s.proceed()
	r.background.Go(func() {
		for range s.replies { //nolint:revive // the channel is closed when the slice has stopped reading
		}
		if s.opened {
			r.config.Close(context.WithoutCancel(r.lifetime), s.cursor)
		}
	})
}
