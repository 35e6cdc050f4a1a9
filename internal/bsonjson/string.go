package bsonjson

import (
	"encoding/binary"
	"unicode/utf8"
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
		dst = e.escapeByte(append(dst, s[copied:i]...), c)
		i++
		copied = i
	}
	return append(dst, s[copied:]...)
}

// escapeByte appends an ASCII byte that is not verbatim, or one byte of
// invalid UTF-8.
func (e *encoder) escapeByte(dst []byte, c byte) []byte {
	switch c {
	case '"', '\\':
		return append(dst, '\\', c)
	case '\n':
		return append(dst, `\n`...)
	case '\r':
		return append(dst, `\r`...)
	case '\t':
		return append(dst, `\t`...)
	}
	invalid := c >= utf8.RuneSelf
	switch {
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
