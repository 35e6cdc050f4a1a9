package bsonjson

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// AppendJavaDouble appends f as Double.toString does in Java 19 and later. Earlier versions print a few values with
// more digits than they need.
func AppendJavaDouble(dst []byte, f float64) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, notANumber...)
	case math.IsInf(f, 1):
		return append(dst, infinity...)
	case math.IsInf(f, -1):
		return append(dst, negativeInfinity...)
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
		if n == len(s) {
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

var shortEscapes = [utf8.RuneSelf]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

// allVerbatimForJava is like allVerbatim, but also rejects DEL, the only ASCII byte whose high bit is set by adding
// one.
func allVerbatimForJava(word uint64) bool {
	return allVerbatim(word) && (word+0x0101010101010101)&0x8080808080808080 == 0
}

func appendUnit(dst []byte, unit rune, digits string) []byte {
	return append(dst, '\\', 'u', digits[unit>>12], digits[unit>>8&0xf], digits[unit>>4&0xf], digits[unit&0xf])
}
