// Package rawbson reads and builds raw BSON without reflection, for code that runs for every event.
package rawbson

import (
	"encoding/binary"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// Document returns the bytes of a document value, or nil for any other value, including null.
func Document(value bson.RawValue) bson.Raw {
	if value.Type != bson.TypeEmbeddedDocument {
		return nil
	}
	return value.Value
}

// StringBytes returns the bytes of a string that a bsonjson.Cursor has checked, or nil for any other value.
func StringBytes(value bson.RawValue) []byte {
	if value.Type != bson.TypeString {
		return nil
	}
	return bsonjson.StringBytes(value)
}

// Value returns a document as a value.
func Value(doc bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

// String returns a string as a value.
func String(s string) bson.RawValue {
	data := binary.LittleEndian.AppendUint32(nil, uint32(len(s)+1))
	return bson.RawValue{Type: bson.TypeString, Value: append(append(data, s...), 0)}
}

// Builder holds a document or an array that is being built.
type Builder []byte

// NewBuilder returns an empty builder, whose first four bytes are reserved for the length.
func NewBuilder() Builder { return make(Builder, 4, 64) }

// Append adds an element, unless the value is zero.
func (b Builder) Append(name string, value bson.RawValue) Builder {
	if value.IsZero() {
		return b
	}
	b = append(append(b, byte(value.Type)), name...)
	return append(append(b, 0), value.Value...)
}

// Build ends the document and returns it.
func (b Builder) Build() bson.Raw {
	b = append(b, 0)
	binary.LittleEndian.PutUint32(b, uint32(len(b)))
	return bson.Raw(b)
}

// With returns a copy of doc that has the value at the path. A zero value removes the field.
func With(doc bson.Raw, value bson.RawValue, path ...string) bson.Raw {
	if len(path) > 1 {
		value = Value(With(Document(doc.Lookup(path[0])), value, path[1:]...))
	}
	out := NewBuilder()
	for elements := bsonjson.Open(doc); elements.Next(); {
		next := elements.Value
		if string(elements.Name) == path[0] {
			next, value = value, bson.RawValue{}
		}
		out = out.Append(string(elements.Name), next)
	}
	return out.Append(path[0], value).Build()
}

// IDArray returns an array of as many of the first ids as fit in one command, and their number.
func IDArray(ids []bson.RawValue) (array bson.RawValue, n int) {
	const maxBytes = 1 << 20 // this keeps a command under 16 MB, even with one more large _id
	out := NewBuilder()
	for ; n < len(ids) && len(out) < maxBytes; n++ {
		out = out.Append(strconv.Itoa(n), ids[n])
	}
	return bson.RawValue{Type: bson.TypeArray, Value: out.Build()}, n
}
