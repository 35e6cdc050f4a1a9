package postgres_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestTablesConvergeFromMixedPositions(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"seeded":       func(r *harness) { convergeFromMixedPositions(r, 3, false) },
		"with origins": func(r *harness) { convergeFromMixedPositions(r, 2, true) },
	})
}

// Each seed takes the tables and the history of TestSpansHaveTheSameOutcomeAsSingleChanges, and gives that history to the
// sink in each of the ways that leave the tables at no single position. Once the sink has settled, the tables must have
// the source's rows and all of the user's own data, and nothing may be parked.
func convergeFromMixedPositions(r *harness, seeds int, origins bool) {
	for seed := range seeds {
		e := newEquivalence(r, 5*uint64(seed), origins) // so that a few seeds cover every kind of key and of history
		e.start()
		for _, way := range []struct {
			name string
			run  func() []linkedChange
		}{
			{"a copy", func() []linkedChange { return e.walkUnderWrites(pipeline.WalkCopy) }},
			{"late lookups", e.lateLookups},
			{"a repair", func() []linkedChange { return e.walkUnderWrites(pipeline.WalkRepair) }},
			{"partitions", e.skewedPartitions},
		} {
			e.shape.Stage = way.name
			e.applyOneByOne(way.run())
			if problem := e.compareSchemas(); problem != "" {
				r.Fatalf("%+v: %s", e.shape, problem)
			}
			e.annotate("spans")
			e.annotate("single")
		}
	}
}

func (e *equivalence) must(err error) {
	e.db.Helper()
	if err != nil {
		e.db.Fatalf("%+v: %v", e.shape, err)
	}
}

func (e *equivalence) transactions(n int) (changes []linkedChange) {
	for range n {
		changes = append(changes, e.source.transaction([]int{1, 1, 3, 12}[e.source.random.IntN(4)], e.shape.Shuffled)...)
	}
	return changes
}

// deliver applies events that may wait, and tells the repairs about them. Now and then it retries the waiting changes.
func (e *equivalence) deliver(events []pipeline.Event, repairs ...pipeline.Walk) {
	e.must(e.db.attempt(func(ctx context.Context, a fullAttempt) error {
		err := a.Project(ctx, mayWait(events...))
		for _, walk := range repairs {
			var met []*pipeline.Event
			for i := range events {
				if strings.HasPrefix(events[i].Match, e.collectionOf(walk)) {
					met = append(met, &events[i])
				}
			}
			if err == nil && len(met) > 0 {
				err = a.Met(ctx, walk, met)
			}
		}
		return err
	}))
	if e.source.random.IntN(4) == 0 {
		_, err := e.db.trySettle(noneFinal)
		e.must(err)
	}
}

func (e *equivalence) collectionOf(walk pipeline.Walk) string { return walk.Target[len("spans."):] }

func (e *equivalence) settle() {
	waiting, err := e.db.trySettle(allFinal)
	e.must(err)
	if waiting.Bad != nil {
		e.must(waiting.Bad.Err)
	}
	e.db.want(`select count(*) from tidemark.waiting`, "0")
}

// lateLookups lets the source run ahead, so that each update carries its document as it is many changes later.
func (e *equivalence) lateLookups() (all []linkedChange) {
	random := e.source.random
	all = e.transactions(15)
	for done := 0; done < len(all); {
		n := min(1+random.IntN(10), len(all)-done)
		e.deliver(e.source.events(all[done:done+n], true))
		done += n
		if random.IntN(4) == 0 {
			all = append(all, e.transactions(1)...)
		}
	}
	e.settle()
	return all
}

// skewedPartitions keeps only the order of the changes within each of four partitions.
func (e *equivalence) skewedPartitions() []linkedChange {
	all, random := e.transactions(12), e.source.random
	partitions := make([][]linkedChange, 4)
	for _, c := range all {
		at := c.id%2 + 2*slices.Index([]string{"nodes", "tasks"}, c.collection)
		partitions[at] = append(partitions[at], c)
	}
	for left := len(all); left > 0; {
		p := &partitions[random.IntN(len(partitions))]
		if n := min(1+random.IntN(10), len(*p)); n > 0 {
			e.deliver(e.source.events((*p)[:n], false))
			*p, left = (*p)[n:], left-n
		}
	}
	e.settle()
	return all
}

// walkUnderWrites copies or repairs both tables after changes that the sink has missed. The tables take their turns in
// either order, since a cycle of keys has no right one.
func (e *equivalence) walkUnderWrites(mode pipeline.WalkMode) []linkedChange {
	all, random := e.transactions(10), e.source.random
	collections := []string{"nodes", "tasks"}
	random.Shuffle(2, func(i, j int) { collections[i], collections[j] = collections[j], collections[i] })
	cursors := map[string]int{}
	var repairs []pipeline.Walk
	write := func() {
		changes := e.transactions(random.IntN(3))
		all = append(all, changes...)
		leftToCopy := func(c linkedChange) bool { return mode == pipeline.WalkCopy && c.id > cursors[c.collection] }
		if changes = slices.DeleteFunc(slices.Clone(changes), leftToCopy); len(changes) > 0 {
			e.deliver(e.source.events(changes, e.shape.Lookups), repairs...)
		}
	}
	for _, collection := range collections {
		walk := e.db.begin(pipeline.Walk{ID: rand.Text(), Target: "spans." + collection, Mode: mode})
		if mode == pipeline.WalkRepair {
			repairs = append(repairs, walk)
		}
		for cursors[collection] < linkedIDs {
			write()
			var chunk []linkedChange
			for range 1 + random.IntN(3) {
				cursors[collection]++
				if id := (linkedID{collection, cursors[collection]}); e.source.docs[id] != nil {
					chunk = append(chunk, linkedChange{linkedID: id, op: pipeline.OpCopy, doc: e.source.docs[id]})
				}
			}
			e.deliver(chunkOf(walk, e.source.events(chunk, false)...))
		}
	}
	for _, walk := range repairs {
		write()
		e.must(e.db.tryRemoveExtra(walk))
	}
	write()
	e.settle()
	for _, walk := range repairs {
		e.db.finish(walk)
	}
	return all
}
