package changestream

import (
	"cmp"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

const emptyDocumentBytes = 5

// rawEvent holds the fields of a change event, as slices of the server's reply.
type rawEvent struct {
	token         bson.Raw
	op            []byte
	from, to      rawNamespace
	key           bson.Raw
	document      bson.Raw
	before        bson.Raw
	delta         bson.Raw
	uuid          []byte // the collection's UUID, which only expanded events have
	wallTime      time.Time
	inTransaction bool
	replaces      bool // a rename dropped its target
	raw           bson.Raw

	fragment, fragments int64      // for a split event, this fragment's number and their total
	received            []bson.Raw // the fragments so far
}

type rawNamespace struct{ database, collection []byte }

// read parses an event, or a fragment, which has some of its event's fields.
func (e *rawEvent) read(doc bson.Raw) error {
	e.raw = doc
	fields := bsonjson.Open(doc)
	for fields.Next() {
		switch value := fields.Value; string(fields.Name) {
		case "_id":
			e.token = rawbson.Document(value)
		case "operationType":
			e.op = rawbson.StringBytes(value)
		case "ns":
			e.from = namespaceOf(value)
		case "to":
			e.to = namespaceOf(value)
		case "documentKey":
			e.key = rawbson.Document(value)
		case "fullDocument":
			e.document = rawbson.Document(value)
		case "fullDocumentBeforeChange":
			e.before = rawbson.Document(value)
		case "updateDescription":
			e.delta = rawbson.Document(value)
		case "collectionUUID":
			_, e.uuid, _ = value.BinaryOK()
		case "wallTime":
			if ms, ok := value.DateTimeOK(); ok {
				e.wallTime = time.UnixMilli(ms).UTC()
			}
		case "operationDescription":
			e.replaces = rawbson.Document(value).Lookup("dropTarget").Type != 0
		case "txnNumber":
			e.inTransaction = true
		case "splitEvent":
			e.fragment, _ = rawbson.Document(value).Lookup("fragment").AsInt64OK()
			e.fragments, _ = rawbson.Document(value).Lookup("of").AsInt64OK()
		}
	}
	return fields.Err
}

// joinFragments replaces e with the event that the received fragments were cut from. Its raw form gets the token that
// it would have had unsplit, which a cursor cannot resume from.
func (e *rawEvent) joinFragments(order []byte) error {
	token := rawbson.With(nil, rawbson.String(fmt.Sprintf("%X", order)), "_data")
	whole := rawbson.NewBuilder().Append("_id", rawbson.Value(token))
	for _, fragment := range e.received {
		for fields := bsonjson.Open(fragment); fields.Next(); { // read has checked each fragment
			if name := string(fields.Name); name != "_id" && name != "splitEvent" {
				whole = whole.Append(name, fields.Value)
			}
		}
	}
	*e = rawEvent{}
	err := e.read(whole.Build())
	e.token = nil
	return err
}

// namespaceOf returns the parts of a namespace that are present. An event without a namespace is not watched.
func namespaceOf(value bson.RawValue) (ns rawNamespace) {
	for fields := bsonjson.Open(rawbson.Document(value)); fields.Next(); {
		switch string(fields.Name) {
		case "db":
			ns.database = rawbson.StringBytes(fields.Value)
		case "coll":
			ns.collection = rawbson.StringBytes(fields.Value)
		}
	}
	return ns
}

func (ns rawNamespace) namespace() pipeline.Namespace {
	return pipeline.Namespace{Database: string(ns.database), Collection: string(ns.collection)}
}

// opOf returns "" for the events that change no data: the stubs of sampling, and the expanded events.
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
func (e *rawEvent) fillChange(event *pipeline.Event, w *watch.Collection, needsPostImage bool) {
	event.Match, event.Namespace = w.Name, w.Namespace
	err := bsonjson.Walk(e.key, func(name []byte, value bson.RawValue) error {
		if string(name) == "_id" {
			event.ID = value
		}
		return nil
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
	case w.ReadsDeltas && event.Op == pipeline.OpUpdate && e.delta == nil:
		event.Defect = &recovery.Fault{Cause: recovery.BadEvent,
			Err: fmt.Errorf("%s changed so much that its list of changed fields is over 16 MB, which MongoDB cannot send", event)}
	case needsPostImage && event.Op != pipeline.OpDelete && event.Document == nil:
		event.Defect = &recovery.Fault{Cause: recovery.MissingImage, Err: fmt.Errorf("%s has no post-image", event)}
	case w.Images && event.Op != pipeline.OpInsert && event.Before == nil:
		event.Defect = &recovery.Fault{Cause: recovery.MissingImage, Err: fmt.Errorf("%s has no pre-image", event)}
	}
}

// fillBarrier completes the event of a drop or a rename. from and to are its collections, where those are watched.
func (e *rawEvent) fillBarrier(event *pipeline.Event, from, to *watch.Collection, watched *watchlist.List) {
	event.Namespace, event.To = e.from.namespace(), e.to.namespace()
	if w := cmp.Or(from, to); w != nil {
		event.Match = w.Name
	}
	when := oplog.FormatTime(event.ClusterTime)
	replaced := to != nil && (to.Named || (!to.Origins && (e.replaces || from == nil)))
	event.Defect = watch.Invalidation(event, from, replaced, when)
	if on := watched.Scope; event.Op == pipeline.OpDropDatabase && on.Database != "" && !watched.SurvivesDropOfDatabase() {
		event.Defect = &recovery.Fault{Cause: recovery.Invalidated,
			Err: fmt.Errorf("the database %s was dropped at %s, which invalidates the stream", on.Database, when)}
	}
}

func parseDelta(description bson.Raw) (*pipeline.Delta, error) {
	delta := new(pipeline.Delta)
	if description == nil { // it was too large to send
		return delta, nil
	}
	return delta, bsonjson.Walk(description, func(name []byte, value bson.RawValue) error {
		switch string(name) {
		case "updatedFields":
			delta.Updated = rawbson.Document(value)
		case "removedFields":
			return bsonjson.Walk(value.Value, func(_ []byte, path bson.RawValue) error {
				delta.Removed = append(delta.Removed, string(rawbson.StringBytes(path)))
				return nil
			})
		case "disambiguatedPaths":
			if paths := rawbson.Document(value); len(paths) > emptyDocumentBytes {
				delta.Disambiguated = paths
			}
		case "truncatedArrays":
			return bsonjson.Walk(value.Value, func(_ []byte, item bson.RawValue) error {
				size, _ := rawbson.Document(item).Lookup("newSize").AsInt64OK()
				path, _ := rawbson.Document(item).Lookup("field").StringValueOK()
				delta.Truncated = append(delta.Truncated, pipeline.Truncation{Path: path, Size: int(size)})
				return nil
			})
		}
		return nil
	})
}
