package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file brings the views up to date before a Once run, a wait or a rebuild returns.

// refreshViews gives the full views among the targets, and those that the targets read, every change that is committed
// now. It needs no lease. If the sink does not let this process write, it waits for a holder to do that, unless the fault
// has one of the causes in final.
func (s *stream) refreshViews(ctx context.Context, targets plan.Targets, final ...recovery.Cause) error {
	viewer, ok := s.sink.(Viewer)
	if !ok || len(targets.Views()) == 0 {
		return nil
	}
	// refreshes holds the times of the refreshes that were seen. The second that ends from now on has begun late enough.
	refreshes, done := map[string]map[int64]bool{}, map[string]bool{}
	refreshAll := func() error {
		states, err := readViewStates(ctx, s.sink)
		for _, name := range readsOf(states).WithInputs(targets.Views().Names()...) {
			if !states[name].Full || done[name] {
				continue
			}
			if refreshes[name] == nil {
				refreshes[name] = map[int64]bool{}
			}
			refreshes[name][states[name].Refreshed.UnixNano()] = true
			if states[name].Behind && len(refreshes[name]) < 3 {
				if err := s.checkStillNotPaused(ctx); err != nil {
					return backoff.Permanent(fmt.Errorf("the view %s is behind, and the stream is %w", name, err))
				}
				if err := viewer.RefreshView(ctx, name, 0); err != nil {
					return refreshError(name, sinkFault(err), final)
				}
				states, err = readViewStates(ctx, s.sink) // the views that read it are behind now
				if err != nil {
					return err
				}
			}
			done[name] = true
		}
		return err
	}
	var last error
	err := backoff.RetryNotify(refreshAll, backoff.WithContext(sleep.NewBackOff(), ctx), func(err error, _ time.Duration) { last = err })
	switch {
	case err == nil, ctx.Err() == nil:
		return err
	case last == nil:
		return fmt.Errorf("the refresh of its views was stopped: %w", context.Cause(ctx))
	}
	return fmt.Errorf("its views were not refreshed (%w): %w", last, context.Cause(ctx))
}

// refreshError marks a refresh's fault as permanent if it is, or if it has one of the causes in final.
func refreshError(view string, fault *recovery.Fault, final []recovery.Cause) error {
	switch {
	case fault.Cause == recovery.BadEvent:
		return backoff.Permanent(viewFault(view, fault.Err.Error()))
	case slices.Contains(final, fault.Cause):
		return backoff.Permanent(fault)
	}
	return fault
}

// refreshOrPark is refreshViews for a stream that has run or has been waited for. Where bad events are parked, a view whose
// refresh fails on the data is filled instead, in which the sink can park the documents at fault. That is a request to the
// holder of one of the ledgers. mayHold says that this process may become the holder.
func refreshOrPark(ctx context.Context, r runner, targets plan.Targets, mayHold bool, final ...recovery.Cause) error {
	s, ledgers, filled := r.wholeStream(), r.ranStreams(), map[string]bool{}
	for {
		err := s.refreshViews(ctx, targets, final...)
		failure, ofView := errors.AsType[*viewError](err)
		if !ofView || !s.parks() || filled[failure.view] || len(ledgers) == 0 {
			return err
		}
		ledger, view := ledgers[0], s.targets.Find(failure.view)
		record, readErr := ledger.read(ctx)
		if readErr != nil || view == nil || len(ledger.compare(record).Verdicts) > 0 || (record.Owner == "" && !mayHold) {
			return err
		}
		filled[view.Name], ledger.hooks = true, hooks.Hooks[Status]{}
		if err := (&streamRunner{stream: ledger}).runRequest(ctx, plan.NewRequest(plan.KindRebuild, plan.Targets{view})); err != nil {
			return err
		}
	}
}

// refreshAwaited refreshes the full views that a wait is for.
func refreshAwaited(ctx context.Context, r runner) error {
	s := r.wholeStream()
	awaited, err := s.awaited()
	if err != nil {
		return err
	}
	if err := refreshOrPark(ctx, r, awaited, false); err != nil {
		return fmt.Errorf("stream %s has caught up, but %w", s.name, err)
	}
	return nil
}

// finishViews refreshes the full views at the end of a Once run. It returns an error unless all views are up to date.
func finishViews(ctx context.Context, r runner) error {
	s := r.wholeStream()
	err := refreshOrPark(ctx, r, s.targets, true, recovery.SinkRefused)
	if fault := faultWithCause(err, recovery.BadEvent); fault != nil && !s.parks() {
		for _, ledger := range r.ranStreams() {
			ledger.storeHalt(ctx, fault)
		}
		return fmt.Errorf("stream %s %w", s.name, finalError(fault))
	}
	for _, ledger := range r.ranStreams() {
		if err == nil {
			err = ledger.checkViewsFilled(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("stream %s has caught up, but %w", s.name, err)
	}
	return nil
}

// storeHalt makes the status show a halt that was found after the lease was released, unless another process has the lease.
func (s *stream) storeHalt(ctx context.Context, fault *recovery.Fault) {
	halted := health.Report{}.WithFault(health.Halted, fault)
	if lease, err := s.acquire(ctx, halted); err == nil {
		s.release(ctx, lease, halted)
	}
}

// checkViewsFilled returns the fault of a view that the stream has gone on without.
func (s *stream) checkViewsFilled(ctx context.Context) error {
	if len(s.views) == 0 {
		return nil
	}
	record, err := s.read(ctx)
	for _, w := range plan.Of(record.Ledger).Walks {
		if w.Failed() {
			return viewFault(w.Target, w.View.Failure)
		}
	}
	return err
}
