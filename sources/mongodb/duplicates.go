package mongodb

import (
	"bytes"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// MongoDB keeps an _id unique only within a shard. A sink that knows documents by their _ids has room for one of
// them, the owner. A change to any other is a bad event.

// settle completes the backlog's event i from the documents that had its _id at its time. late says that they
// were read at a later time instead.
func (r *reader) settle(i int, docs []bson.Raw, late bool) {
	e, d := &r.backlog.events[i], &r.backlog.details[i]
	if e.Op == pipeline.OpDelete {
		r.settleDelete(i, docs, late)
		return
	}
	key := d.fields.keyAfter(e, d.key)
	own := d.fields.match(docs, r.backlog.lastKey(i, key, late))
	if d.wantsDocument(e) {
		e.Document = own
	}
	others := map[string]bson.Raw{}
	var keys []string
	for _, doc := range docs {
		if other := d.fields.keyOf(doc); !bytes.Equal(doc, own) && !r.backlog.insertsLater(i, other) {
			text := keyText(other)
			others[text], keys = other, append(keys, text)
		}
	}
	known, oldKey, ownKey := r.notes.Owners, keyText(d.key), keyText(key)
	if own == nil {
		// A later change removes the document. Any other may be the same one after a move, unless it is known.
		if owner, recorded := known.choose(e.Namespace, e.Key, append(keys, oldKey)); recorded && owner != oldKey {
			r.feed.markDuplicate(e, d.watch, key, others[owner])
		} else if recorded {
			known.set(e.Namespace, e.Key, ownKey)
		}
		return
	}
	if len(keys) == 0 {
		known.forget(e.Namespace, e.Key)
		return
	}
	owner, recorded := known.choose(e.Namespace, e.Key, append(keys, oldKey, ownKey))
	switch {
	case recorded:
	case known.has(e.Namespace, e.Key):
		owner = ownKey // the recorded owner has moved to another shard, and this is how it arrives
	case e.Op == pipeline.OpInsert || known.full(): // with no room for records, this may be the later document
		owner = slices.Min(keys)
	default:
		owner, _ = known.choose(e.Namespace, e.Key, append(keys, oldKey))
	}
	if others[owner] == nil {
		owner = ownKey
	}
	if e.Op == pipeline.OpInsert || oldKey != ownKey || known.has(e.Namespace, e.Key) {
		known.set(e.Namespace, e.Key, owner)
	}
	if owner != ownKey {
		r.feed.markDuplicate(e, d.watch, key, others[owner])
	}
}

// settleDelete keeps the row of an _id that lives on under another key. The document may have moved to another
// shard, which mongos shows as a delete and an insert in either order, or it may have shared its _id. One that
// lives on under the same key is on the same shard, so its insert follows.
func (r *reader) settleDelete(i int, docs []bson.Raw, late bool) {
	e, d, known := &r.backlog.events[i], &r.backlog.details[i], r.notes.Owners
	deleted := keyText(d.key)
	survivors := map[string]bson.Raw{}
	var keys, arriving []string
	for _, doc := range docs {
		other := d.fields.keyOf(doc)
		if text := keyText(other); text != deleted {
			survivors[text], keys = doc, append(keys, text)
			if d.inTransaction && r.backlog.insertsLater(i, other) {
				arriving = append(arriving, text)
			}
		}
	}
	if len(keys) == 0 {
		known.forget(e.Namespace, e.Key)
		return
	}
	owner, recorded := known.choose(e.Namespace, e.Key, append(keys, deleted))
	// Only a transaction moves a document, so outside one the survivor was there before.
	switch {
	case owner != deleted && (recorded || (!d.inTransaction && !late)):
		e.Before = nil // the sink never had this document, so a projector must not subtract it
	case len(arriving) > 0:
		owner = slices.Min(arriving)
	default:
		owner = slices.Min(keys)
	}
	if len(docs) > 1 {
		known.set(e.Namespace, e.Key, owner)
	} else {
		known.forget(e.Namespace, e.Key)
	}
	e.Op, e.Survivor = pipeline.OpMoved, survivors[owner]
}

// lastKey returns the key under which the documents that were read for the backlog's event i have its document.
// The rest of its transaction may have changed that key, and so may any later change if the read was late.
func (b *backlog) lastKey(i int, key bson.Raw, late bool) bson.Raw {
	for j := i + 1; j < len(b.events) && (late || b.events[j].ClusterTime == b.events[i].ClusterTime); j++ {
		if b.isChangeTo(j, i, key) {
			if b.events[j].Op == pipeline.OpDelete {
				break
			}
			key = b.details[i].fields.keyAfter(&b.events[j], key)
		}
	}
	return key
}

// isChangeTo reports whether the backlog's event j has the collection and the _id of event i, and the document key.
func (b *backlog) isChangeTo(j, i int, key bson.Raw) bool {
	return b.events[j].Key == b.events[i].Key && b.events[j].Namespace == b.events[i].Namespace && sameKey(b.details[j].key, key)
}

// insertsLater reports whether the next change to a document key, after the backlog's event i in that event's
// collection, is its insert. A snapshot has all the writes of one time, also those that are yet to be applied.
func (b *backlog) insertsLater(i int, key bson.Raw) bool {
	for j := i + 1; j < len(b.events); j++ {
		if b.isChangeTo(j, i, key) {
			return b.events[j].Op == pipeline.OpInsert
		}
	}
	return false
}

// markDuplicate makes a bad event of a change to a document whose _id the owner has too. The event goes by its
// document key from here on, so it is parked apart from the owner's changes.
func (f *feed) markDuplicate(e *pipeline.Event, w *watch, key, owner bson.Raw) {
	f.duplicates.Add(1)
	key, owner = w.withoutHidden(key), w.withoutHidden(owner)
	e.Defect = &recovery.Fault{
		Cause: recovery.BadEvent,
		Err: fmt.Errorf("two shards each hold a document of %s with _id %s: the sink has %s, and %s would overwrite it; id: document_key keeps them apart",
			e.Namespace, e.Key, keyText(owner), keyText(key)),
		Remedy: "Set id: document_key and run `tidemark rebuild`, which gives each document a row or a record key of its own. " +
			"Or give the second document another _id, and pass this event with `tidemark checkpoint skip`",
	}
	e.ID, e.Key, e.Document, e.Before, e.Delta, e.Raw = asValue(key), keyText(key), nil, nil, nil, nil
}

// withoutHidden replaces the values in a document key that the sink masks or excludes.
func (w *watch) withoutHidden(key bson.Raw) bson.Raw {
	for _, path := range fieldsOfPattern(key) {
		if w.hiddenBy(path) != "" {
			key = withValue(key, []string{path}, bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, "(hidden)")})
		}
	}
	return key
}

// markCopiedDuplicates does for a chunk's events what settle does for changes.
func (f *feed) markCopiedDuplicates(events []*pipeline.Event, w *watch, fields keyFields, known owners) {
	keys, byText := make([]string, len(events)), map[string]bson.Raw{}
	for i, e := range events {
		key := fields.keyOf(e.Document)
		keys[i] = keyText(key)
		byText[keys[i]] = key
	}
	owner, _ := known.choose(events[0].Namespace, events[0].Key, keys)
	first := slices.Index(keys, owner)
	for i, e := range events {
		if i != first {
			f.markDuplicate(e, w, byText[keys[i]], byText[owner])
		}
	}
}
