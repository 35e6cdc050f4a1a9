// Package fieldpath finds the value at a dotted path of a document, for the paths that order an event log.
package fieldpath

import (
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

func field(document bson.Raw, name string) bson.RawValue {
	for fields := bsonjson.Open(document); fields.Next(); {
		if string(fields.Name) == name {
			return fields.Value
		}
	}
	return bson.RawValue{}
}
