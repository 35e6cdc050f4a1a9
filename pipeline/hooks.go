package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// WithHooks has attach called as each stream starts to run, with a context that lasts at least as long. It is
// for package monitor and its like; most programs want that, or WithObserver. A later one replaces an earlier.
func WithHooks(attach func(context.Context, Probe) Hooks) Option {
	return func(s *settings) { s.attach = attach }
}

// Probe asks a stream's servers about it, from any goroutine. It writes nothing.
type Probe struct {
	Stream string
	// Partition says that the stream is one of a Splitter's. The context ends when it falls to another process.
	Partition bool
	// Read is ReadStatusFor. It is nil for a Splitter as a whole, which has no ledger and is never Held: it
	// has StoodBy, for no holder, once it knows which partitions are this process's.
	Read func(context.Context) (Status, error)
	// Oldest is the source's, or nil if that is no Retainer.
	Oldest func(context.Context) (checkpoint.Time, error)
}

// Retainer is a Feed that can tell how far back its source's history reaches.
type Retainer interface {
	// Oldest returns the time of the oldest change that can still be read, or zero if the source will not
	// say. It is called beside the Feed's other methods.
	Oldest(ctx context.Context) (checkpoint.Time, error)
}

// Hooks are told what one stream does. Any may be nil. They are called concurrently and must return quickly.
// Later releases may add hooks.
type Hooks struct {
	// Held is called as the lease is taken, and then like an observer. The last call of a term has no Owner.
	Held func(Status)
	// StoodBy is called each time that another process is found to have the lease.
	StoodBy func(holder string)
	// Unheld is called each time that the sink fails to say who has the lease.
	Unheld func(Trouble)
	// Reopened is called each time that the holder is to open its source again. The Trouble is zero if
	// nothing was wrong.
	Reopened func(Trouble)
	// Attempt is called before each transaction. The context that it returns reaches the projectors.
	Attempt func(ctx context.Context, lane, events int) (_ context.Context, ended func(Tally))
	// Ended is called last. The Trouble is zero if the stream was stopped, or is done.
	Ended func(_ Trouble, halted bool)
}

// Trouble is a fault, told without anything from a document.
type Trouble struct {
	Cause recovery.Cause
	// Brief is as in Status.
	Brief string
}

// Tally says what came of one attempt.
type Tally struct {
	// Trouble is zero unless the attempt failed, or found its lane Busy.
	Trouble Trouble
	// Applied changes and Copied documents have committed. Duplicates were found in the ledger already.
	Applied, Copied, Duplicates int
	// Committed says that a commit succeeded, and CommitTime how long the sink took over it.
	Committed  bool
	CommitTime time.Duration
}

func troubleOf(fault *recovery.Fault) Trouble {
	if fault == nil {
		return Trouble{}
	}
	return Trouble{Cause: fault.Cause, Brief: brief(fault)}
}

// attachHooks does nothing for an operator's request, which is not a run of the stream.
func (s *stream) attachHooks(ctx context.Context) {
	if s.attach == nil || s.request != nil {
		return
	}
	probe := Probe{Stream: s.name, Partition: s.given != s.name}
	if s.feed != nil { // a family has none, and no ledger
		probe.Read = s.status
	}
	if retainer, ok := s.feed.(Retainer); ok {
		probe.Oldest = retainer.Oldest
	}
	s.hooks = s.attach(ctx, probe)
}

func tell[T any](hook func(T), news T) {
	if hook != nil {
		hook(news)
	}
}

func (h Hooks) ended(ctx context.Context, err error) {
	switch halted := errors.Is(err, ErrHalted); {
	case h.Ended == nil:
	case err == nil, ctx.Err() != nil && !halted:
		h.Ended(Trouble{}, false)
	default:
		h.Ended(troubleOf(sinkFault(err)), halted)
	}
}

func (h Hooks) attempt(ctx context.Context, d *delivery) (_ context.Context, ended func(error)) {
	if h.Attempt == nil {
		return ctx, func(error) {}
	}
	ctx, told := h.Attempt(ctx, d.lane, len(d.part.events))
	return ctx, func(err error) {
		if errors.Is(err, errTransactionCut) {
			told(Tally{})
			return
		}
		if err != nil {
			told(Tally{Trouble: troubleOf(sinkFault(err))})
			return
		}
		tally := Tally{Duplicates: len(d.part.events) - len(d.todo), Committed: d.projected, CommitTime: d.commitTime}
		switch {
		case d.part.step == nil:
			tally.Applied = d.changes()
		case len(d.todo) > 0 && d.todo[0].Walk != nil && d.todo[0].Walk.Mode != WalkVerify:
			tally.Copied = len(d.todo)
		}
		told(tally)
	}
}
