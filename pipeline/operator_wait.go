package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A waiter reads the ledger again after firstWait, and each further wait is a quarter longer.
const (
	firstWait = 2 * time.Millisecond
	maxWait   = 100 * time.Millisecond
)

// AwaitTargets makes Wait and WaitFor wait only for the named targets, and not for the copy of any other. The other
// functions ignore it.
func AwaitTargets(names ...string) Option {
	return func(s *runconfig.Settings[Status]) { s.Awaited = slices.Concat(s.Awaited, names) }
}

// awaited returns the targets that a wait is for. The stream of a partition may have none of them.
func (s *stream) awaited() (plan.Targets, error) {
	names := s.settings.Awaited
	if s.partitioned {
		return s.targets.Where(func(t *plan.Target) bool { return len(names) == 0 || slices.Contains(names, t.Name) }), nil
	}
	targets, err := s.targets.Choose(names)
	if err != nil {
		return nil, invalidArgument(s.name, err)
	}
	return targets, nil
}

// WaitFor returns once the sink has every change up to a MongoDB session's OperationTime, so that the caller can read
// its own writes there. It also waits for any unfinished copy of the sink's targets, or of those that
// AwaitTargets names. A parked change counts as applied. WaitFor works in any process and takes no lease. It writes to the
// sink only to refresh a full view that is behind; if it may not, it waits for the holder to do that.
//
// It returns an error if ctx ends first, or if the stream is halted (see ErrHalted) or paused (see ErrPaused) short of that point.
func WaitFor(ctx context.Context, name string, source Source, sink Sink, operationTime *bson.Timestamp, options ...Option) error {
	if _, partitioned := source.(Splitter); partitioned {
		return invalidArgument(name, errors.New("a log does not know how far MongoDB has come: wait for the stream that fills it, and then use Wait"))
	}
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	if operationTime == nil {
		return fmt.Errorf("stream %s: the session has no operation time, so there is no write to wait for", name)
	}
	goal := checkpoint.NewTime(operationTime.T, operationTime.I)
	if err := waitUntil(ctx, s, func(status Status) (bool, error) { return status.Mark.Through >= goal, nil }); err != nil {
		return err
	}
	return refreshAwaited(ctx, &streamRunner{stream: s})
}

// Wait is like WaitFor, but waits for everything that the source has committed by now. It returns an error for a
// halted stream, however far that has come.
func Wait(ctx context.Context, name string, source Source, sink Sink, options ...Option) error {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return err
	}
	if err := r.wait(ctx); err != nil {
		return err
	}
	return refreshAwaited(ctx, r)
}

func (r *streamRunner) wait(ctx context.Context) error {
	source, ok := r.stream.feed.(HeadReader)
	if !ok {
		return fmt.Errorf("stream %s: its source cannot report its newest position", r.stream.name)
	}
	var goal checkpoint.Position
	return waitUntil(ctx, r.stream, func(status Status) (bool, error) {
		mark := status.Mark
		if status.State == StateHalted {
			return false, nil
		}
		// Moving a stream starts a new generation of positions, which cannot be compared with the old goal.
		if goal.IsZero() || goal.At(nil) != mark.Position.At(nil) {
			head, err := source.Head(ctx, mark)
			if err != nil {
				return false, sourceFault(err)
			}
			goal = head
		}
		return !goal.After(mark.Position), nil
	})
}

// wait returns when every partition has caught up, or with the first error.
func (g *partitionGroup) wait(ctx context.Context) error {
	if _, err := g.whole.awaited(); err != nil {
		return err
	}
	// A name that matches no topic has no partition to wait for, so only the audit notices it.
	if err := g.refreshWarnings(ctx); err != nil {
		return fmt.Errorf("stream %s: %w", g.whole.name, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first atomic.Pointer[error]
	err := g.forEach(ctx, func(r *streamRunner) error {
		err := r.wait(ctx)
		if err != nil {
			first.CompareAndSwap(nil, &err)
			cancel()
		}
		return err
	})
	if cause := first.Load(); cause != nil {
		return *cause
	}
	return err
}

// waitUntil reads the ledger until its mark is far enough and the waiter's targets are complete. It keeps trying
// during an outage.
func waitUntil(ctx context.Context, s *stream, farEnough func(Status) (bool, error)) error {
	awaited, err := s.awaited()
	if err != nil || (len(awaited) == 0 && len(s.settings.Awaited) > 0) {
		return err
	}
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstWait), backoff.WithMultiplier(1.25),
		backoff.WithMaxInterval(maxWait), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	source, _ := s.feed.(HeadReader)
	why, nudged := errors.New("its ledger could not be read in time"), time.Time{}
	var decision reconcile.Decision
	compared := int64(-1) // the revision of the plan that the decision is about
	for {
		status, record, err := s.readStatusWithPause(ctx)
		reached := false
		if err == nil && !status.Mark.Position.IsZero() {
			reached, err = farEnough(status)
		}
		if len(record.Ledger) > 0 && record.Ledger[0].Revision != compared {
			compared, decision = record.Ledger[0].Revision, s.compare(record)
		}
		if readsOtherDatabase(decision) {
			return fmt.Errorf("stream %s is %w for this configuration: %w", s.name, ErrHalted, s.stopFault(decision))
		}
		unfilled := unfilledTargets(decision, awaited)
		permanent := faultWithCause(err, recovery.SinkRefused, recovery.SourceRefused, recovery.Misconfigured, recovery.UnreadableLedger)
		var viewsLack error
		viewFailed := false
		if err == nil && reached && len(unfilled) == 0 {
			viewFailed, viewsLack = s.examineAwaitedViews(ctx, record, awaited)
		}
		switch {
		case err == nil && reached && !record.Waiting && len(unfilled) == 0 && !plan.Of(record.Ledger).Incomplete(awaited) && viewsLack == nil:
			return nil
		case status.State == StateHalted:
			return fmt.Errorf("stream %s is %w: %w", s.name, ErrHalted, &recovery.Fault{
				Cause: status.Cause, Err: errors.New("it will not catch up by itself"), Remedy: "Its runbook says: " + status.Runbook})
		case status.State == StatePaused:
			return fmt.Errorf("stream %s has not caught up, and is %w", s.name, s.pausedError(status.PausedAt))
		case permanent != nil:
			return fmt.Errorf("stream %s: %w", s.name, permanent)
		case viewFailed:
			return fmt.Errorf("stream %s has caught up, but %w", s.name, viewsLack)
		case ctx.Err() != nil:
		case err != nil, viewsLack != nil:
			why = cmp.Or(err, viewsLack)
		default:
			why = fmt.Errorf("it is %s", status.State)
			if status.Runbook != "" {
				why = fmt.Errorf("%w: %s", why, status.Runbook)
			}
			if status.State == StateCopying && status.Warning != "" {
				why = fmt.Errorf("%w, and warns: %s", why, status.Warning)
			}
			if len(unfilled) > 0 {
				why = fmt.Errorf("%w, but not as this configuration says: %s", why, reasons(unfilled))
			}
			if reached && record.Waiting {
				why = fmt.Errorf("%w, and some changes wait for the rows that their keys need", why)
			}
			if source != nil && !reached && status.Owner != "" && time.Since(nudged) >= nudgeEvery {
				nudged = time.Now()
				source.Nudge(ctx)
			}
		}
		if err := sleep.For(ctx, waits.NextBackOff()); err != nil {
			return fmt.Errorf("stream %s has not caught up (%w): %w", s.name, why, err)
		}
	}
}

// unfilledTargets returns the verdicts about those of the waiter's targets that the stream does not fill as the waiter
// expects. A newer mapping or selection is acceptable, because during a rolling deploy a waiter may still have the older one.
func unfilledTargets(decision reconcile.Decision, awaited plan.Targets) []reconcile.Verdict {
	return slices.DeleteFunc(slices.Clone(decision.Verdicts), func(v reconcile.Verdict) bool {
		unfilled := v.Reason == reconcile.Added || v.Reason == reconcile.Returned || v.Reason == reconcile.Remapped || v.Widens
		return awaited.Find(v.Target) == nil || !unfilled
	})
}
