package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file lets a World with documents read "orders" as an event log.

// Fold returns a target that reads "orders" as an event log. It folds each aggregate's events by appending them to a
// list, which does not commute and hides no repeat. It refuses or parks a Bad event.
func Fold(name string) Target {
	t := Sums(name)
	t.EventLog = &pipeline.EventLog{Key: "aggregate", Sequence: "sequence"}
	return t
}

var (
	_ pipeline.LogCopier = copier{}
	_ pipeline.LogKeeper = (*targetAttempt)(nil)
)

// placeInLog is the text by which a log is sorted, and so the cursor after the entry.
func (e *entry) placeInLog() string { return fmt.Sprintf("%s/%06d/%s", e.Aggregate, e.Sequence, e.Key) }

func (c copier) LogChunk(
	ctx context.Context, at checkpoint.Checkpoint, collection string, _ pipeline.EventLog, cursor []byte, limit int,
) (pipeline.Chunk, error) {
	return c.chunk(ctx, at, collection, cursor, limit, func(_ id, version *entry) string { return version.placeInLog() })
}

func (c copier) BeyondInLog(ctx context.Context, _ string, _ pipeline.EventLog, cursor []byte, docs []bson.Raw) (beyond []bool, err error) {
	err = c.p.call(ctx, Call{Op: Beyond}, func(Behavior) error {
		for _, doc := range docs {
			beyond = append(beyond, c.p.w.log.entryOf(&pipeline.Event{Document: doc}).placeInLog() > string(cursor))
		}
		return nil
	})
	return beyond, err
}

// logNumber names a number of a LogKeeper.
type logNumber struct {
	group string
	key   pipeline.LogKey
}

func (a *targetAttempt) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	found := map[pipeline.LogKey]int64{}
	return found, a.step(ctx, func() {
		for _, key := range keys {
			if n := cmp.Or(a.numbers[logNumber{group, key}], a.p.w.db.numbers[logNumber{group, key}]); n != 0 {
				found[key] = n
			}
		}
	})
}

func (a *targetAttempt) StoreNumbers(ctx context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	return a.step(ctx, func() {
		a.numbers = cloneMap(a.numbers)
		for key, n := range numbers {
			a.numbers[logNumber{group, key}] = n
		}
	})
}

func (a *targetAttempt) ResetLog(ctx context.Context, target string) error {
	db := &a.p.w.db
	return a.step(ctx, func() {
		a.write(target, func(t *table, _ documents) {
			t.folds, db.numbers = nil, cloneMap(db.numbers)
			maps.DeleteFunc(db.numbers, func(n logNumber, _ int64) bool { return n.group == target })
			db.parked = slices.DeleteFunc(slices.Clone(db.parked), func(p pipeline.Parked) bool { return p.Target == target })
		})
	})
}

// storeNumbers is the effect of a commit on the numbers.
func (w *World) storeNumbers(numbers map[logNumber]int64) {
	if len(numbers) == 0 {
		return
	}
	w.db.numbers = cloneMap(w.db.numbers)
	for name, n := range numbers {
		if n < w.db.numbers[name] {
			w.violate("a number of %s fell from %d to %d", name.group, w.db.numbers[name], n)
		}
		w.db.numbers[name] = n
	}
}

// firstParked returns the number of the first entry in an event's queue, or 0.
func (s *state) firstParked(target string, e *pipeline.Event) int64 {
	for _, p := range s.parked {
		if p.Target == target && parking.Queue(&p.Event, target) == parking.Queue(e, target) {
			return p.Number
		}
	}
	return 0
}

// foldOrPark applies one event to a Fold.
func (w *World) foldOrPark(t *table, e *pipeline.Event, version *entry) {
	name := t.target.Target
	place := e.InLog(name)
	switch {
	case place == nil:
		w.violate("%s was given %s, which has no entry in its log", name, version.Name)
	case place.Defect != nil && !version.spoilsLog():
		w.violate("%s is a good event, but for %s %v", version.Name, name, place.Defect)
	case place.Defect != nil, w.rejects(version), w.db.firstParked(name, e) != 0:
		w.db.lastParked++
		w.db.parked = append(slices.Clip(w.db.parked), pipeline.Parked{Number: w.db.lastParked, Target: name, Event: *e, Whole: true})
	default:
		w.fold(t, e, version)
	}
}

// retryInLog applies a parked event to a Fold, if it is the first of its queue and no longer bad.
func (w *World) retryInLog(t *table, p pipeline.Parked) {
	if version := w.log.entryOf(&p.Event); w.db.firstParked(p.Target, &p.Event) == p.Number && !w.rejects(version) {
		w.fold(t, &p.Event, version)
		w.db.unpark(p.Number)
	}
}

func (w *World) fold(t *table, e *pipeline.Event, version *entry) {
	name, folded := t.target.Target, t.folds[version.Aggregate]
	switch n := len(folded); {
	case e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy:
		w.violate("%s has folded the %s %s", name, e.Op, version.Name)
	case n > 0 && folded[n-1].Sequence >= version.Sequence:
		w.violate("%s has folded %s after %s", name, version.Name, folded[n-1].Name)
	case t.dropped[version.Key] == version, version.Append && w.planOf(w.db.ledger).skips(name, version.Key):
		w.violate("%s has folded %s, which an operator had skipped", name, version.Name)
	}
	t.folds = cloneMap(t.folds)
	t.folds[version.Aggregate] = append(slices.Clip(folded), version)
}

// noteDropped runs as a parked event is dropped.
func (w *World) noteDropped(t *table, p pipeline.Parked) {
	if p.Whole && (p.Event.Op == pipeline.OpInsert || p.Event.Op == pipeline.OpCopy) {
		t.dropped = cloneMap(t.dropped)
		t.dropped[p.Event.Key] = w.log.entryOf(&p.Event)
	}
}

// spoilsLog reports whether the entry may be a bad event whatever a projector does.
func (e *entry) spoilsLog() bool { return !e.Append || e.Late || e.Sequence == 0 }

func (p *plan) skips(target, key string) bool {
	return slices.ContainsFunc(p.Logs.Skipped, func(d skippedEvent) bool { return d.Key == key && (d.Target == "" || d.Target == target) })
}

// laneOf returns the lane of an entry under the stored plan.
func (w *World) laneOf(e *entry, of int) int {
	if e.Append && len(w.planOf(w.db.ledger).Logs.LaneKeys) > 0 {
		return id{e.Collection, e.Aggregate}.lane(of)
	}
	return e.id().lane(of)
}

// missingFromFold replays the first n entries, and says which of their events a Fold has neither folded nor parked.
// An event may be missing if it came too late, has been deleted since, or was bad and an operator has skipped it.
func (w *World) missingFromFold(name string, n int) (wrong []string) {
	t, p, taken := w.db.table(name), w.planOf(w.db.ledger), map[string]bool{}
	for _, folded := range t.folds {
		for _, e := range folded {
			taken[e.Key] = true
		}
	}
	for _, parked := range w.db.parked {
		if op := parked.Event.Op; parked.Target == name && (op == pipeline.OpInsert || op == pipeline.OpCopy) {
			taken[parked.Event.Key] = true
		}
	}
	now := w.log.documents(len(w.log.entries))
	for _, e := range w.log.entries[:n] {
		excused := e.spoilsLog() || now[e.id()] == nil || t.dropped[e.Key] != nil || (e.Bad && p.skips(name, e.Key))
		if !excused && !taken[e.Key] {
			wrong = append(wrong, fmt.Sprintf("%s lacks %s, the event %d of %s", name, e.Name, e.Sequence, e.Aggregate))
		}
	}
	return wrong
}
