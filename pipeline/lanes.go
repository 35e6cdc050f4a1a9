package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// maxQueuedBytes bounds the spans that are read and not yet applied. A larger span goes alone.
	maxQueuedBytes = 8 << 20
	// progressInterval is how often a lane commits when it has only its position to store.
	progressInterval = 500 * time.Millisecond
	// awaitedInterval takes its place while another lane has changes, for which a reader may be waiting.
	awaitedInterval = 50 * time.Millisecond
	// maxQueuedSteps lets one chunk be read while another is applied. More would only delay the changes.
	maxQueuedSteps = 2
	// stopGrace is how long attempts get to finish after a stop or another lane's failure.
	stopGrace = 5 * time.Second
)

// errAbandoned says that a lane stopped waiting for a held claim. Its parts are not done.
var errAbandoned = errors.New("a lane is still held by another attempt")

// lanes holds the queues between one session's reader and its router.
type lanes struct {
	// reading ends when no more spans are wanted: on a stop, or when a lane fails.
	reading     context.Context
	stopReading context.CancelFunc
	// waiting ends when a held claim is no longer waited for.
	waiting     context.Context
	stopWaiting context.CancelFunc
	// working is the attempts' context. It ends stopGrace after reading, or with the lease.
	working     context.Context
	stopWorking context.CancelFunc
	room        int
	routed      chan struct{} // closed when the router has stopped
	changed     chan struct{} // wakes the dispatcher

	mu      sync.Mutex
	queues  []queue
	rules   *rules // of the parts that are queued next
	bytes   int
	steps   int
	hurry   bool // progress is not held back
	closing bool // a lane stops when its queue is empty
	failure error
	gaveUp  bool
}

func startLanes(ctx context.Context, t *term, ledger checkpoint.Ledger, first *rules) (*lanes, error) {
	l := &lanes{room: t.room, rules: first, queues: make([]queue, len(ledger)), routed: make(chan struct{}), changed: make(chan struct{}, 1)}
	for i := range l.queues {
		l.queues[i].wake = make(chan struct{}, 1)
	}
	router, err := newRouter(t, l, ledger.Waived())
	if err != nil {
		return nil, err
	}
	l.reading, l.stopReading = context.WithCancel(ctx)
	l.waiting, l.stopWaiting = context.WithCancel(l.reading)
	l.working, l.stopWorking = context.WithCancel(t.alive)
	context.AfterFunc(l.reading, func() {
		_ = sleep.For(l.working, stopGrace) // ends early if the work does
		l.stopWorking()
	})
	go func() {
		defer close(l.routed)
		// The router stops when every subscription has, and that is after its last attempt has ended.
		// Its own Close would not wait for them.
		if err := router.Run(context.WithoutCancel(ctx)); err != nil {
			l.fail(err)
		}
	}()
	return l, nil
}

// put queues a span once there is room for it, which is how a slow sink slows the reader.
func (l *lanes) put(ctx context.Context, after checkpoint.Position, span Span) error {
	return l.putParts(ctx, span, share(after, span, len(l.queues)))
}

// putStep queues a span that changes the plan. Those after it come under the next rules.
func (l *lanes) putStep(ctx context.Context, after checkpoint.Position, span Span, s *step, next *rules) error {
	err := l.await(ctx, func() bool { return l.steps < maxQueuedSteps })
	if err == nil {
		l.update(func() { l.steps++ })
		err = l.putParts(ctx, span, []part{{after: after, end: span.Checkpoint, events: span.Events, step: s}})
	}
	l.rules = next
	return err
}

func (l *lanes) putParts(ctx context.Context, span Span, parts []part) error {
	if len(span.Events) > 0 {
		if err := l.await(ctx, func() bool { return l.bytes == 0 || l.bytes+span.Bytes <= l.room }); err != nil {
			return err
		}
	}
	l.update(func() {
		lent := &loan{bytes: span.Bytes}
		for i, p := range parts {
			if len(p.events) > 0 {
				p.bytes = span.Bytes / len(span.Events) * len(p.events)
				p.loans = []*loan{lent}
				lent.parts++
			}
			l.push(i, p)
			l.queues[i].awaited = l.queues[i].awaited || len(span.Events) > 0
		}
		if lent.parts > 0 {
			l.bytes += lent.bytes
		}
	})
	return nil
}

// putBarrier applies a span after all before it and before all after it. Lane 0 commits its event,
// and only then do the others move past.
func (l *lanes) putBarrier(ctx context.Context, after checkpoint.Position, span Span) error {
	if err := l.drain(ctx); err != nil {
		return err
	}
	l.update(func() { l.push(0, part{after: after, end: span.Checkpoint, events: span.Events}) })
	if err := l.drain(ctx); err != nil {
		return err
	}
	l.update(func() {
		for i := 1; i < len(l.queues); i++ {
			l.push(i, part{after: after, end: span.Checkpoint})
		}
	})
	return l.drain(ctx)
}

func (l *lanes) push(lane int, p part) {
	p.under = l.rules
	l.queues[lane].push(p)
}

func (l *lanes) drain(ctx context.Context) error {
	l.update(func() { l.hurry = true })
	defer l.update(func() { l.hurry = false })
	return l.await(ctx, func() bool {
		return !slices.ContainsFunc(l.queues, func(q queue) bool { return !q.idle() })
	})
}

// finish lets the lanes apply what is queued, and waits until no attempt is in flight. It returns nil
// only if everything was applied. Unless patient, it does not wait for a claim that is held.
func (l *lanes) finish(patient bool) error {
	if !patient {
		l.stopWaiting()
	}
	l.update(func() { l.hurry, l.closing = true, true })
	<-l.routed
	l.stopWorking()
	l.stopReading()
	if l.failure == nil && l.gaveUp {
		return errAbandoned
	}
	return l.failure
}

// next waits for a lane's next part. It reports false when the lane is to stop.
func (l *lanes) next(lane int) (part, bool) {
	q := &l.queues[lane]
	due, progressDue := time.After(progressInterval), false
	soon, soonDue := time.After(awaitedInterval), false
	for {
		l.mu.Lock()
		stop := l.failure != nil || (l.closing && len(q.parts) == 0)
		if !stop && len(q.parts) > 0 && (progressDue || (soonDue && q.awaited) || l.hurry || !q.onlyProgress()) {
			defer l.mu.Unlock()
			return q.take(), true
		}
		l.mu.Unlock()
		if stop {
			return part{}, false
		}
		select {
		case <-q.wake:
		case <-soon:
			soonDue = true
		case <-due:
			progressDue = true
		}
	}
}

// done records that a lane's part is applied.
func (l *lanes) done(lane int, p part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queues[lane].working = false
	if p.step != nil {
		l.steps--
	}
	l.free(p)
}

// free gives a part's memory back to the reader. The caller holds the lock.
func (l *lanes) free(p part) {
	for _, lent := range p.loans {
		lent.parts--
		if lent.parts == 0 {
			l.bytes -= lent.bytes
		}
	}
	signal(l.changed)
}

// abandon records that a lane has stopped with a part that is not done.
func (l *lanes) abandon() { l.update(func() { l.gaveUp = true }) }

// fail stops the session. Only the first error is kept, since it may have caused the others.
func (l *lanes) fail(err error) {
	l.update(func() {
		if l.failure == nil {
			l.failure = err
		}
	})
	l.stopReading()
}

// update makes a change that the lanes must see.
func (l *lanes) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	for i := range l.queues {
		signal(l.queues[i].wake)
	}
}

func (l *lanes) await(ctx context.Context, holds func() bool) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		ok := holds()
		l.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-l.changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
