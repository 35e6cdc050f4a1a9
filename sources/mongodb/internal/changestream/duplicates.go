package changestream

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
)

// This file decides which change is applied when two shards have documents with the same _id. The sink has the one
// that dockey.Owners calls the owner.

// resolveDuplicates completes the buffer's event i from the documents that had its _id at its time. If late is set,
// they were read at a later time instead.
func (r *Reader) resolveDuplicates(i int, docs []bson.Raw, late bool) {
	e, d := &r.buffer.events[i], &r.buffer.details[i]
	if e.Op == pipeline.OpDelete {
		r.resolveDelete(i, docs, late)
		return
	}
	key := d.fields.KeyAfter(e, d.key)
	own := d.fields.FindPartial(docs, r.buffer.lastKey(i, key, late))
	if d.needsLookup {
		e.Document = own
	}
	others := map[string]bson.Raw{}
	var keys []string
	for _, doc := range docs {
		if other := d.fields.KeyOf(doc); !bytes.Equal(doc, own) && !r.buffer.insertsLater(i, other) {
			text := dockey.Text(other)
			others[text], keys = other, append(keys, text)
		}
	}
	owners, oldKey, ownKey := r.notes.Owners, dockey.Text(d.key), dockey.Text(key)
	if own == nil {
		// A later change removes the document. Any other may be the same one after a move, unless it is the recorded owner.
		if owner, recorded := owners.Choose(e, append(keys, oldKey)); recorded && owner != oldKey {
			r.stream.Settings.Duplicates.Mark(e, d.collection, key, others[owner])
		} else if recorded {
			owners.Set(e, ownKey)
		}
		return
	}
	if len(keys) == 0 {
		owners.Delete(e)
		return
	}
	owner, recorded := owners.Choose(e, append(keys, oldKey, ownKey))
	switch {
	case recorded:
	case owners.Has(e):
		owner = ownKey // the recorded owner has moved to another shard, and this is how it arrives
	case e.Op == pipeline.OpInsert || owners.Full(): // with no room for records, this may be the later document
		owner = slices.Min(keys)
	default:
		owner, _ = owners.Choose(e, append(keys, oldKey))
	}
	if others[owner] == nil {
		owner = ownKey
	}
	if e.Op == pipeline.OpInsert || oldKey != ownKey || owners.Has(e) {
		owners.Set(e, owner)
	}
	if owner != ownKey {
		r.stream.Settings.Duplicates.Mark(e, d.collection, key, others[owner])
	}
}

// resolveDelete keeps the row of an _id that still exists under another document key. The document may have moved to
// another shard, which mongos shows as a delete and an insert in either order, or it may have shared its _id. A document
// that still exists under the same key is on the same shard, so its insert follows.
func (r *Reader) resolveDelete(i int, docs []bson.Raw, late bool) {
	e, d, owners := &r.buffer.events[i], &r.buffer.details[i], r.notes.Owners
	deleted := dockey.Text(d.key)
	survivors := map[string]bson.Raw{}
	var keys, arriving []string
	for _, doc := range docs {
		other := d.fields.KeyOf(doc)
		if text := dockey.Text(other); text != deleted {
			survivors[text], keys = doc, append(keys, text)
			if d.inTransaction && r.buffer.insertsLater(i, other) {
				arriving = append(arriving, text)
			}
		}
	}
	if len(keys) == 0 {
		owners.Delete(e)
		return
	}
	owner, recorded := owners.Choose(e, append(keys, deleted))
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
		owners.Set(e, owner)
	} else {
		owners.Delete(e)
	}
	e.Op, e.Survivor = pipeline.OpMoved, survivors[owner]
}

// lastKey returns the key that event i's document has among the documents that were read for it.
// The rest of its transaction may have changed that key, and so may any later change if the read was late.
func (b *buffer) lastKey(i int, key bson.Raw, late bool) bson.Raw {
	for j := i + 1; j < len(b.events) && (late || b.events[j].ClusterTime == b.events[i].ClusterTime); j++ {
		if b.isChangeTo(j, i, key) {
			if b.events[j].Op == pipeline.OpDelete {
				break
			}
			key = b.details[i].fields.KeyAfter(&b.events[j], key)
		}
	}
	return key
}

// isChangeTo reports whether event j has the given document key, and the same collection and _id as event i.
func (b *buffer) isChangeTo(j, i int, key bson.Raw) bool {
	return b.events[j].Key == b.events[i].Key && b.events[j].Namespace == b.events[i].Namespace && dockey.Equal(b.details[j].key, key)
}

// insertsLater reports whether the next change to a document key after event i, in the same collection, is its insert.
// A snapshot has all the writes of one time, including those that are yet to be applied.
func (b *buffer) insertsLater(i int, key bson.Raw) bool {
	for j := i + 1; j < len(b.events); j++ {
		if b.isChangeTo(j, i, key) {
			return b.events[j].Op == pipeline.OpInsert
		}
	}
	return false
}
