package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// ViewStatus describes one of a stream's views.
type ViewStatus struct {
	Name string `json:"name"`
	// Full says that the view is refreshed whole, and is not incremental.
	Full      bool          `json:"full"`
	Freshness ViewFreshness `json:"state"`
	// Refreshed is when its last fill or refresh has ended. It is zero if the sink does not keep the view.
	Refreshed time.Time `json:"refreshed,omitzero"`
	// Failure says why the view cannot be filled. It may quote a document.
	Failure string `json:"failure,omitempty"`
}

// ViewFreshness says whether a view is up to date with the tables that it reads. Later releases may add values.
type ViewFreshness string

// These are the values of ViewFreshness.
const (
	ViewCurrent ViewFreshness = "current" // it equals its query
	ViewBehind  ViewFreshness = "behind"  // it waits for a refresh, or something else has written to its tables
	ViewFilling ViewFreshness = "filling" // it is new, changed or damaged, and waits for its fill
	ViewFailed  ViewFreshness = "failed"  // its query has failed on the data, so it could not be filled
)

// statusWithViews is statusOf with the state of the views, which only the sink knows.
func statusWithViews(ctx context.Context, sink Sink, advised commands, record Record) (Status, error) {
	status, err := statusOf(advised, record)
	if err != nil {
		return status, err
	}
	status.Views, err = readViewStatuses(ctx, sink, plan.Of(record.Ledger))
	return status, err
}

// readViewStatuses describes the views of a stream's plan.
func readViewStatuses(ctx context.Context, sink Sink, p *plan.Plan) (views []ViewStatus, err error) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(p.Targets)), func(name string) bool { return !p.Targets[name].View })
	if len(names) == 0 {
		return nil, nil
	}
	states, err := readViewStates(ctx, sink)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		state, kept := states[name]
		view := ViewStatus{Name: name, Full: p.Targets[name].Full, Freshness: ViewCurrent, Refreshed: state.Refreshed}
		switch w := p.WalkOf(name); {
		case w != nil && w.Failed():
			view.Freshness, view.Failure = ViewFailed, w.View.Failure
		case w != nil && w.Stale:
			view.Freshness = ViewFilling
		case !kept || state.Behind:
			view.Freshness = ViewBehind
		}
		views = append(views, view)
	}
	return views, nil
}

// failedViewWarning has no reason, because the status page shows it and the reason may quote a document.
func failedViewWarning(view string) string {
	return fmt.Sprintf("The view %s is missing or out of date, because a query fails on the data. "+
		"Correct the document or the SQL; the log has the reason.", view)
}

func viewWarnings(p *plan.Plan) (warnings []string) {
	for _, w := range p.Walks {
		if w.Failed() {
			warnings = append(warnings, failedViewWarning(w.Target))
		}
	}
	return warnings
}

// examineAwaitedViews says why a waiter whose stream has come far enough must still wait for some views or for what they
// read, or returns nil. final is set if waiting cannot help, because a query fails on the data as it is now.
func (s *stream) examineAwaitedViews(ctx context.Context, record Record, awaited plan.Targets) (final bool, why error) {
	views := awaited.Views().Names()
	if len(views) == 0 {
		return false, nil
	}
	p := plan.Of(record.Ledger)
	for _, name := range views {
		if w := p.WalkOf(name); w != nil && w.Failed() { // a partition cannot tell whether the others have changed the data
			return !s.partitioned && w.View.FailedAfter == p.Writes(record.Ledger.Applied()), viewFault(name, w.View.Failure)
		}
	}
	states, err := readViewStates(ctx, s.sink)
	if err != nil {
		return false, err
	}
	for _, name := range readsOf(states).WithInputs(views...) {
		t := s.targets.Find(name)
		state, kept := states[name]
		if t != nil && (p.Incomplete(plan.Targets{t}) || (t.IsView() && (!kept || (state.Behind && !state.Full)))) {
			return false, fmt.Errorf("%s has yet to be filled", name)
		}
	}
	return false, nil
}
