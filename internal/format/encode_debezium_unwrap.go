package format

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	deletedField = "__deleted"
	// maxUnwrappedBytes bounds a value or a schema, which can grow with the square of the document:
	// each element of an array gets the fields of all the others, and each struct its whole path.
	maxUnwrappedBytes = bsonjson.MaxTextSize
)

var errUnwrappedTooLarge = fmt.Errorf("the unwrapped document is over %d MiB", maxUnwrappedBytes>>20)

// unwrappedKey returns the key that Debezium's ExtractNewDocumentState gives. It is valid until out.doc is used again.
func (d *debezium) unwrappedKey(c *change, out *output) connectValue {
	if d.keyName == "" {
		return connectValue{value: c.keyValue, relaxed: true, path: "null.id"}
	}
	member := c.routing.keyMember
	out.doc = member.addTo(appendDocumentOf(out.doc[:0], d.keyName, c.keyValue))
	key := connectValue{value: documentValue(out.doc), relaxed: true, required: true}
	if member.name != "" { // Debezium's topic router names the key, which otherwise has no name.
		key.name, key.members = c.routing.schemaName+".Key", []memberSchema{{name: member.name, schema: requiredString}}
	}
	return key
}

// unwrapped returns the value that Debezium's ExtractNewDocumentState gives. Unlike that transform, it does not fail on
// symbols, MinKey, MaxKey, code with scope or mixed arrays, keeps empty arrays in arrays, and does not interpret fields
// named like $date.
func (d *debezium) unwrapped(from envelope) connectValue {
	c, out := from.change, from.out
	partial := c.event.Op != pipeline.OpDelete && c.document == nil // The document was gone when it was looked up.
	state := d.stateOf(c, partial, out)
	if d.unwrapping.ArraysAsDocuments && out.err == nil {
		state = out.check(appendArraysAsDocuments(nil, documentValue(state), 0))
	}
	if d.unwrapping.Flatten && out.err == nil {
		state = out.check(flatten(state, cmp.Or(d.unwrapping.FlattenDelimiter, defaultFlattenDelimiter), partial))
	}
	if len(d.addedFields) > 0 && out.err == nil {
		state = d.withAddedFields(state, from)
	}
	if out.err != nil {
		return connectValue{value: nullValue}
	}
	name := c.routing.schemaName
	if member := c.routing.keyMember; member.name != "" { // Debezium's topic router renames only an envelope's schema.
		name = member.value
	}
	return connectValue{value: documentValue(state), name: name, path: name, required: true, relaxed: partial, members: d.addedSchemas}
}

// stateOf returns what an unwrapped record shows of the document.
func (d *debezium) stateOf(c *change, partial bool, out *output) bson.Raw {
	state, deleted, rewrite := c.document, c.event.Op == pipeline.OpDelete, d.unwrap == DeletesRewrite
	switch {
	case deleted:
		state = c.before
	case partial:
		state = c.delta.Updated
	}
	if !partial && !rewrite {
		return state
	}
	start, doc := bsoncore.AppendDocumentStart(out.doc[:0])
	if state != nil {
		out.fail(bsonjson.Walk(state, func(name []byte, value bson.RawValue) error {
			if !rewrite || string(name) != deletedField {
				doc = appendElement(doc, name, value)
			}
			return nil
		}))
	}
	lacksID := field(state, "_id").IsZero()
	if lacksID && partial {
		doc = appendElement(doc, []byte("_id"), field(c.key, "_id"))
	}
	if rewrite {
		doc = bsoncore.AppendBooleanElement(doc, deletedField, deleted)
	}
	if lacksID && deleted && d.unwrapping.RewriteWithID {
		doc = appendElement(doc, []byte("_id"), field(c.key, "_id"))
	}
	out.doc = endDocument(doc, start)
	return out.doc
}

// appendPlain appends a value as JsonConverter writes it. The schema is nil until one is needed.
func appendPlain(dst []byte, value bson.RawValue, s *connectSchema, depth int) ([]byte, error) {
	value = asStruct(value)
	switch {
	case depth > bsonjson.MaxDepth:
		return nil, errTooDeep
	case len(dst) > maxUnwrappedBytes:
		return nil, errUnwrappedTooLarge
	case value.Type == bson.TypeArray:
		return appendPlainArray(dst, value, s, depth)
	case s != nil && s.kind == kindNumberText && value.IsNumber():
		return appendNumberText(dst, value), nil
	case value.Type != bson.TypeEmbeddedDocument:
		return appendPlainScalar(dst, value), nil
	case s != nil:
		return appendStructWithSchema(dst, value.Value, s, depth)
	}
	dst = append(dst, '{')
	err := bsonjson.Walk(value.Value, func(name []byte, member bson.RawValue) (err error) {
		if member.Type != bson.TypeUndefined {
			dst, err = appendPlain(append(bsonjson.AppendJacksonString(appendComma(dst), name), ':'), member, nil, depth+1)
		}
		return err
	})
	return append(dst, '}'), err
}

func appendStructWithSchema(dst []byte, doc bson.Raw, s *connectSchema, depth int) ([]byte, error) {
	members := make([]bson.RawValue, len(s.fields))
	err := bsonjson.Walk(doc, func(name []byte, member bson.RawValue) error {
		if i, ok := s.index[string(name)]; ok {
			members[i] = member
		}
		return nil
	})
	dst = append(dst, '{')
	for i := 0; i < len(members) && err == nil; i++ {
		dst = append(appendConnectString(appendComma(dst), s.fields[i].name), ':')
		dst, err = appendPlain(dst, members[i], s.fields[i], depth+1)
	}
	return append(dst, '}'), err
}

func appendPlainArray(dst []byte, array bson.RawValue, s *connectSchema, depth int) ([]byte, error) {
	dst = append(dst, '[')
	err := bsonjson.Walk(array.Value, func(_ []byte, item bson.RawValue) (err error) {
		if s == nil && (item.Type == bson.TypeEmbeddedDocument || item.Type == bson.TypeArray) {
			s = new(connectSchema)
			if err := s.include(array, inference{}, depth); err != nil {
				return err
			}
		}
		var items *connectSchema
		if s != nil {
			items = s.items
		}
		dst, err = appendPlain(appendComma(dst), item, items, depth+1)
		return err
	})
	return append(dst, ']'), err
}

// appendNumberText appends a number as a string, as a decimal is written.
func appendNumberText(dst []byte, number bson.RawValue) []byte {
	start := len(dst)
	dst = appendPlainScalar(dst, number)
	if dst[start] == '"' {
		return dst
	}
	return append(slices.Insert(dst, start, '"'), '"')
}

func appendPlainScalar(dst []byte, value bson.RawValue) []byte {
	switch value.Type {
	case bson.TypeString, bson.TypeJavaScript, bson.TypeSymbol:
		return bsonjson.AppendJacksonString(dst, bsonjson.StringBytes(value))
	case bson.TypeObjectID:
		return append(hex.AppendEncode(append(dst, '"'), value.Value), '"')
	case bson.TypeInt32, bson.TypeInt64:
		return strconv.AppendInt(dst, value.AsInt64(), 10)
	case bson.TypeDouble:
		if f := value.Double(); math.IsNaN(f) || math.IsInf(f, 0) {
			return append(bsonjson.AppendJavaDouble(append(dst, '"'), f), '"')
		}
		return bsonjson.AppendJavaDouble(dst, value.Double())
	case bson.TypeDecimal128:
		return bsonjson.AppendDecimalString(dst, [16]byte(value.Value))
	case bson.TypeBoolean:
		return strconv.AppendBool(dst, value.Boolean())
	case bson.TypeDateTime, bson.TypeTimestamp:
		return strconv.AppendInt(dst, millisecondsOf(value), 10)
	case bson.TypeBinary:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), bsonjson.BinaryData(value.Value)), '"')
	}
	return append(dst, "null"...)
}
