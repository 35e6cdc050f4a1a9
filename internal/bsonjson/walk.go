package bsonjson

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Walk calls visit for each element of a document or an array, until visit returns an error.
// Malformed BSON is an error too. Each value is checked, apart from the elements nested in it.
func Walk(doc []byte, visit func(name []byte, value bson.RawValue) error) error {
	if err := checkValue(bson.TypeEmbeddedDocument, doc); err != nil {
		return err
	}
	for rest := contents(doc); len(rest) > 0; {
		t := bson.Type(rest[0])
		nameSize := bytes.IndexByte(rest[1:], 0)
		if nameSize < 0 {
			return errFieldName
		}
		name, tail := rest[1:1+nameSize], rest[nameSize+2:]
		size := valueSize(t, tail)
		if size < 0 {
			return malformed(t)
		}
		if err := visit(name, bson.RawValue{Type: t, Value: tail[:size]}); err != nil {
			return err
		}
		rest = tail[size:]
	}
	return nil
}
