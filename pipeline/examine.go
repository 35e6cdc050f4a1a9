package pipeline

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file asks a Fitter and an Inspector about the destinations, as the ledger is loaded.

// examine returns what the sink says of each target's destination.
func (t *term) examine(ctx context.Context, p *plan, decision reconcile.Decision, due *request) (map[string]*reconcile.Found, error) {
	if t.reload.Swap(false) || due != nil {
		t.shapes = nil
	}
	remembered := t.shapes != nil
	if !remembered {
		t.shapes = map[string]Shape{}
	}
	found := map[string]*reconcile.Found{}
	remapped := t.targetsIn(slices.DeleteFunc(slices.Clone(decision.Verdicts), func(v reconcile.Verdict) bool { return v.Reason != reconcile.Remapped }))
	for _, target := range t.targets {
		alter := p.remaps(target) || remapped.find(target.name) != nil || (due != nil && due.rebuilds(target))
		shape, err := t.fit(ctx, target, alter)
		if err != nil {
			return nil, alteredByHand(err, p.has(target) && !alter)
		}
		found[target.name] = &reconcile.Found{Occupied: shape.Occupied, Incarnation: shape.Incarnation}
	}
	destinations, err := t.inspect(ctx, p)
	if err != nil {
		return nil, err
	}
	if remembered && differFrom(p, destinations) {
		t.shapes = nil
		return t.examine(ctx, p, decision, due)
	}
	for name, destination := range destinations {
		if own := found[name]; own != nil {
			own.Destination, own.Damage = destination.Description, destination.Damage
		}
	}
	return found, nil
}

// alteredByHand turns a Fitter's refusal into a halt, if the target fitted the same mapping before.
func alteredByHand(err error, fittedBefore bool) error {
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || fault.Cause != recovery.Misconfigured || !fittedBefore {
		return err
	}
	return &recovery.Fault{Cause: recovery.DestinationChanged, Err: fault.Err, Remedy: fault.Remedy}
}

// fit asks the sink about a target, unless it has done so in this term and the target is not to be altered.
func (t *term) fit(ctx context.Context, tg *target, alter bool) (Shape, error) {
	fitter, ok := t.sink.(Fitter)
	if shape, known := t.shapes[tg.name]; !ok || (known && !alter) {
		return shape, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	shape, err := fitter.Fit(ctx, tg.name, alter)
	if err != nil {
		return shape, err
	}
	if shape.Advice != "" && !slices.Contains(t.advice, shape.Advice) {
		t.log.Warn("the mapping no longer fills all that it did", "target", tg.name, "advice", shape.Advice)
		t.advice = append(t.advice, shape.Advice)
	}
	if shape.OneLane && t.Lanes > 1 {
		t.log.Warn("the stream keeps to one lane, because a key or a trigger needs all changes in their order", "target", tg.name)
	}
	t.shapes[tg.name] = shape
	return shape, nil
}

// inspect returns nothing for a sink that is no Inspector.
func (s *stream) inspect(ctx context.Context, p *plan) (map[string]Destination, error) {
	inspector, ok := s.sink.(Inspector)
	if !ok {
		return nil, nil
	}
	stored := map[string]string{}
	for name, filled := range p.Targets {
		if filled.Destination != "" {
			stored[name] = filled.Destination
		}
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	destinations, err := inspector.Inspect(ctx, s.name, stored)
	for name := range destinations {
		if s.targets.find(name) == nil { // a partition's stream has only some of the sink's targets
			delete(destinations, name)
		}
	}
	return destinations, err
}

// differFrom reports whether a destination is not as the plan describes it.
func differFrom(p *plan, destinations map[string]Destination) bool {
	for name, d := range destinations {
		if d.Damage != "" || (d.Description != "" && d.Description != p.Targets[name].Destination) {
			return true
		}
	}
	return false
}
