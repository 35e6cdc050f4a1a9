package format

import (
	"bytes"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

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
