package mongodb

import (
	"bytes"
	"encoding/binary"
	"errors"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

var errMalformed = errors.New("the server sent malformed BSON")

// walk visits a document's or an array's fields in one pass, copying nothing.
func walk(doc []byte, visit func(name []byte, value bsoncore.Value)) error {
	if len(doc) < 5 || int(binary.LittleEndian.Uint32(doc)) != len(doc) {
		return errMalformed
	}
	for rest := doc[4 : len(doc)-1]; len(rest) > 0; {
		name, data, ok := bytes.Cut(rest[1:], []byte{0})
		if !ok {
			return errMalformed
		}
		var value bsoncore.Value
		if value, rest, ok = bsoncore.ReadValue(data, bsoncore.Type(rest[0])); !ok {
			return errMalformed
		}
		visit(name, value)
	}
	return nil
}

// stringBytes returns a string value's bytes, or nil for any other value.
func stringBytes(value bsoncore.Value) []byte {
	if value.Type != bsoncore.TypeString || len(value.Data) < 5 {
		return nil
	}
	return value.Data[4 : len(value.Data)-1]
}

// document returns a document value's bytes, or nil for any other value, null included.
func document(value bsoncore.Value) []byte {
	if value.Type != bsoncore.TypeEmbeddedDocument {
		return nil
	}
	return value.Data
}
