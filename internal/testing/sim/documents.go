package sim

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// id names a document.
type id struct{ collection, key string }

func (e *entry) id() id { return id{e.Collection, e.Key} }

func idOf(e *pipeline.Event) id { return id{e.Match, e.Key} }

func (d id) String() string { return d.collection + "/" + d.key }

func (d id) lane(of int) int { return checkpoint.LaneOf(namespace.Database, d.collection, d.key, of) }

func (d id) event(op pipeline.Op, at checkpoint.Time) pipeline.Event {
	return pipeline.Event{
		Op: op, Match: d.collection, Namespace: pipeline.Namespace{Database: namespace.Database, Collection: d.collection},
		Key: d.key, ID: bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, d.key)}, ClusterTime: at, Time: at.Wall(),
	}
}

func sorted[V any](m map[id]V) []id {
	return slices.SortedFunc(maps.Keys(m), func(a, b id) int { return cmp.Or(cmp.Compare(a.collection, b.collection), cmp.Compare(a.key, b.key)) })
}

// value is the number that the version of a document holds: more than any before it, and 0 for none.
func (e *entry) value() int {
	if e == nil || e.Delete {
		return 0
	}
	return e.index + 1
}

// documents holds the entry that last wrote each document. It is never changed.
type documents map[id]*entry

func (before documents) after(e *entry) documents {
	next := make(documents, len(before)+1)
	for d, version := range before {
		switch {
		case !e.drop || (d.collection != e.Collection && d.collection != e.to):
			next[d] = version
		case e.to != "" && d.collection == e.Collection:
			next[id{e.to, d.key}] = version
		}
	}
	if e.Delete {
		delete(next, e.id())
	} else if !e.drop {
		next[e.id()] = e
	}
	return next
}

// documents returns them as the first n entries leave them.
func (l *oplog) documents(n int) documents {
	if n == 0 {
		return nil
	}
	return l.entries[n-1].leaves
}

// count returns how many entries are within p.
func (l *oplog) count(p checkpoint.Position) int {
	return sort.Search(len(l.entries), func(i int) bool { return !l.entries[i].within(p) })
}

// snapshot returns the documents at a checkpoint's closed time, which is all that a server can be asked for.
func (l *oplog) snapshot(at checkpoint.Checkpoint) (documents, error) {
	n := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].time > at.Through })
	if at.Through <= l.expired || n != l.count(at.Position) {
		return nil, pipeline.ErrNoSnapshot
	}
	return l.documents(n), nil
}

// Expire ends every snapshot up to now.
func (w *World) Expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log.expired = w.log.head
}

// Now returns the time of the source's last write.
func (w *World) Now() checkpoint.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.head
}
