package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// This file plans the walks of views. Such a walk reads no documents. It is a single step, in which the sink fills the
// view (the mode Copy) or compares it with its query.

// IsView reports whether the sink derives the target from its other targets.
func (t *Target) IsView() bool { return t.Refill == RefillView }

// Views returns the targets that are views.
func (ts Targets) Views() Targets { return ts.Where((*Target).IsView) }

// WithoutViews returns the targets that are filled from collections.
func (ts Targets) WithoutViews() Targets {
	return ts.Where(func(t *Target) bool { return !t.IsView() })
}

// ViewWalk is the part of a Walk that only the walk of a view has.
type ViewWalk struct {
	// Force says that an operator has asked for the fill, so the sink must not skip it for a view that seems right.
	Force bool `json:"force,omitempty"`
	// Failure says why the query has failed on the data, even after the stream had caught up. FailedAfter is what
	// Plan.Writes returned then.
	Failure     string `json:"failure,omitempty"`
	FailedAfter int64  `json:"failed_after,omitempty"`
}

// FailedRequest says that a request has ended without its work on one view.
type FailedRequest struct {
	ID     string `json:"id"`
	View   string `json:"view"`
	Reason string `json:"reason"`
}

// Reads holds, by view, the targets that the view reads itself.
type Reads map[string][]string

// Inputs returns the targets that the views read, directly or through other views. Each comes after those that it reads.
func (r Reads) Inputs(views ...string) (inputs []string) {
	visited := map[string]bool{}
	var visit func(view string)
	visit = func(view string) {
		for _, input := range r[view] {
			if !visited[input] {
				visited[input] = true
				visit(input)
				inputs = append(inputs, input)
			}
		}
	}
	for _, view := range views {
		visit(view)
	}
	return inputs
}

// WithInputs returns the Inputs, and then those of the views that are not among them.
func (r Reads) WithInputs(views ...string) []string {
	inputs := r.Inputs(views...)
	return append(inputs, slices.DeleteFunc(slices.Clone(views), func(view string) bool { return slices.Contains(inputs, view) })...)
}

// OnView reports whether the walk's target is a view.
func (w *Walk) OnView() bool { return w.View != nil }

// Failed reports whether the walk waits for a change to the data on which its view's query has failed.
func (w *Walk) Failed() bool { return w.OnView() && w.View.Failure != "" }

// FillsView reports whether a fill of the view is planned.
func (p *Plan) FillsView(name string) bool {
	w := p.WalkOf(name)
	return w != nil && w.OnView() && w.Mode == Copy
}

// fillView plans a fill of a view that is missing, damaged or has another definition.
func (p *Plan) fillView(name string) {
	p.start(Walk{Target: name, Mode: Copy, Stale: true, View: &ViewWalk{}})
}

// OnlyViews reports whether the request is about views and nothing else.
func (r *Request) OnlyViews(targets Targets) bool {
	return len(r.Targets) > 0 && len(targets.Views().Where(r.Includes)) == len(r.Targets)
}

// takeForView plans a request's work on a view.
func (p *Plan) takeForView(r *Request, name string) {
	old := p.WalkOf(name)
	switch {
	case r.Kind == KindRebuild:
		p.start(Walk{Target: name, Mode: Copy, Requests: []string{r.ID}, View: &ViewWalk{Force: !r.KeepsRightViews}})
	case old != nil: // it has failed, or CanTake would not have let the request pass
		old.Requests = append(old.Requests, r.ID)
	default:
		p.start(Walk{ID: r.ID, Target: name, Mode: Mode(r.Kind), Requests: []string{r.ID}, View: &ViewWalk{}})
	}
}

// AwaitFills makes a rebuild last until the planned fills of the views that read its targets have ended. A table's new column
// or mask has often made them necessary.
func (p *Plan) AwaitFills(r *Request, reads Reads) {
	rebuilt := func(input string) bool {
		_, included := r.Targets[input]
		return included
	}
	for i := range p.Walks {
		w := &p.Walks[i]
		if p.FillsView(w.Target) && !w.Failed() && !slices.Contains(w.Requests, r.ID) && slices.ContainsFunc(reads.Inputs(w.Target), rebuilt) {
			w.Requests = append(w.Requests, r.ID)
		}
	}
}

// noteRemovedViews lists the views that the new states lack, so that the sink stops keeping them. Unlike another target,
// such a view is forgotten, because it misses nothing if it returns.
func (p *Plan) noteRemovedViews(states map[string]reconcile.TargetState) {
	for name, was := range p.Targets {
		now := states[name]
		if was.View && (now.Retired || !now.View) {
			p.RemovedViews = append(p.RemovedViews, name)
		}
		if now.View && now.Retired {
			delete(states, name)
		}
	}
	slices.Sort(p.RemovedViews)
	p.RemovedViews = slices.Compact(p.RemovedViews)
}

// ReadyViews returns the walks of the views whose inputs are complete.
func (p *Plan) ReadyViews(reads Reads, links Links) []Walk {
	incomplete := func(input string) bool {
		writes := func(w Walk) bool { return w.Mode == Retry || (w.Target == input && w.Mode != Verify) }
		return slices.ContainsFunc(p.AllWalks(), writes) || (p.Unsettled && links.Linked(input))
	}
	return slices.DeleteFunc(slices.Clone(p.Walks), func(w Walk) bool {
		return !w.OnView() || slices.ContainsFunc(reads.Inputs(w.Target), incomplete)
	})
}

// Writes returns a number that rises whenever the stream writes to its tables. applied is the ledger's count of changes.
func (p *Plan) Writes(applied int64) int64 { return applied + p.Copied }

// FailView records that a view's query has failed on the data.
func (p *Plan) FailView(name, reason string, applied int64, reads Reads) {
	view := p.WalkOf(name).View
	view.Failure, view.FailedAfter = reason, p.Writes(applied)
	p.ReleaseFailedViews(reads)
}

// ReleaseFailedViews makes sure that nothing waits for a view that has failed. The walks of the views that read it fail
// too, and the requests for all of them end. Only a walk whose view is still wrong stays, to be tried again.
func (p *Plan) ReleaseFailedViews(reads Reads) {
	for _, w := range p.Walks {
		for _, input := range reads.Inputs(w.Target) {
			if cause := p.WalkOf(input); w.OnView() && cause != nil && cause.Failed() && cause.Stale {
				w.View.Failure = fmt.Sprintf("the view %s reads %s, and %s", w.Target, input, cause.View.Failure)
				w.View.FailedAfter = cause.View.FailedAfter
				break
			}
		}
	}
	p.FailedRequests = slices.DeleteFunc(p.FailedRequests, func(r FailedRequest) bool { return !slices.Contains(p.Taken, r.ID) })
	for i := range p.Walks {
		if w := &p.Walks[i]; w.Failed() {
			for _, id := range w.Requests {
				p.FailedRequests = append(p.FailedRequests, FailedRequest{ID: id, View: w.Target, Reason: w.View.Failure})
			}
			w.Requests = nil
		}
	}
	p.Walks = slices.DeleteFunc(p.Walks, func(w Walk) bool { return w.Failed() && !w.Stale })
}

// RetryFailedViews makes the views that have failed wait for their fill again.
func (p *Plan) RetryFailedViews() {
	for _, w := range p.Walks {
		if w.Failed() {
			w.View.Failure, w.View.FailedAfter = "", 0
		}
	}
}

// RefillView plans the fill of a full view whose refresh has failed on the data, unless the view has a walk.
func (p *Plan) RefillView(name string) {
	if p.WalkOf(name) == nil {
		p.start(Walk{Target: name, Mode: Copy, Stale: true, View: &ViewWalk{Force: true}})
	}
}

// RecordView records the outcome of a view's step. Without an obstacle, that ends its walk. A fill may have left the views
// that read it behind, so they are filled next, which the sink skips if they are right.
func (p *Plan) RecordView(name, obstacle string, reads Reads) {
	w := p.WalkOf(name)
	w.Obstacle, w.View.Failure = obstacle, ""
	if obstacle != "" {
		return
	}
	filled, requests := w.Mode == Copy, w.Requests
	p.End(name)
	for _, reader := range slices.Sorted(maps.Keys(reads)) {
		if filled && slices.Contains(reads[reader], name) && p.WalkOf(reader) == nil {
			p.start(Walk{Target: reader, Mode: Copy, Stale: true, Requests: slices.Clone(requests), View: &ViewWalk{}})
		}
	}
}

// usesViews reports whether the plan has anything about a view.
func (p *Plan) usesViews() bool {
	for _, state := range p.Targets {
		if state.View {
			return true
		}
	}
	return len(p.RemovedViews) > 0 || slices.ContainsFunc(p.Walks, func(w Walk) bool { return w.OnView() })
}
