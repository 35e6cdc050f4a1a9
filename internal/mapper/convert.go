package mapper

import (
	"errors"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// A converter appends v to dst in Postgres's binary format. v is well formed and not null. If the conversion would lose
// information or have to guess, the converter returns an error, which never quotes the value.
type converter func(w *rowWriter, dst []byte, v bson.RawValue) ([]byte, error)

const jsonbVersion = 1

var (
	errNotText    = errors.New("only a string, number, boolean, ObjectId, date or UUID can be converted to text")
	errNotBoolean = errors.New("it is neither true nor false")
	errNotUUID    = errors.New("a UUID is 16 bytes of binary subtype 4, or a string of 8-4-4-4-12 hex digits")
	errNotBinary  = errors.New("it is neither binary data nor an ObjectId")
)

func isString(v bson.RawValue) bool { return v.Type == bson.TypeString || v.Type == bson.TypeSymbol }

func (*rowWriter) id(dst []byte, v bson.RawValue) ([]byte, error) { return bsonjson.AppendKey(dst, v) }

func (w *rowWriter) text(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, ok := bsonjson.AppendText(dst, v)
	if !ok {
		return nil, errNotText
	}
	w.replaced += replaced
	return dst, nil
}

func (w *rowWriter) jsonb(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, err := bsonjson.AppendJSONB(append(dst, jsonbVersion), v, w.mode)
	w.replaced += replaced
	return dst, err
}

func (*rowWriter) boolean(dst []byte, v bson.RawValue) ([]byte, error) {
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
	return nil, errNotBoolean
}

func (*rowWriter) bytea(dst []byte, v bson.RawValue) ([]byte, error) {
	switch v.Type {
	case bson.TypeBinary:
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	case bson.TypeObjectID:
		return append(dst, v.Value...), nil
	}
	return nil, errNotBinary
}

func (*rowWriter) uuid(dst []byte, v bson.RawValue) ([]byte, error) {
	if bsonjson.IsUUID(v) {
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	}
	const hyphenatedSize = 36 // package uuid also reads other forms, which have other lengths
	if isString(v) && len(bsonjson.StringBytes(v)) == hyphenatedSize {
		if id, err := uuid.ParseBytes(bsonjson.StringBytes(v)); err == nil {
			return append(dst, id[:]...), nil
		}
	}
	return nil, errNotUUID
}
