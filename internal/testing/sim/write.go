package sim

import (
	"context"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const sweptAtOnce = 2

// targetAttempt is an attempt in a World with documents.
type targetAttempt struct {
	*attempt
	writes  []write
	numbers map[logNumber]int64
}

var _ interface {
	pipeline.Walker
	pipeline.Unparker
} = (*targetAttempt)(nil)

// write is a change to a target. It is made on commit, and given the source as it was at the lane's new position.
type write struct {
	target Target
	do     func(*table, documents)
}

func (a *targetAttempt) write(name string, do func(*table, documents)) {
	i := slices.IndexFunc(a.p.targets, func(t Target) bool { return t.Target == name })
	a.writes = append(a.writes, write{a.p.targets[i], do})
}

func (a *targetAttempt) Project(ctx context.Context, events []pipeline.Event) error {
	w := a.p.w
	return a.project(ctx, events, func() (refused bool) {
		versions := a.entries[len(a.entries)-len(events):]
		for _, t := range a.p.targets {
			var mine []int
			for i := range events {
				if e := &events[i]; e.Op.OnDocument() && t.Selects(e.Match) && e.For(t.Target) {
					mine = append(mine, i)
					refuses := t.Refill == pipeline.RefillCompare || (t.EventLog != nil && w.db.firstParked(t.Target, e) == 0)
					refused = refused || (refuses && w.rejects(versions[i]) && !a.parks && !verifies(e))
				}
			}
			if len(mine) > 0 {
				a.write(t.Target, func(into *table, source documents) {
					for _, i := range mine {
						w.applyEvent(into, &events[i], versions[i], source)
					}
				})
			}
		}
		return refused
	})
}

func (w *World) rejects(version *entry) bool { return version.value() > 0 && version.Bad && !w.cured }

func verifies(e *pipeline.Event) bool { return e.Walk != nil && e.Walk.Mode == pipeline.WalkVerify }

// applyEvent applies one event to a table.
func (w *World) applyEvent(t *table, e *pipeline.Event, version *entry, source documents) {
	d := idOf(e)
	if e.Walk != nil {
		w.checkRead(t, d, version, source)
		w.checkCopied(t, d, *e.Walk)
	}
	switch {
	case t.target.EventLog != nil:
		w.foldOrPark(t, e, version)
	case t.target.Refill == pipeline.RefillRepeat:
		if e.Walk == nil && slices.Contains(t.records, version) {
			w.violate("%s was given %s twice", t.target.Target, version.Name)
		}
		t.records = append(t.records, version)
	case t.target.Refill != pipeline.RefillCompare && e.Walk != nil:
		t.set(d, t.rows[d]+version.value())
	case t.target.Refill != pipeline.RefillCompare:
		t.set(d, t.rows[d]+version.value()-version.replaces.value())
	default:
		if e.Walk != nil && e.Walk.Mode.Compares() {
			t.compare(d, version.value())
		}
		if !verifies(e) && !w.upsert(t, d, version) {
			w.db.lastParked++
			w.db.parked = append(slices.Clip(w.db.parked), pipeline.Parked{Number: w.db.lastParked, Target: t.target.Target, Event: d.event(e.Op, e.ClusterTime)})
		}
	}
}

func (t *table) compare(d id, value int) {
	t.checked++
	switch {
	case t.met[d] == void:
	case t.rows[d] == value:
		t.met[d] = agrees
	case t.rows[d] == 0:
		t.met[d] = missing
	default:
		t.met[d] = different
	}
}

// upsert reports false if the version is bad.
func (w *World) upsert(t *table, d id, version *entry) bool {
	if w.rejects(version) {
		t.allowGap(d)
		return false
	}
	if value := version.value(); value > 0 && value < t.rows[d] {
		w.violate("%s was put over the newer %s in %s", version.Name, w.log.describe(t.rows[d]), t.target.Target)
	}
	t.set(d, version.value())
	delete(t.excused, d)
	return true
}

// step makes a call that is not a Project.
func (a *targetAttempt) step(ctx context.Context, effect func()) error {
	return a.p.call(ctx, Call{Op: Walk, Lane: a.lane}, func(Behavior) error {
		if a.tx.ended {
			return errEnded
		}
		effect()
		return nil
	})
}

func (a *targetAttempt) BeginWalk(ctx context.Context, walk pipeline.Walk) error {
	return a.step(ctx, func() {
		a.write(walk.Target, func(t *table, _ documents) {
			t.walk, t.met, t.checked, t.swept = walk, nil, 0, false
			if walk.Mode == pipeline.WalkCopy && t.target.Refill == pipeline.RefillReset {
				t.rows, t.excused, t.spoiled = nil, nil, false
			}
		})
	})
}

func (a *targetAttempt) Met(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.step(ctx, func() {
		a.write(walk.Target, func(t *table, _ documents) {
			a.p.w.checkWalk(t, walk)
			for _, e := range events {
				t.met[idOf(e)] = void
			}
		})
	})
}

func (a *targetAttempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	w := a.p.w
	err = a.step(ctx, func() {
		now := w.db.table(walk.Target)
		left := slices.DeleteFunc(sorted(now.rows), func(d id) bool { return now.met[d] != unmet })
		last := len(left) <= sweptAtOnce
		done = last
		a.write(walk.Target, func(t *table, _ documents) {
			w.checkWalk(t, walk)
			for _, d := range left[:min(len(left), sweptAtOnce)] {
				t.met[d] = extra
				if walk.Mode == pipeline.WalkRepair {
					t.set(d, 0)
				}
			}
			t.swept = last
			if last && walk.Mode == pipeline.WalkRepair {
				t.spoiled = false
				maps.DeleteFunc(t.excused, func(_ id, during string) bool { return during != walk.ID })
			} else if last {
				w.checkFindings(t)
			}
		})
	})
	return done, err
}

func (a *targetAttempt) Retry(ctx context.Context, entries []pipeline.Parked) error {
	w := a.p.w
	return a.step(ctx, func() {
		for _, p := range entries {
			a.write(p.Target, func(t *table, source documents) {
				if p.Whole {
					w.retryInLog(t, p)
					return
				}
				var version *entry
				if p.Event.Op != pipeline.OpDelete {
					version = w.log.entryOf(&p.Event)
				}
				w.checkRead(t, idOf(&p.Event), version, source)
				if w.upsert(t, idOf(&p.Event), version) {
					w.db.unpark(p.Number)
				}
			})
		}
	})
}

func (a *targetAttempt) Drop(ctx context.Context, numbers []int64) error {
	db := &a.p.w.db
	return a.step(ctx, func() {
		for _, p := range db.parked {
			if slices.Contains(numbers, p.Number) {
				a.write(p.Target, func(t *table, _ documents) {
					a.p.w.noteDropped(t, p)
					db.unpark(p.Number)
				})
			}
		}
	})
}

func (s *state) unpark(number int64) {
	s.parked = slices.DeleteFunc(slices.Clone(s.parked), func(p pipeline.Parked) bool { return p.Number == number })
}

func (a *targetAttempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	return a.commit(ctx, func() {
		a.p.w.storeNumbers(a.numbers)
		a.p.w.storeWrites(a.tx, a.lane, lane, a.entries, a.writes)
	})
}

// storeWrites is the effect of a commit in a World with documents.
func (w *World) storeWrites(tx *transaction, number int, lane checkpoint.Lane, entries []*entry, writes []write) {
	db, before := &w.db, w.db.state
	w.note("%s commits %v in lane %d of %d, to %s in revision %d", tx.holder, names(entries), number, lane.Of, lane.Checkpoint.Position, lane.Revision)
	db.ledger = slices.Clone(db.ledger)
	db.ledger[number] = lane
	source := w.log.documents(w.log.count(lane.Checkpoint.Position))
	for _, change := range writes {
		w.checkMapping(tx.holder, change.target)
		t := db.edit(change.target.Target)
		t.target = change.target
		change.do(t, source)
	}
	w.checkTargets(before)
}
