package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// target is what a stream copies, rebuilds and parks as a unit. A mirrorTarget is a Mirror's tables, and a goTarget is
// whatever some Go projectors fill. Routing, parking and the search for bad events work through this interface.
type target interface {
	options() *targetOptions
	// join adds a projector. own is the target that the projector would have if it were alone. tables holds the
	// sink's mirrors, through which it prepares, checks, reserves and inspects all their tables together.
	join(p Projector, own target, tables *table.Set) error
	// complete adds to a projector's need how the target is filled and refilled.
	complete(need pipeline.Need) pipeline.Need
	// fit is Sink.Fit.
	fit(ctx context.Context, s *Sink, alter bool) (pipeline.Shape, error)

	// apply writes the events of the pass's current projector.
	apply(ctx context.Context, p *pass, events []*pipeline.Event) error
	// reject deals with a delivery that was rejected alone and rolled back, if bad events are parked.
	reject(ctx context.Context, c *call, d delivery, rejection error) error
	// parksWhole reports whether events are parked whole, and not by reference. The package parking explains both.
	parksWhole() bool

	// beginWalk records a new walk in the ledger, and gets the target ready for it.
	beginWalk(ctx context.Context, c *call, walk pipeline.Walk) error
	// afterChunk is called once a chunk of a walk has been applied, if any event may be parked.
	afterChunk(ctx context.Context, c *call, chunk []pipeline.Event) error
	// openWalk returns a walk that compares the target with the source.
	openWalk(ctx context.Context, c *call, walk pipeline.Walk) (*compare.Walk, error)
}

type targetOptions struct {
	name    string
	version int
	noCopy  bool
	// tables is nil unless a projector has Tables. It joins the scripts in tablesSQL.
	tables    *staging.Definition
	tablesSQL []string
	// fold is set if one of the projectors is a Fold, and hasOthers if one is not.
	fold      *foldSpec
	hasOthers bool
}

// merge makes one projector's options apply to the whole target.
func (o *targetOptions) merge(need pipeline.Need) error {
	o.version, o.noCopy = cmp.Or(o.version, need.Version), o.noCopy || need.NoCopy
	switch {
	case need.Version < 0:
		return fmt.Errorf("its Version is %d, which is below zero", need.Version)
	case need.Version != 0 && need.Version != o.version:
		return fmt.Errorf("its projectors have the Versions %d and %d", o.version, need.Version)
	}
	return nil
}

var errMixedTarget = errors.New("a Mirror's table and a projector have that name")

// route leads the events of one collection, or of those of a MirrorMany, to the target with that name.
type route struct {
	name   string
	target target
	// A route to a target's live tables has staged, which leads to its new ones during a rebuild. That route has live.
	staged, live *route
	// refusals is used only if the target is a Go projector.
	refusals wire.Refusals
}

type routedProjector struct {
	projector Projector
	route     *route
}

// add gives a projector its target and its route. It does so even if it returns an error, so that Needs still works.
func (s *Sink) add(p Projector) error {
	newTarget := newGoTarget
	if p.mirrors {
		newTarget = newMirrorTarget
	}
	own, err := newTarget(p)
	name, collection := own.options().name, p.need.Collection
	if s.targets[name] == nil {
		s.targets[name] = own
	}
	t := s.targets[name]
	routed := routedProjector{p, s.routeFor(p, name, t)}
	s.projectors = append(s.projectors, routed)
	if p.one != nil {
		s.perChange[collection] = append(s.perChange[collection], routed)
	}
	err = cmp.Or(err, p.checkMany(), t.options().addFold(p), t.options().merge(p.need), t.options().addTables(p), t.join(p, own, s.tables),
		s.checkKeys(p, t), s.shareEventLog(routed.route))
	if err != nil {
		return recovery.Classify(fmt.Errorf("the target %q: %w", name, err), recovery.Misconfigured)
	}
	return nil
}

// checkKeys returns an error if a target identifies documents by another key than the collection's first target does.
// Both get the same events, and an event has only one key. For a MirrorMany, the source checks that.
func (s *Sink) checkKeys(p Projector, t target) error {
	if p.many != nil {
		return nil
	}
	collection := p.need.Collection
	first := s.routes[collection][0]
	if first.target.complete(pipeline.Need{}).DocumentKey == t.complete(pipeline.Need{}).DocumentKey {
		return nil
	}
	return fmt.Errorf("it and %q are both filled from %s, and only one has id: document_key; give it to both, or put one into a sink of its own",
		first.name, collection)
}

func (s *Sink) target(name string) (target, error) {
	if t := s.targets[name]; t != nil {
		return t, s.invalid
	}
	return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("this sink has no target %q", name)}
}
