package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A waiter reads the ledger after firstWait, and then a little less often each time.
const (
	firstWait = 2 * time.Millisecond
	maxWait   = 100 * time.Millisecond
)

// WaitFor returns once the sink has every change up to a MongoDB session's OperationTime, so that the caller
// reads its own writes there. It works in any process, takes no lease and writes nothing to the sink. It
// also waits for a copy that the sink still lacks. A change that was parked counts as applied.
//
// It returns an error if ctx ends first, or if the stream is halted (see ErrHalted).
func WaitFor(ctx context.Context, name string, source Source, sink Sink, operationTime *bson.Timestamp, options ...Option) error {
	if _, split := source.(Splitter); split {
		return misuse(name, errors.New("a log does not know how far MongoDB has come: wait for the stream that fills it, and then use Wait"))
	}
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	if operationTime == nil {
		return fmt.Errorf("stream %s: the session has no operation time, so it has done nothing to wait for", name)
	}
	goal := checkpoint.NewTime(operationTime.T, operationTime.I)
	return s.await(ctx, func(status Status) (bool, error) { return status.Mark.Through >= goal, nil })
}

// Wait is WaitFor for all that the source has committed by now. A halted stream is an error however far
// it has come.
func Wait(ctx context.Context, name string, source Source, sink Sink, options ...Option) error {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return err
	}
	return r.wait(ctx)
}

// wait returns once the mark has passed all that the source has committed by now.
func (s *stream) wait(ctx context.Context) error {
	pacer, ok := s.feed.(HeadReader)
	if !ok {
		return fmt.Errorf("stream %s: its source cannot say how far it has come", s.name)
	}
	var goal checkpoint.Position
	return s.await(ctx, func(status Status) (bool, error) {
		mark := status.Mark
		if status.State == StateHalted {
			return false, nil
		}
		// A position means nothing in the generation after a move.
		if goal.IsZero() || goal.At(nil) != mark.Position.At(nil) {
			head, err := pacer.Head(ctx, mark)
			if err != nil {
				return false, sourceFault(err)
			}
			goal = head
		}
		return !goal.After(mark.Position), nil
	})
}

// await reads the ledger until its mark has come far enough. An outage is waited out.
func (s *stream) await(ctx context.Context, farEnough func(Status) (bool, error)) error {
	pacer, _ := s.feed.(HeadReader)
	why, nudged := errors.New("its ledger could not be read in time"), time.Time{}
	var decision reconcile.Decision
	compared := int64(-1) // the revision of the plan that the decision is about
	for wait := firstWait; ; wait = min(wait+wait/4, maxWait) {
		status, record, err := s.look(ctx)
		reached := false
		if err == nil && !status.Mark.Position.IsZero() {
			reached, err = farEnough(status)
		}
		if len(record.Ledger) > 0 && record.Ledger[0].Revision != compared {
			compared = record.Ledger[0].Revision
			decision = s.compareWith(record, nil, false)
		}
		if stops := decision.Stops(); len(stops) > 0 && stops[0].Reason == reconcile.OtherDatabase {
			return fmt.Errorf("stream %s is %w for this configuration: %w", s.name, ErrHalted, s.stopFault(decision))
		}
		lacking := unfilled(decision)
		fault, _ := errors.AsType[*recovery.Fault](err)
		switch {
		case err == nil && reached && len(lacking) == 0 && !s.copying(planOf(record.Ledger)):
			return nil
		case status.State == StateHalted:
			return fmt.Errorf("stream %s is %w: %w", s.name, ErrHalted, &recovery.Fault{
				Cause: status.Cause, Err: errors.New("it will not get there by itself"), Remedy: "Its runbook says: " + status.Runbook})
		case fault != nil && slices.Contains([]recovery.Cause{recovery.SinkRefused, recovery.SourceRefused, recovery.Misconfigured, recovery.UnreadableLedger}, fault.Cause):
			return fmt.Errorf("stream %s: %w", s.name, fault)
		case ctx.Err() != nil:
		case err != nil:
			why = err
		default:
			why = fmt.Errorf("it is %s", status.State)
			if status.Runbook != "" {
				why = fmt.Errorf("%w: %s", why, status.Runbook)
			}
			if len(lacking) > 0 {
				why = fmt.Errorf("%w, but not as this configuration says: %s", why, reasons(lacking))
			}
			if pacer != nil && !reached && status.Owner != "" && time.Since(nudged) >= nudgeEvery {
				nudged = time.Now()
				pacer.Nudge(ctx)
			}
		}
		if err := sleep.For(ctx, wait); err != nil {
			return fmt.Errorf("stream %s has not caught up (%w): %w", s.name, why, err)
		}
	}
}

// unfilled returns the verdicts on the waiter's own targets that say that the stream does not fill them as the waiter
// would. A newer mapping will do: in a rolling deploy a waiter may have the older one.
func unfilled(decision reconcile.Decision) []reconcile.Verdict {
	return slices.DeleteFunc(slices.Clone(decision.Verdicts), func(v reconcile.Verdict) bool {
		return v.Reason != reconcile.Added && v.Reason != reconcile.Returned && v.Reason != reconcile.Remapped
	})
}

// copying reports whether one of the waiter's targets lacks changes that are behind the mark.
func (s *stream) copying(p *plan) bool {
	return slices.ContainsFunc(p.Walks, func(w walk) bool { return w.Stale && s.targets.find(w.Target) != nil })
}
