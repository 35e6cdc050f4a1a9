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

// This file decides whether an event's ID is its _id or its whole document key.

var (
	// ErrNoDocumentKey is wrapped by the error for a record from which Decoder.DocumentKey cannot be served.
	ErrNoDocumentKey = errors.New("id: document_key needs the whole document key")
	// ErrShardKeyed is for a record that only a Decoder with DocumentKey can read.
	ErrShardKeyed = errors.New("it was written with id: document_key and has a shard key, so its _id alone may not tell its document from another")
)

// recordKey is what a record has shown of its document key.
type recordKey struct {
	// doc is the document key as the record has it, which may lack the shard key. It is nil if the record has none.
	doc bson.Raw
	// whole says that the record was written under `id: document_key`, so that doc lacks nothing.
	whole bool
	// reread says that a sink in the tidemark format read the document, and no change event gave it.
	reread bool
	// bare says that the record is an unwrapped document, which does not say whether it was copied or changed.
	bare bool
}

// keyedID returns the _id of a record that has only its key to give it. Such a key does not show whether it is a
// document key, or an _id that is a document with an _id of its own. The records before it do.
func (d *Decoder) keyedID(id bson.RawValue) bson.RawValue {
	inner := field(asDocument(id), "_id")
	if inner.Type == 0 || (!d.DocumentKey && !d.Trail.ByDocumentKey) {
		return id
	}
	d.key.doc, d.key.whole = asDocument(id), true
	return inner
}

// noteDebeziumKey compares the id in a record's key with the _id of its document.
func (d *Decoder) noteDebeziumKey(keyed, id bson.RawValue) {
	if inner := field(asDocument(keyed), "_id"); inner.Type != 0 && sameKey(inner, id) {
		d.key.doc, d.key.whole = asDocument(keyed), true
	}
}

// noteKeying finds how a record with a value is keyed. d.text is the key of its _id.
func (d *Decoder) noteKeying(key []byte) {
	if d.Trail.Format == Tidemark && bytes.HasPrefix(key, []byte("{")) && !bytes.Equal(key, d.text) {
		whole, err := bsonjson.AppendKey(nil, documentValue(d.key.doc))
		d.key.whole = err == nil && bytes.Equal(key, whole)
	}
	d.Trail.ByDocumentKey = d.key.whole
}

// chooseID makes the document key the event's ID if that is wanted, and refuses a record that cannot give what is wanted.
func (d *Decoder) chooseID(tombstone bool, out *Decoded) {
	if !d.DocumentKey {
		if hasShardKey(d.key.doc) {
			d.fail(ErrShardKeyed)
		}
		return
	}
	if !d.key.whole {
		if why := d.doubtKey(tombstone, out); why != "" {
			d.fail(fmt.Errorf("%w, and %s", ErrNoDocumentKey, why))
			return
		}
		if out.Op == pipeline.OpMoved { // the key is the old one, and the insert under the new one has a record of its own
			out.Op, out.Survivor = pipeline.OpDelete, nil
		}
	}
	out.ID = documentValue(d.key.doc)
	d.spell(out.ID)
}

// doubtKey says why the document key of a record that was not keyed by it cannot be used, or returns "".
func (d *Decoder) doubtKey(tombstone bool, out *Decoded) string {
	sharded := hasShardKey(d.key.doc)
	switch {
	case field(d.key.doc, "_id").Type == 0:
		return "it has only the _id"
	case !sharded && !tombstone && (out.Op == pipeline.OpCopy || d.key.reread):
		return "a copied or retried document's record leaves any shard key out"
	case sharded && d.Trail.BareIDs:
		return "it has a shard key that earlier records lacked, as those of a copy do"
	case sharded && out.Document != nil && !hasKey(out.Document, d.key.doc):
		return "its document has another shard key than its key"
	}
	d.Trail.BareIDs = d.Trail.BareIDs || (d.key.bare && !sharded)
	return ""
}

func hasShardKey(key bson.Raw) (found bool) {
	_ = bsonjson.Walk(key, func(name []byte, _ bson.RawValue) error { // the parser has made it
		found = found || string(name) != "_id"
		return nil
	})
	return found
}

// hasKey reports whether a document has the values of a document key, whose names are dotted paths.
func hasKey(doc, key bson.Raw) bool {
	same := true
	each(key, func(path []byte, want bson.RawValue) {
		same = same && sameKey(doc.Lookup(strings.Split(string(path), ".")...), want)
	})
	return same
}

// sameKey reports whether MongoDB holds two values equal, whatever the types of their numbers.
func sameKey(a, b bson.RawValue) bool {
	first, errFirst := bsonjson.AppendKey(nil, a)
	second, errSecond := bsonjson.AppendKey(nil, b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}
