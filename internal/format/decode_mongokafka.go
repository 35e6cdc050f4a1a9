package format

import (
	"bytes"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// readMongoKafka leaves the op empty for the server's events that change no data.
func (d *Decoder) readMongoKafka(key []byte, doc bson.Raw, out *Decoded) {
	var token bson.Raw
	var verbatim bool
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case "_id":
			token = d.document(name, v)
		case "operationType":
			out.Op = opNamed(d.str(name, v))
		case "ns":
			out.Namespace = d.namespace(d.document(name, v), "db", "coll")
		case "to":
			out.To = d.namespace(d.document(name, v), "db", "coll")
		case "documentKey":
			d.key.doc = d.document(name, v)
			out.ID = field(d.key.doc, "_id")
		case "fullDocument":
			out.Document = d.document(name, v)
		case "fullDocumentBeforeChange":
			out.Before = d.document(name, v)
		case "updateDescription":
			out.Delta = d.description(asDocument(v), "newSize", d.document)
		case "clusterTime":
			var seconds, increment uint32
			seconds, increment, verbatim = v.TimestampOK()
			out.ClusterTime = checkpoint.NewTime(seconds, increment)
		case "wallTime":
			if ms, ok := v.DateTimeOK(); ok {
				out.Time = time.UnixMilli(ms).UTC()
			}
		}
	})
	if out.Op == pipeline.OpInsert && field(token, "copyingData").Type != 0 {
		out.Op = pipeline.OpCopy
		// In a copy, the connector's token holds the _id. A sink with `id: document_key` puts the whole key there.
		d.key.whole = d.key.doc != nil && bytes.Equal(asDocument(field(token, "_id")), d.key.doc)
	}
	if !verbatim && d.hasSchemaValues(key, doc, out) {
		d.fail(ErrSchemaValues)
	}
	if verbatim {
		out.Raw = doc
		// Under the connector's output schema, a document that was not asked for is null too.
		out.Gone = out.Op == pipeline.OpUpdate && out.Document == nil && field(doc, "fullDocument").Type == bson.TypeNull
	}
}

// ErrSchemaValues is for a record whose document mongo-kafka has converted to a Kafka Connect struct. An ObjectId is
// then a string, a date is a number, and a decimal is the base64 of its digits. Even the schema cannot restore them
// all.
var ErrSchemaValues = errors.New("mongo-kafka wrote it with output.schema.infer.value=true, or with an output.schema.value " +
	"that spells out the document, which loses the types of the _id, of dates and of decimals")

// hasSchemaValues reports whether a mongo-kafka event has its documents as structs. It is called only if the
// clusterTime is not a timestamp. The connector's default schema has the documents as strings, which loses nothing.
func (d *Decoder) hasSchemaValues(key []byte, doc bson.Raw, out *Decoded) bool {
	if field(doc, "fullDocument").Type != bson.TypeEmbeddedDocument && field(doc, "documentKey").Type != bson.TypeEmbeddedDocument {
		return false
	}
	if at := field(doc, "clusterTime"); at.IsNumber() || at.Type == bson.TypeString || field(doc, "_id").Type == bson.TypeString {
		return true
	}
	if out.ID.Type == bson.TypeString && bytes.HasPrefix(bsonjson.StringBytes(out.ID), []byte(`{"$`)) {
		if keyed := field(d.keyObject(key), "_id"); keyed.Type != 0 && keyed.Type != bson.TypeString {
			return true
		}
	}
	// A copied document has no clusterTime to check. But an inferred schema sorts the fields, whereas the connector
	// puts ns last.
	var last []byte
	eachNonNull(doc, func(name []byte, _ bson.RawValue) { last = name })
	return out.Op == pipeline.OpCopy && string(last) == "operationType"
}

// isStruct reports whether an unwrapped document was written by JsonConverter from a struct. The connector's own
// JSON has a space after each colon, and a converter that is given that text writes it as a string.
func isStruct(key, value []byte, keyID bson.RawValue) bool {
	// The connector's keys are text, or else structs whose _id is a string. Any other is not from the connector.
	return isConverted(value) && (!isConverted(key) || keyID.Type == bson.TypeString)
}

func isConverted(text []byte) bool {
	if payload, ok := extjson.Payload(text); ok {
		text = payload
	}
	name, afterName, found := bytes.Cut(text, []byte(`":`))
	if string(name) == `{"schema` || string(name) == `{"payload` { // Another tool has re-encoded the wrapper.
		return false
	}
	return found && bytes.HasPrefix(name, []byte(`{"`)) && !bytes.HasPrefix(afterName, []byte(" "))
}
