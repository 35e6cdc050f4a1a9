package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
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
	// headAfterReads says that notBefore has been moved to the source's head since the last chunk was read.
	headAfterReads bool
	// stayUntil is when the walks stop taking steps at the present position, if Chunk.Waited has asked for more time.
	stayUntil time.Time
	swaps     map[Walk]*swapSchedule

	settling    settling
	viewRetries map[Walk]*viewRetry // the holder's, so that they outlast the session

	chunkSize atomic.Int64 // the lane sets it after each chunk
	throttle  plan.Throttle
	nudged    time.Time
	// noSnapshotSince is zero unless the source has had no snapshot for the next step. noSnapshot is its explanation.
	noSnapshotSince time.Time
	noSnapshot      error
	// blocked is the last step's error, if that is a recovery.ErrCopyBlocked.
	blocked error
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
	for began := time.Now(); time.Since(began) < stepsTime || time.Now().Before(w.stayUntil); {
		more, err := w.nextStage(ctx, behind)
		w.blocked = nil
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
	if skipper, ok := w.stream.feed.(WaitSkipper); ok {
		skipper.SkipNextWait()
	}
	return nil
}

// noteNoSnapshot records that a step must wait for a later position, and nudges the source to get there.
func (w *walker) noteNoSnapshot(ctx context.Context, err error, behind bool) {
	if errors.Unwrap(err) != nil {
		w.noSnapshot = err
	}
	if errors.Is(err, recovery.ErrCopyBlocked) && !behind { // a stream that is behind may find a snapshot once it has caught up
		w.blocked = err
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

// nextStep takes the next step of a walk and its group, if it can, and reports whether another step may follow at once.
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
	case current.Row != nil:
		return true, w.compareRow(ctx, current)
	}
	return w.nextGroupStep(ctx, w.groupOf(current), behind)
}

// nextGroupStep takes a step for those of a group's walks that are furthest from their end.
func (w *walker) nextGroupStep(ctx context.Context, group []*plan.Walk, behind bool) (more bool, err error) {
	var toBegin, toReadBack, toRead []*plan.Walk
	for _, walk := range group {
		switch {
		case !walk.Begun:
			toBegin = append(toBegin, walk)
		case walk.ReadBack == "" && walk.Compares() && w.stream.targets.Find(walk.Target).Refill == plan.RefillPublish:
			toReadBack = append(toReadBack, walk)
		case !walk.Read:
			toRead = append(toRead, walk)
		}
	}
	switch {
	case len(toBegin) > 0:
		return true, w.begin(ctx, toBegin)
	case len(toReadBack) > 0:
		return true, w.readBack(ctx, toReadBack)
	case len(toRead) > 0:
		w.headAfterReads = false
		return w.nextChunk(ctx, toRead, behind)
	case group[0].Mode == plan.Verify && !w.headAfterReads:
		// A snapshot can show a transaction across shards before the stream has delivered all of its changes.
		w.headAfterReads = true
		w.notBefore, err = w.stream.copier.Head(ctx, w.queue.sent)
		return true, err
	case group[0].Compares():
		swept, err := sweep(ctx, w.queue, publicWalks(group))
		if swept == 0 || err != nil {
			return true, err
		}
		group = group[:swept]
	}
	return true, w.finish(ctx, group)
}

// begin queues the first step of some walks.
func (w *walker) begin(ctx context.Context, walks []*plan.Walk) error {
	s, p := w.stream, w.queue.plan
	for _, walk := range walks {
		walk.Begun = true
		if walk.Total == 0 { // it was queued when the session began
			walk.Total = p.Estimate(walk, s.targets.Find(walk.Target), w.collections)
		}
		s.log.Info("reading the documents", "for", WalkMode(walk.Mode), "target", walk.Target, "documents", walk.Total)
	}
	ids, logs := publicWalks(walks), p.Logs
	return w.queue.step(ctx, Chunk{}, &step{do: func(ctx context.Context, attempt Attempt) error {
		if sink, ok := attempt.(GroupWalker); ok && len(ids) > 1 {
			return sink.BeginWalks(ctx, ids)
		}
		for _, id := range ids {
			if err := s.beginWalk(ctx, attempt, id, logs); err != nil {
				return err
			}
		}
		return nil
	}})
}

func (s *stream) beginWalk(ctx context.Context, attempt Attempt, id Walk, logs plan.Logs) error {
	if err := s.resetLog(ctx, attempt, id, logs); err != nil {
		return err
	}
	// One partition must not empty a target, because the other partitions fill it too.
	if sink, ok := attempt.(Walker); ok && (!s.partitioned || !id.Origins.IsZero()) {
		return sink.BeginWalk(ctx, id)
	}
	return nil
}

// readBack has a TargetReader do the next part of reading the walks' targets back.
func (w *walker) readBack(ctx context.Context, walks []*plan.Walk) error {
	ids, coverages, failed := publicWalks(walks), make([]Coverage, len(walks)), make([]atomic.Bool, len(walks))
	for i, walk := range walks {
		coverages[i] = w.coverage(walk)
	}
	ended, err := stepThrough(ctx, w.queue, len(ids), func(ctx context.Context, attempt Attempt, i int) (bool, error) {
		reader, ok := attempt.(TargetReader)
		if !ok {
			return true, nil
		}
		outcome, err := reader.ReadTarget(ctx, ids[i], coverages[i])
		failed[i].Store(outcome == ReadTargetFailed)
		return outcome != ReadTargetUnfinished, err
	})
	if ended == 0 || err != nil {
		return err
	}
	leavesGap := false
	for i, walk := range walks[:ended] {
		walk.ReadBack = plan.ReadBackFinished
		if failed[i].Load() {
			walk.ReadBack, walk.Read = plan.ReadBackFailed, !ids[i].Rebuild
			leavesGap = leavesGap || ids[i].Rebuild
		}
	}
	if err := w.queue.stepAndWait(ctx, nil); err != nil {
		return err
	}
	if leavesGap {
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
	for _, name := range slices.Sorted(target.Candidates(w.collections)) {
		if target.Selects(name) && !reconcile.AnySelects(except, s.qualify(name)) {
			c.Collections = append(c.Collections, s.namespaceOf(name))
		}
	}
	return c
}

// sweep commits a call of Walker.Sweep for each of the first few walks, and returns how many of them are done.
func sweep(ctx context.Context, queue *dispatcher, ids []Walk) (int, error) {
	return stepThrough(ctx, queue, len(ids), func(ctx context.Context, attempt Attempt, i int) (done bool, err error) {
		err = withWalker(func(ctx context.Context, sink Walker) (err error) {
			done, err = sink.Sweep(ctx, ids[i])
			return err
		})(ctx, attempt)
		return done, err
	})
}

// sweepOnce is sweep for one walk, and reports whether that is done.
func sweepOnce(ctx context.Context, queue *dispatcher, id Walk) (bool, error) {
	swept, err := sweep(ctx, queue, []Walk{id})
	return swept == 1, err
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

// finish removes walks of one mode from the plan, and logs their results.
func (w *walker) finish(ctx context.Context, walks []*plan.Walk) error {
	if err := w.noteIfEmpty(ctx, walks); err != nil {
		return err
	}
	ended := make([]plan.Walk, len(walks)) // ending one walk moves the others
	for i, walk := range walks {
		if err := w.noteWhatLogsLack(ctx, walk); err != nil {
			return err
		}
		ended[i] = *walk
	}
	for _, walk := range ended {
		w.queue.plan.End(walk.Target)
	}
	w.noteLinkedWalks()
	if err := w.queue.stepAndWait(ctx, nil); err != nil {
		return err
	}
	w.logEnd(ctx, ended...)
	return nil
}

// logEnd logs the end of some walks of one mode.
func (w *walker) logEnd(ctx context.Context, ended ...plan.Walk) {
	for _, walk := range ended {
		w.stream.log.Info("read all the documents", "for", WalkMode(walk.Mode), "target", walk.Target, "documents", walk.Done)
	}
	if !w.queue.plan.Copying() && ended[0].Mode != plan.Verify {
		w.parked.log(ctx, true)
	}
}

// noteIfEmpty records in the plan which tables are still empty after their walks have delivered documents to them.
func (w *walker) noteIfEmpty(ctx context.Context, ended []*plan.Walk) error {
	s := w.stream
	fitter, ok := s.sink.(Fitter)
	if !ok || s.partitioned {
		return nil
	}
	var filled []string
	for _, walk := range ended {
		if s.targets.Find(walk.Target).Refill != plan.RefillCompare || walk.Mode == plan.Verify || len(walk.Origins) > 0 {
			continue
		}
		w.setEmpty(walk.Target, false)
		if walk.Done > 0 {
			filled = append(filled, walk.Target)
		}
	}
	if len(filled) == 0 {
		return nil
	}
	if err := w.queue.lanes.Drain(ctx); err != nil {
		return err
	}
	for _, name := range w.destinations.emptyAmong(ctx, fitter, filled) {
		s.log.Warn(emptyTargetWarning(name))
		w.setEmpty(name, true)
	}
	return nil
}

func (w *walker) setEmpty(target string, empty bool) {
	state := w.queue.plan.Targets[target]
	state.Empty = empty
	w.queue.plan.Targets[target] = state
}
