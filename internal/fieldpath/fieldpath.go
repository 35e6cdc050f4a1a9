// Package fieldpath finds the value at a dotted path of a document, for the paths that order an event log.
package fieldpath

import (
	"math"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// Path holds the names of a dotted path.
type Path []string

// New splits a dotted path. The empty path has no names.
func New(dotted string) Path {
	if dotted == "" {
		return nil
	}
	return strings.Split(dotted, ".")
}

// Lookup returns the value at the path, which is zero if there is none. If the path leads to or through an array, for
// which an index has several entries, the value is zero too and hasArray is set.
func (p Path) Lookup(document bson.Raw) (value bson.RawValue, hasArray bool) {
	value = bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}
	for _, name := range p {
		if value.Type != bson.TypeEmbeddedDocument {
			return bson.RawValue{}, false
		}
		value = field(value.Value, name)
		if value.Type == bson.TypeArray {
			return bson.RawValue{}, true
		}
	}
	return value, false
}

// AppendKey appends the text of the log's key at the path, and reports whether the document has a valid one. The empty
// path appends nothing, and is valid.
func (p Path) AppendKey(text []byte, document bson.Raw) ([]byte, bool) {
	if len(p) == 0 {
		return text, true
	}
	key, _ := p.Lookup(document)
	if key.IsZero() || key.Type == bson.TypeNull || key.Type == bson.TypeUndefined {
		return text, false
	}
	text, err := bsonjson.AppendKey(text, key)
	return text, err == nil
}

// WholeNumber returns the number at the path, whatever its type. It reports false if there is none, or if it has a
// fraction or is too large.
func (p Path) WholeNumber(document bson.Raw) (int64, bool) {
	switch value, _ := p.Lookup(document); value.Type {
	case bson.TypeInt32, bson.TypeInt64:
		return value.AsInt64(), true
	case bson.TypeDouble:
		f := value.Double()
		return int64(f), f == math.Trunc(f) && f >= math.MinInt64 && f < math.MaxInt64
	case bson.TypeDecimal128:
		digits, _ := bsonjson.AppendKey(nil, value) // ParseInt rejects the empty text of a failure
		n, err := strconv.ParseInt(string(digits), 10, 64)
		return n, err == nil
	}
	return 0, false
}

func field(document bson.Raw, name string) bson.RawValue {
	for fields := bsonjson.Open(document); fields.Next(); {
		if string(fields.Name) == name {
			return fields.Value
		}
	}
	return bson.RawValue{}
}
