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
	errLegacyUUID = errors.New("the byte order of subtype 3 depends on the driver that wrote it; legacy_uuid on the table names it, as java, csharp or python")
	errNotBinary  = errors.New("it is neither binary data nor an ObjectId")
)

func isString(v bson.RawValue) bool { return v.Type == bson.TypeString || v.Type == bson.TypeSymbol }

func (*rowWriter) id(dst []byte, v bson.RawValue) ([]byte, error) { return bsonjson.AppendKey(dst, v) }

func (w *rowWriter) text(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, err := w.appendText(dst, v)
	w.substituted.Characters += replaced
	return dst, err
}

// appendText appends a value as a text column holds it, and counts the characters that it has replaced.
func (w *rowWriter) appendText(dst []byte, v bson.RawValue) (out []byte, replaced int, err error) {
	out, replaced, ok := bsonjson.AppendText(dst, v, w.legacyUUID)
	switch {
	case ok:
		return out, replaced, nil
	case bsonjson.IsLegacyUUID(v):
		return nil, 0, errLegacyUUID
	}
	return nil, 0, errNotText
}

func (w *rowWriter) jsonb(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, err := bsonjson.AppendJSONB(append(dst, jsonbVersion), v, w.mode, w.legacyUUID, &w.overflow)
	w.substituted.Characters += replaced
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

func (w *rowWriter) uuid(dst []byte, v bson.RawValue) ([]byte, error) {
	if id, ok := w.legacyUUID.UUID(v); ok {
		return append(dst, id[:]...), nil
	}
	if bsonjson.IsLegacyUUID(v) {
		return nil, errLegacyUUID
	}
	const hyphenatedSize = 36 // package uuid also reads other forms, which have other lengths
	if isString(v) && len(bsonjson.StringBytes(v)) == hyphenatedSize {
		if id, err := uuid.ParseBytes(bsonjson.StringBytes(v)); err == nil {
			return append(dst, id[:]...), nil
		}
	}
	return nil, errNotUUID
}
