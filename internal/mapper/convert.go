package mapper

import (
	"encoding/hex"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A converter appends a checked value that is not null in Postgres's binary form, or says what that
// would lose or guess. The reason never quotes the value.
type converter func(w *writer, dst []byte, v bson.RawValue) ([]byte, error)

const jsonbVersion = 1

var (
	errNoText    = errors.New("only a string, number, boolean, ObjectId, date or UUID has a text")
	errNoBoolean = errors.New("it is neither true nor false")
	errNoUUID    = errors.New("a UUID is 16 bytes of binary subtype 4, or a string of 8-4-4-4-12 hex digits")
	errNoBytes   = errors.New("it is neither binary data nor an ObjectId")
)

// TypeAccepts reports whether a column of this type can hold the value.
func TypeAccepts(t mapping.Type, v bson.RawValue) bool {
	var c column
	c.element, c.array = splitType(t)
	if c.element == nil || v.Type != missing && bsonjson.Check(v) != nil {
		return false
	}
	_, err := new(writer).column(nil, &c, &found{value: v})
	return err == nil
}

func isString(v bson.RawValue) bool { return v.Type == bson.TypeString || v.Type == bson.TypeSymbol }

func (*writer) key(dst []byte, v bson.RawValue) ([]byte, error) { return bsonjson.AppendKey(dst, v) }

func (w *writer) text(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, ok := bsonjson.AppendText(dst, v)
	if !ok {
		return nil, errNoText
	}
	w.replaced += replaced
	return dst, nil
}

func (w *writer) jsonb(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, err := bsonjson.AppendJSONB(append(dst, jsonbVersion), v, w.mode)
	w.replaced += replaced
	return dst, err
}

func (*writer) boolean(dst []byte, v bson.RawValue) ([]byte, error) {
	if v.Type == bson.TypeBoolean {
		return append(dst, v.Value[0]), nil
	}
	if isString(v) {
		switch string(bsonjson.StringBytes(v)) {
		case "true":
			return append(dst, 1), nil
		case "false":
			return append(dst, 0), nil
		}
	}
	return nil, errNoBoolean
}

func (*writer) bytea(dst []byte, v bson.RawValue) ([]byte, error) {
	switch v.Type {
	case bson.TypeBinary:
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	case bson.TypeObjectID:
		return append(dst, v.Value...), nil
	}
	return nil, errNoBytes
}

func (*writer) uuid(dst []byte, v bson.RawValue) ([]byte, error) {
	if bsonjson.IsUUID(v) {
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	}
	if !isString(v) {
		return nil, errNoUUID
	}
	s := bsonjson.StringBytes(v)
	if len(s) != 36 || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-' {
		return nil, errNoUUID
	}
	for _, group := range [...][]byte{s[:8], s[9:13], s[14:18], s[19:23], s[24:]} {
		var err error
		dst, err = hex.AppendDecode(dst, group)
		if err != nil {
			return nil, errNoUUID
		}
	}
	return dst, nil
}
