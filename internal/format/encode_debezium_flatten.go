package format

import (
	"fmt"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// This file has unwrap's options that change the shape of a document.

const defaultFlattenDelimiter = "_"

// appendArraysAsDocuments appends a document or an array as a document in which no value is an array.
func appendArraysAsDocuments(dst []byte, container bson.RawValue, depth int) ([]byte, error) {
	if depth > bsonjson.MaxDepth {
		return nil, errTooDeep
	}
	start, dst := bsoncore.AppendDocumentStart(dst)
	index := int64(0)
	err := bsonjson.Walk(container.Value, func(name []byte, value bson.RawValue) (err error) {
		if container.Type == bson.TypeArray {
			name = strconv.AppendInt([]byte("_"), index, 10)
			index++
		}
		if !isContainer(value) {
			dst = appendElement(dst, name, value)
			return nil
		}
		dst, err = appendArraysAsDocuments(appendHeader(dst, bson.TypeEmbeddedDocument, name), value, depth+1)
		return err
	})
	if err != nil {
		return nil, err
	}
	return endDocument(dst, start), nil
}

// flattener moves the fields of nested documents to the top, as Connect's Flatten does. It leaves arrays as they are.
type flattener struct {
	delimiter string
	// dotted says that the names at the top are paths, as those of an update's changed fields are.
	dotted bool
	doc    []byte
	names  map[string]bool
}

func flatten(doc bson.Raw, delimiter string, dotted bool) (bson.Raw, error) {
	f := flattener{delimiter: delimiter, dotted: dotted, names: map[string]bool{}}
	_, f.doc = bsoncore.AppendDocumentStart(nil)
	if err := f.add("", doc, 0); err != nil {
		return nil, err
	}
	return endDocument(f.doc, 0), nil
}

func (f *flattener) add(prefix string, doc bson.Raw, depth int) error {
	if depth > bsonjson.MaxDepth {
		return errTooDeep
	}
	return bsonjson.Walk(doc, func(rawName []byte, value bson.RawValue) error {
		name := prefix + string(rawName)
		if f.dotted && depth == 0 {
			name = strings.ReplaceAll(name, ".", f.delimiter)
		}
		value = asStruct(value)
		switch {
		case len(f.doc)+len(name) > maxUnwrappedBytes:
			return errUnwrappedTooLarge
		case value.Type == bson.TypeEmbeddedDocument:
			return f.add(name+f.delimiter, value.Value, depth+1)
		case f.names[name]:
			return fmt.Errorf("two of its fields are flattened to %.200q; choose another flatten_delimiter", name)
		}
		f.names[name], f.doc = true, appendElement(f.doc, []byte(name), value)
		return nil
	})
}
