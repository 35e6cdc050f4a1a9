package pipeline

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// This file looks at the destinations again while a stream runs, as a walk ends, and as the stream stops.

const (
	inspectEvery = 5 * time.Second
	// maxEmptyWait is the longest time between two looks at a table that has stayed empty.
	maxEmptyWait = 10 * time.Minute
)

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
	emptyWait, looked, seen := inspectEvery, time.Now(), int64(-1)
	for sleep.For(t.alive, inspectEvery) == nil {
		if t.destinationsDiffer(t.alive) {
			t.reload.Store(true)
		}
		ledger := t.health.snapshot()
		if len(emptyWarnings(planOf(ledger))) == 0 {
			continue
		}
		writes := ledger.Applied() + ledger[0].Revision // a retry of parked events raises only the revision
		if writes != seen && time.Since(looked) >= emptyWait {
			emptyWait, looked, seen = min(2*emptyWait, maxEmptyWait), time.Now(), writes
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
	if t.Once && planOf(ledger).fills() {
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
