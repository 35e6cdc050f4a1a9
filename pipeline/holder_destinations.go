package pipeline

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

const (
	inspectEvery = 5 * time.Second
	// inspectInDirectoryEvery replaces inspectEvery in a process that may run dozens of pipelines.
	inspectInDirectoryEvery = 15 * time.Second
	// maxEmptyWait is the longest time between two checks of a table that has stayed empty.
	maxEmptyWait = 10 * time.Minute
)

// destinationTracker reserves the targets' destinations, fits them to their mappings, and watches for changes that
// something else makes to them. It uses the sink's Reserver, Fitter and Inspector, if it has those.
type destinationTracker struct {
	stream *stream
	health *health.Tracker // has the last committed ledger

	shapes map[string]Shape // what the Fitter last said, by target
	// warnedOfLanes says that the log has told why the views allow only one lane.
	warnedOfLanes bool
	// reload makes the session end, and the next load fit and inspect the destinations again.
	reload atomic.Bool
}

func (d *destinationTracker) requestReload() { d.reload.Store(true) }

// reserveForRemoval makes sure that the plan's walks remove nothing that another stream has written.
func (d *destinationTracker) reserveForRemoval(ctx context.Context, ledger checkpoint.Ledger, p *plan.Plan) error {
	var sweeping []string
	for _, w := range p.Walks {
		if (w.Mode == plan.Repair || w.Paused) && !w.OnView() { // these remove what the source does not have
			sweeping = append(sweeping, w.Target)
		}
	}
	if len(sweeping) == 0 {
		return nil
	}
	return d.stream.reserve(ctx, ledger, Reservation{Sweeping: sweeping})
}

// examine fits and inspects each target's destination, and returns its state. request is the one that is due, or nil.
func (d *destinationTracker) examine(ctx context.Context, p *plan.Plan, decision reconcile.Decision, request *plan.Request) (map[string]*reconcile.DestinationState, error) {
	reload := d.reload.Swap(false)
	cached := d.shapes != nil && !reload && request == nil
	if !cached {
		d.shapes = map[string]Shape{}
	}
	found := map[string]*reconcile.DestinationState{}
	if err := d.fitTargets(ctx, p, decision, request); err != nil {
		return nil, err
	}
	for _, t := range d.stream.targets.WithoutViews() {
		shape := d.shapes[t.Name]
		found[t.Name] = &reconcile.DestinationState{Occupied: shape.Occupied, Incarnation: shape.Incarnation}
	}
	for _, t := range d.stream.targets.Views() {
		if err := d.fitView(ctx, t); err != nil {
			return nil, err
		}
		found[t.Name] = &reconcile.DestinationState{}
	}
	destinations, err := d.stream.inspectDestinations(ctx, p)
	if err != nil {
		return nil, err
	}
	if cached && differFromPlan(destinations, p) {
		d.shapes = nil
		return d.examine(ctx, p, decision, request)
	}
	for name, destination := range destinations {
		found[name].Destination, found[name].Damage = destination.Description, destination.Damage
		if destination.Notice != "" {
			d.stream.log.Warn("a destination has lost rows that are not restored", "target", name, "what", destination.Notice)
		}
	}
	return found, nil
}

// differFromPlan reports whether any destination is damaged, or has a different description than in the plan.
func differFromPlan(destinations map[string]Destination, p *plan.Plan) bool {
	for name, d := range destinations {
		if d.Damage != "" || (d.Description != "" && d.Description != p.Targets[name].Destination) {
			return true
		}
	}
	return false
}

// changed reports whether a destination differs from the last committed plan. It ignores errors, because renewLoop
// reports a failing sink.
func (d *destinationTracker) changed(ctx context.Context) bool {
	p := plan.Shared(d.health.Ledger())
	if len(p.Targets) == 0 {
		return false
	}
	destinations, err := d.stream.inspectDestinations(ctx, p)
	return err == nil && differFromPlan(destinations, p)
}

// watch requests a reload whenever a destination has changed, until ctx ends. While a table is empty it also requests
// one after writes, less and less often, because the table may have got its first row.
func (d *destinationTracker) watch(ctx context.Context) {
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(inspectEvery), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(maxEmptyWait), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	nextEmptyCheck, checkedWrites := time.Now().Add(waits.NextBackOff()), int64(-1)
	interval := inspectEvery
	if d.stream.settings.InDirectory {
		interval = inspectInDirectoryEvery
	}
	for sleep.For(ctx, interval) == nil {
		if d.changed(ctx) {
			d.requestReload()
		}
		ledger := d.health.Ledger()
		if len(plan.Shared(ledger).EmptyTargets()) == 0 {
			continue
		}
		writes := ledger.Applied() + ledger[0].Revision // a retry of parked events raises only the revision
		if writes != checkedWrites && !time.Now().Before(nextEmptyCheck) {
			nextEmptyCheck, checkedWrites = time.Now().Add(waits.NextBackOff()), writes
			d.requestReload()
		}
	}
}
