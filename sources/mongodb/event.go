package mongodb

import (
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// rawEvent holds the fields of a change event, as slices of the server's reply.
type rawEvent struct {
	token         bson.Raw
	op            []byte
	from, to      rawNamespace
	key           bson.Raw
	document      bson.Raw
	before        bson.Raw
	delta         bson.Raw
	uuid          []byte // the collection's, with expanded events
	wallTime      time.Time
	inTransaction bool
	fragment, of  int32
	size          int
}

type rawNamespace struct{ database, collection []byte }

// read adds an event's fields, or a fragment's, which are some of its event's.
func (e *rawEvent) read(doc bson.Raw) error {
	e.size += len(doc)
	return walk(doc, func(name []byte, value bsoncore.Value) {
		switch string(name) {
		case "_id":
			e.token = document(value)
		case "operationType":
			e.op = stringBytes(value)
		case "ns":
			e.from = namespaceOf(value)
		case "to":
			e.to = namespaceOf(value)
		case "documentKey":
			e.key = document(value)
		case "fullDocument":
			e.document = document(value)
		case "fullDocumentBeforeChange":
			e.before = document(value)
		case "updateDescription":
			e.delta = document(value)
		case "collectionUUID":
			_, e.uuid, _ = value.BinaryOK()
		case "wallTime":
			if ms, ok := value.DateTimeOK(); ok {
				e.wallTime = time.UnixMilli(ms).UTC()
			}
		case "txnNumber":
			e.inTransaction = true
		case "splitEvent":
			e.fragment, _ = bsoncore.Document(document(value)).Lookup("fragment").AsInt32OK()
			e.of, _ = bsoncore.Document(document(value)).Lookup("of").AsInt32OK()
		}
	})
}

func namespaceOf(value bsoncore.Value) (ns rawNamespace) {
	_ = walk(document(value), func(name []byte, value bsoncore.Value) { // without one, it is not watched
		switch string(name) {
		case "db":
			ns.database = stringBytes(value)
		case "coll":
			ns.collection = stringBytes(value)
		}
	})
	return ns
}

func (ns rawNamespace) namespace() pipeline.Namespace {
	return pipeline.Namespace{Database: string(ns.database), Collection: string(ns.collection)}
}

// opOf returns "" for the events that change no data: stubs, and the expanded ones.
func opOf(operationType []byte) pipeline.Op {
	for _, op := range [...]pipeline.Op{
		pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpDelete, pipeline.OpReplace, pipeline.OpDrop, pipeline.OpRename,
	} {
		if string(operationType) == string(op) {
			return op
		}
	}
	return ""
}

// fill completes an event that has its position, time and op.
func (e *rawEvent) fill(event *pipeline.Event, w *watch) {
	event.Match, event.Namespace, event.Time = w.match, w.namespace, e.wallTime
	if event.Time.IsZero() {
		event.Time = event.ClusterTime.Wall()
	}
	if event.Op == pipeline.OpDrop || event.Op == pipeline.OpRename {
		event.Namespace, event.To = e.from.namespace(), e.to.namespace()
		event.Defect = invalidation(event, w)
		return
	}
	err := walk(e.key, func(name []byte, value bsoncore.Value) {
		if string(name) == "_id" {
			event.ID = bson.RawValue{Type: bson.Type(value.Type), Value: value.Data}
		}
	})
	var key []byte
	if err == nil {
		key, err = bsonjson.AppendKey(make([]byte, 0, 64), event.ID)
	}
	if err == nil && event.Op == pipeline.OpUpdate {
		event.Delta, err = parseDelta(e.delta)
	}
	if err != nil {
		event.Defect = &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("%s cannot be read: %w", event, err)}
		return
	}
	event.Key, event.Document, event.Before = string(key), e.document, e.before
	switch {
	case w.needsAfter && event.Op != pipeline.OpDelete && event.Document == nil:
		event.Defect = &recovery.Fault{Cause: recovery.MissingImage, Err: fmt.Errorf("%s has no post-image", event)}
	case w.needsBefore && event.Op != pipeline.OpInsert && event.Before == nil:
		event.Defect = &recovery.Fault{Cause: recovery.MissingImage, Err: fmt.Errorf("%s has no pre-image", event)}
	}
}

func invalidation(event *pipeline.Event, w *watch) *recovery.Fault {
	what := "dropped"
	switch {
	case event.Op == pipeline.OpRename && event.Namespace == w.namespace:
		what = "renamed to " + event.To.String()
	case event.Op == pipeline.OpRename:
		what = "replaced by a rename of " + event.Namespace.String()
	}
	return &recovery.Fault{Cause: recovery.Invalidated, Err: fmt.Errorf(
		"the collection %s was %s at %s, which invalidates the stream", w.namespace, what, clock(event.ClusterTime))}
}

func parseDelta(description bson.Raw) (*pipeline.Delta, error) {
	delta := new(pipeline.Delta)
	var inner error
	err := walk(description, func(name []byte, value bsoncore.Value) {
		switch string(name) {
		case "updatedFields":
			delta.Updated = document(value)
		case "removedFields":
			inner = errors.Join(inner, walk(value.Data, func(_ []byte, path bsoncore.Value) {
				delta.Removed = append(delta.Removed, string(stringBytes(path)))
			}))
		case "truncatedArrays":
			inner = errors.Join(inner, walk(value.Data, func(_ []byte, item bsoncore.Value) {
				cut := bsoncore.Document(document(item))
				size, _ := cut.Lookup("newSize").AsInt32OK()
				delta.Truncated = append(delta.Truncated, pipeline.Truncation{Path: string(stringBytes(cut.Lookup("field"))), Size: int(size)})
			}))
		}
	})
	return delta, errors.Join(err, inner)
}
