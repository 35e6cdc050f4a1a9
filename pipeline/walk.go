package pipeline

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

const (
	// stepsTime is how long walks may take small steps before the session reads the stream again.
	stepsTime  = 100 * time.Millisecond
	nudgeEvery = 500 * time.Millisecond
	// snapshotWarnAfter is several times the ten seconds for which an idle shard can keep a cluster time open.
	snapshotWarnAfter = 45 * time.Second
)

// walker runs the walks of a session's plan, in steps between the spans of the stream. It changes the dispatcher's
// plan as it queues each step.
type walker struct {
	stream       *stream
	queue        *dispatcher
	health       *health.Tracker
	destinations *destinationTracker
	parked       *parkedLogger

	active bool // the session has walks, and the single lane that they need
	// collections has every collection that a walk may read, with its estimated number of documents.
	collections map[string]int64
	// notBefore is the position that the stream must reach before the next step. At first it is the source's head,
	// because a bad document may have been fixed since the last try, and an earlier session may have read ahead.
	notBefore checkpoint.Position
	// listed holds, by target, the last walk of some origins whose collections have been added to w.collections.
	listed map[string]Walk
	// finishing is the last verify that has moved notBefore in order to finish.
	finishing Walk
	swaps     map[Walk]*swapSchedule

	settling    settling
	viewRetries map[Walk]*viewRetry // the holder's, so that they outlast the session

	chunkSize atomic.Int64 // the lane sets it after each chunk
	throttle  plan.Throttle
	nudged    time.Time
	// noSnapshotSince is zero unless the source has had no snapshot for the next step. noSnapshot is its explanation.
	noSnapshotSince time.Time
	noSnapshot      error
}

// publicWalk returns a walk as sinks see it.
func publicWalk(w *plan.Walk) Walk {
	return Walk{ID: w.ID, Target: w.Target, Mode: WalkMode(w.Mode), Rebuild: w.Refills(), Staged: w.Staged, Origins: NewOriginSet(w.Origins...)}
}

// prepare lists the collections that the plan's walks will read. isNew says that the stream has just got its first
// checkpoint.
func (w *walker) prepare(ctx context.Context, laneCount int, isNew bool) (err error) {
	s, p := w.stream, w.queue.plan
	// A drop or a rename can start a walk at any time.
	w.listed, w.swaps, w.throttle.Rate = map[string]Walk{}, map[Walk]*swapSchedule{}, s.settings.CopyRate
	w.chunkSize.Store(plan.FirstChunk)
	w.collections = map[string]int64{}
	if len(p.Walks) == 0 || p.Walks[0].OnView() { // the walks of views come last, and read no collection
		return nil
	}
	if s.copier == nil {
		return errors.New("the stream has a copy to finish, and this source cannot read the documents that exist")
	}
	if laneCount > 1 {
		return nil
	}
	var needs []Need
	for _, walk := range p.AllWalks() {
		if len(walk.Origins) == 0 { // the others list their few collections when their turn comes
			needs = append(needs, s.needs[walk.Target]...)
		}
	}
	w.collections, err = s.copier.Collections(ctx, needs)
	if err != nil {
		return err
	}
	// Once the stream has reached the head, a collection that is not in the list is either gone or has had an event.
	if !isNew || slices.ContainsFunc(needs, Need.isPattern) {
		w.notBefore, err = s.copier.Head(ctx, w.queue.sent)
		if err != nil {
			return err
		}
	}
	for i := range p.Walks {
		if walk := &p.Walks[i]; !walk.OnParked() {
			walk.Total = p.Estimate(walk, s.targets.Find(walk.Target), w.collections)
		}
	}
	w.active = true
	return nil
}

// advance takes the steps that are due at this position of the stream. behind says that the stream has fallen behind.
func (w *walker) advance(ctx context.Context, behind bool) error {
	if err := w.trySwaps(ctx); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < stepsTime; {
		more, err := w.nextStage(ctx, behind)
		if errors.Is(err, ErrNoSnapshot) {
			w.noteNoSnapshot(ctx, err, behind)
			return nil
		}
		w.noSnapshotSince, w.noSnapshot = time.Time{}, nil
		if err != nil && ctx.Err() == nil {
			w.health.KeepFaultUntil(checkpoint.Position{}, w.queue.revision.Number+1)
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}

// noteNoSnapshot records that a step must wait for a later position, and nudges the source to get there.
func (w *walker) noteNoSnapshot(ctx context.Context, err error, behind bool) {
	if errors.Unwrap(err) != nil {
		w.noSnapshot = err
	}
	if w.noSnapshotSince.IsZero() || behind {
		w.noSnapshotSince = time.Now()
	}
	if !behind && time.Since(w.nudged) >= nudgeEvery {
		w.nudged = time.Now()
		w.stream.copier.Nudge(ctx)
	}
}

// warning explains why the walks make no progress, once that has lasted for a while in a stream that is not behind.
func (w *walker) warning() string {
	if w.noSnapshot != nil {
		return w.noSnapshot.Error()
	}
	if w.noSnapshotSince.IsZero() || time.Since(w.noSnapshotSince) < snapshotWarnAfter {
		return ""
	}
	return "no documents are being read, because the source has no snapshot at the stream's position: " +
		"check that minSnapshotHistoryWindowInSeconds is well above the stream's lag, and that every shard is up"
}

// nextStep takes a walk's next step, if it can, and reports whether another step may follow at once.
func (w *walker) nextStep(ctx context.Context, current *plan.Walk, behind bool) (more bool, err error) {
	if err := w.limitRepairOfLog(ctx, current); err != nil {
		return false, err
	}
	s, id := w.stream, publicWalk(current)
	switch {
	case current.Paused:
		return s.coordinator.clearAndUnpause(ctx, s, w.queue, current)
	case current.AwaitsSwap():
		return false, w.trySwaps(ctx)
	case w.notBefore.After(w.queue.sent.Position) && s.firstCopierFor(current) == nil:
		return false, ErrNoSnapshot
	case current.OnParked():
		return true, w.nextParked(ctx, current)
	case len(current.Origins) > 0 && !current.Read && w.listed[id.Target] != id:
		return true, w.listCollectionsOf(ctx, current)
	case !current.Begun:
		current.Begun, w.finishing = true, Walk{}
		if current.Total == 0 { // it was queued when the session began
			current.Total = w.queue.plan.Estimate(current, s.targets.Find(id.Target), w.collections)
		}
		logs := w.queue.plan.Logs
		s.log.Info("reading the documents", "for", id.Mode, "target", id.Target, "documents", current.Total)
		return true, w.queue.step(ctx, Chunk{}, &step{do: func(ctx context.Context, attempt Attempt) error {
			if err := s.resetLog(ctx, attempt, id, logs); err != nil {
				return err
			}
			// One partition must not empty a target, because the other partitions fill it too.
			if sink, ok := attempt.(Walker); ok && (!s.partitioned || !id.Origins.IsZero()) {
				return sink.BeginWalk(ctx, id)
			}
			return nil
		}})
	case current.ReadBack == "" && current.Compares() && s.targets.Find(id.Target).Refill == plan.RefillPublish:
		return true, w.readBack(ctx, current)
	case !current.Read:
		return w.nextChunk(ctx, current, behind)
	case id.Mode == WalkVerify && w.finishing != id:
		// A snapshot can show a transaction across shards before the stream has delivered all of its changes.
		w.finishing = id
		w.notBefore, err = s.copier.Head(ctx, w.queue.sent)
		return true, err
	case current.Compares():
		if done, err := sweepOnce(ctx, w.queue, id); !done || err != nil {
			return true, err
		}
	}
	return true, w.finish(ctx, current)
}

// readBack has a TargetReader do the next part of reading its target back.
func (w *walker) readBack(ctx context.Context, current *plan.Walk) error {
	id, coverage := publicWalk(current), w.coverage(current)
	var result atomic.Int64
	result.Store(int64(ReadTargetFinished))
	err := w.queue.stepAndWait(ctx, func(ctx context.Context, attempt Attempt) error {
		reader, ok := attempt.(TargetReader)
		if !ok {
			return nil
		}
		outcome, err := reader.ReadTarget(ctx, id, coverage)
		result.Store(int64(outcome))
		return err
	})
	if err != nil {
		return err
	}
	switch ReadTargetResult(result.Load()) {
	case ReadTargetUnfinished:
		return nil
	case ReadTargetFinished:
		current.ReadBack = plan.ReadBackFinished
	case ReadTargetFailed:
		current.ReadBack, current.Read = plan.ReadBackFailed, !id.Rebuild
	}
	if err := w.queue.stepAndWait(ctx, nil); err != nil {
		return err
	}
	if current.ReadBack == plan.ReadBackFailed && id.Rebuild {
		return ErrReopen // the next load of the ledger records the gap
	}
	return nil
}

func (w *walker) coverage(current *plan.Walk) (c Coverage) {
	s := w.stream
	target, except := s.targets.Find(current.Target), current.Except
	source := s.sourceOf(target)
	c.Covers = func(ns Namespace) (string, bool) {
		name := s.nameOf(ns)
		// The source heeds exclusions of whole collections, and the target heeds Need.Only.
		selected := name != "" && source.Selects(s.qualify(name)) && target.Selects(name)
		return name, selected && !reconcile.AnySelects(except, s.qualify(name))
	}
	for _, name := range slices.Sorted(maps.Keys(w.collections)) {
		if target.Selects(name) && !reconcile.AnySelects(except, s.qualify(name)) {
			c.Collections = append(c.Collections, s.namespaceOf(name))
		}
	}
	return c
}

// sweepOnce commits one call of Walker.Sweep, and reports whether the sweep is done.
func sweepOnce(ctx context.Context, queue *dispatcher, id Walk) (bool, error) {
	var done atomic.Bool
	err := queue.stepAndWait(ctx, withWalker(func(ctx context.Context, sink Walker) error {
		swept, err := sink.Sweep(ctx, id)
		done.Store(swept)
		return err
	}))
	return done.Load(), err
}

// withWalker returns the action of a step that needs the attempt to be a Walker.
func withWalker(do func(context.Context, Walker) error) func(context.Context, Attempt) error {
	return func(ctx context.Context, attempt Attempt) error {
		sink, ok := attempt.(Walker)
		if !ok {
			return errors.New("the sink can neither empty a target nor compare it with the source")
		}
		return do(ctx, sink)
	}
}

// finish removes a walk from the plan, and logs its result.
func (w *walker) finish(ctx context.Context, current *plan.Walk) error {
	id, documents := publicWalk(current), current.Done
	if err := w.noteIfEmpty(ctx, current); err != nil {
		return err
	}
	if err := w.noteWhatLogsLack(ctx, current); err != nil {
		return err
	}
	w.queue.plan.End(id.Target)
	w.noteLinkedWalks()
	if err := w.queue.stepAndWait(ctx, nil); err != nil {
		return err
	}
	w.logEnd(ctx, id, documents)
	return nil
}

func (w *walker) logEnd(ctx context.Context, id Walk, documents int64) {
	w.stream.log.Info("read all the documents", "for", id.Mode, "target", id.Target, "documents", documents)
	if !w.queue.plan.Copying() && id.Mode != WalkVerify {
		w.parked.log(ctx, true)
	}
}

// noteIfEmpty records in the plan whether a table is still empty after a walk has delivered documents to it.
func (w *walker) noteIfEmpty(ctx context.Context, ended *plan.Walk) error {
	s, name := w.stream, ended.Target
	fitter, ok := s.sink.(Fitter)
	if !ok || s.targets.Find(name).Refill != plan.RefillCompare || s.partitioned || ended.Mode == plan.Verify || len(ended.Origins) > 0 {
		return nil
	}
	state := w.queue.plan.Targets[name]
	state.Empty = false
	if ended.Done > 0 {
		if err := w.queue.lanes.Drain(ctx); err != nil {
			return err
		}
		state.Empty = w.destinations.isEmpty(ctx, fitter, name)
	}
	if state.Empty {
		s.log.Warn(emptyTargetWarning(name))
	}
	w.queue.plan.Targets[name] = state
	return nil
}
