package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// The partitions of a log have no common position, so a change in one may always need a change that is still ahead in
// another. This file decides when such a change has waited long enough to be a bad event.

// producerDelay is how much later than a change the log's producer may publish a change that it needs.
const producerDelay = 10 * time.Second

// partitionDeadline follows a partition's waiting changes up to one number. They can wait no longer once every
// partition has applied all that it held a producerDelay after they began to wait.
type partitionDeadline struct {
	through int64
	since   time.Time
	// heads has the position that each partition's stream must reach, by its name.
	heads map[string]checkpoint.Position
}

// passed returns the number up to which changes can wait no longer, which may be noneFinal. last is the highest number
// that waits now.
func (d *partitionDeadline) passed(ctx context.Context, s *stream, last int64) int64 {
	if d.through == 0 {
		*d = partitionDeadline{through: last, since: time.Now(), heads: map[string]checkpoint.Position{}}
	}
	if time.Since(d.since) < producerDelay || s.partitions == nil || !s.partitions.haveReached(ctx, d.heads) {
		return noneFinal
	}
	through := d.through
	*d = partitionDeadline{}
	return through
}

// warning explains why a partition's changes still wait, once they have waited much longer than usual.
func (d *partitionDeadline) warning() string {
	if d.through == 0 || time.Since(d.since) < 2*producerDelay {
		return ""
	}
	return "a foreign key or a unique key rejects some changes, which wait in tidemark.waiting until the other partitions have caught up: " +
		"check that every partition is running"
}

// haveReached reports whether every partition's stream has reached its head, and has no replay to finish. It adds the
// heads that are missing. It reports false after an error, which the partitions' own streams report.
func (g *partitionGroup) haveReached(ctx context.Context, heads map[string]checkpoint.Position) bool {
	return g.haveFilled(ctx, heads, nil)
}

// haveFilled is haveReached for the partitions of the targets that wanted accepts, which must also have this process's
// mappings for them. If wanted is nil, it is haveReached.
func (g *partitionGroup) haveFilled(ctx context.Context, heads map[string]checkpoint.Position, wanted func(*plan.Target) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	partitions, err := g.list(ctx)
	if err != nil {
		return false
	}
	all := true
	for _, p := range partitions {
		s, err := g.newStream(p)
		if err != nil {
			return false
		}
		if wanted != nil && !slices.ContainsFunc(s.targets, wanted) {
			continue
		}
		record, err := s.read(ctx)
		if err != nil || len(record.Ledger) == 0 {
			return false
		}
		stored := plan.Of(record.Ledger)
		all = all && (wanted == nil || !slices.ContainsFunc(s.targets, func(t *plan.Target) bool { return wanted(t) && !stored.Has(t) }))
		mark := record.Ledger.Mark()
		if head, known := heads[s.name]; !known || head.At(nil) != mark.Position.At(nil) { // a stream that was moved has new positions
			heads[s.name], err = s.copier.Head(ctx, mark)
			if err != nil {
				delete(heads, s.name)
				return false
			}
		}
		all = all && !heads[s.name].After(mark.Position) && !stored.CopyingDocuments()
	}
	return all
}

// settleAtEnd applies the waiting changes before a partition's Once run or request ends. They may be another
// partition's, whose own run has ended already.
func (w *walker) settleAtEnd(ctx context.Context) error {
	if !w.stream.partitioned || !w.mayWait() || !w.settling.oneLane {
		return nil
	}
	if err := w.applyWaiting(ctx, w.stream.history.finalWaiting); err != nil {
		return sourceFault(err)
	}
	w.stream.history.lastWaiting = w.settling.last.Last
	return nil
}

// runOnce runs every partition to its end. If changes still wait then, what they need may have reached another partition
// after its run began. So all partitions run again, and only those of the changes that wait after that are bad events.
func (g *partitionGroup) runOnce(ctx context.Context) error {
	run := func(r *streamRunner) error { return r.run(ctx) }
	if err := g.forEach(ctx, run); err != nil {
		return err
	}
	waited := map[*streamRunner]int64{}
	for _, r := range g.members {
		if last := r.stream.history.lastWaiting; last > 0 {
			waited[r] = last
		}
	}
	if len(waited) == 0 {
		return nil
	}
	if err := g.forEach(ctx, run); err != nil {
		return err
	}
	for r, last := range waited {
		r.stream.history.finalWaiting = last
	}
	return inParallel(slices.Collect(maps.Keys(waited)), maxParallel, run)
}
