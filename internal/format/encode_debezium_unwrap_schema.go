package format

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// These are the kinds of schema, in addition to the names of Connect's primitive types.
const (
	kindUnknown   = "" // Only nulls were seen.
	kindMixed     = "mixed"
	kindStruct    = "struct"
	kindRegex     = "regex"
	kindArray     = "array"
	kindTimestamp = "timestamp"

	kindLargeInt64 = "large int64" // an int64 that no double equals
	kindDecimal    = "decimal"     // which Debezium writes as a string
	kindNumberText = "number text" // decimals and other numbers, which are all written as strings
	kindInexact    = "inexact"     // doubles and a large int64
)

// numberKinds lists the kinds of numbers from the narrowest to the widest.
var numberKinds = []string{"int32", "int64", kindLargeInt64, "double", kindInexact, kindDecimal, kindNumberText}

// widerKind returns the kind that describes the values of two different kinds.
func widerKind(a, b string) string {
	i, j := slices.Index(numberKinds, a), slices.Index(numberKinds, b)
	switch {
	case a == kindDecimal && b == "string", a == "string" && b == kindDecimal:
		return "string"
	case i < 0 || j < 0:
		return kindMixed
	}
	switch narrow, wide := numberKinds[min(i, j)], numberKinds[max(i, j)]; {
	case wide == kindDecimal:
		return kindNumberText
	case wide == "double" && narrow == kindLargeInt64:
		return kindInexact
	default:
		return wide
	}
}

// inference says how a schema is inferred.
type inference struct {
	// relaxed says that Debezium would have parsed the document from relaxed JSON, in which a small int64 looks like
	// an int32.
	relaxed bool
	// published says that the schema goes into the record, so that numbers of different types need one type. Otherwise
	// it only gives the documents in an array each other's fields.
	published bool
}

// connectSchema is the Kafka Connect schema that Debezium infers for a value. The elements of an array share one. Its
// fields are in the order first seen, whereas Debezium takes the order of the last element, or fails.
type connectSchema struct {
	name   string // This is the name of the field that has this schema.
	kind   string
	fields []*connectSchema
	index  map[string]int
	items  *connectSchema
	// fixed and path are set by a memberSchema.
	fixed, path string
}

// kinds gives the kind of each BSON type. The types that it omits are of kindUnknown.
var kinds = [256]string{
	bson.TypeString: "string", bson.TypeJavaScript: "string", bson.TypeSymbol: "string",
	bson.TypeObjectID: "string", bson.TypeDecimal128: kindDecimal,
	bson.TypeInt32: "int32", bson.TypeInt64: "int64", bson.TypeDouble: "double",
	bson.TypeBoolean: "boolean", bson.TypeBinary: "bytes",
	bson.TypeDateTime: kindTimestamp, bson.TypeTimestamp: kindTimestamp,
	bson.TypeEmbeddedDocument: kindStruct, bson.TypeDBPointer: kindStruct, bson.TypeCodeWithScope: kindStruct,
	bson.TypeRegex: kindRegex, bson.TypeArray: kindArray,
}

func kindOf(value bson.RawValue, relaxed bool) string {
	switch n, isInt64 := value.Int64OK(); {
	case isInt64 && relaxed && math.MinInt32 <= n && n <= math.MaxInt32:
		return "int32"
	case isInt64 && (float64(n) >= 1<<63 || int64(float64(n)) != n):
		return kindLargeInt64
	}
	return kinds[value.Type]
}

// asStruct converts a value that has several parts, such as a regular expression, to a document of those parts.
func asStruct(value bson.RawValue) bson.RawValue {
	var doc *bsoncore.DocumentBuilder
	switch value.Type {
	case bson.TypeRegex:
		pattern, options, _ := value.RegexOK()
		sorted := string(slices.Sorted(slices.Values([]byte(options))))
		doc = bsoncore.NewDocumentBuilder().AppendString("regex", pattern).AppendString("options", sorted)
	case bson.TypeDBPointer:
		collection, id, _ := value.DBPointerOK()
		doc = bsoncore.NewDocumentBuilder().AppendString("$ref", collection).AppendObjectID("$id", id)
	case bson.TypeCodeWithScope:
		code, scope, _ := value.CodeWithScopeOK()
		doc = bsoncore.NewDocumentBuilder().AppendString("code", code).AppendDocument("scope", scope)
	default:
		return value
	}
	return documentValue(bson.Raw(doc.Build()))
}

// include widens the schema so that it also describes value.
func (s *connectSchema) include(value bson.RawValue, rules inference, depth int) error {
	if depth > bsonjson.MaxDepth {
		return errTooDeep
	}
	switch kind := kindOf(value, rules.relaxed); {
	case s.kind == kindUnknown:
		s.kind = kind
	case kind == kindUnknown || kind == s.kind:
	case rules.published:
		s.kind = widerKind(s.kind, kind)
	default:
		s.kind = kindMixed
	}
	value = asStruct(value)
	switch value.Type {
	case bson.TypeArray:
		if s.items == nil {
			s.items = new(connectSchema)
		}
		return bsonjson.Walk(value.Value, func(_ []byte, item bson.RawValue) error {
			return s.items.include(item, rules, depth+1)
		})
	case bson.TypeEmbeddedDocument:
		return bsonjson.Walk(value.Value, func(name []byte, member bson.RawValue) error {
			if member.Type == bson.TypeUndefined {
				return nil
			}
			return s.field(name).include(member, rules, depth+1)
		})
	}
	return nil
}

func (s *connectSchema) field(name []byte) *connectSchema {
	if i, ok := s.index[string(name)]; ok {
		return s.fields[i]
	}
	if s.index == nil {
		s.index = map[string]int{}
	}
	added := &connectSchema{name: string(name)}
	s.index[added.name], s.fields = len(s.fields), append(s.fields, added)
	return added
}

func (s *connectSchema) appendFields(dst []byte, path string) (_ []byte, err error) {
	if path == "" {
		path = "null" // Debezium prefixes a nested struct's name with its parent's, even if that is null.
	}
	dst = append(dst, `{"type":"struct","fields":[`...)
	for _, f := range s.fields {
		dst, err = f.appendSchema(appendComma(dst), cmp.Or(f.path, path+"."+f.name))
		if err != nil {
			return nil, err
		}
		dst = append(appendConnectString(append(dst, `,"field":`...), f.name), '}')
	}
	return append(dst, ']'), nil
}

// appendSchema does not close the JSON object, so that the caller can add members.
func (s *connectSchema) appendSchema(dst []byte, path string) (_ []byte, err error) {
	if len(dst)+len(path) > maxUnwrappedBytes {
		return nil, errUnwrappedTooLarge
	}
	if s.fixed != "" {
		return append(dst, s.fixed...), nil
	}
	switch s.kind {
	case kindMixed:
		return nil, fmt.Errorf("%.200q has several types in one array, which no schema describes; exclude it, or turn off schemas", path)
	case kindInexact:
		return nil, fmt.Errorf("%.200q has a double in one array with an integer that a double would round; exclude it, or turn off schemas", path)
	case kindUnknown, kindDecimal, kindNumberText:
		return append(dst, `{"type":"string","optional":true`...), nil
	case kindLargeInt64:
		return append(dst, `{"type":"int64","optional":true`...), nil
	case kindTimestamp:
		return append(dst, `{"type":"int64","optional":true,"name":"org.apache.kafka.connect.data.Timestamp","version":1`...), nil
	case kindArray:
		if s.items.kind == kindStruct && s.name == "" {
			path = "" // The structs in an array of arrays have no name.
		}
		dst, err = s.items.appendSchema(append(dst, `{"type":"array","items":`...), path)
		return append(dst, `},"optional":true`...), err
	case kindRegex:
		dst, err = s.appendFields(dst, path)
		return append(dst, `,"optional":true,"name":"io.debezium.mongodb.regex"`...), err
	case kindStruct:
		dst, err = s.appendFields(dst, path)
		dst = append(dst, `,"optional":true`...)
		if path != "" && len(s.fields) > 0 {
			dst = appendConnectString(append(dst, `,"name":`...), path)
		}
		return dst, err
	}
	return append(append(append(dst, `{"type":"`...), s.kind...), `","optional":true`...), nil
}
