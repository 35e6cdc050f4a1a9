package pipeline

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// streamHooks calls those of the hooks that are set.
type streamHooks hooks.Hooks[Status]

func failureOf(fault *recovery.Fault) hooks.Failure {
	if fault == nil {
		return hooks.Failure{}
	}
	return hooks.Failure{Cause: fault.Cause, Message: brief(fault)}
}

// attachHooks does nothing for an operator's request, which is not a run of the stream.
func (s *stream) attachHooks(ctx context.Context) {
	if s.Attach == nil || s.request != nil {
		return
	}
	probe := hooks.Probe[Status]{Stream: s.name, Partition: s.given != s.name}
	if s.feed != nil { // a family has none, and no ledger
		probe.Read = s.status
	}
	if retainer, ok := s.feed.(OldestReader); ok {
		probe.Oldest = retainer.Oldest
	}
	s.hooks = streamHooks(s.Attach(ctx, probe))
}

func tell[T any](hook func(T), news T) {
	if hook != nil {
		hook(news)
	}
}

func (h streamHooks) ended(ctx context.Context, err error) {
	switch halted := errors.Is(err, ErrHalted); {
	case h.Ended == nil:
	case err == nil, ctx.Err() != nil && !halted:
		h.Ended(hooks.Failure{}, false)
	default:
		h.Ended(failureOf(sinkFault(err)), halted)
	}
}

func (h streamHooks) attempt(ctx context.Context, d *delivery) (_ context.Context, ended func(error)) {
	if h.Attempt == nil {
		return ctx, func(error) {}
	}
	ctx, told := h.Attempt(ctx, d.lane, len(d.part.events))
	return ctx, func(err error) {
		if errors.Is(err, errTransactionCut) {
			told(hooks.AttemptResult{})
			return
		}
		if err != nil {
			told(hooks.AttemptResult{Failure: failureOf(sinkFault(err))})
			return
		}
		tally := hooks.AttemptResult{Duplicates: len(d.part.events) - len(d.todo), Committed: d.projected, CommitTime: d.commitTime}
		switch {
		case d.part.step == nil:
			tally.Applied = d.changes()
		case len(d.todo) > 0 && d.todo[0].Walk != nil && d.todo[0].Walk.Mode != WalkVerify:
			tally.Copied = len(d.todo)
		}
		told(tally)
	}
}
