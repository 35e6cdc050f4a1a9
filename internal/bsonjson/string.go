package bsonjson

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	hexDigits = "0123456789abcdef"
	upperHex  = "0123456789ABCDEF"
)

// verbatim holds the bytes that need no escape in a JSON string.
var verbatim = func() (set [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		set[c] = c != '"' && c != '\\'
	}
	return set
}()

var shortEscapes = [utf8.RuneSelf]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

// allVerbatim checks eight bytes against verbatim at once. The subtractions set the high bit of any byte that is below
// a space, or that an XOR has turned to zero.
func allVerbatim(word uint64) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	control := word - ones*' '
	quote := (word ^ ones*'"') - ones
	backslash := (word ^ ones*'\\') - ones
	return (word|control|quote|backslash)&highBits == 0
}

func (e *encoder) quote(dst, s []byte) []byte {
	return append(e.escape(append(dst, '"'), s), '"')
}

// escape appends s as the inside of a JSON string.
func (e *encoder) escape(dst, s []byte) []byte {
	copied, i := 0, 0
	for len(s)-i >= 8 && allVerbatim(binary.LittleEndian.Uint64(s[i:])) {
		i += 8
	}
	for i < len(s) {
		c := s[i]
		if verbatim[c] {
			i++
			continue
		}
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRune(s[i:]); size > 1 {
				i += size
				continue
			}
		}
		dst = e.overflow.Trim(e.escapeByte(append(dst, s[copied:i]...), c), e.start)
		if e.overflow.Exceeded() {
			return dst
		}
		i++
		copied = i
	}
	return append(dst, s[copied:]...)
}

// escapeByte appends an ASCII byte that is not verbatim, or one byte of invalid UTF-8.
func (e *encoder) escapeByte(dst []byte, c byte) []byte {
	switch invalid := c >= utf8.RuneSelf; {
	case c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t':
		return append(dst, '\\', shortEscapes[c])
	case (invalid || c == 0 && !e.keepNUL) && e.mode != keyMode:
		e.replaced++
		return append(dst, "\uFFFD"...)
	case invalid:
		// Valid text never contains a lone surrogate, so this escape is unambiguous.
		dst = append(dst, `\udc`...)
	default:
		dst = append(dst, `\u00`...)
	}
	return append(dst, hexDigits[c>>4], hexDigits[c&0xf])
}

// AppendString appends s as a JSON string, with U+FFFD for each byte of invalid UTF-8.
func AppendString(dst, s []byte) []byte {
	e := encoder{mode: Relaxed, keepNUL: true}
	return e.quote(dst, s)
}

// AppendText appends a well-formed value as Plain writes it, but without quotes or escapes. It returns false unless the
// value is a string, symbol, number, boolean, ObjectId, date or UUID. NUL and invalid UTF-8 are replaced and counted,
// as in AppendDocument. Binary subtype 3 counts as a UUID if legacyUUID gives its byte order.
func AppendText(dst []byte, v bson.RawValue, legacyUUID UUIDOrder) (out []byte, replaced int, ok bool) {
	switch v.Type {
	case bson.TypeString, bson.TypeSymbol:
		out, replaced = appendStorable(dst, contents(v.Value))
		return out, replaced, true
	case bson.TypeBinary:
		if _, isUUID := legacyUUID.UUID(v); !isUUID {
			return dst, 0, false
		}
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128, bson.TypeBoolean, bson.TypeObjectID, bson.TypeDateTime:
	default:
		return dst, 0, false
	}
	e := encoder{mode: Plain, legacyUUID: legacyUUID}
	out, _ = e.value(dst, v.Type, v.Value) // only a value that contains others can fail
	if text := out[len(dst):]; text[0] == '"' {
		out = append(out[:len(dst)], text[1:len(text)-1]...)
	}
	return out, 0, true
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
