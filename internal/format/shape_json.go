package format

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// This file turns what has been read from Avro back into text.

// appendAsRead appends the text that data would give after it has been written as Avro and read again.
func (s Shape) appendAsRead(dst, data []byte) ([]byte, error) {
	if s != ShapeValue || data == nil {
		return append(dst, data...), nil
	}
	value, err := s.Parse(new([]byte), data)
	if err != nil {
		return nil, err
	}
	return s.AppendJSON(dst, value)
}

// AppendJSON is the inverse of Parse, for a value that has been read from Avro. It appends text that a Decoder or a
// Reader understands.
//
// For ShapeValue, the text of each member is the same whichever version of a schema the value has been through: inner
// documents are as sortedMembers gives them. The outermost members keep their names and order, which a Reader needs.
func (s Shape) AppendJSON(dst []byte, v bson.RawValue) ([]byte, error) {
	switch {
	case s != ShapeValue && v.Type == bson.TypeString:
		return append(dst, bsonjson.StringBytes(v)...), nil
	case s != ShapeValue && v.Type == bson.TypeBinary:
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	}
	dst = s.appendJSON(dst, v, true)
	if len(dst) > bsonjson.MaxTextSize {
		return nil, errors.New("its JSON would be too large")
	}
	return dst, nil
}

func (s Shape) appendJSON(dst []byte, v bson.RawValue, isRoot bool) []byte {
	switch {
	case len(dst) > bsonjson.MaxTextSize:
		return dst
	case v.Type == bson.TypeArray:
		dst = append(dst, '[')
		for c := bsonjson.Open(v.Value); c.Next(); {
			dst = s.appendJSON(appendComma(dst), c.Value, false)
		}
		return append(dst, ']')
	case v.Type == bson.TypeDouble && s == ShapeValue && isInt32(v.Double()): // A field for doubles takes an int32 too.
		return strconv.AppendInt(dst, int64(v.Double()), 10)
	case v.Type != bson.TypeEmbeddedDocument:
		return appendPlainScalar(dst, v)
	case s == ShapeValue && !isRoot:
		return append(dst, sortedMembers(s.appendJSON(nil, v, true))...)
	}
	dst = append(dst, '{')
	for c := bsonjson.Open(v.Value); c.Next(); {
		if s == ShapeValue && c.Value.Type == bson.TypeNull {
			continue
		}
		dst = append(bsonjson.AppendJacksonString(appendComma(dst), c.Name), ':')
		if s == ShapeTidemark && isRoot && isTidemarkDocument(c.Name) && c.Value.Type == bson.TypeString {
			dst = append(dst, bsonjson.StringBytes(c.Value)...)
		} else {
			dst = s.appendJSON(dst, c.Value, false)
		}
	}
	return append(dst, '}')
}

func isInt32(f float64) bool { return f == math.Trunc(f) && math.MinInt32 <= f && f <= math.MaxInt32 }

// sortedMembers returns a JSON object with its members sorted, and under their names in Avro. A connector's schema has
// only those names.
func sortedMembers(object []byte) []byte {
	var members [][]byte
	eachMember(object, func(name, value []byte) {
		name = unquoted(slices.Concat([]byte(`"`), name, []byte(`"`)))
		members = append(members, append(append(appendConnectString(nil, AvroName(string(name))), ':'), value...))
	})
	slices.SortFunc(members, bytes.Compare)
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
