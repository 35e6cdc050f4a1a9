package mongodb

import (
	"bytes"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// keyFields are the dotted paths that make up a document key, in MongoDB's order: those of the shard key, and
// then _id unless it is among them. A key leaves out the fields that its document lacks.
type keyFields []string

var onlyID = keyFields{"_id"}

// fieldsOfPattern takes a shard key's pattern or a document key.
func fieldsOfPattern(pattern bson.Raw) keyFields {
	var fields keyFields
	for elements := bsonjson.Open(pattern); elements.Next(); {
		fields = append(fields, string(elements.Name))
	}
	if !slices.Contains(fields, "_id") {
		fields = append(fields, "_id")
	}
	return fields
}

// forKey returns the fields by which a change's document key was made. They are the collection's own, unless the
// key shows that the collection had another shard key at the time.
func (k keyFields) forKey(key bson.Raw) keyFields {
	for elements := bsonjson.Open(key); elements.Next(); {
		if !slices.ContainsFunc(k, func(path string) bool { return path == string(elements.Name) }) {
			return fieldsOfPattern(key)
		}
	}
	return k
}

// allowDuplicates reports whether two documents with one _id can be on different shards.
func (k keyFields) allowDuplicates() bool {
	return slices.ContainsFunc(k, func(path string) bool { return !isWithin(path, "_id") })
}

// isWithin reports whether a dotted path is another, or leads into it.
func isWithin(path, outer string) bool {
	rest, ok := strings.CutPrefix(path, outer)
	return ok && (rest == "" || rest[0] == '.')
}

func valueAt(doc bson.Raw, path string) bson.RawValue { return doc.Lookup(strings.Split(path, ".")...) }

// keyOf returns a document's key.
func (k keyFields) keyOf(doc bson.Raw) bson.Raw {
	start, key := bsoncore.AppendDocumentStart(make([]byte, 0, 64))
	for _, path := range k {
		if value := valueAt(doc, path); !value.IsZero() {
			key = appendValue(key, path, value)
		}
	}
	return endDocument(key, start)
}

// keyAfter returns the key that a change leaves its document with. An update or a replacement that alters the
// shard key within one shard comes under the old key.
func (k keyFields) keyAfter(e *pipeline.Event, key bson.Raw) bson.Raw {
	if e.Op == pipeline.OpReplace && e.Document != nil {
		return k.keyOf(e.Document)
	}
	if e.Delta == nil {
		return key
	}
	var doc bson.Raw // the key's fields, nested as in their document; nil until one of them changes
	edit := func(path string, value bson.RawValue) {
		overlaps := func(field string) bool { return isWithin(field, path) || isWithin(path, field) }
		if !slices.ContainsFunc(k, overlaps) {
			return
		}
		if doc == nil {
			for elements := bsonjson.Open(key); elements.Next(); {
				doc = withValue(doc, strings.Split(string(elements.Name), "."), elements.Value)
			}
		}
		doc = withValue(doc, splitPath(e.Raw, path), value)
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
	return k.keyOf(doc)
}

// splitPath returns the names in a path of an update. The event says where a name itself holds a dot.
func splitPath(event bson.Raw, path string) []string {
	var names []string
	if event.Lookup("updateDescription", "disambiguatedPaths", path).Unmarshal(&names) != nil {
		return strings.Split(path, ".")
	}
	return names
}

// withValue returns a copy of doc that has the value at the path, or nothing there if the value is zero.
func withValue(doc bson.Raw, path []string, value bson.RawValue) bson.Raw {
	if len(path) > 1 {
		value = asValue(withValue(document(doc.Lookup(path[0])), path[1:], value))
	}
	start, out := bsoncore.AppendDocumentStart(nil)
	for elements := bsonjson.Open(doc); elements.Next(); {
		next := elements.Value
		if string(elements.Name) == path[0] {
			next, value = value, bson.RawValue{}
		}
		if !next.IsZero() {
			out = appendValue(out, string(elements.Name), next)
		}
	}
	if !value.IsZero() {
		out = appendValue(out, path[0], value)
	}
	return endDocument(out, start)
}

// exact returns the one of an _id's documents that has the key, or nil.
func (k keyFields) exact(docs []bson.Raw, key bson.Raw) bson.Raw {
	for _, doc := range docs {
		if sameKey(k.keyOf(doc), key) {
			return doc
		}
	}
	return nil
}

// match is exact, but settles for a document that agrees with the key in the fields that the key has. The shard
// key may have gained fields since the change.
func (k keyFields) match(docs []bson.Raw, key bson.Raw) bson.Raw {
	if doc := k.exact(docs, key); doc != nil {
		return doc
	}
	return fieldsOfPattern(key).exact(docs, key)
}

// sameKey compares as MongoDB does, for which 1 and 1.0 are one value.
func sameKey(a, b bson.Raw) bool { return bytes.Equal(a, b) || keyText(a) == keyText(b) }

// keyText spells a document key as a sink spells an _id that is a document.
func keyText(key bson.Raw) string {
	text, err := bsonjson.AppendKey(nil, asValue(key))
	if err != nil { // the server has sent a malformed value, which is then at least equal only to itself
		return strings.ToValidUTF8(key.String(), "?")
	}
	return string(text)
}

func asValue(doc bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

func appendValue(dst []byte, name string, value bson.RawValue) []byte {
	return append(bsoncore.AppendHeader(dst, bsoncore.Type(value.Type), name), value.Value...)
}

func endDocument(doc []byte, start int32) bson.Raw {
	doc, _ = bsoncore.AppendDocumentEnd(doc, start) // it fails only for a start that AppendDocumentStart did not give
	return doc
}
