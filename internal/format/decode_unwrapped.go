package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file decodes the records that have no envelope: tombstones and unwrapped documents.

func (d *Decoder) readTombstone(key []byte, out *Decoded) {
	out.Op = pipeline.OpDelete
	format := cmp.Or(d.Format, d.State.Format)
	if format == Debezium || format == "" {
		out.ID = d.keyedID(d.debeziumID(key))
	}
	// In mongo-kafka a key has a space after the colon. In the tidemark format it has none.
	if out.ID.Type == 0 && (format == MongoKafka || (format == "" && !bytes.HasPrefix(key, []byte(`{"_id":`))) || bytes.HasPrefix(key, []byte(`{"_id": `))) {
		d.key.doc = d.retain(d.keyObject(key))
		out.ID = field(d.key.doc, "_id")
		if string(firstName(asDocument(out.ID))) == "_data" {
			// An event about a whole collection is keyed by its resume token. The tombstone does not say which it was.
			out.Op, out.ID = pipeline.OpDrop, bson.RawValue{}
			return
		}
	}
	if out.ID.Type == 0 && (format == Tidemark || format == "") && key != nil {
		out.ID = d.keyedID(d.tidemarkID(key))
	}
	if out.ID.Type == 0 {
		d.fail(errors.New("it is a tombstone whose key gives no _id"))
	}
}

// isUnwrappedDocument reports whether an object that looks like mongo-kafka's envelope is really a document with the
// same fields. An envelope's _id is a resume token, while a document's _id is also in the record's key.
func (d *Decoder) isUnwrappedDocument(key []byte, doc bson.Raw) bool {
	id := doc.Lookup("_id") // This is fast for an envelope, whose first member is the _id.
	if id.Type == 0 || string(firstName(asDocument(id))) == "_data" {
		return false
	}
	if field(asDocument(id), "copyingData").Type != 0 || field(doc, "documentKey").Type == bson.TypeString {
		return false
	}
	return field(d.keyObject(key), "_id").Equal(id)
}

// readUnwrapped reads what mongo-kafka writes under publish.full.document.only.
func (d *Decoder) readUnwrapped(key, value []byte, doc bson.Raw, out *Decoded) {
	id, keyed := field(doc, "_id"), d.keyObject(key)
	keyID, accepted := field(keyed, "_id"), d.Format == "" || d.Format == MongoKafka
	switch {
	case id.Type != 0 && keyID.Type != 0 && accepted && isStruct(key, value, keyID):
		d.fail(ErrSchemaValues)
	case id.Type != 0 && keyID.Equal(id) && accepted:
		d.key = recordKey{doc: d.retain(keyed), unwrapped: true}
		out.Op, out.Document = pipeline.OpReplace, d.retain(doc)
		out.ID, d.State.Format = field(out.Document, "_id"), MongoKafka
	case field(keyed, "id").Type != 0 && (id.Type != 0 || field(doc, deletedField).Type != 0):
		d.fail(errUnwrapped)
	case id.Type != 0 && keyID.Type == 0 && accepted && firstName(keyed) != nil && hasKey(doc, keyed):
		d.State.OtherKey = true
		d.fail(ErrOtherKey)
	case d.Format != "":
		d.fail(fmt.Errorf("it is not in the format %s", d.Format))
	default:
		d.fail(errors.New("it is in none of the formats tidemark, debezium and mongo-kafka"))
	}
}

func (d *Decoder) keyObject(key []byte) bson.Raw {
	doc, _ := d.parseObject(key, extjson.Either) // After an error it is nil, which has no fields.
	return doc
}

// debeziumID returns the zero value for a key in another format, as tidemarkID does.
func (d *Decoder) debeziumID(key []byte) bson.RawValue {
	text, stringified := bytes.CutPrefix(key, []byte("Struct{id=")) // StringConverter writes keys this way.
	if stringified {
		text = bytes.TrimSuffix(text, []byte("}"))
	} else if doc := d.keyObject(key); field(doc, "id").Type == bson.TypeString && field(doc, "_id").Type == 0 {
		text = bsonjson.StringBytes(field(doc, "id"))
	} else {
		return bson.RawValue{}
	}
	id, _ := d.parse(&d.inner, text, extjson.Either)
	return d.retainValue(id)
}

// tidemarkID returns an _id that produces the key. If it is a number, the original may have had another numeric type.
func (d *Decoder) tidemarkID(key []byte) bson.RawValue {
	text := string(key)
	parsed, _ := d.parse(&d.inner, key, extjson.Either)
	candidates := []bson.RawValue{{Type: bson.TypeString, Value: bsoncore.AppendString(nil, text)}, parsed}
	if id, err := bson.ObjectIDFromHex(text); err == nil {
		candidates = append(candidates, bson.RawValue{Type: bson.TypeObjectID, Value: id[:]})
	}
	if n, err := bson.ParseDecimal128(text); err == nil {
		high, low := n.GetBytes()
		candidates = append(candidates, bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)})
	}
	for _, id := range candidates {
		if spelled, err := bsonjson.AppendKey(nil, id); err == nil && bytes.Equal(spelled, key) {
			return d.retainValue(id)
		}
	}
	return bson.RawValue{}
}
