package bsonjson

import (
	"bytes"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// AppendText appends a well-formed value as Plain writes it, but without quotes or escapes. It returns false unless the
// value is a string, symbol, number, boolean, ObjectId, date or UUID. NUL and invalid UTF-8 are replaced and counted,
// as in AppendDocument.
func AppendText(dst []byte, v bson.RawValue) (out []byte, replaced int, ok bool) {
	switch v.Type {
	case bson.TypeString, bson.TypeSymbol:
		out, replaced = appendStorable(dst, contents(v.Value))
		return out, replaced, true
	case bson.TypeBinary:
		if !IsUUID(v) {
			return dst, 0, false
		}
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128, bson.TypeBoolean, bson.TypeObjectID, bson.TypeDateTime:
	default:
		return dst, 0, false
	}
	e := encoder{mode: Plain}
	out, _ = e.value(dst, v.Type, v.Value) // only a value that contains others can fail
	if text := out[len(dst):]; text[0] == '"' {
		out = append(out[:len(dst)], text[1:len(text)-1]...)
	}
	return out, 0, true
}

// IsUUID reports whether a well-formed value is a UUID. The legacy subtype 3 does not count, because its byte order
// depends on the driver that wrote it.
func IsUUID(v bson.RawValue) bool {
	return v.Type == bson.TypeBinary && v.Value[lengthSize] == bson.TypeBinaryUUID && len(BinaryData(v.Value)) == uuidSize
}

// Storable reports whether a Postgres text column can hold s unchanged.
func Storable(s []byte) bool { return bytes.IndexByte(s, 0) < 0 && utf8.Valid(s) }

func appendStorable(dst, s []byte) (out []byte, replaced int) {
	if Storable(s) {
		return append(dst, s...), 0
	}
	for len(s) > 0 {
		r, size := utf8.DecodeRune(s)
		if r == 0 || r == utf8.RuneError && size == 1 {
			r = utf8.RuneError
			replaced++
		}
		dst, s = utf8.AppendRune(dst, r), s[size:]
	}
	return dst, replaced
}
