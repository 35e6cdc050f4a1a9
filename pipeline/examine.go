package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/pause"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file asks a Fitter and an Inspector about the destinations, which others can change at any time.

const (
	inspectEvery = 5 * time.Second
	// maxEmptyWait is the longest time between two looks at a table that has stayed empty.
	maxEmptyWait = 10 * time.Minute
)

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
	if shape.OneLane && t.lanes > 1 {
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

// destinationsDiffer compares the destinations with the plan that was last committed. A sink that fails is reported
// where the lease is renewed.
func (t *term) destinationsDiffer(ctx context.Context) bool {
	p := planOf(t.health.snapshot())
	if len(p.Targets) == 0 {
		return false
	}
	destinations, err := t.inspect(ctx, p)
	return err == nil && differFrom(p, destinations)
}

// watchDestinations has the ledger loaded again when a destination has changed, and now and then while a table
// that has stayed empty may have got its first row.
func (t *term) watchDestinations() {
	emptyWait, looked, applied := inspectEvery, time.Now(), int64(-1)
	for pause.For(t.alive, inspectEvery) == nil {
		if t.destinationsDiffer(t.alive) {
			t.reload.Store(true)
		}
		ledger := t.health.snapshot()
		if len(emptyWarnings(planOf(ledger))) > 0 && ledger.Applied() != applied && time.Since(looked) >= emptyWait {
			emptyWait, looked, applied = min(2*emptyWait, maxEmptyWait), time.Now(), ledger.Applied()
			t.reload.Store(true)
		}
	}
}

// conclude looks at the destinations once more when a Once run or a request is done. It returns ErrReopen if one
// must be rebuilt first.
func (t *term) conclude(ctx context.Context) error {
	if !t.destinationsDiffer(ctx) && len(emptyWarnings(planOf(t.health.snapshot()))) == 0 {
		return nil
	}
	t.reload.Store(true)
	ledger, _, err := t.load(ctx)
	if err != nil {
		return err
	}
	t.health.sessionBegan(ledger, false)
	if t.once && planOf(ledger).fills() {
		return ErrReopen
	}
	return nil
}

// storeDestinations stores what is new of the destinations as a run stops, such as a topic that it has just created.
func (t *term) storeDestinations(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if t.request == nil && t.destinationsDiffer(ctx) {
		_, _, _ = t.load(ctx) // the next start compares them again
	}
}

// noteEmpty notes in the plan whether a table is still empty after a walk that has given it documents.
func (w *walker) noteEmpty(ctx context.Context, ended *walk) error {
	target := w.targets.find(ended.Target)
	fitter, ok := w.sink.(Fitter)
	if !ok || target.refill != RefillCompare || target.replays || ended.Mode == WalkVerify {
		return nil
	}
	filled := w.plan.Targets[target.name]
	filled.Empty = false
	if ended.Done > 0 {
		if err := w.lanes.drain(ctx); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
		defer cancel()
		shape, err := fitter.Fit(ctx, target.name, false)
		if err != nil || shape.OneLane != w.shapes[target.name].OneLane {
			w.reload.Store(true) // the next load finds out what has changed
		}
		filled.Empty = err == nil && !shape.Occupied
	}
	if filled.Empty {
		w.log.Warn(emptyWarning(target.name))
	}
	w.plan.Targets[target.name] = filled
	return nil
}
