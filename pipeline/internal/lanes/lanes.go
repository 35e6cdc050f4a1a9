// Package lanes queues spans between a session's reader and the workers that apply them. Each lane has a queue and
// is a subscriber of a Watermill router. A lane receives its next batch only after the last was acknowledged, and a
// batch whose lane was BUSY is delivered again. The queues are bounded in bytes, so a slow sink slows the reader.
//
// The package knows nothing about sinks or plans: E is the type of an event, and T that of a batch's tag.
package lanes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// progressInterval is how often a lane commits when it has only its position to store.
	progressInterval = 500 * time.Millisecond
	// awaitedInterval applies instead while another lane has changes, for which a reader of the sink may be waiting.
	awaitedInterval = 50 * time.Millisecond
	// maxQueuedSteps lets one chunk be read while another is applied. More would only delay the changes.
	maxQueuedSteps = 2
	// stopGrace is how long attempts may continue after a stop or after another lane has failed.
	stopGrace = 5 * time.Second
)

// ErrAbandoned says that a lane stopped waiting while it was BUSY, so its batches are not applied.
var ErrAbandoned = errors.New("a lane is still held by another attempt")

// Config describes the lanes of one session.
type Config[E, T any] struct {
	Lanes int
	// MaxBytes bounds the memory of the spans that are queued or being applied. A larger span is queued alone.
	MaxBytes int
	// Scale, if set, returns a factor for MaxBytes and for the size of joined batches. It must not block.
	Scale func() int
	// LaneOf returns the lane that applies an event.
	LaneOf func(*E) int
	// MayHalt reports whether an event is likely to halt the stream.
	MayHalt func(E) bool
	// Handler, wrapped by Middleware, applies the batch that DeliveryOf finds in a message. The first middleware is the
	// outermost.
	Middleware []message.HandlerMiddleware
	Handler    func(lane int, msg *message.Message) error
	// Logger gets the router's messages, at the debug level or below.
	Logger *slog.Logger
	// Failed is called with a batch that has failed, before the lanes stop.
	Failed func(Batch[E, T], error)
}

// Lanes are the queues of one session. One goroutine puts spans into them, and calls Finish at the end.
type Lanes[E, T any] struct {
	config Config[E, T]
	// reading ends when no more spans are wanted: on a stop, or when a lane fails.
	reading     context.Context
	stopReading context.CancelFunc
	// waiting ends when BUSY lanes should stop retrying.
	waiting     context.Context
	stopWaiting context.CancelFunc
	// working is the context of the attempts. It ends stopGrace after reading, or as soon as the lease is lost.
	working     context.Context
	stopWorking context.CancelFunc
	stopped     chan struct{} // closed when the router has stopped
	freed       chan struct{} // signals that a batch is done

	mu        sync.Mutex
	queues    []queue[E, T]
	bytes     int  // of the spans that are not done
	steps     int  // that are not done
	flushing  bool // a batch that only moves the position is delivered at once
	closing   bool // a lane stops when its queue is empty
	abandoned bool
	failure   error
}

// Start starts the lanes. When ctx ends, running attempts get a few seconds to finish. When lease ends they get none.
func Start[E, T any](ctx, lease context.Context, config Config[E, T]) (*Lanes[E, T], error) {
	logger, stopLogging := newRouterLogger(config.Logger)
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return nil, fmt.Errorf("make the router: %w", err)
	}
	l := &Lanes[E, T]{config: config, queues: make([]queue[E, T], config.Lanes), stopped: make(chan struct{}), freed: make(chan struct{}, 1)}
	router.AddMiddleware(config.Middleware...)
	for lane := range l.queues {
		l.queues[lane].wake = make(chan struct{}, 1)
		name := "lane " + strconv.Itoa(lane)
		router.AddConsumerHandler(name, name, subscriber[E, T]{l, lane}, func(msg *message.Message) error { return config.Handler(lane, msg) })
	}
	l.reading, l.stopReading = context.WithCancel(ctx)
	l.waiting, l.stopWaiting = context.WithCancel(l.reading)
	l.working, l.stopWorking = context.WithCancel(lease)
	context.AfterFunc(l.reading, func() {
		_ = sleep.For(l.working, stopGrace) // returns early once the attempts have ended
		l.stopWorking()
	})
	go func() {
		defer close(l.stopped)
		defer stopLogging()
		// The router stops by itself when every subscription has closed, which is after the last attempt has ended.
		// Its Close method would not wait for the attempts.
		if err := router.Run(context.WithoutCancel(ctx)); err != nil {
			l.fail(err)
		}
	}()
	return l, nil
}

func (l *Lanes[E, T]) scale() int {
	if l.config.Scale == nil {
		return 1
	}
	return l.config.Scale()
}

// Reading returns a context that ends when the lanes want no more spans.
func (l *Lanes[E, T]) Reading() context.Context { return l.reading }

// Put divides a span among the lanes, once there is room for it. Every lane gets a batch, even an empty one, because
// the mark cannot move until all lanes have.
func (l *Lanes[E, T]) Put(ctx context.Context, span Batch[E, T]) error {
	if len(l.queues) == 1 {
		return l.put(ctx, span, []Batch[E, T]{span})
	}
	batches := slices.Repeat([]Batch[E, T]{{After: span.After, End: span.End, Tag: span.Tag, MaxEvents: span.MaxEvents}}, len(l.queues))
	for i := range span.Events {
		b := &batches[l.config.LaneOf(&span.Events[i])]
		b.Events = append(b.Events, span.Events[i])
	}
	return l.put(ctx, span, batches)
}

// PutStep queues a span that must be applied in an attempt of its own. There must be only one lane.
func (l *Lanes[E, T]) PutStep(ctx context.Context, span Batch[E, T]) error {
	if err := l.await(ctx, func() bool { return l.steps < maxQueuedSteps }); err != nil {
		return err
	}
	l.update(func() { l.steps++ })
	span.step, span.Partial = true, false
	return l.put(ctx, span, []Batch[E, T]{span})
}

func (l *Lanes[E, T]) put(ctx context.Context, span Batch[E, T], batches []Batch[E, T]) error {
	if len(span.Events) > 0 {
		if err := l.await(ctx, func() bool { return l.bytes == 0 || l.bytes+span.Bytes <= l.scale()*l.config.MaxBytes }); err != nil {
			return err
		}
	}
	l.update(func() {
		memory := &reservation{bytes: span.Bytes}
		for lane, b := range batches {
			b.Bytes = 0
			if len(b.Events) > 0 {
				b.Bytes, b.reservations = span.Bytes/len(span.Events)*len(b.Events), []*reservation{memory}
				memory.batches++
			}
			q := &l.queues[lane]
			q.push(b)
			q.awaited = q.awaited || len(span.Events) > 0
		}
		if memory.batches > 0 {
			l.bytes += memory.bytes
		}
	})
	return nil
}

// PutBarrier applies a span after everything before it and before everything after it. Lane 0 commits its events,
// and only then do the other lanes move past it.
func (l *Lanes[E, T]) PutBarrier(ctx context.Context, span Batch[E, T]) error {
	if err := l.Drain(ctx); err != nil {
		return err
	}
	l.update(func() {
		l.queues[0].push(Batch[E, T]{After: span.After, End: span.End, Tag: span.Tag, Events: span.Events})
	})
	if err := l.Drain(ctx); err != nil {
		return err
	}
	l.update(func() {
		for lane := 1; lane < len(l.queues); lane++ {
			l.queues[lane].push(Batch[E, T]{After: span.After, End: span.End, Tag: span.Tag})
		}
	})
	return l.Drain(ctx)
}

// Drain waits until everything that is queued has been applied.
func (l *Lanes[E, T]) Drain(ctx context.Context) error {
	l.update(func() { l.flushing = true })
	defer l.update(func() { l.flushing = false })
	return l.await(ctx, func() bool {
		return !slices.ContainsFunc(l.queues, func(q queue[E, T]) bool { return !q.idle() })
	})
}

// Finish lets the lanes apply what is queued, and returns when no attempt is running. It returns nil only if no lane
// has failed or was abandoned. Unless waitIfBusy is set, a BUSY lane is abandoned.
func (l *Lanes[E, T]) Finish(waitIfBusy bool) error {
	if !waitIfBusy {
		l.stopWaiting()
	}
	l.update(func() { l.flushing, l.closing = true, true })
	<-l.stopped
	l.stopWorking()
	l.stopReading()
	if l.failure == nil && l.abandoned {
		return ErrAbandoned
	}
	return l.failure
}

// next waits for a lane's next batch. It reports false when the lane should stop. Unless urgent is set, a batch that
// only moves the position is held back for a while, to save commits. If commits are costly, so is a backlog until it
// fills half of the queue. The reader fills the other half while that is applied.
func (l *Lanes[E, T]) next(lane int, urgent bool) (Batch[E, T], bool) {
	q := &l.queues[lane]
	progressTimer, awaitedTimer, awaitedDue := time.After(progressInterval), time.After(awaitedInterval), false
	for {
		l.mu.Lock()
		stop := l.failure != nil || (l.closing && len(q.batches) == 0)
		scale := l.scale()
		canWait := (q.onlyProgress() && (!awaitedDue || !q.awaited)) || (scale > 1 && q.isFilling(scale*l.config.MaxBytes/2))
		if !stop && len(q.batches) > 0 && (urgent || l.flushing || !canWait) {
			defer l.mu.Unlock()
			return q.take(l.config.MayHalt, scale), true
		}
		l.mu.Unlock()
		if stop {
			return Batch[E, T]{}, false
		}
		select {
		case <-q.wake:
		case <-awaitedTimer:
			awaitedDue = true
		case <-progressTimer:
			urgent = true
		}
	}
}

// done records that a lane's batch is applied.
func (l *Lanes[E, T]) done(lane int, b Batch[E, T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queues[lane].working = false
	if b.step {
		l.steps--
	}
	l.free(b)
}

// free returns a batch's memory to the reader. The caller holds the lock.
func (l *Lanes[E, T]) free(b Batch[E, T]) {
	for _, memory := range b.reservations {
		memory.batches--
		if memory.batches == 0 {
			l.bytes -= memory.bytes
		}
	}
	signal(l.freed)
}

// fail stops the session. Only the first error is kept, since it may have caused the others.
func (l *Lanes[E, T]) fail(err error) {
	l.update(func() { l.failure = cmp.Or(l.failure, err) })
	l.stopReading()
}

// update makes a change under the lock, and wakes the lanes.
func (l *Lanes[E, T]) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	for i := range l.queues {
		signal(l.queues[i].wake)
	}
}

// await waits until a condition, which is evaluated under the lock, becomes true because batches are done.
func (l *Lanes[E, T]) await(ctx context.Context, condition func() bool) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		ok := condition()
		l.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-l.freed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
