package integration

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// handMadeTicks makes cluster times rise within a second, also from one call of Apply to the next.
var handMadeTicks atomic.Uint32

// handMadeEvents returns the changes as a source would give them to a sink with these needs.
func handMadeEvents[T any](changes []pipeline.Change[T], needs []pipeline.Need) ([]pipeline.Event, error) {
	if len(changes) == 0 || len(needs) == 0 {
		return nil, errors.New("there is nothing to apply without a change and a projector")
	}
	events := make([]pipeline.Event, len(changes))
	for i, c := range changes {
		e := &events[i]
		*e = pipeline.Event{Op: c.Op, Namespace: c.Namespace, Key: c.Key, ID: c.ID, ClusterTime: c.ClusterTime, Time: c.Time, Delta: c.Delta}
		fillTimes(e)
		err := errors.Join(encode(&e.Document, c.Document), encode(&e.Before, c.Before), encode(&e.Survivor, c.Survivor))
		if err == nil {
			err = cmp.Or(fillOp(e), fillKey(e), fillNamespace(e, needs), checkNeeds(e, needs), fillLogs(e, needs))
		}
		if err != nil {
			return nil, fmt.Errorf("changes[%d]: %w", i, err)
		}
	}
	return events, nil
}

func encode[T any](into *bson.Raw, doc *T) (err error) {
	if doc != nil {
		*into, err = bson.Marshal(doc)
	}
	return err
}

func fillTimes(e *pipeline.Event) {
	switch {
	case !e.Time.IsZero():
	case e.ClusterTime != 0:
		e.Time = e.ClusterTime.Wall()
	default:
		e.Time = time.Now().UTC().Truncate(time.Millisecond) // as fine as the server's
	}
	if e.ClusterTime == 0 {
		e.ClusterTime = checkpoint.NewTime(uint32(e.Time.Unix()), handMadeTicks.Add(1))
	}
}

func fillOp(e *pipeline.Event) error {
	switch {
	case !e.Op.OnDocument():
		return fmt.Errorf("projectors are not given a %s", e.Op)
	case e.Op != "":
	case e.Delta != nil || e.Document != nil && e.Before != nil:
		e.Op = pipeline.OpUpdate
	case e.Document != nil:
		e.Op = pipeline.OpInsert
	case e.Before != nil:
		e.Op = pipeline.OpDelete
	default:
		return errors.New("it needs an Op, or a document from which to tell one")
	}
	if e.Op == pipeline.OpUpdate {
		delta := *cmp.Or(e.Delta, new(pipeline.Delta))
		if delta.Updated == nil {
			delta.Updated = bson.Raw{5, 0, 0, 0, 0} // the empty document
		}
		e.Delta = &delta
	}
	return nil
}

func fillKey(e *pipeline.Event) (err error) {
	for _, doc := range []bson.Raw{e.Document, e.Before, e.Survivor} {
		if e.ID.IsZero() && doc != nil {
			e.ID = doc.Lookup("_id")
		}
	}
	switch {
	case !e.ID.IsZero():
	case e.Key != "":
		e.ID.Type, e.ID.Value, err = bson.MarshalValue(e.Key)
	default:
		e.ID.Type, e.ID.Value, err = bson.MarshalValue(bson.NewObjectID())
	}
	if err != nil || e.Key != "" {
		return err
	}
	key, err := bsonjson.AppendKey(nil, e.ID)
	e.Key = string(key)
	return err
}

func fillNamespace(e *pipeline.Event, needs []pipeline.Need) error {
	ns := &e.Namespace
	ns.Database = cmp.Or(ns.Database, "test")
	if ns.Collection == "" {
		ns.Collection = needs[0].Collection
		if slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Collection != ns.Collection }) {
			return errors.New("the projectors name several collections, so it needs a Namespace")
		}
	}
	for _, need := range needs {
		// The second is how projectors name a collection when the source watches a cluster.
		if need.Collection == ns.Collection || need.Collection == ns.String() {
			e.Match = need.Collection
			return nil
		}
	}
	return fmt.Errorf("no projector names the collection %s", ns)
}

// checkNeeds refuses a change that a source would have completed, or halted on.
func checkNeeds(e *pipeline.Event, needs []pipeline.Need) error {
	images := slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Collection == e.Match && n.Images })
	fresh := e.Op == pipeline.OpInsert || e.Op == pipeline.OpCopy
	switch {
	case e.Op == pipeline.OpCopy && e.Before != nil:
		return errors.New("a copy has no Before")
	case e.Op == pipeline.OpCopy && len(copiedTargets(e.Match, needs)) == 0:
		return fmt.Errorf("no projector of %s takes a copy", e.Match)
	case e.Document == nil && (fresh || e.Op == pipeline.OpReplace || images && e.Op == pipeline.OpUpdate):
		return fmt.Errorf("this %s needs a Document", e.Op)
	case e.Before == nil && images && !fresh:
		return fmt.Errorf("a projector needs images, so this %s needs a Before", e.Op)
	}
	return nil
}

// fillLogs gives an event its place in each EventLog that reads its collection.
func fillLogs(e *pipeline.Event, needs []pipeline.Need) error {
	for _, need := range needs {
		log := need.EventLog
		if log == nil || need.Collection != e.Match || e.InLog(need.Target) != nil {
			continue
		}
		if e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy {
			return fmt.Errorf("a projector with an EventLog is not given this %s", e.Op)
		}
		aggregate, hasKey := fieldpath.New(log.Key).AppendKey(nil, e.Document)
		sequence, isWhole := fieldpath.New(log.Sequence).WholeNumber(e.Document)
		if !hasKey || !isWhole {
			return fmt.Errorf("its document lacks a valid key or sequence for %s", log)
		}
		e.Logs = append(e.Logs, pipeline.LogEntry{Target: need.Target, Log: log, Aggregate: string(aggregate), Sequence: sequence})
	}
	return nil
}

func copiedTargets(collection string, needs []pipeline.Need) (targets []string) {
	for _, need := range needs {
		if need.Collection == collection && !need.NoCopy && !slices.Contains(targets, need.Target) {
			targets = append(targets, need.Target)
		}
	}
	return targets
}

// spansOf cuts the events as a stream gives them: a run of one collection's copies is a chunk, which
// each target gets on its own.
func spansOf(events []pipeline.Event, needs []pipeline.Need) (spans [][]pipeline.Event) {
	for len(events) > 0 {
		first, n := events[0], 1
		isCopy := first.Op == pipeline.OpCopy
		for n < len(events) && (events[n].Op == pipeline.OpCopy) == isCopy && (!isCopy || events[n].Match == first.Match) {
			n++
		}
		run := events[:n]
		events = events[n:]
		if !isCopy {
			spans = append(spans, run)
			continue
		}
		for _, target := range copiedTargets(first.Match, needs) {
			chunk, walk := slices.Clone(run), &pipeline.Walk{ID: "integration.Apply", Target: target, Mode: pipeline.WalkCopy}
			for i := range chunk {
				chunk[i].Walk = walk
			}
			spans = append(spans, chunk)
		}
	}
	return spans
}
