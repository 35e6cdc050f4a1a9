package format

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

// This file does what Kafka Connect's converters do: it writes a typed key, value or header as bytes.

// Converters lists the values of compat.Converter.
var Converters = []compat.Converter{compat.String, compat.JSON, compat.JSONWithSchemas, compat.Avro}

// converters says how a layout writes its keys and its values.
type converters struct{ key, value compat.Converter }

// converters fills in the converters that are not set. plain is the one that a layout has without schemas.
func (o Options) converters(plain compat.Converter) converters {
	if o.Schemas {
		plain = compat.JSONWithSchemas
	}
	if o.Avro {
		plain = compat.Avro
	}
	return converters{key: cmp.Or(o.Compat.KeyConverter, plain), value: cmp.Or(o.Compat.ValueConverter, plain)}
}

// connectValue is a key or a value before it is converted. Its schema is inferred from its BSON types.
type connectValue struct {
	value bson.RawValue
	// name is its name if it is a struct, and may be empty. The names of the structs in it begin with path.
	name, path string
	// required says that it is a struct that is never null. Only such a struct has a version, which may be 0 for none.
	required bool
	version  int64
	// relaxed is as in inference.
	relaxed bool
	// schema, if set, replaces the inferred one. It is JSON without the closing brace.
	schema string
	// members describes those of its fields whose schemas are not the inferred ones.
	members []memberSchema
}

// memberSchema gives a struct's field either a fixed schema, or another path for the names of its structs.
type memberSchema struct{ name, schema, path string }

// The fixed schemas of strings.
const (
	requiredString = `{"type":"string","optional":false`
	optionalString = `{"type":"string","optional":true`
)

var nullValue = bson.RawValue{Type: bson.TypeNull}

func stringValue[T string | []byte](text T) bson.RawValue {
	return bson.RawValue{Type: bson.TypeString, Value: appendStringBytes(make([]byte, 0, len(text)+5), text)}
}

// appendStringBytes appends a BSON string.
func appendStringBytes[T string | []byte](dst []byte, text T) []byte {
	return append(append(bsoncore.AppendInt32(dst, int32(len(text)+1)), text...), 0)
}

func int64Value(n int64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeInt64, Value: bsoncore.AppendInt64(nil, n)}
}

// isNull reports whether Connect has null for a value, as it has for the types that it cannot hold.
func isNull(value bson.RawValue) bool { return kinds[value.Type] == kindUnknown }

// convert appends a value as a converter writes it. The result is nil only if that writes a null as no bytes at all.
func convert(dst []byte, converter compat.Converter, v connectValue) ([]byte, error) {
	switch converter {
	case compat.String:
		return appendText(dst, v.value, javaText)
	case compat.JSONWithSchemas:
		return appendWithSchema(dst, v)
	case compat.Avro:
		return appendShapeValue(dst, v.value), nil
	}
	return appendPlain(dst, v.value, nil, 0)
}

func appendWithSchema(dst []byte, v connectValue) (_ []byte, err error) {
	dst = append(dst, `{"schema":`...)
	var inferred *connectSchema
	if v.schema != "" {
		dst = append(dst, v.schema...)
	} else {
		inferred = &connectSchema{name: "value"}
		dst, err = inferred.appendSchemaOf(dst, v)
		if err != nil {
			return nil, err
		}
	}
	dst, err = appendPlain(append(dst, `},"payload":`...), v.value, inferred, 0)
	return append(dst, '}'), err
}

// appendSchemaOf makes s describe a value, and appends it without the closing brace.
func (s *connectSchema) appendSchemaOf(dst []byte, v connectValue) ([]byte, error) {
	if err := s.include(v.value, inference{relaxed: v.relaxed, published: true}, 0); err != nil {
		return nil, err
	}
	for _, member := range v.members {
		if i, found := s.index[member.name]; found {
			s.fields[i].fixed, s.fields[i].path = member.schema, member.path
		}
	}
	if !v.required {
		return s.appendSchema(dst, v.path)
	}
	dst, err := s.appendFields(dst, v.path)
	dst = append(dst, `,"optional":false`...)
	if v.name != "" {
		dst = appendConnectString(append(dst, `,"name":`...), v.name)
	}
	if v.version != 0 {
		dst = strconv.AppendInt(append(dst, `,"version":`...), v.version, 10)
	}
	return dst, err
}

// textStyle is a way to write a value as text.
type textStyle int

const (
	// javaText is Java's toString, which StringConverter calls. For binary data that gives an address in memory, so this
	// style writes the bytes themselves, or base64 inside a struct or a list.
	javaText textStyle = iota
	// headerText is what Connect's default converter of headers writes.
	headerText
)

// appendText returns nil for a null, and otherwise never.
func appendText(dst []byte, value bson.RawValue, style textStyle) ([]byte, error) {
	if isNull(value) {
		return nil, nil
	}
	if dst == nil {
		dst = []byte{}
	}
	return style.appendValue(dst, value, 0)
}

// headerOf returns a header whose value has memory of its own.
func headerOf(name string, value bson.RawValue) (Header, error) {
	text, err := appendText(nil, value, headerText)
	return Header{Key: name, Value: text}, err
}

func (style textStyle) appendValue(dst []byte, value bson.RawValue, depth int) ([]byte, error) {
	value = asStruct(value)
	switch {
	case depth > bsonjson.MaxDepth:
		return nil, errTooDeep
	case value.Type == bson.TypeArray:
		return style.appendList(dst, value, depth)
	case value.Type == bson.TypeEmbeddedDocument:
		return style.appendStruct(dst, value, depth)
	case value.Type == bson.TypeDouble:
		return bsonjson.AppendJavaDouble(dst, value.Double()), nil
	case kinds[value.Type] == kindTimestamp:
		return style.appendTime(dst, millisecondsOf(value)), nil
	case value.Type == bson.TypeBinary && style == javaText && depth == 0:
		return append(dst, bsonjson.BinaryData(value.Value)...), nil
	}
	text, isText := textOf(value)
	if value.Type == bson.TypeBinary {
		text, isText = base64.StdEncoding.AppendEncode(nil, bsonjson.BinaryData(value.Value)), true
	}
	switch {
	case !isText:
		return appendPlainScalar(dst, value), nil
	case style == headerText && depth > 0:
		return appendHeaderString(dst, text), nil
	}
	return append(dst, text...), nil
}

// textOf returns the text of a value that Connect holds as a string, and reports whether it is one.
func textOf(value bson.RawValue) ([]byte, bool) {
	switch value.Type {
	case bson.TypeString, bson.TypeJavaScript, bson.TypeSymbol:
		return bsonjson.StringBytes(value), true
	case bson.TypeObjectID:
		return hex.AppendEncode(nil, value.Value), true
	case bson.TypeDecimal128:
		return unquoted(appendPlainScalar(nil, value)), true
	}
	return nil, false
}

// millisecondsOf returns the time of a date or a timestamp.
func millisecondsOf(value bson.RawValue) int64 {
	if seconds, _, isTimestamp := value.TimestampOK(); isTimestamp {
		return int64(int32(seconds)) * 1000 // The seconds are signed, as in Java.
	}
	return value.DateTime()
}

// appendTime writes what a JVM in the time zone UTC does. In a header, Connect guesses which parts of a time matter.
func (style textStyle) appendTime(dst []byte, milliseconds int64) []byte {
	const day = 24 * 60 * 60 * 1000
	layout := "2006-01-02T15:04:05.000Z"
	switch {
	case style == javaText:
		layout = "Mon Jan 02 15:04:05 MST 2006"
	case milliseconds < day:
		layout = "15:04:05.000Z"
	case milliseconds%day == 0:
		layout = time.DateOnly
	}
	return time.UnixMilli(milliseconds).UTC().AppendFormat(dst, layout)
}

func (style textStyle) appendList(dst []byte, list bson.RawValue, depth int) ([]byte, error) {
	separator, next := "", ","
	if style == javaText {
		next = ", "
	}
	dst = append(dst, '[')
	err := bsonjson.Walk(list.Value, func(_ []byte, item bson.RawValue) (err error) {
		dst, err = style.appendValue(append(dst, separator...), item, depth+1)
		separator = next
		return err
	})
	return append(dst, ']'), err
}

func (style textStyle) appendStruct(dst []byte, doc bson.RawValue, depth int) ([]byte, error) {
	if style == javaText {
		dst = append(dst, "Struct"...)
	}
	dst = append(dst, '{')
	separator := ""
	err := bsonjson.Walk(doc.Value, func(name []byte, member bson.RawValue) (err error) {
		switch {
		case member.Type == bson.TypeUndefined, style == javaText && isNull(member):
			return nil
		case style == javaText:
			dst = append(append(append(dst, separator...), name...), '=')
		default:
			dst = append(appendHeaderString(append(dst, separator...), name), ':')
		}
		separator = ","
		dst, err = style.appendValue(dst, member, depth+1)
		return err
	})
	return append(dst, '}'), err
}

// appendHeaderString quotes a string inside a header. Connect escapes only quotes and backslashes there.
func appendHeaderString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, b := range text {
		if b == '"' || b == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, b)
	}
	return append(dst, '"')
}
