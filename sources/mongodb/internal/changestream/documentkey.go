package changestream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// This file implements Need.DocumentKey, under which a sink identifies a document by its whole document key.

// useDocumentKeys gives a span's events their document keys, where the sink wants those. A change that gives its
// document another key becomes a delete of the old key, followed by that change under the new key.
func useDocumentKeys(events []pipeline.Event, details []detail, sharded bool) []pipeline.Event {
	keyed := make([]pipeline.Event, 0, len(events))
	for i, e := range events {
		d := &details[i]
		if !e.Op.OnDocument() || !d.collection.DocumentKey || e.ID.IsZero() {
			keyed = append(keyed, e)
			continue
		}
		key := d.key
		if !sharded { // a shard that is read directly has shard keys in its events, but no catalog to give a copy the same keys
			key = rawbson.With(nil, e.ID, "_id")
		} else if next := d.fields.KeyAfter(&e, key); e.Defect == nil && !dockey.Equal(key, next) {
			keyed = append(keyed, deleteOfOldKey(e, key))
			key, e.Position, e.Raw = next, e.Position.Next(), rawbson.With(e.Raw, rawbson.Value(next), "documentKey")
		}
		e.ID, e.Key = rawbson.Value(key), dockey.Text(key)
		keyed = append(keyed, e)
	}
	return keyed
}

func deleteOfOldKey(e pipeline.Event, key bson.Raw) pipeline.Event {
	// Consumers tell records apart by the token. Without its last byte it sorts just before the change's own.
	token, _ := e.Raw.Lookup("_id", "_data").StringValueOK()
	raw := rawbson.With(e.Raw, bson.RawValue{}, "fullDocument")
	raw = rawbson.With(raw, bson.RawValue{}, "updateDescription")
	raw = rawbson.With(raw, rawbson.String(string(pipeline.OpDelete)), "operationType")
	raw = rawbson.With(raw, rawbson.String(token[:max(0, len(token)-2)]), "_id", "_data")
	e.Op, e.ID, e.Key, e.Document, e.Delta, e.Raw = pipeline.OpDelete, rawbson.Value(key), dockey.Text(key), nil, nil, raw
	return e
}

// changesKeys reports whether the event changes which fields make up its collection's document keys.
func (e *rawEvent) changesKeys() bool {
	switch string(e.op) {
	case "shardCollection", "reshardCollection", "refineCollectionShardKey":
		was := dockey.FieldsOf(rawbson.Document(e.raw.Lookup("operationDescription", "oldShardKey")))
		is := dockey.FieldsOf(rawbson.Document(e.raw.Lookup("operationDescription", "shardKey")))
		return !slices.Equal(was, is)
	}
	return false
}

// trackShardKey adds a barrier when a collection that may have documents gets a new shard key, after which every key in
// the sink is out of date. No sink ever gets the barrier: the stream halts or rebuilds, and the next cursor finds its
// position waived.
func (b *buffer) trackShardKey(e *rawEvent, op pipeline.Op, w *watch.Collection, at checkpoint.Time) {
	switch {
	case op != "":
		delete(b.empty, w.Namespace)
	case string(e.op) == "create" && len(b.empty) < watchlist.MaxCached:
		b.empty[w.Namespace] = true
	case e.changesKeys() && !b.empty[w.Namespace]:
		position := b.dropThrough.At(b.order)
		if !position.After(b.dropThrough) || slices.Contains(b.waived, position) {
			return
		}
		fault := &recovery.Fault{Cause: recovery.Invalidated, Remedy: "Run `tidemark rebuild`, which replaces the old keys with the new ones",
			Err: fmt.Errorf("the collection %s got another shard key at %s, which changes every key under id: document_key", w.Namespace, oplog.FormatTime(at))}
		b.events = append(b.events, pipeline.Event{
			Position: position, ClusterTime: at, Time: at.Wall(), Op: pipeline.OpDrop, Match: w.Name, Namespace: w.Namespace, Defect: fault,
		})
		b.details = append(b.details, detail{collection: w, token: e.token, changesKeys: true})
	}
}

// skipHarmlessKeyChanges removes such barriers from the front of the buffer if their collections were empty at the time.
// It covers the collections that were created before the cursor opened, which trackShardKey cannot know to be empty.
func (r *Reader) skipHarmlessKeyChanges(ctx context.Context) error {
	for b := &r.buffer; len(b.events) > 0 && b.details[0].changesKeys; b.take(1) {
		// mongos may have no snapshot at the event's own time. The documents stay as they are until their next change.
		e := &b.events[0]
		at := max(e.ClusterTime, b.closed)
		if next := slices.IndexFunc(b.events[1:], func(later pipeline.Event) bool { return later.Namespace == e.Namespace }); next >= 0 {
			at = b.events[1+next].ClusterTime - 1
		}
		found, err := r.client.Read(ctx, server.Query{Namespace: e.Namespace, At: at, Filter: bson.M{}, Limit: 1})
		if len(found.Docs) > 0 || errors.Is(err, pipeline.ErrNoSnapshot) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
