package format

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

var emptyDocument = bson.Raw{5, 0, 0, 0, 0}

func asDocument(value bson.RawValue) bson.Raw {
	if value.Type != bson.TypeEmbeddedDocument {
		return nil
	}
	return value.Value
}

func documentValue(doc bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

// field returns the zero value if doc lacks the field, or is malformed before it.
func field(doc bson.Raw, name string) (found bson.RawValue) {
	_ = bsonjson.Walk(doc, func(key []byte, value bson.RawValue) error {
		if string(key) == name {
			found = value
		}
		return nil
	})
	return found
}

func appendHeader(dst []byte, t bson.Type, name []byte) []byte {
	return append(append(append(dst, byte(t)), name...), 0)
}

func appendElement(dst, name []byte, value bson.RawValue) []byte {
	return append(appendHeader(dst, value.Type, name), value.Value...)
}

func endDocument(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}
