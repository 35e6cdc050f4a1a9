package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// crew is the streams with which one process rebuilds targets that many partitions fill. A target can be
// emptied or swept only while none of them writes it. So each first stores a gated walk, which withholds
// the target's changes; when all have, the target is cleared; and when that is done, each opens its gate
// and replays its partition, which any holder can then finish.
type crew struct {
	family     *family
	partitions []Partition // all that there were at the start
	streams    []*stream
	// led is closed once the first stream has its lease, so that two crews cannot each hold a few.
	led     chan struct{}
	leading sync.Once

	mu sync.Mutex
	// gated holds where each stream stood once it had stopped writing a target, and cleared that it has
	// done its part in clearing that.
	gated   map[post]checkpoint.Checkpoint
	cleared map[post]bool
}

type post struct {
	stream *stream
	target string
}

func (f *family) rebuild(ctx context.Context, names []string) (advice []string, err error) {
	chosen, err := f.targets.choose(names)
	if err == nil {
		err = chosen.canRefill()
	}
	if err != nil {
		return nil, notRebuilt(f.name, err)
	}
	c := &crew{family: f, led: make(chan struct{}), gated: map[post]checkpoint.Checkpoint{}, cleared: map[post]bool{}}
	c.partitions, err = f.list(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkReplayable(ctx, chosen); err != nil {
		return nil, notRebuilt(f.name, err)
	}
	for _, t := range chosen.where(c.trimmed) {
		if t.refill == RefillReset && !t.noCopy {
			return nil, notRebuilt(f.name, fmt.Errorf("the log has lost its first changes, so %s could be emptied but not filled again", t.name))
		}
		f.log.Warn("the log has lost its first changes, so the rebuild removes no row that it does not mention", "target", t.name)
	}
	needed := slices.DeleteFunc(slices.Clone(c.partitions), func(p Partition) bool { return len(chosen.replaying(p)) == 0 })
	c.streams, err = f.streams(needed, max(1, len(needed)))
	if err != nil {
		return nil, err
	}

	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	err = together(c.streams, len(c.streams), func(s *stream) error {
		if s != c.streams[0] {
			select {
			case <-c.led:
			case <-ctx.Done():
			}
		}
		defer c.lead()
		r := newRequest(kindRebuild, s.targets.where(func(t *target) bool { return chosen.find(t.name) != nil }))
		r.InPerson, r.crew = true, c
		err := s.ask(ctx, r)
		if err != nil {
			giveUp(err)
		}
		return err
	})
	if err != nil {
		return nil, context.Cause(ctx)
	}
	for _, s := range c.streams {
		advice = append(advice, s.advice...)
	}
	return distinct(advice), nil
}

func (c *crew) lead() { c.leading.Do(func() { close(c.led) }) }

func (c *crew) trimmed(t *target) bool {
	return slices.ContainsFunc(c.partitions, func(p Partition) bool { return p.Trimmed && t.selects(p.Collection) })
}

// gates reports whether a target must be cleared before its replay.
func (c *crew) gates(t *target) bool { return !t.publishes() && !c.trimmed(t) }

// filling returns the streams that fill a target.
func (c *crew) filling(target string) []*stream {
	return slices.DeleteFunc(slices.Clone(c.streams), func(s *stream) bool { return s.targets.find(target) == nil })
}

// arrive notes a stream's progress with a target, and reports whether all that fill it have come as far.
func arrive[T any](c *crew, stage map[post]T, at post, value T) (all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := stage[at]; !known {
		stage[at] = value
	}
	return !slices.ContainsFunc(c.filling(at.target), func(s *stream) bool {
		_, there := stage[post{s, at.target}]
		return !there
	})
}

// checkGates halts a stream whose rebuild has lost its crew, since the target may be half cleared.
func (t *term) checkGates(p *plan) error {
	if t.request != nil && t.request.crew != nil {
		t.request.crew.lead()
	}
	gated := t.targets.where(func(tg *target) bool {
		w := p.walkOf(tg.name)
		return w != nil && w.Gated
	})
	left := gated.where(func(tg *target) bool { // a crew that another has replaced may not open the gate
		asked := p.walkOf(tg.name).For
		return t.request == nil || len(asked) == 0 || asked[len(asked)-1] != t.request.ID
	})
	if len(left) == 0 {
		return nil
	}
	return &recovery.Fault{
		Cause: recovery.RebuildInterrupted, Err: fmt.Errorf("a rebuild of %s was interrupted while it was being cleared", left),
		Remedy: "Run " + t.rebuildCommand(gated) + " again",
	}
}

// passGate does this stream's part in clearing a target, and opens the gate once the whole crew has.
func (w *walker) passGate(ctx context.Context, current *walk) (more bool, err error) {
	c, at, id := w.request.crew, post{w.stream, current.Target}, current.Walk
	if !arrive(c, c.gated, at, w.sent) {
		return false, nil
	}
	c.mu.Lock()
	cleared := c.cleared[at]
	c.mu.Unlock()
	switch {
	case cleared:
	case w.targets.find(id.Target).refill == RefillReset: // in every stream, since each has its own parked events
		err = w.stepAndWait(ctx, asWalker(func(ctx context.Context, sink Walker) error { return sink.BeginWalk(ctx, id) }))
	case w.stream == c.filling(id.Target)[0]:
		err = w.sweepLog(ctx, c, id.Target)
	}
	if err != nil || !arrive(c, c.cleared, at, true) {
		return false, err
	}
	now, err := c.family.list(ctx)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(now, func(p Partition) bool {
		known := slices.ContainsFunc(c.partitions, func(q Partition) bool { return q.Name == p.Name })
		return !known && w.targets.find(id.Target).selects(p.Collection)
	}) {
		return false, &recovery.Fault{Cause: recovery.RebuildInterrupted, Err: errors.New("a partition appeared while " + id.Target + " was being cleared")}
	}
	current.Gated = false
	w.plan.sortWalks()
	return true, w.stepAndWait(ctx, nil)
}

// sweepLog removes from a target whatever none of its partitions has a change to.
func (w *walker) sweepLog(ctx context.Context, c *crew, target string) error {
	sweep := Walk{ID: rand.Text(), Target: target, Mode: WalkRepair}
	err := w.stepAndWait(ctx, asWalker(func(ctx context.Context, sink Walker) error { return sink.BeginWalk(ctx, sweep) }))
	for _, s := range c.filling(target) {
		if err == nil {
			c.mu.Lock()
			end := c.gated[post{s, target}]
			c.mu.Unlock()
			err = w.meetLog(ctx, s, end, sweep)
		}
	}
	if err == nil {
		err = c.checkStillWhole(ctx, w.targets.find(target))
	}
	for done := false; err == nil && !done; {
		done, err = w.sweep(ctx, sweep)
	}
	return err
}

// meetLog tells a walk of a partition's changes up to a checkpoint. It reads them with a feed of its own,
// because the partition's stream is using the other.
func (w *walker) meetLog(ctx context.Context, of *stream, end checkpoint.Checkpoint, sweep Walk) error {
	reader, err := newStream(of.name, of.source, of.sink, w.request.crew.family.options)
	if err == nil {
		_, err = reader.feed.Inspect(ctx, end)
	}
	for chunk := (Chunk{}); err == nil && !chunk.Last; {
		chunk, err = reader.documents.Chunk(ctx, end, "", chunk.Cursor, maxChunk)
		if err != nil {
			break
		}
		var met []*Event
		for i := range chunk.Events {
			// An update that cannot be applied still shows that its document exists.
			if e := &chunk.Events[i]; e.Defect == nil || e.Defect.Cause == recovery.MissingImage || e.Op == OpUpdate {
				met = append(met, e)
			}
		}
		err = w.step(ctx, Span{}, &step{do: asWalker(func(ctx context.Context, sink Walker) error { return sink.Met(ctx, sweep, met) })})
	}
	return err
}
