package format

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file decides whether an event's ID is its _id or its whole document key. Without Decoder.DocumentKey, a record
// fails only if it was written with id: document_key and has a shard key. With it, a record that was written without
// that setting fails if its key may be incomplete or out of date: see documentKeyProblem.

var (
	// ErrNoDocumentKey is wrapped by the error for a record that lacks the key which Decoder.DocumentKey asks for.
	ErrNoDocumentKey = errors.New("id: document_key needs the whole document key")
	// ErrShardKeyed is for a record that only a Decoder with DocumentKey can read.
	ErrShardKeyed = errors.New("it was written with id: document_key and has a shard key, so its _id alone may not be unique")
)

// recordKey is what is known about a record's document key.
type recordKey struct {
	// doc is the document key as the record has it, which may lack the shard key. It is nil if the record has none.
	doc bson.Raw
	// whole says that the record was written under `id: document_key`, so that doc lacks nothing.
	whole bool
	// reread says that a sink in the tidemark format copied or retried the document, so there was no change event.
	reread bool
	// unwrapped says that the record is an unwrapped document, which does not say whether it was copied or changed.
	unwrapped bool
	// id is what the key of Debezium's envelope holds, and onlyID says that the value has no _id to compare it with.
	id     bson.RawValue
	onlyID bool
}

// keyedID returns the _id of a record that has it only in its key. The key could be a document key, or an _id that is
// itself a document with an _id. Only the earlier records show which.
func (d *Decoder) keyedID(id bson.RawValue) bson.RawValue {
	inner := field(asDocument(id), "_id")
	if inner.Type == 0 || (!d.DocumentKey && !d.State.ByDocumentKey) {
		return id
	}
	d.key.doc, d.key.whole = asDocument(id), true
	return inner
}

// detectDebeziumKeying compares the id in a record's key with the _id of its document.
func (d *Decoder) detectDebeziumKeying(keyed, id bson.RawValue) {
	if inner := field(asDocument(keyed), "_id"); inner.Type != 0 && sameKey(inner, id) {
		d.key.doc, d.key.whole = asDocument(keyed), true
	}
}

// detectKeying finds out whether a record with a value is keyed by its document key. d.keyText must hold the key of its
// _id.
func (d *Decoder) detectKeying(key []byte) {
	if d.State.Format == Tidemark && bytes.HasPrefix(key, []byte("{")) && !bytes.Equal(key, d.keyText) {
		whole, err := bsonjson.AppendKey(nil, documentValue(d.key.doc))
		d.key.whole = err == nil && bytes.Equal(key, whole)
	}
	d.State.ByDocumentKey = d.key.whole
}

// chooseID makes the document key the event's ID if d.DocumentKey is set. It fails a record whose key does not suit
// that setting.
func (d *Decoder) chooseID(tombstone bool, out *Decoded) {
	if !d.DocumentKey {
		if hasShardKey(d.key.doc) {
			d.fail(ErrShardKeyed)
		}
		return
	}
	if !d.key.whole {
		if why := d.documentKeyProblem(tombstone, out); why != "" {
			d.fail(fmt.Errorf("%w, and %s", ErrNoDocumentKey, why))
			return
		}
		if out.Op == pipeline.OpMoved { // This is the old key. The insert under the new key has its own record.
			out.Op, out.Survivor = pipeline.OpDelete, nil
		}
	}
	out.ID = documentValue(d.key.doc)
	d.formatKey(out.ID)
}

// documentKeyProblem is for a record that was not keyed by its document key. It returns why that key cannot be used, or
// "".
func (d *Decoder) documentKeyProblem(tombstone bool, out *Decoded) string {
	sharded := hasShardKey(d.key.doc)
	switch {
	case field(d.key.doc, "_id").Type == 0:
		return "it has only the _id"
	case !sharded && !tombstone && (out.Op == pipeline.OpCopy || d.key.reread):
		return "the record of a copied or retried document omits any shard key"
	case sharded && d.State.BareIDs:
		return "it has a shard key that earlier records lacked, as those of a copy do"
	case sharded && out.Document != nil && !hasKey(out.Document, d.key.doc):
		return "the shard key in its document differs from the one in its key"
	}
	d.State.BareIDs = d.State.BareIDs || (d.key.unwrapped && !sharded)
	return ""
}

func hasShardKey(key bson.Raw) (found bool) {
	for c := bsonjson.Open(key); c.Next(); {
		found = found || string(c.Name) != "_id"
	}
	return found
}

// hasKey reports whether a document has the values of a document key, whose names are dotted paths.
func hasKey(doc, key bson.Raw) bool {
	same := true
	eachNonNull(key, func(path []byte, want bson.RawValue) {
		same = same && sameKey(doc.Lookup(strings.Split(string(path), ".")...), want)
	})
	return same
}

// sameKey reports whether MongoDB treats two values as equal, whatever the types of their numbers.
func sameKey(a, b bson.RawValue) bool {
	first, errFirst := bsonjson.AppendKey(nil, a)
	second, errSecond := bsonjson.AppendKey(nil, b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}
