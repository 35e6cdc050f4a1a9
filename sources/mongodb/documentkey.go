package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file serves Need.DocumentKey, under which a sink knows a document by its whole document key.

// checkVisible refuses a shard key that would carry a masked or excluded value into every key.
func (w *watch) checkVisible(fields keyFields) error {
	for _, path := range fields {
		if setting := w.hiddenBy(path); setting != "" {
			return &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("%s covers %s, a part of the shard key of %s, which id: document_key puts into every key", setting, path, w.namespace),
				Remedy: fmt.Sprintf("Take the field out of %s, or leave id: document_key out", setting)}
		}
	}
	return nil
}

// useDocumentKeys gives a span's events their document keys, where the sink wants those. A change that gives its
// document another key becomes a delete of the old key, and then that change under the new one.
func (f *feed) useDocumentKeys(events []pipeline.Event, details []detail) []pipeline.Event {
	keyed := make([]pipeline.Event, 0, len(events))
	for i, e := range events {
		d := &details[i]
		if !e.Op.OnDocument() || !d.watch.byDocumentKey || e.ID.IsZero() {
			keyed = append(keyed, e)
			continue
		}
		key := d.key
		if !f.server.sharded { // a shard that is read directly has shard keys in its events, and no catalog for a copy
			key = withValue(nil, onlyID, e.ID)
		} else if next := d.fields.keyAfter(&e, key); e.Defect == nil && !sameKey(key, next) {
			keyed = append(keyed, deleteOfOldKey(e, key))
			key, e.Position, e.Raw = next, e.Position.Next(), withValue(e.Raw, []string{"documentKey"}, asValue(next))
		}
		e.ID, e.Key = asValue(key), keyText(key)
		keyed = append(keyed, e)
	}
	return keyed
}

func deleteOfOldKey(e pipeline.Event, key bson.Raw) pipeline.Event {
	text := func(s string) bson.RawValue {
		return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, s)}
	}
	// Consumers tell records apart by the token. Without its last byte it sorts just before the change's own.
	token, _ := e.Raw.Lookup("_id", "_data").StringValueOK()
	raw := withValue(e.Raw, []string{"fullDocument"}, bson.RawValue{})
	raw = withValue(raw, []string{"updateDescription"}, bson.RawValue{})
	raw = withValue(raw, []string{"operationType"}, text(string(pipeline.OpDelete)))
	raw = withValue(raw, []string{"_id", "_data"}, text(token[:max(0, len(token)-2)]))
	e.Op, e.ID, e.Key, e.Document, e.Delta, e.Raw = pipeline.OpDelete, asValue(key), keyText(key), nil, nil, raw
	return e
}

// changesKeys reports whether the event gives the document keys of its collection other fields.
func (e *rawEvent) changesKeys() bool {
	switch string(e.op) {
	case "shardCollection", "reshardCollection", "refineCollectionShardKey":
		was := fieldsOfPattern(document(e.raw.Lookup("operationDescription", "oldShardKey")))
		is := fieldsOfPattern(document(e.raw.Lookup("operationDescription", "shardKey")))
		return !slices.Equal(was, is)
	}
	return false
}

// followKeys takes in each event of a collection whose documents are known by their document keys.
func (b *backlog) followKeys(e *rawEvent, op pipeline.Op, w *watch, at checkpoint.Time) {
	switch {
	case op != "":
		delete(b.empty, w.namespace)
	case string(e.op) == "create" && len(b.empty) < maxMatched:
		b.empty[w.namespace] = true
	case e.changesKeys() && !b.empty[w.namespace]:
		b.keepKeyChange(e, w, at)
	}
}

// keepKeyChange adds a barrier for a new shard key, after which every key in the sink is out of date. No sink is
// ever given it: the stream halts or rebuilds, and the next cursor has leave to pass it.
func (b *backlog) keepKeyChange(e *rawEvent, w *watch, at checkpoint.Time) {
	position := b.dropThrough.At(b.order)
	if !position.After(b.dropThrough) || slices.Contains(b.waived, position) {
		return
	}
	fault := &recovery.Fault{Cause: recovery.Invalidated, Remedy: "Run `tidemark rebuild`, which replaces the old keys with the new ones",
		Err: fmt.Errorf("the collection %s got another shard key at %s, which changes every key under id: document_key", w.namespace, clock(at))}
	b.events = append(b.events, pipeline.Event{
		Position: position, ClusterTime: at, Time: at.Wall(), Op: pipeline.OpDrop, Match: w.match, Namespace: w.namespace, Defect: fault,
	})
	b.details = append(b.details, detail{watch: w, token: e.token, changesKeys: true})
}

// passHarmlessKeyChanges removes such barriers from the front of the backlog while their collections were empty.
// It is for those that the cursor has not seen created.
func (r *reader) passHarmlessKeyChanges(ctx context.Context) error {
	for b := &r.backlog; len(b.events) > 0 && b.details[0].changesKeys; b.take(1) {
		// mongos may have no snapshot at the event's own time. The documents stay as they are until their next change.
		e := &b.events[0]
		at := max(e.ClusterTime, b.closed)
		if next := slices.IndexFunc(b.events[1:], func(later pipeline.Event) bool { return later.Namespace == e.Namespace }); next >= 0 {
			at = b.events[1+next].ClusterTime - 1
		}
		docs, _, err := r.feed.read(ctx, search{namespace: e.Namespace, at: at, filter: bson.D{}, limit: 1})
		if len(docs) > 0 || errors.Is(err, pipeline.ErrNoSnapshot) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// idsOf returns the _ids in what a sink knows the collection's documents by.
func (w *watch) idsOf(ids []bson.RawValue) []bson.RawValue {
	if w == nil || !w.byDocumentKey {
		return ids
	}
	plain := slices.Clone(ids)
	for i, id := range ids {
		// An entry that was parked before the sink used document keys has a plain _id.
		if inner := document(id).Lookup("_id"); !inner.IsZero() {
			plain[i] = inner
		}
	}
	return plain
}
