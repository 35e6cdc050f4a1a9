package bsonjson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Java writes JSON exactly as MongoDB's Java driver does, up to version 5.6. Kafka chooses a partition by hashing the
// key's text, so to take over from a connector that uses that driver, every byte must match.
type Java struct {
	Mode JavaMode
	// Spaced puts a space after each comma. A colon always has one.
	Spaced bool
}

// JavaMode says how the types that JSON lacks are spelled.
type JavaMode int

// The modes.
const (
	JavaRelaxed JavaMode = iota
	// JavaStrict is the driver's legacy mode, in which NaN and the infinities are bare words, which is not valid JSON.
	JavaStrict
	JavaCanonical
	// JavaSimplified is mongo-kafka's SimplifiedJson: relaxed, with ObjectIds, dates, decimals, binary data and symbols as strings.
	JavaSimplified
)

// Append appends v to dst. After an error, it returns dst unchanged.
func (j Java) Append(dst []byte, v bson.RawValue) ([]byte, error) {
	if err := Check(v); err != nil {
		return dst, err
	}
	out, err := j.value(dst, v.Type, v.Value, 0)
	if len(out) > MaxTextSize {
		err = ErrTooLong
	}
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (j Java) value(dst []byte, t bson.Type, b []byte, depth int) ([]byte, error) {
	switch t {
	case bson.TypeEmbeddedDocument:
		return j.elements(dst, b, '{', '}', depth)
	case bson.TypeArray:
		return j.elements(dst, b, '[', ']', depth)
	case bson.TypeCodeWithScope:
		b = b[lengthSize:]
		split := stringSize(b)
		dst = appendJavaString(append(dst, `{"$code": `...), contents(b[:split]))
		dst, err := j.elements(j.next(dst, `"$scope": `), b[split:], '{', '}', depth)
		return append(dst, '}'), err
	}
	return j.scalar(dst, t, b), nil
}

// appendSimplified appends a value that JavaSimplified writes as a string, and reports whether it is one.
func appendSimplified(dst []byte, t bson.Type, b []byte) ([]byte, bool) {
	switch t {
	case bson.TypeObjectID:
		return append(hex.AppendEncode(append(dst, '"'), b), '"'), true
	case bson.TypeDateTime:
		return appendJavaInstant(dst, int64(binary.LittleEndian.Uint64(b))), true
	case bson.TypeDecimal128:
		return AppendDecimalString(dst, [16]byte(b)), true
	case bson.TypeBinary:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), BinaryData(b)), '"'), true
	case bson.TypeSymbol:
		return appendJavaString(dst, contents(b)), true
	}
	return dst, false
}

func (j Java) elements(dst, doc []byte, opener, closer byte, depth int) ([]byte, error) {
	if depth >= MaxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, opener)
	start := len(dst)
	err := Walk(doc, func(name []byte, v bson.RawValue) (err error) {
		if len(dst) > MaxTextSize {
			return ErrTooLong
		}
		if len(dst) > start {
			dst = j.next(dst, "")
		}
		if opener == '{' {
			dst = append(appendJavaString(dst, name), ':', ' ')
		}
		dst, err = j.value(dst, v.Type, v.Value, depth+1)
		return err
	})
	return append(dst, closer), err
}

// next appends a comma and the text that follows it.
func (j Java) next(dst []byte, text string) []byte {
	dst = append(dst, ',')
	if j.Spaced {
		dst = append(dst, ' ')
	}
	return append(dst, text...)
}

func (j Java) scalar(dst []byte, t bson.Type, b []byte) []byte {
	if j.Mode == JavaSimplified {
		if text, isString := appendSimplified(dst, t, b); isString {
			return text
		}
	}
	switch t {
	case bson.TypeString:
		return appendJavaString(dst, contents(b))
	case bson.TypeInt32:
		n := int64(int32(binary.LittleEndian.Uint32(b)))
		if j.Mode == JavaCanonical {
			return append(strconv.AppendInt(append(dst, `{"$numberInt": "`...), n, 10), `"}`...)
		}
		return strconv.AppendInt(dst, n, 10)
	case bson.TypeInt64:
		if j.Mode == JavaStrict || j.Mode == JavaCanonical {
			return appendJavaLong(dst, int64(binary.LittleEndian.Uint64(b)))
		}
		return strconv.AppendInt(dst, int64(binary.LittleEndian.Uint64(b)), 10)
	case bson.TypeDouble:
		return j.double(dst, math.Float64frombits(binary.LittleEndian.Uint64(b)))
	case bson.TypeDecimal128:
		return append(AppendDecimalString(append(dst, `{"$numberDecimal": `...), [16]byte(b)), '}')
	case bson.TypeBoolean:
		return strconv.AppendBool(dst, b[0] == 1)
	case bson.TypeObjectID:
		return append(hex.AppendEncode(append(dst, `{"$oid": "`...), b), `"}`...)
	case bson.TypeDateTime:
		return append(j.date(append(dst, `{"$date": `...), int64(binary.LittleEndian.Uint64(b))), '}')
	case bson.TypeBinary:
		return j.binary(dst, b)
	case bson.TypeTimestamp:
		dst = strconv.AppendUint(append(dst, `{"$timestamp": {"t": `...), uint64(binary.LittleEndian.Uint32(b[4:])), 10)
		return append(strconv.AppendUint(j.next(dst, `"i": `), uint64(binary.LittleEndian.Uint32(b)), 10), "}}"...)
	case bson.TypeRegex:
		return j.regex(dst, b)
	case bson.TypeDBPointer:
		split, opening, closing := len(b)-objectIDSize, `{"$ref": `, `}`
		if j.Mode == JavaCanonical {
			opening, closing = `{"$dbPointer": {"$ref": `, `}}`
		}
		dst = appendJavaString(append(dst, opening...), contents(b[:split]))
		return append(j.scalar(j.next(dst, `"$id": `), bson.TypeObjectID, b[split:]), closing...)
	case bson.TypeSymbol:
		return append(appendJavaString(append(dst, `{"$symbol": `...), contents(b)), '}')
	case bson.TypeJavaScript:
		return append(appendJavaString(append(dst, `{"$code": `...), contents(b)), '}')
	case bson.TypeUndefined:
		return append(dst, `{"$undefined": true}`...)
	case bson.TypeMinKey:
		return append(dst, `{"$minKey": 1}`...)
	case bson.TypeMaxKey:
		return append(dst, `{"$maxKey": 1}`...)
	}
	return append(dst, "null"...)
}

func appendJavaLong(dst []byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, `{"$numberLong": "`...), n, 10), `"}`...)
}

func (j Java) double(dst []byte, f float64) []byte {
	if j.Mode == JavaCanonical || (j.Mode != JavaStrict && !isFinite(f)) {
		return append(AppendJavaDouble(append(dst, `{"$numberDouble": "`...), f), `"}`...)
	}
	return AppendJavaDouble(dst, f)
}

func (j Java) date(dst []byte, ms int64) []byte {
	switch {
	case j.Mode == JavaStrict:
		return strconv.AppendInt(dst, ms, 10)
	case j.Mode == JavaCanonical || ms < 0 || ms >= year10000:
		return appendJavaLong(dst, ms)
	}
	return appendJavaInstant(dst, ms)
}

// appendJavaInstant appends a time as a string in Java's ISO format, which has as few digits of a fraction as it needs.
func appendJavaInstant(dst []byte, ms int64) []byte {
	t := time.UnixMilli(ms).UTC()
	dst = append(dst, '"')
	if ms >= year10000 {
		dst = append(dst, '+')
	}
	return append(t.AppendFormat(dst, "2006-01-02T15:04:05.999Z"), '"')
}

func (j Java) binary(dst, b []byte) []byte {
	opening, label, closing := `{"$binary": {"base64": "`, `"subType": "`, `"}}`
	if j.Mode == JavaStrict {
		opening, label, closing = `{"$binary": "`, `"$type": "`, `"}`
	}
	dst = append(base64.StdEncoding.AppendEncode(append(dst, opening...), BinaryData(b)), '"')
	subtype := b[lengthSize]
	return append(append(j.next(dst, label), upperHex[subtype>>4], upperHex[subtype&0xf]), closing...)
}

func (j Java) regex(dst, b []byte) []byte {
	opening, label, closing := `{"$regularExpression": {"pattern": `, `"options": `, `}}`
	if j.Mode == JavaStrict {
		opening, label, closing = `{"$regex": `, `"$options": `, `}`
	}
	pattern, options, _ := bytes.Cut(b[:len(b)-1], []byte{0})
	if !slices.IsSorted(options) {
		options = slices.Sorted(slices.Values(options))
	}
	dst = appendJavaString(append(dst, opening...), pattern)
	return append(appendJavaString(j.next(dst, label), options), closing...)
}

// AppendJavaDouble appends f as Double.toString does in Java 19 and later. Earlier versions print a few values with
// more digits than they need.
func AppendJavaDouble(dst []byte, f float64) []byte {
	switch abs := math.Abs(f); {
	case !isFinite(f):
		return appendNonFinite(dst, f)
	case abs == 0 || 1e-3 <= abs && abs < 1e7:
		return appendDoubleWithPoint(dst, f, 'f')
	}
	var buf [32]byte
	text := strconv.AppendFloat(buf[:0], f, 'E', -1, 64)
	if bytes.IndexByte(text, '.') < 0 {
		// Java always has a second digit, and it is the closest one: 4.9E-324, not 5.0E-324.
		text = strconv.AppendFloat(buf[:0], f, 'E', 1, 64)
	}
	sign := bytes.IndexByte(text, 'E') + 1
	dst = append(dst, text[:sign]...)
	if text[sign] == '-' {
		dst = append(dst, text[sign])
	}
	return append(dst, bytes.TrimPrefix(text[sign+1:], []byte("0"))...)
}

// AppendDecimalString appends a decimal128, given as BSON stores it, as a JSON string.
func AppendDecimalString(dst []byte, decimal [16]byte) []byte {
	e := encoder{mode: Plain}
	start := len(dst)
	dst = e.decimal(append(dst, '"'), decimal[:])
	if dst[start+1] == '"' { // Plain has quoted a NaN or an infinity itself
		return append(dst[:start], dst[start+1:]...)
	}
	return append(dst, '"')
}

// javaVerbatim are the categories that the Java driver does not escape.
var javaVerbatim = []*unicode.RangeTable{unicode.Ll, unicode.Lu, unicode.Lo, unicode.Lt, unicode.N, unicode.P, unicode.S, unicode.Zs}

func appendJavaString(dst, s []byte) []byte {
	return appendUTF16String(dst, s, hexDigits, func(r rune) bool { return unicode.In(r, javaVerbatim...) })
}

// AppendJacksonString appends s as the JSON string that Kafka Connect's JsonConverter writes.
// It stops once dst is longer than MaxTextSize, so the caller must not use a result of that length.
func AppendJacksonString(dst, s []byte) []byte {
	return appendUTF16String(dst, s, upperHex, func(rune) bool { return true })
}

// appendUTF16String quotes s as a Java writer does, which processes one UTF-16 code unit at a time. keep decides which
// of the characters from DEL to U+FFFF stay unescaped. Each byte of invalid UTF-8 counts as U+FFFD.
func appendUTF16String(dst, s []byte, digits string, keep func(rune) bool) []byte {
	const del = 0x7f
	dst = append(dst, '"')
	for {
		n := 0
		for len(s)-n >= 8 && allVerbatimForJava(binary.LittleEndian.Uint64(s[n:])) {
			n += 8
		}
		for n < len(s) && verbatim[s[n]] && s[n] != del {
			n++
		}
		dst = append(dst, s[:n]...)
		if n == len(s) || len(dst) > MaxTextSize {
			return append(dst, '"')
		}
		r, size := utf8.DecodeRune(s[n:])
		s = s[n+size:]
		switch {
		case r < del && shortEscapes[r] != 0:
			dst = append(dst, '\\', shortEscapes[r])
		case r > 0xffff:
			high, low := utf16.EncodeRune(r)
			dst = appendUnit(appendUnit(dst, high, digits), low, digits)
		case r >= del && keep(r):
			dst = utf8.AppendRune(dst, r)
		default:
			dst = appendUnit(dst, r, digits)
		}
	}
}

// allVerbatimForJava is like allVerbatim, but also rejects DEL, the only ASCII byte whose high bit is set by adding
// one.
func allVerbatimForJava(word uint64) bool {
	return allVerbatim(word) && (word+0x0101010101010101)&0x8080808080808080 == 0
}

func appendUnit(dst []byte, unit rune, digits string) []byte {
	return append(dst, '\\', 'u', digits[unit>>12], digits[unit>>8&0xf], digits[unit>>4&0xf], digits[unit&0xf])
}
