// Package dockey computes and compares document keys. A document key is a document's shard key together with its _id,
// and on a sharded cluster it is the only unique name that a document has. The package does no I/O.
package dockey

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// Fields are the dotted paths that make up a document key, in MongoDB's order: those of the shard key, and
// then _id unless it is among them. A key omits the fields that its document lacks.
type Fields []string

// OnlyID holds the key fields of an unsharded collection.
var OnlyID = Fields{"_id"}

// FieldsOf returns the fields of a shard key's pattern, or of a document key.
func FieldsOf(pattern bson.Raw) (fields Fields) {
	for elements := bsonjson.Open(pattern); elements.Next(); {
		fields = append(fields, string(elements.Name))
	}
	if !slices.Contains(fields, "_id") {
		fields = append(fields, "_id")
	}
	return fields
}

// ForKey returns the fields that a change's document key was made from. They are the collection's current ones,
// unless the key shows that the collection had another shard key at the time.
func (f Fields) ForKey(key bson.Raw) Fields {
	for elements := bsonjson.Open(key); elements.Next(); {
		if !slices.ContainsFunc(f, func(path string) bool { return path == string(elements.Name) }) {
			return FieldsOf(key)
		}
	}
	return f
}

// AllowDuplicates reports whether two documents with the same _id can be on different shards.
func (f Fields) AllowDuplicates() bool {
	return slices.ContainsFunc(f, func(path string) bool { return !isWithin(path, "_id") })
}

// isWithin reports whether a dotted path equals outer or is nested in it.
func isWithin(path, outer string) bool {
	rest, ok := strings.CutPrefix(path, outer)
	return ok && (rest == "" || rest[0] == '.')
}

// KeyOf returns a document's key.
func (f Fields) KeyOf(doc bson.Raw) bson.Raw {
	key := rawbson.NewBuilder()
	for _, path := range f {
		key = key.Append(path, doc.Lookup(strings.Split(path, ".")...))
	}
	return key.Build()
}

// KeyAfter returns the key that a document has after a change. MongoDB reports an update or a replacement that
// alters the shard key within one shard under the old key.
func (f Fields) KeyAfter(e *pipeline.Event, key bson.Raw) bson.Raw {
	if e.Op == pipeline.OpReplace && e.Document != nil {
		return f.KeyOf(e.Document)
	}
	if e.Delta == nil {
		return key
	}
	var doc bson.Raw // the key's fields, nested as in their document; nil until one of them changes
	edit := func(path string, value bson.RawValue) {
		overlaps := func(field string) bool { return isWithin(field, path) || isWithin(path, field) }
		if !slices.ContainsFunc(f, overlaps) {
			return
		}
		if doc == nil {
			for elements := bsonjson.Open(key); elements.Next(); {
				doc = rawbson.With(doc, elements.Value, strings.Split(string(elements.Name), ".")...)
			}
		}
		doc = rawbson.With(doc, value, splitPath(e.Delta, path)...)
	}
	for elements := bsonjson.Open(e.Delta.Updated); elements.Next(); {
		edit(string(elements.Name), elements.Value)
	}
	for _, path := range e.Delta.Removed {
		edit(path, bson.RawValue{})
	}
	if doc == nil {
		return key
	}
	return f.KeyOf(doc)
}

// splitPath returns the field names in a path of an update. The delta says where a name itself contains a dot.
func splitPath(delta *pipeline.Delta, path string) (names []string) {
	err := delta.Disambiguated.Lookup(path).Unmarshal(&names)
	if err != nil {
		return strings.Split(path, ".")
	}
	return names
}

// Find returns the document that has the key, or nil.
func (f Fields) Find(docs []bson.Raw, key bson.Raw) bson.Raw {
	for _, doc := range docs {
		if Equal(f.KeyOf(doc), key) {
			return doc
		}
	}
	return nil
}

// FindPartial is like Find, but falls back to a document that agrees with the key in the fields that the key has.
// The shard key may have gained fields since the change.
func (f Fields) FindPartial(docs []bson.Raw, key bson.Raw) bson.Raw {
	if doc := f.Find(docs, key); doc != nil {
		return doc
	}
	return FieldsOf(key).Find(docs, key)
}

// Equal compares keys as MongoDB does, for which 1 and 1.0 are the same value.
func Equal(a, b bson.Raw) bool { return bytes.Equal(a, b) || Text(a) == Text(b) }

// Text formats a document key in the way that a sink formats an _id that is a document.
func Text(key bson.Raw) string {
	text, err := bsonjson.AppendKey(nil, rawbson.Value(key))
	if err != nil { // the server has sent a malformed value, and this text is at least unique to it
		return strings.ToValidUTF8(key.String(), "?")
	}
	return string(text)
}

// IDText formats an _id as an event's Key. It returns "" for a malformed _id, which the copy or the stream reports.
func IDText(id bson.RawValue) string {
	text, _ := bsonjson.AppendKey(nil, id)
	return string(text)
}

// MongoDB keeps an _id unique only within a shard. A sink that identifies documents by _id has room for only one
// document with each, which is called the owner. A change to any other document with that _id is a bad event.

// MaxOwners bounds the owners in a checkpoint, since every commit stores them. While the list is full, a change to
// either document of an _id that is not listed is a bad event.
const MaxOwners = 256

// Owners records the owner of each _id that the stream has seen appear on a second shard. It maps a namespace and
// the digest of an _id to the digest of a document key. The owner of an unlisted _id is the key that sorts first as text.
type Owners map[string]map[string]string

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:8])
}

// Choose returns the owner among the document keys of the event's _id, and whether that owner was recorded.
func (o Owners) Choose(e *pipeline.Event, keys []string) (owner string, recorded bool) {
	stored := o[e.Namespace.String()][digest(e.Key)]
	if i := slices.IndexFunc(keys, func(key string) bool { return digest(key) == stored }); i >= 0 {
		return keys[i], true
	}
	return slices.Min(keys), false
}

// Has reports whether the event's _id has a recorded owner.
func (o Owners) Has(e *pipeline.Event) bool { return o[e.Namespace.String()][digest(e.Key)] != "" }

// Full reports whether there is no room for another _id.
func (o Owners) Full() bool {
	n := 0
	for _, ids := range o {
		n += len(ids)
	}
	return n >= MaxOwners
}

// Set records the owner of the event's _id, if there is room.
func (o Owners) Set(e *pipeline.Event, key string) {
	if o.Full() && !o.Has(e) {
		return
	}
	name := e.Namespace.String()
	if o[name] == nil {
		o[name] = map[string]string{}
	}
	o[name][digest(e.Key)] = digest(key)
}

// Delete removes the record of the event's _id.
func (o Owners) Delete(e *pipeline.Event) {
	name := e.Namespace.String()
	delete(o[name], digest(e.Key))
	if len(o[name]) == 0 {
		delete(o, name)
	}
}

// Duplicates marks and counts the changes to documents that are not the owners of their _ids.
type Duplicates struct{ Count atomic.Int64 }

// Mark turns the change to the document with the given key into a bad event. The event is identified by that key from
// then on, so it is parked separately from the owner's changes.
func (d *Duplicates) Mark(e *pipeline.Event, w *watch.Collection, key, owner bson.Raw) {
	d.Count.Add(1)
	key, owner = redact(w, key), redact(w, owner)
	e.Defect = &recovery.Fault{
		Cause: recovery.BadEvent,
		Err: fmt.Errorf("two shards each hold a document of %s with _id %s: the sink has %s, and %s would overwrite it; id: document_key keeps them apart",
			e.Namespace, e.Key, Text(owner), Text(key)),
		Remedy: "Set id: document_key and run `tidemark rebuild`, which gives each document a row or a record key of its own. " +
			"Or give the second document another _id, and skip this event with `tidemark checkpoint skip`",
	}
	e.ID, e.Key, e.Document, e.Before, e.Delta, e.Raw = rawbson.Value(key), Text(key), nil, nil, nil, nil
}

// redact replaces the values in a document key that the sink masks or excludes.
func redact(w *watch.Collection, key bson.Raw) bson.Raw {
	for _, path := range FieldsOf(key) {
		if w.HiddenBy(path) != "" {
			key = rawbson.With(key, rawbson.String("(hidden)"), path)
		}
	}
	return key
}
