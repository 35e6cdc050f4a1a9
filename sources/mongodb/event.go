package mongodb

import (
	"cmp"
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
	replaces      bool // a rename dropped its target
	raw           bson.Raw
	pieces        []bson.Raw // the fragments so far
}

type rawNamespace struct{ database, collection []byte }

// read takes an event's fields, or a fragment's, which are some of its event's.
func (e *rawEvent) read(doc bson.Raw) error {
	e.raw = doc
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
		case "operationDescription":
			e.replaces = bsoncore.Document(document(value)).Lookup("dropTarget").Type != 0
		case "txnNumber":
			e.inTransaction = true
		case "splitEvent":
			e.fragment, _ = bsoncore.Document(document(value)).Lookup("fragment").AsInt32OK()
			e.of, _ = bsoncore.Document(document(value)).Lookup("of").AsInt32OK()
		}
	})
}

// join returns the event that the fragments were cut from, under the token that it would have had.
func join(fragments []bson.Raw, order []byte) (bson.Raw, error) {
	start, whole := bsoncore.AppendDocumentStart(nil)
	whole = bsoncore.AppendDocumentElement(whole, "_id", bsoncore.NewDocumentBuilder().AppendString("_data", fmt.Sprintf("%X", order)).Build())
	for _, fragment := range fragments {
		if err := walk(fragment, func(name []byte, value bsoncore.Value) {
			if string(name) != "_id" && string(name) != "splitEvent" {
				whole = bsoncore.AppendValueElement(whole, string(name), value)
			}
		}); err != nil {
			return nil, err
		}
	}
	return bsoncore.AppendDocumentEnd(whole, start)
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
		pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpDelete, pipeline.OpReplace, pipeline.OpDrop, pipeline.OpRename, pipeline.OpDropDatabase,
	} {
		if string(operationType) == string(op) {
			return op
		}
	}
	return ""
}

// fillChange completes the event of a change to a document.
func (e *rawEvent) fillChange(event *pipeline.Event, w *watch) {
	event.Match, event.Namespace = w.match, w.namespace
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

// fillBarrier completes the event of a drop or a rename. A collection that only a pattern selects may
// come and go, but not lose or gain documents by a rename in a way that no event shows.
func (e *rawEvent) fillBarrier(event *pipeline.Event, from, to *watch, on scope) {
	event.Namespace, event.To = e.from.namespace(), e.to.namespace()
	if w := cmp.Or(from, to); w != nil {
		event.Match = w.match
	}
	var what string
	switch {
	case event.Op == pipeline.OpDropDatabase && on.database != "":
		what = "the database " + on.database + " was dropped"
	case from != nil && from.named && event.Op == pipeline.OpDrop:
		what = fmt.Sprintf("the collection %s was dropped", event.Namespace)
	case from != nil && from.named:
		what = fmt.Sprintf("the collection %s was renamed to %s", event.Namespace, event.To)
	case to != nil && (to.named || e.replaces || from == nil):
		what = fmt.Sprintf("the collection %s was replaced by a rename of %s", event.To, event.Namespace)
	default:
		return
	}
	event.Defect = &recovery.Fault{Cause: recovery.Invalidated, Err: fmt.Errorf("%s at %s, which invalidates the stream", what, clock(event.ClusterTime))}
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
