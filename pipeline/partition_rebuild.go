package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// rebuildCoordinator synchronizes the streams with which one process rebuilds targets that several partitions fill.
// Such a target can be cleared only while no partition writes to it, so the rebuild has three stages:
//
//  1. Each stream stores a paused walk, which makes it skip the target's changes.
//  2. When all have done that, the target is cleared: it is emptied, or the rows that the log never mentions are removed.
//  3. When that is done, each stream unpauses its walk and replays its partition. Any holder can finish this stage.
type rebuildCoordinator struct {
	list       func(context.Context) ([]Partition, error)
	newStream  func(Partition) (*stream, error)
	partitions []Partition // all that existed at the start
	origins    OriginSet   // the only ones that are rebuilt, unless it is zero
	streams    []*stream
	leases     leaseOrder

	mu      sync.Mutex
	paused  map[streamTarget]checkpoint.Checkpoint // where each stream was when it finished stage 1
	cleared map[streamTarget]bool                  // which streams have done their part of stage 2
}

type streamTarget struct {
	stream *stream
	target string
}

func (g *partitionGroup) rebuild(ctx context.Context, names []string) (advice []string, err error) {
	name := g.whole.name
	chosen, err := g.whole.targets.Choose(names)
	if err == nil {
		err = chosen.CheckRefill()
	}
	if err != nil {
		return nil, notRebuilt(name, err)
	}
	chosen, err = g.prepareOrigins(ctx, chosen)
	if err != nil {
		return nil, err
	}
	list := func(ctx context.Context) ([]Partition, error) {
		partitions, err := g.list(ctx)
		return g.withOrigins(partitions, chosen), err
	}
	c := &rebuildCoordinator{
		list: list, newStream: g.newStream, origins: NewOriginSet(g.whole.settings.Origins...),
		paused: map[streamTarget]checkpoint.Checkpoint{}, cleared: map[streamTarget]bool{},
	}
	c.partitions, err = list(ctx)
	if err != nil {
		return nil, err
	}
	needed := slices.DeleteFunc(slices.Clone(c.partitions), func(p Partition) bool { return len(chosen.Selecting(p.Collection)) == 0 })
	if err := c.checkReplayable(ctx, needed); err != nil {
		return nil, notRebuilt(name, err)
	}
	for _, t := range chosen.Where(func(t *plan.Target) bool { return anyTrimmed(c.partitions, t) }) {
		if t.Refill == plan.RefillReset && !t.NoCopy {
			return nil, notRebuilt(name, fmt.Errorf("the log has lost its first changes, so %s could be emptied but not filled again", t.Name))
		}
		g.whole.log.Warn("the log has lost its first changes, so the rebuild keeps the rows that the log does not mention", "target", t.Name)
	}
	if len(chosen.Views()) > 0 {
		needed = c.partitions // each has the views in its plan
	}
	runners, err := g.runners(needed, max(1, len(needed)))
	if err != nil {
		return nil, err
	}
	for _, r := range runners {
		r.stream.coordinator = c
		c.streams = append(c.streams, r.stream)
	}
	c.leases = newLeaseOrder(c.streams, chosen)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	viewErrs := make([]error, len(runners))
	err = inParallel(runners, len(runners), func(r *streamRunner) error {
		c.leases.await(ctx, r.stream)
		defer c.leases.admitNext(r.stream)
		request := plan.NewRequest(plan.KindRebuild, slices.Concat(g.rebuiltFrom(r.stream.partition, chosen), chosen.Views()))
		request.NeedsLease, request.KeepsRightViews = true, r != runners[0]
		request.Pauses = func(t *plan.Target) bool { return !t.Publishes() && t.HistoryOf == "" && !anyTrimmed(c.partitions, t) }
		err := r.runRequest(ctx, request)
		if err == nil {
			_, viewErr := r.stream.failureOfRequest(ctx, request)
			viewErrs[slices.Index(runners, r)] = viewErr // the other partitions must still finish their tables
		}
		if err != nil {
			cancel(err)
		}
		return err
	})
	if err != nil {
		return nil, c.describeFailure(ctx, g.whole, context.Cause(ctx))
	}
	for _, s := range c.streams {
		advice = append(advice, s.history.advice...)
	}
	return distinct(advice), cmp.Or(viewErrs...)
}

// awaitsClearing reports whether the record is that of a stream in stage 1 or 2.
func (r Record) awaitsClearing() bool {
	return slices.ContainsFunc(plan.Shared(r.Ledger).Walks, func(w plan.Walk) bool { return w.Paused })
}

// describeFailure returns the error for a rebuild that has ended with err. Pause waits for stage 3, but it can miss a
// rebuild that begins at the same moment. Such a rebuild does not continue by itself, and its error must say so.
func (c *rebuildCoordinator) describeFailure(ctx context.Context, whole *stream, err error) error {
	if !errors.Is(err, ErrPaused) {
		return err
	}
	for _, s := range c.streams {
		record, _ := readRecord(context.WithoutCancel(ctx), s.name, s.sink) // if this fails, the stream's halt gives the advice
		if record.awaitsClearing() {
			return fmt.Errorf("stream %s was %w just as its rebuild began; continue it with %s, and then run %s again",
				whole.name, ErrPaused, whole.commands().resume(), whole.rebuildCommand(nil))
		}
	}
	return err
}

// anyTrimmed reports whether retention has trimmed one of the partitions that fill a target.
func anyTrimmed(partitions []Partition, t *plan.Target) bool {
	return slices.ContainsFunc(partitions, func(p Partition) bool { return p.Trimmed && t.Selects(p.Collection) })
}

// checkReplayable rejects a rebuild whose replay would halt at once because retention has trimmed a partition.
// Nothing has been stored at that point, so the running processes are not disturbed.
func (c *rebuildCoordinator) checkReplayable(ctx context.Context, partitions []Partition) error {
	for _, p := range partitions {
		if !p.Trimmed {
			continue
		}
		s, err := c.newStream(p)
		if err != nil {
			return err
		}
		record, err := s.read(ctx)
		if err != nil {
			return err
		}
		if len(record.Ledger) == 0 {
			continue
		}
		// The partition's own stream handles any other error later.
		_, err = s.copier.Chunk(ctx, record.Ledger.Mark(), p.Collection, nil, 1)
		if fault := faultWithCause(err, recovery.HistoryLost); fault != nil {
			return fmt.Errorf("%w, so the documents that last changed there cannot be rebuilt. "+
				"To rebuild the others, and remove no row, set start: earliest", fault.Err)
		}
	}
	return nil
}

// streamsOf returns the streams that fill a target.
func (c *rebuildCoordinator) streamsOf(target string) []*stream {
	return slices.DeleteFunc(slices.Clone(c.streams), func(s *stream) bool {
		t := s.targets.Find(target)
		return t == nil || (!c.origins.IsZero() && (!hasOrigins(t) || !c.origins.Has(t.Origins.Of(s.partition.Collection))))
	})
}

// finishStage records that a stream has finished a stage for a target, and reports whether all streams of that
// target have.
func finishStage[T any](c *rebuildCoordinator, stage map[streamTarget]T, key streamTarget, value T) (all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := stage[key]; !known {
		stage[key] = value
	}
	return !slices.ContainsFunc(c.streamsOf(key.target), func(s *stream) bool {
		_, finished := stage[streamTarget{s, key.target}]
		return !finished
	})
}

// clearAndUnpause takes a stream's paused walk through the stages, as far as the other streams allow. The walker
// calls it repeatedly, and it reports true once the walk is unpaused.
func (c *rebuildCoordinator) clearAndUnpause(ctx context.Context, s *stream, queue *dispatcher, current *plan.Walk) (unpaused bool, err error) {
	id, key, target := publicWalk(current), streamTarget{s, current.Target}, s.targets.Find(current.Target)
	allPaused := finishStage(c, c.paused, key, queue.sent)
	if !allPaused {
		return false, nil
	}
	c.mu.Lock()
	cleared := c.cleared[key]
	c.mu.Unlock()
	switch {
	case cleared:
	case target.Refill == plan.RefillReset: // every stream does this, because each has its own parked events
		id.Partitions = len(c.streamsOf(id.Target))
		err = beginWalk(ctx, queue, id)
	case s == c.streamsOf(id.Target)[0]:
		err = c.removeUnmentionedRows(ctx, queue, target)
	}
	if err != nil {
		return false, err
	}
	allCleared := finishStage(c, c.cleared, key, true)
	if !allCleared {
		return false, nil
	}
	partitions, err := c.list(ctx)
	if err != nil {
		return false, err
	}
	for _, p := range partitions {
		if target.Selects(p.Collection) && !slices.ContainsFunc(c.partitions, func(known Partition) bool { return known.Name == p.Name }) {
			return false, &recovery.Fault{Cause: recovery.RebuildInterrupted, Err: errors.New("a partition appeared while " + id.Target + " was being cleared")}
		}
	}
	queue.plan.Unpause(current)
	return true, queue.stepAndWait(ctx, nil)
}

func beginWalk(ctx context.Context, queue *dispatcher, id Walk) error {
	return queue.stepAndWait(ctx, withWalker(func(ctx context.Context, sink Walker) error { return sink.BeginWalk(ctx, id) }))
}

// removeUnmentionedRows removes the rows of a target for which none of its partitions has a change.
func (c *rebuildCoordinator) removeUnmentionedRows(ctx context.Context, queue *dispatcher, target *plan.Target) error {
	sweep := Walk{ID: rand.Text(), Target: target.Name, Mode: WalkRepair, Origins: c.origins}
	if err := beginWalk(ctx, queue, sweep); err != nil {
		return err
	}
	for _, s := range c.streamsOf(target.Name) {
		c.mu.Lock()
		end := c.paused[streamTarget{s, target.Name}]
		c.mu.Unlock()
		if err := c.reportMentioned(ctx, queue, sweep, s.partition, end); err != nil {
			return err
		}
	}
	// If retention has trimmed the log since the rebuild began, the sweep would remove rows whose documents exist.
	partitions, err := c.list(ctx)
	if err == nil && anyTrimmed(partitions, target) {
		return &recovery.Fault{
			Cause: recovery.RebuildInterrupted, Err: fmt.Errorf("retention has trimmed the log during the rebuild of %s, so no row was removed", target.Name),
		}
	}
	for done := false; err == nil && !done; {
		done, err = removeExtraOnce(ctx, queue, sweep)
	}
	for done := false; err == nil && !done; {
		done, err = sweepOnce(ctx, queue, sweep)
	}
	return err
}

// reportMentioned tells a sweep about a partition's changes up to a checkpoint. It reads them through a new feed,
// because the partition's stream is using its own.
func (c *rebuildCoordinator) reportMentioned(ctx context.Context, queue *dispatcher, sweep Walk, p Partition, end checkpoint.Checkpoint) error {
	reader, err := c.newStream(p)
	if err == nil {
		_, err = reader.feed.Inspect(ctx, end)
	}
	for chunk := (Chunk{}); err == nil && !chunk.Last; {
		chunk, err = reader.copier.Chunk(ctx, end, "", chunk.Cursor, plan.MaxChunk)
		if err != nil {
			break
		}
		var changes []*Event
		for i := range chunk.Events {
			// An update that cannot be applied still shows that its document exists.
			if e := &chunk.Events[i]; e.Defect == nil || e.Defect.Cause == recovery.MissingImage || e.Op == OpUpdate {
				changes = append(changes, e)
			}
		}
		err = queue.step(ctx, Chunk{}, &step{do: withWalker(func(ctx context.Context, sink Walker) error { return sink.Met(ctx, sweep, changes) })})
	}
	return err
}
