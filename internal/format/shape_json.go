package format

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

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
// For ShapeValue, the text is the same whichever version of a schema the value has been through. It has no null
// members, and the others have their Avro names and are sorted.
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
	case s == ShapeValue:
		return appendSortedMembers(dst, v.Value)
	}
	dst = append(dst, '{')
	for c := bsonjson.Open(v.Value); c.Next(); {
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

func appendSortedMembers(dst, doc []byte) []byte {
	type member struct {
		avroName, name string
		value          bson.RawValue
	}
	var members []member
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
		members = append(members, member{AvroName(string(name)), string(name), v})
	})
	// Of two equal names a Reader takes the last, and $id sorts before _id.
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(strings.Compare(a.avroName, b.avroName), strings.Compare(a.name, b.name))
	})
	dst = append(dst, '{')
	for _, m := range members {
		dst = ShapeValue.appendJSON(append(appendConnectString(appendComma(dst), m.avroName), ':'), m.value, false)
	}
	return append(dst, '}')
}
