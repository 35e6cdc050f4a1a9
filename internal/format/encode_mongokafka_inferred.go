package format

import (
	"cmp"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf16"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// This file makes a struct of a value, as mongo-kafka does with output.schema.infer.value. Its rules differ from Debezium's:
// fields are sorted, decimals are Connect's, and whatever has no type of Connect's becomes the formatter's text.

// inferredRootName names the value's own struct.
const inferredRootName = "default"

// inferredKinds gives the kind of each BSON type but null. The types that it omits are strings.
var inferredKinds = map[bson.Type]string{
	bson.TypeBoolean: "boolean", bson.TypeInt32: "int32", bson.TypeInt64: "int64", bson.TypeDouble: "double", bson.TypeBinary: "bytes",
	bson.TypeDecimal128: kindDecimal, bson.TypeDateTime: kindTimestamp, bson.TypeTimestamp: kindTimestamp,
	bson.TypeEmbeddedDocument: kindStruct, bson.TypeArray: kindArray,
}

// inferredSchema describes a value, or all the elements of an array. Values that differ in type are all strings.
type inferredSchema struct {
	kind   string
	scale  int // of a decimal
	fields map[string]*inferredSchema
	sorted []string // caches names
	items  *inferredSchema
}

// inferValue returns a document as a struct. It infers the schema's text only if that will be published.
func inferValue(doc bson.Raw, style bsonjson.Java, withSchema bool) (connectValue, error) {
	var root inferredSchema
	if err := root.include(documentValue(doc), 0); err != nil {
		return connectValue{}, err
	}
	typed, err := root.appendContents(nil, documentValue(doc), style)
	v := connectValue{value: documentValue(typed), name: inferredRootName, path: inferredRootName, required: true}
	if err != nil || !withSchema {
		return v, err
	}
	schema, err := root.appendSchema(nil, inferredRootName, false)
	v.schema = string(schema)
	return v, err
}

func (s *inferredSchema) include(value bson.RawValue, depth int) error {
	if depth > bsonjson.MaxDepth {
		return errTooDeep
	}
	if value.Type == bson.TypeNull {
		return nil
	}
	kind, scale := cmp.Or(inferredKinds[value.Type], "string"), 0
	if kind == kindDecimal {
		_, exponent, err := value.Decimal128().BigInt()
		if err != nil {
			return errors.New("it has a decimal that is not a finite number, which infer_schema cannot write")
		}
		scale = -exponent
	}
	switch {
	case s.kind == kindUnknown:
		s.kind, s.scale = kind, scale
	case s.kind != kind || s.scale != scale:
		*s = inferredSchema{kind: "string"}
	}
	if s.kind == kindArray && s.items == nil {
		s.items = new(inferredSchema)
	}
	if s.kind != kindArray && s.kind != kindStruct {
		return nil
	}
	return bsonjson.Walk(value.Value, func(name []byte, member bson.RawValue) error {
		if s.kind == kindArray {
			return s.items.include(member, depth+1)
		}
		return s.field(string(name)).include(member, depth+1)
	})
}

func (s *inferredSchema) field(name string) *inferredSchema {
	if s.fields == nil {
		s.fields = map[string]*inferredSchema{}
	}
	if s.fields[name] == nil {
		s.fields[name] = new(inferredSchema)
	}
	return s.fields[name]
}

// names returns the struct's fields: the _id, and then the others as Java sorts strings.
func (s *inferredSchema) names() []string {
	if s.sorted == nil {
		s.sorted = slices.SortedFunc(maps.Keys(s.fields), func(a, b string) int {
			switch "_id" {
			case a:
				return -1
			case b:
				return 1
			}
			return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b)))
		})
	}
	return s.sorted
}

// appendContents appends a document or an array as BSON whose types are those of the schema.
func (s *inferredSchema) appendContents(dst []byte, value bson.RawValue, style bsonjson.Java) ([]byte, error) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	members := make(map[string]bson.RawValue, len(s.fields))
	err := bsonjson.Walk(value.Value, func(name []byte, member bson.RawValue) (err error) {
		if s.kind == kindArray {
			dst, err = s.items.appendElement(dst, name, member, style)
		} else {
			members[string(name)] = member
		}
		return err
	})
	for _, name := range s.names() {
		if err == nil {
			dst, err = s.fields[name].appendElement(dst, []byte(name), members[name], style)
		}
	}
	if err != nil {
		return nil, err
	}
	return endDocument(dst, start), nil
}

func (s *inferredSchema) appendElement(dst, name []byte, value bson.RawValue, style bsonjson.Java) ([]byte, error) {
	switch {
	case len(dst) > maxUnwrappedBytes:
		return nil, errUnwrappedTooLarge
	case value.IsZero(), value.Type == bson.TypeNull:
		value = nullValue
	case s.kind == kindStruct, s.kind == kindArray:
		return s.appendContents(appendHeader(dst, value.Type, name), value, style)
	case s.kind == kindDecimal:
		unscaled, _, _ := value.Decimal128().BigInt() // include has checked it.
		value = bson.RawValue{Type: bson.TypeBinary, Value: bsoncore.AppendBinary(nil, 0, twosComplement(unscaled))}
	case s.kind == "string" && value.Type != bson.TypeString:
		text, err := style.Append(nil, value)
		if err != nil {
			return nil, err
		}
		if isJSONString(text) {
			text = text[1 : len(text)-1]
		}
		value = stringValue(text)
	}
	return appendElement(dst, name, value), nil
}

// twosComplement returns a number in as few bytes as hold it and its sign, the most significant first.
func twosComplement(n *big.Int) []byte {
	if n.Sign() >= 0 {
		return n.FillBytes(make([]byte, n.BitLen()/8+1))
	}
	data := twosComplement(new(big.Int).Not(n))
	for i := range data {
		data[i] = ^data[i]
	}
	return data
}

// appendSchema does not close the JSON object. A struct or an array is named after its path.
func (s *inferredSchema) appendSchema(dst []byte, path string, isOptional bool) (_ []byte, err error) {
	if len(dst)+len(path) > maxUnwrappedBytes {
		return nil, errUnwrappedTooLarge
	}
	switch s.kind {
	case kindStruct:
		dst, err = s.appendFields(dst, path)
	case kindArray:
		dst, err = s.items.appendSchema(append(dst, `{"type":"array","items":`...), path, true)
		dst = append(dst, '}')
	case kindDecimal:
		dst = append(dst, `{"type":"bytes","optional":true,"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"scale":"`...)
		return append(strconv.AppendInt(dst, int64(s.scale), 10), `"}`...), nil
	default:
		return (&connectSchema{kind: s.kind}).appendSchema(dst, path)
	}
	dst = strconv.AppendBool(append(dst, `,"optional":`...), isOptional)
	return appendConnectString(append(dst, `,"name":`...), path), err
}

func (s *inferredSchema) appendFields(dst []byte, path string) (_ []byte, err error) {
	dst = append(dst, `{"type":"struct","fields":[`...)
	for _, name := range s.names() {
		fieldPath := path + "_" + name
		if path == inferredRootName || name == "_id" {
			fieldPath = name
		}
		dst, err = s.fields[name].appendSchema(appendComma(dst), fieldPath, true)
		if err != nil {
			return nil, err
		}
		dst = append(appendConnectString(append(dst, `,"field":`...), name), '}')
	}
	return append(dst, ']'), nil
}
