package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file runs users' middleware between the claim and the projectors. Nothing that a middleware does or returns is
// trusted. It gets a message of its own, which no lane waits for, and only the handler's own record of its result lets
// an attempt commit.

// WithMiddleware runs Watermill middleware around the projectors, after a lane is claimed and before it commits. The
// first is the outermost. Each message stands for one batch: its metadata, and its payload as a JSON object, have the
// names that begin with Metadata. Its context reaches the projectors.
//
// A batch commits only if the handler has succeeded, and the middleware then returns no error and has not nacked the
// message. An Ack has no effect. A call of the handler after a failure runs the projectors again in a new transaction,
// and a call after a success does nothing. Messages that a middleware returns are discarded.
func WithMiddleware(middleware ...message.HandlerMiddleware) Option {
	return func(s *runconfig.Settings[Status]) { s.Middleware = append(s.Middleware, middleware...) }
}

// These are the names in the metadata of the messages that middleware gets. No value comes from a document.
const (
	MetadataStream = "stream"
	MetadataLane   = "lane"
	// MetadataKind is "changes" for events from the stream, and the WalkMode for a chunk. It is "progress" for a batch with
	// no events, and "trial" for a part of a rejected batch that is tried, and rolled back, to find the bad event.
	MetadataKind = "kind"
	// MetadataEvents is the number of events that the projectors get.
	MetadataEvents = "events"
	// MetadataAfter and MetadataPosition are the positions at which the batch begins and ends.
	MetadataAfter    = "after"
	MetadataPosition = "position"
	// MetadataClusterTime is the source's time at the end of the batch.
	MetadataClusterTime = "cluster_time"
)

var (
	errHandlerNotCalled = errors.New("a middleware returned without calling its handler")
	errNacked           = errors.New("a middleware nacked the message")
	errCalledLate       = errors.New("the handler was called after its middleware had returned")
	errProjectorExited  = errors.New("the projector ended its goroutine")
)

func projectorFault(err error) error {
	return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: err}
}

func middlewareFault(err error) error {
	return &recovery.Fault{
		Cause: recovery.ProjectorFailed, Err: err,
		Remedy: "Check the middleware given to pipeline.WithMiddleware. Nothing was lost, and the batch is tried again",
	}
}

// projection is one pass of a batch through the middleware. A middleware may call the handler any number of times, at
// any time and from any goroutine.
type projection struct {
	// ctx is the attempt's context. It also ends if the middleware fails while the handler is still running.
	ctx     context.Context
	work    *work
	project func(context.Context) error

	mu     sync.Mutex // held while the handler runs
	called bool
	err    error // the result of the last call
	ended  bool  // the middleware has returned
}

type projectionKey struct{}

// runMiddleware sends a message through the middleware to the handler, which calls project. It returns nil only if
// project has succeeded in the attempt that is open now. The handler is not running when it returns.
func (a *applier) runMiddleware(ctx context.Context, w *work, msg *message.Message, project func(context.Context) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &projection{ctx: ctx, work: w, project: project}
	msg.SetContext(context.WithValue(ctx, projectionKey{}, p))
	w.messages = append(w.messages, msg)
	a.projections[w.delivery.Lane].Store(p)
	defer a.projections[w.delivery.Lane].Store(nil)

	middlewareErr := errors.New("it ended its goroutine")
	defer func() {
		panicked := recover()
		if middlewareErr != nil {
			cancel()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ended = true
		switch {
		case p.err != nil:
			err = p.err // This decides what the stream does, even if a middleware has hidden or replaced it.
		case panicked != nil:
			err = middlewareFault(a.notePanic("a middleware", panicked))
		case middlewareErr != nil:
			err = middlewareFault(fmt.Errorf("a middleware failed: %w", middlewareErr))
		case !p.called:
			err = middlewareFault(errHandlerNotCalled)
		case isNacked(msg):
			err = middlewareFault(errNacked)
		}
	}()
	_, middlewareErr = w.next(msg)
	return nil
}

// handle is the router's handler for a lane.
func (a *applier) handle(lane int, msg *message.Message) error {
	var p *projection
	ctx := context.Background()
	if msg != nil {
		ctx = msg.Context()
		p, _ = ctx.Value(projectionKey{}).(*projection)
	}
	if p == nil { // A middleware has replaced the message or its context.
		p = a.projections[lane].Load()
	}
	if p == nil {
		return errCalledLate
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.ended:
		return errCalledLate
	case p.called && (p.err == nil || !p.work.canRepeat()):
		return p.err
	case p.called:
		// The failed call may have written a part of the batch.
		if err := a.claimAgain(p.ctx, p.work); err != nil {
			return err
		}
	}
	p.called, p.err = true, projectorFault(errProjectorExited)
	defer func() {
		if value := recover(); value != nil {
			p.err = projectorFault(a.notePanic("the projector", value))
			panic(value) // A middleware may want to recover it.
		}
	}()
	p.err = p.projectWith(ctx)
	return p.err
}

// projectWith projects with the values and the deadline of a message's context. Whatever that context is, the
// projectors also stop with the attempt, and report their progress.
func (p *projection) projectWith(messageCtx context.Context) error {
	ctx, cancel := context.WithCancel(heartbeat.With(messageCtx, heartbeat.From(p.ctx)))
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	err := p.project(ctx)
	if err != nil && messageCtx.Err() != nil && p.ctx.Err() == nil {
		// The sink would take the end of the context for an outage, and a projector might mark it as permanent.
		return middlewareFault(fmt.Errorf("a middleware has stopped the projectors: %w", context.Cause(messageCtx)))
	}
	return err
}

// notePanic logs a panic with its stack, and returns it as an error. A deferred function must call it.
func (a *applier) notePanic(who string, value any) error {
	a.stream.log.Error(who+" panicked", "panic", value, "stack", string(debug.Stack()))
	return fmt.Errorf("%s panicked: %v", who, value)
}

func isNacked(msg *message.Message) bool {
	select {
	case <-msg.Nacked():
		return true
	default:
		return false
	}
}

// newMessage returns the message for some events of the delivery's batch.
func (a *applier) newMessage(w *work, kind string, events int) *message.Message {
	d := w.delivery
	metadata := message.Metadata{
		MetadataStream: a.stream.name, MetadataLane: strconv.Itoa(d.Lane), MetadataKind: kind, MetadataEvents: strconv.Itoa(events),
		MetadataAfter: redact.Position(d.Batch.After), MetadataPosition: redact.Position(d.Batch.End.Position),
		MetadataClusterTime: d.Batch.End.Time.String(),
	}
	payload, _ := json.Marshal(metadata) // a map of strings cannot fail
	msg := message.NewMessage(d.ID(), payload)
	msg.Metadata = metadata
	return msg
}

// kindOf returns the MetadataKind of a batch with these events.
func kindOf(events []Event) string {
	switch {
	case len(events) == 0:
		return "progress"
	case events[0].Walk == nil:
		return "changes"
	}
	return string(events[0].Walk.Mode)
}
