package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file makes a sink's views targets of the stream, and compares them with what the sink keeps. views_walk.go fills
// and verifies them, views_refresh.go and views_finish.go refresh the full ones, views_partitions.go has what differs for a
// log, and views_status.go reports on them.

// fitViewTimeout is long because a sink may have to load a parser for a new view.
const fitViewTimeout = 5 * time.Minute

const oneLaneForViews = "the stream uses only one lane, because an incremental view must get all changes in the source's order"

// withViews returns the targets together with the sink's views, and the views by name.
func withViews(targets plan.Targets, sink Sink) (plan.Targets, map[string]View, error) {
	viewer, ok := sink.(Viewer)
	if !ok {
		return targets, nil, nil
	}
	views := map[string]View{}
	for _, v := range viewer.Views() {
		i, taken := targets.Search(v.Name)
		if taken {
			return nil, nil, fmt.Errorf("the view %s has the name of another target", v.Name)
		}
		views[v.Name] = v
		targets = slices.Insert(targets, i, &plan.Target{
			Name: v.Name, Mapping: reconcile.MappingVersion{Mapping: v.Mapping, Version: v.Version}, Refill: plan.RefillView,
			Selects: func(string) bool { return false },
		})
	}
	return targets, views, nil
}

func (s *stream) describeView(t *plan.Target, local *plan.Request) reconcile.Target {
	return reconcile.Target{
		Name: t.Name, Mapping: t.Mapping.Mapping, Version: t.Mapping.Version, View: true, Full: s.views[t.Name].Full,
		Rebuilder: reconcile.Stream, RebuildRequested: local.Rebuilds(t),
	}
}

// readViewStates returns nothing unless the sink is a Viewer.
func readViewStates(ctx context.Context, sink Sink) (map[string]ViewState, error) {
	viewer, ok := sink.(Viewer)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	states, err := viewer.ViewStates(ctx)
	if err != nil {
		return nil, sinkFault(fmt.Errorf("read the state of the views: %w", err))
	}
	return states, nil
}

// has reports whether the view was filled with this definition.
func (state ViewState) has(v View) bool {
	return state.Mapping == v.Mapping && state.Version == v.Version
}

// readsOf returns what the kept views read.
func readsOf(states map[string]ViewState) plan.Reads {
	reads := plan.Reads{}
	for name, state := range states {
		reads[name] = state.Reads
	}
	return reads
}

// reads returns what the views read, as the Fitter last described them.
func (d *destinationTracker) reads() plan.Reads {
	reads := plan.Reads{}
	for name := range d.stream.views {
		reads[name] = d.shapes[name].Reads
	}
	return reads
}

// fitView asks the Fitter about a view, unless its answer is cached.
func (d *destinationTracker) fitView(ctx context.Context, t *plan.Target) error {
	s := d.stream
	fitter, ok := s.sink.(Fitter)
	if _, known := d.shapes[t.Name]; known || !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fitViewTimeout)
	defer cancel()
	shape, err := fitter.Fit(ctx, t.Name, false)
	if err != nil {
		return err
	}
	if shape.OneLane && s.settings.Lanes > 1 && !d.warnedOfLanes {
		s.log.Warn(oneLaneForViews, "target", t.Name)
		d.warnedOfLanes = true
	}
	d.shapes[t.Name] = shape
	return nil
}

// inspectViews corrects what an Inspector has said about the views. Damage does not matter if a fill is planned anyway.
// And a view that the plan counts as filled is damaged if the sink does not keep it as the plan says.
func (s *stream) inspectViews(ctx context.Context, p *plan.Plan, inspected map[string]Destination) (map[string]Destination, error) {
	if len(s.views) == 0 {
		return inspected, nil
	}
	states, err := readViewStates(ctx, s.sink)
	if err != nil {
		return nil, err
	}
	destinations := map[string]Destination{}
	maps.Copy(destinations, inspected)
	for _, t := range s.targets.Views() {
		state, kept := states[t.Name]
		// The stream of another partition may have moved on to a newer definition, which must stay.
		mayBeNewer := s.partitioned && !p.Targets[t.Name].Replaces(reconcile.MappingVersion{Mapping: state.Mapping, Version: state.Version})
		switch {
		case !p.Has(t) || p.FillsView(t.Name):
			delete(destinations, t.Name)
		case !kept:
			destinations[t.Name] = Destination{Damage: "the view " + t.Name + " is no longer kept"}
		case state.has(s.views[t.Name]):
		case mayBeNewer:
			delete(destinations, t.Name)
		default:
			destinations[t.Name] = Destination{Damage: "the view " + t.Name + " was filled by another definition"}
		}
	}
	return destinations, nil
}

// checkLanesOfViews warns if the settings ask for more lanes than the views allow.
func (c *Checkup) checkLanesOfViews(s *stream) {
	if s.settings.Lanes > 1 && slices.ContainsFunc(s.targets.Views(), func(t *plan.Target) bool { return !s.views[t.Name].Full }) {
		c.subject = subjectSink
		c.Warn(oneLaneForViews, "Ask for one lane, or put the tables that no view reads into a sink of their own")
	}
}

// checkChangedViews refuses a process with a new or changed view that the sink cannot keep, before the process stands by
// or asks a holder for its lease. If a table may have changed too, only the holder can tell, after it has altered that table.
func (r *streamRunner) checkChangedViews(ctx context.Context, p *plan.Plan) error {
	s := r.stream
	fitter, ok := s.sink.(Fitter)
	differs := func(t *plan.Target) bool { return !p.Has(t) }
	if !ok || r.viewsChecked || len(p.Targets) == 0 || s.partitioned || slices.ContainsFunc(s.targets.WithoutViews(), differs) {
		return nil
	}
	r.viewsChecked = true
	ctx, cancel := context.WithTimeout(ctx, fitViewTimeout)
	defer cancel()
	for _, t := range s.targets.Views().Where(differs) {
		_, err := fitter.Fit(ctx, t.Name, false)
		if fault := faultWithCause(err, recovery.Misconfigured); fault != nil {
			return refuse(fault)
		}
	}
	return nil
}
