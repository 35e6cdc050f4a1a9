package pipeline

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// The partitions of a log have no copy that ends. So a new or changed view waits until those that fill its tables have
// applied all that they held when it began to wait.

// checkPartitionsEvery is how often a process asks whether they have.
const checkPartitionsEvery = 250 * time.Millisecond

// groupViews is what the streams of one process's partitions share about the views.
type groupViews struct {
	// refreshing says that one of the streams is refreshing the full views.
	refreshing atomic.Bool
	// deferred says that a Once run is still applying the partitions' changes, and fills the views afterwards.
	deferred atomic.Bool

	mu    sync.Mutex
	waits map[string]*partitionsWait // by view
}

type partitionsWait struct {
	heads   map[string]checkpoint.Position
	checked time.Time
	over    bool
}

// defersViews reports whether the stream leaves the walks of views to a later run.
func (s *stream) defersViews() bool { return s.partitions != nil && s.partitions.views.deferred.Load() }

// hasWorkForOnce reports whether a Once run must go on for the plan's walks.
func (s *stream) hasWorkForOnce(p *plan.Plan) bool {
	if s.defersViews() {
		return p.CopyingDocuments()
	}
	return p.Copying()
}

// awaitsPartitions reports whether the walk must wait for the partitions that fill the view's tables.
func (w *walker) awaitsPartitions(ctx context.Context, walk *plan.Walk) bool {
	s := w.stream
	if s.partitions == nil || s.settings.Once || !walk.Stale {
		return false
	}
	group := &s.partitions.views
	if !group.mu.TryLock() {
		return true // another stream is asking
	}
	defer group.mu.Unlock()
	if group.waits[walk.Target] == nil {
		group.waits[walk.Target] = &partitionsWait{heads: map[string]checkpoint.Position{}}
	}
	wait := group.waits[walk.Target]
	if wait.over || time.Since(wait.checked) < checkPartitionsEvery {
		return !wait.over
	}
	states, _ := readViewStates(ctx, s.sink) // renewLoop reports a failing sink
	inputs := w.destinations.reads().Inputs(walk.Target)
	isInput := func(t *plan.Target) bool { return !t.IsView() && slices.Contains(inputs, t.Name) }
	wait.over = states[walk.Target].has(s.views[walk.Target]) || s.partitions.haveFilled(ctx, wait.heads, isInput)
	wait.checked = time.Now()
	return !wait.over
}

// runOnceWithViews runs every partition to its end, and then runs those again that have a view to fill.
func (g *partitionGroup) runOnceWithViews(ctx context.Context) error {
	g.views.deferred.Store(true)
	err := g.runOnce(ctx)
	g.views.deferred.Store(false)
	if err != nil || len(g.whole.views) == 0 {
		return err
	}
	var unfinished []*streamRunner
	for _, r := range g.members {
		record, err := r.stream.read(ctx)
		if err != nil || plan.Of(record.Ledger).Copying() {
			unfinished = append(unfinished, r)
		}
	}
	return inParallel(unfinished, maxParallel, func(r *streamRunner) error { return r.run(ctx) })
}
