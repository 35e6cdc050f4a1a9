package pipeline

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file refreshes the full views. That happens beside the lanes, so a slow query does not hold the stream up.

// pollViewsEvery is how soon a holder notices that a full view is due.
const pollViewsEvery = 250 * time.Millisecond

// viewRefresher refreshes the full views of a stream that keeps running.
type viewRefresher struct {
	stream       *stream
	health       *health.Tracker // has the last committed ledger
	destinations *destinationTracker
	// rejected names a view whose refresh has failed on the data while bad events are parked. The next load of the ledger
	// plans its fill, in which the sink can park the documents at fault.
	rejected atomic.Pointer[string]
	// halt ends the holder with a fault.
	halt context.CancelCauseFunc

	// feed is the refresher's own, because the session is using the stream's.
	feed     Feed
	failures map[string]*refreshFailure
	warning  atomic.Pointer[string]
}

// refreshFailure describes a view whose last refresh has failed.
type refreshFailure struct {
	*viewRetry
	// rejections counts how often the query has failed on the data, and writes is what viewRefresher.writes was before that.
	rejections int
	writes     int64
	warning    string
}

// keep refreshes each full view after a change, until ctx ends.
func (r *viewRefresher) keep(ctx context.Context) {
	s := r.stream
	viewer, ok := s.sink.(Viewer)
	if !ok || s.settings.Once || !slices.ContainsFunc(viewer.Views(), func(v View) bool { return v.Full }) {
		return
	}
	r.feed, _ = s.source.Feed(s.sourceRequest()) // the stream's own feed was made from the same request
	r.failures = map[string]*refreshFailure{}
	turn := new(atomic.Bool)
	if s.partitions != nil { // its streams would all wait for one refresh, each on a connection
		turn = &s.partitions.views.refreshing
	}
	for sleep.For(ctx, pollViewsEvery) == nil {
		if len(r.health.Ledger()) > 0 && turn.CompareAndSwap(false, true) {
			r.refreshDue(ctx, viewer)
			turn.Store(false)
		}
	}
}

func (r *viewRefresher) refreshDue(ctx context.Context, viewer Viewer) {
	s := r.stream
	states, err := readViewStates(ctx, s.sink)
	if err != nil {
		return // renewLoop reports a failing sink
	}
	var warnings []string
	for _, name := range readsOf(states).WithInputs(s.targets.Views().Names()...) {
		state := states[name]
		if failure := r.failures[name]; failure != nil && (!state.Behind || !state.Refreshed.Equal(failure.refreshed)) {
			delete(r.failures, name) // another process or a fill has succeeded
		}
		if s.views[name].Full && state.Full && state.Behind && r.mayTry(ctx, r.failures[name]) {
			r.refresh(ctx, viewer, name, state)
		}
		if failure := r.failures[name]; failure != nil {
			warnings = append(warnings, failure.warning)
		}
	}
	r.warning.Store(new(strings.TrimSpace(strings.Join(warnings, " "))))
}

// writes returns a number that changes whenever the stream has written to its tables.
func (r *viewRefresher) writes() int64 {
	ledger := r.health.Ledger()
	return ledger.Applied() + ledger[0].Revision
}

func (r *viewRefresher) mayTry(ctx context.Context, failure *refreshFailure) bool {
	switch {
	case failure == nil:
		return true
	case failure.rejections == 1:
		ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
		defer cancel()
		ledger := r.health.Ledger()
		caughtUp, _ := failure.caughtUp(ctx, r.stream, r.feed, ledger.Mark()) // the session reports a failing source
		return caughtUp && !plan.Of(ledger).CopyingDocuments()
	}
	return time.Now().After(failure.notBefore) && (failure.rejections == 0 || failure.writes != r.writes())
}

func (r *viewRefresher) refresh(ctx context.Context, viewer Viewer, name string, state ViewState) {
	s, writes, began := r.stream, r.writes(), time.Now()
	if s.checkStillNotPaused(ctx) != nil { // this holder was frozen, and has yet to notice that it has lost the lease
		return
	}
	err := viewer.RefreshView(ctx, name, s.views[name].Every)
	if err == nil || ctx.Err() != nil {
		delete(r.failures, name)
		return
	}
	failure := r.failures[name]
	if failure == nil {
		failure = &refreshFailure{viewRetry: newViewRetry()}
		failure.refreshed, r.failures[name] = state.Refreshed, failure
	}
	fault, warning := sinkFault(err), "The view "+name+" is out of date, because its refresh has failed. The log has the reason."
	if fault.Cause == recovery.BadEvent {
		failure.rejections, failure.writes = failure.rejections+1, writes
		fault, warning = viewFault(name, fault.Err.Error()), failedViewWarning(name)
	} else {
		failure.rejections = 0
	}
	if failure.rejections == 1 {
		return
	}
	// A view that is about to be replaced has no say, since the new query may be the correction.
	replaced := !state.has(s.views[name]) || plan.Of(r.health.Ledger()).FillsView(name)
	switch {
	case failure.rejections == 0, replaced:
	case s.parks():
		if r.rejected.CompareAndSwap(nil, &name) {
			r.destinations.requestReload()
		}
		failure.writes = -1 // until the fill is planned, it is tried again even without a change
	case s.request == nil:
		r.halt(finalError(fault))
		return
	}
	s.log.Warn("a view could not be refreshed", "target", name, "runbook", fault.Error())
	failure.warning = warning
	failure.postpone(time.Since(began))
}

// addWarningTo adds to a report which views are out of date, if a refresh has failed.
func (r *viewRefresher) addWarningTo(report *health.Report) {
	if warning := r.warning.Load(); warning != nil {
		report.Warning = strings.TrimSpace(report.Warning + " " + *warning)
	}
}
