// Package format converts events to Kafka records and back, in tidemark's own format or in that of Debezium or of
// MongoDB's connector (mongo-kafka). It does no I/O.
//
//   - Options holds the values, defaults and validation of the format settings, for every sink and for the YAML file.
//   - Encoder (encode*.go) turns an event into records, without its excluded fields (exclude*.go).
//   - Decoder (decode*.go) turns records into events, for the Kafka source.
//   - Reader (readback*.go) interprets a sink's own records, so that verify can compare them with the documents.
//
// Two details differ from the connectors. Go's Unicode tables decide which characters are escaped, and a field name
// that occurs twice in a document may be written twice.
package format

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Record is one Kafka record. A nil Value is a tombstone.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
	// Op is the operation that the record stands for. A route can derive a delete from another operation.
	Op pipeline.Op
	// EventID is the id that the tidemark format gives that change, whatever the record's own format.
	EventID []byte
	// Everywhere sends a copy of the record to every partition of the topic.
	Everywhere bool
	// KeyShape and ValueShape are set on a key or a value that has yet to be written as Avro.
	KeyShape, ValueShape Shape
	// Partition is nil unless an outbox's document has chosen one, and Time is zero unless it has chosen a timestamp.
	Partition *int32
	Time      time.Time
}

// Header is one header of a record.
type Header struct {
	Key   string
	Value []byte
}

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
	for c := bsonjson.Open(doc); c.Next(); {
		if string(c.Name) == name {
			found = c.Value
		}
	}
	return found
}

// firstName returns the name of a document's first field, or nil if there is none.
func firstName(doc bson.Raw) []byte {
	c := bsonjson.Open(doc)
	c.Next()
	return c.Name
}

// appendDocumentOf appends a document that has one field.
func appendDocumentOf(dst []byte, name string, value bson.RawValue) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	return endDocument(appendElement(dst, []byte(name), value), start)
}

// appendToken appends a document in the form of a resume token.
func appendToken(dst []byte, data string) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	return endDocument(bsoncore.AppendStringElement(dst, "_data", data), start)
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
