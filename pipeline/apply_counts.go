package pipeline

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file counts what takes effect in each target. The counts commit with the lane, so an attempt that is repeated
// counts once.
//
// A lane is written with every commit, so it should hold only the targets that have changed lately. Once it has many, its
// counts move to the plan: when the ledger is loaded, and in a ledger of one lane also by a step.

const (
	// smallLaneCounts is the number of targets that a lane's counts may always have.
	smallLaneCounts = 32
	// unchangedCountsPerTarget decides when a step pays off. Storing the plan costs about as much as storing this many
	// counts for each of its targets.
	unchangedCountsPerTarget = 30
	// maxCachedCollections bounds a receiverCache, since a pattern can select any number of collections.
	maxCachedCollections = 10_000
)

// receiverCache remembers which targets select each collection. Each lane has its own.
type receiverCache struct {
	targets      plan.Targets
	byCollection map[string][]string
}

func (c *receiverCache) of(collection string) []string {
	names, known := c.byCollection[collection]
	if known {
		return names
	}
	if c.byCollection == nil || len(c.byCollection) >= maxCachedCollections {
		c.byCollection = map[string][]string{}
	}
	names = c.targets.WithoutViews().Selecting(collection).Names()
	c.byCollection[collection] = names
	return names
}

// countEvents returns what each target receives of a batch's events.
func (c *receiverCache) countEvents(events []Event) checkpoint.Counts {
	if len(events) == 0 || !events[0].Op.OnDocument() {
		return checkpoint.Counts{}
	}
	counts := map[string]checkpoint.Count{}
	for i := range events {
		e := &events[i]
		if e.Walk != nil {
			if e.Walk.Mode != WalkVerify {
				counts[e.Walk.Target] = counts[e.Walk.Target].Plus(countOfOne(true))
			}
			continue
		}
		for _, target := range c.of(e.Match) {
			if e.For(target) || e.ForStaged(target) {
				counts[target] = counts[target].Plus(countOfOne(false))
			}
		}
	}
	return checkpoint.Counts{Targets: counts}
}

// ofEntry returns the targets that an event lacks while it is parked under a name. A sink that has no targets of its own
// may park under a name that is no target's.
func (c *receiverCache) ofEntry(name, collection string) []string {
	name = targetOfEntry(name)
	if c.targets.Find(name) == nil {
		return c.of(collection)
	}
	return []string{name}
}

// targetOfEntry returns the target for the name under which an event is parked, which may be a StagedName.
func targetOfEntry(name string) string { return strings.TrimSuffix(name, StagedName("")) }

func countOfOne(copied bool) checkpoint.Count {
	if copied {
		return checkpoint.Count{Copied: 1}
	}
	return checkpoint.Count{Applied: 1}
}

// countParked returns what must be added to the counts because these events were parked. An event that is parked for
// several targets counts once for the stream.
func (c *receiverCache) countParked(parked []ParkedEvent) checkpoint.Counts {
	if len(parked) == 0 {
		return checkpoint.Counts{}
	}
	counts := checkpoint.Counts{Targets: map[string]checkpoint.Count{}}
	seenByTarget, seenByStream := map[ParkedEvent]bool{}, map[ParkedEvent]bool{}
	for _, event := range parked {
		one := countOfOne(event.copied)
		for _, target := range c.ofEntry(event.target, event.collection) {
			event.target = target
			if !seenByTarget[event] {
				counts.Targets[target] = counts.Targets[target].Minus(one)
			}
			seenByTarget[event] = true
		}
		event.target = ""
		if !seenByStream[event] {
			counts.Parked = counts.Parked.Plus(one)
		}
		seenByStream[event] = true
	}
	return counts
}

// countRetried returns what must be added to the counts because some of the entries, those with the given numbers, have
// been applied. For the stream, a change counts once all its entries are applied.
func (c *receiverCache) countRetried(entries []Parked, numbers []int64) checkpoint.Counts {
	type change struct {
		collection, key, copiedInto string
		at                          checkpoint.Time
	}
	counts := checkpoint.Counts{Targets: map[string]checkpoint.Count{}}
	applied, remaining := map[change]map[string]int64{}, map[change]bool{}
	numbers = slices.Sorted(slices.Values(numbers))
	for _, entry := range entries {
		e := &entry.Event
		id := change{collection: e.Match, key: e.Key, at: e.ClusterTime}
		if e.isCopied() {
			id.copiedInto = entry.Target
		}
		if _, retried := slices.BinarySearch(numbers, entry.Number); !retried {
			remaining[id] = true
			continue
		}
		for _, target := range c.ofEntry(entry.Target, e.Match) {
			counts.Targets[target] = counts.Targets[target].Plus(countOfOne(e.isCopied()))
		}
		if applied[id] == nil {
			applied[id] = map[string]int64{}
		}
		applied[id][entry.Target]++
	}
	for id, byTarget := range applied {
		// One transaction can change a document several times, and each of those changes has its own entries.
		changes := slices.Max(slices.Collect(maps.Values(byTarget)))
		switch {
		case remaining[id]:
		case id.copiedInto != "":
			counts.Parked.Copied -= changes
		default:
			counts.Parked.Applied -= changes
		}
	}
	return counts
}

// commitCounted commits a lane, after it has added the attempt's events to the lane's counts. It returns what was stored.
func (a *applier) commitCounted(ctx context.Context, w *work, lane checkpoint.Lane) (checkpoint.Lane, error) {
	before, step := lane.Counts, w.delivery.Batch.Tag.step
	delivered := w.earlierCounts.Plus(w.receivers.countEvents(w.todo))
	var byParking checkpoint.Counts
	count := func(report ParkReport) checkpoint.Lane {
		if step != nil && step.retries != nil {
			byParking = w.receivers.countRetried(step.retries, report.Retried)
		} else {
			byParking = w.receivers.countParked(report.Parked)
		}
		lane.Counts = before.Plus(delivered).Plus(byParking)
		if step != nil {
			lane.Counts = lane.Counts.Minus(step.movedCounts)
		}
		return lane
	}
	var err error
	if reporter, ok := w.attempt.(ParkReporter); ok {
		err = reporter.CommitReporting(ctx, count)
	} else {
		err = w.attempt.Commit(ctx, count(ParkReport{}))
	}
	if err != nil {
		return lane, err
	}
	w.parked = w.parked.Plus(byParking.Parked)
	if stored := len(lane.Counts.Targets); stored > smallLaneCounts {
		a.stream.history.unchangedCounts.Add(int64(max(0, stored-len(delivered.Targets))))
	}
	return lane, nil
}

// moveCountsIfDue queues a step that moves the lane's counts to the plan, once the commits have stored so many unchanged
// counts that this is cheaper.
func (s *session) moveCountsIfDue(ctx context.Context) error {
	unchanged := &s.stream.history.unchangedCounts
	if len(s.ledger) > 1 || unchanged.Load() <= int64(unchangedCountsPerTarget*len(s.stream.targets)) {
		return nil
	}
	committed := s.health.Ledger()[0]
	if committed.Revision < s.countsMovedAt {
		return nil // the last such step has not committed yet, so the lane still has the counts that it moves
	}
	unchanged.Store(0)
	s.queue.plan.Counts = s.queue.plan.Counts.Plus(committed.Counts)
	s.countsMovedAt = s.queue.revision.Number + 1
	return s.queue.step(ctx, Chunk{}, &step{movedCounts: committed.Counts})
}

// moveLargeCounts moves the counts of a ledger's lanes to its plan p, if they have many targets. It returns the ledger
// without them, which must be stored with that plan.
func moveLargeCounts(ledger checkpoint.Ledger, p *plan.Plan) checkpoint.Ledger {
	counts := ledger.Counts()
	if len(counts.Targets) <= smallLaneCounts {
		return ledger
	}
	p.Counts, ledger = p.Counts.Plus(counts), slices.Clone(ledger)
	for i := range ledger {
		ledger[i].Counts = checkpoint.Counts{}
	}
	return ledger
}
