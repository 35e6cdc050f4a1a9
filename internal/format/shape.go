package format

import (
	"cmp"
	"encoding/hex"
	"strings"
	"unicode/utf16"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// Shape says what the bytes of a key or a value are, if they have yet to be written as Avro. Package avro does that,
// because it needs a schema registry.
type Shape uint8

// The shapes.
const (
	// ShapeFinal is published as it is.
	ShapeFinal Shape = iota
	// ShapeText is one string.
	ShapeText
	// ShapeValue is a BSON type followed by a value of that type, such as an unwrapped document.
	ShapeValue
	// ShapeTidemark is the JSON of the tidemark format's value.
	ShapeTidemark
	// ShapeDebeziumKey is a JSON object of strings.
	ShapeDebeziumKey
	// ShapeDebeziumEnvelope is the JSON that DebeziumEnvelopeSchema describes.
	ShapeDebeziumEnvelope
)

// UsesAvro reports whether any key or value is Avro.
func (o Options) UsesAvro() bool {
	return o.Avro || o.Compat.KeyConverter == compat.Avro || o.Compat.ValueConverter == compat.Avro
}

// shapes returns the shapes of an outbox's records, or else of the format's.
func (o Options) shapes(isOutbox bool) (key, value Shape) {
	c := o.converters(compat.JSON)
	switch {
	case isOutbox, o.Format == Debezium && o.Unwrap != "":
		key, value = ShapeValue, ShapeValue
	case o.Format == Debezium && o.Compat.BareKey:
		key, value = ShapeText, ShapeDebeziumEnvelope
	case o.Format == Debezium:
		key, value = ShapeDebeziumKey, ShapeDebeziumEnvelope
	case o.Format == MongoKafka && o.Compat.InferSchema:
		key, value = ShapeText, ShapeValue
	case o.Format == MongoKafka:
		key, value = ShapeText, ShapeText
	case o.Avro: // The tidemark format has no converters.
		return ShapeText, ShapeTidemark
	}
	if c.key != compat.Avro {
		key = ShapeFinal
	}
	if c.value != compat.Avro {
		value = ShapeFinal
	}
	return key, value
}

// appendShapeValue returns nil for a null, as Confluent's converter does.
func appendShapeValue(dst []byte, value bson.RawValue) []byte {
	if isNull(value) {
		return nil
	}
	return append(append(dst, byte(value.Type)), value.Value...)
}

// DebeziumEnvelopeSchema returns the Kafka Connect schema of a topic's envelopes, as JsonConverter writes it.
func DebeziumEnvelopeSchema(topic string) string {
	return strings.TrimPrefix(envelopeSchemaStart, `{"schema":`) + topic + `.Envelope"}`
}

// Parse returns the value that data stands for. It has only the types that Kafka Connect has too: null, boolean,
// int32, int64, double, string, binary, date, document and array. It is stored in the buffer, which must be empty.
func (s Shape) Parse(buffer *[]byte, data []byte) (v bson.RawValue, err error) {
	switch s {
	case ShapeValue:
		v.Value, v.Type, err = appendConnectTyped(*buffer, bson.RawValue{Type: bson.Type(data[0]), Value: data[1:]}, 0)
	case ShapeTidemark:
		v.Type = bson.TypeEmbeddedDocument
		v.Value, err = appendTidemarkMembers(*buffer, data)
	case ShapeDebeziumKey, ShapeDebeziumEnvelope:
		v.Value, v.Type, err = extjson.Append(*buffer, data)
	default:
		v.Type, v.Value = bson.TypeString, appendStringBytes(*buffer, data)
	}
	*buffer = v.Value
	return v, err
}

// isTidemarkDocument reports whether a member of the tidemark format's value is a document, and so text in Avro.
func isTidemarkDocument(name []byte) bool {
	switch string(name) {
	case "key", "document", "before", "updated", "disambiguated":
		return true
	}
	return false
}

func appendTidemarkMembers(dst, object []byte) (_ []byte, failure error) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	isObject := eachMember(object, func(name, text []byte) {
		typeAt := len(dst)
		dst = appendHeader(dst, bson.TypeString, name)
		if isTidemarkDocument(name) {
			dst = appendStringBytes(dst, text)
			return
		}
		parsed, t, err := extjson.Append(dst, text)
		dst, failure = parsed, cmp.Or(failure, err)
		dst[typeAt] = byte(t)
	})
	if !isObject {
		return nil, errNotObject
	}
	return endDocument(dst, start), failure
}

// appendConnectTyped appends a value as Debezium converts it when it unwraps a document, and returns its new type.
func appendConnectTyped(dst []byte, v bson.RawValue, depth int) ([]byte, bson.Type, error) {
	switch v = asStruct(v); v.Type {
	case bson.TypeString, bson.TypeJavaScript, bson.TypeSymbol:
		return append(dst, v.Value...), bson.TypeString, nil
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeBoolean, bson.TypeDateTime, bson.TypeBinary:
		return append(dst, v.Value...), v.Type, nil
	case bson.TypeObjectID:
		return append(hex.AppendEncode(bsoncore.AppendInt32(dst, int32(2*len(v.Value)+1)), v.Value), 0), bson.TypeString, nil
	case bson.TypeDecimal128:
		text, _ := textOf(v)
		return appendStringBytes(dst, text), bson.TypeString, nil
	case bson.TypeTimestamp:
		return bsoncore.AppendDateTime(dst, millisecondsOf(v)), bson.TypeDateTime, nil
	case bson.TypeEmbeddedDocument, bson.TypeArray:
	default:
		return dst, bson.TypeNull, nil
	}
	if depth > bsonjson.MaxDepth {
		return nil, 0, errTooDeep
	}
	start, dst := bsoncore.AppendDocumentStart(dst)
	c := bsonjson.Open(v.Value)
	for c.Next() {
		if c.Value.Type == bson.TypeUndefined && v.Type != bson.TypeArray {
			continue
		}
		typeAt := len(dst)
		converted, t, err := appendConnectTyped(appendHeader(dst, 0, c.Name), c.Value, depth+1)
		if err != nil {
			return nil, 0, err
		}
		dst = converted
		dst[typeAt] = byte(t)
	}
	return endDocument(dst, start), v.Type, c.Err
}

// AvroName makes a name valid in Avro, as Debezium's adjustment mode "avro" does. Each UTF-16 unit outside
// A-Z a-z 0-9 _ becomes an underscore, and one is put before a leading digit.
func AvroName(name string) string {
	adjusted := make([]byte, 0, len(name)+1)
	if name == "" || ('0' <= name[0] && name[0] <= '9') {
		adjusted = append(adjusted, '_')
	}
	for _, r := range name {
		if IllegalInTopic(r) || r == '.' || r == '-' {
			adjusted = append(adjusted, "__"[:utf16.RuneLen(r)]...)
		} else {
			adjusted = append(adjusted, byte(r))
		}
	}
	return string(adjusted)
}
