package bsonjson

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
)

// These constants describe the upper 64 bits of an IEEE 754 decimal128.
const (
	decimalSign     = 1 << 63
	decimalNaN      = 0x1f << 58
	decimalInfinity = 0x1e << 58
	decimalOverflow = 3 << 61 // a coefficient above 2^113, with the exponent two bits lower

	decimalExponentShift = 49
	decimalExponentMask  = 1<<14 - 1
	decimalExponentBias  = 6176
	decimalMaxDigits     = 34
)

func (e *encoder) decimal(dst, b []byte) []byte {
	low, high := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
	negative := high&decimalSign != 0
	switch {
	case high&decimalNaN == decimalNaN:
		return e.nonFinite(dst, decimalWrapper, notANumber)
	case high&decimalNaN == decimalInfinity && negative:
		return e.nonFinite(dst, decimalWrapper, negativeInfinity)
	case high&decimalNaN == decimalInfinity:
		return e.nonFinite(dst, decimalWrapper, infinity)
	}

	var buf [decimalMaxDigits]byte
	digits, exponent := unpackDecimal(&buf, high, low)
	switch e.mode {
	case keyMode:
		return appendExactDecimal(dst, negative, digits, exponent)
	case Plain:
		return appendDecimal(dst, negative, digits, exponent)
	default:
		return append(appendDecimal(append(dst, decimalWrapper...), negative, digits, exponent), `"}`...)
	}
}

// unpackDecimal returns the coefficient's digits and the power of ten that they are multiplied by. As the standard
// requires, a coefficient that is too large is read as zero.
func unpackDecimal(buf *[decimalMaxDigits]byte, high, low uint64) (digits []byte, exponent int) {
	if high&decimalOverflow == decimalOverflow {
		return append(buf[:0], '0'), int(high>>(decimalExponentShift-2)&decimalExponentMask) - decimalExponentBias
	}
	exponent = int(high>>decimalExponentShift&decimalExponentMask) - decimalExponentBias
	upper, lower := bits.Div64(high&(1<<decimalExponentShift-1), low, 1e19)
	switch {
	case upper == 0:
		return strconv.AppendUint(buf[:0], lower, 10), exponent
	case upper >= 1e15:
		return append(buf[:0], '0'), exponent
	}
	digits = strconv.AppendUint(buf[:0], upper, 10)
	for place := uint64(1e18); place > 0; place /= 10 {
		digits = append(digits, byte('0'+lower/place%10))
	}
	return digits, exponent
}

// appendDecimal formats a decimal as the BSON specification does. The text keeps trailing zeros, and is a valid JSON
// number.
func appendDecimal(dst []byte, negative bool, digits []byte, exponent int) []byte {
	if negative {
		dst = append(dst, '-')
	}
	adjusted := exponent + len(digits) - 1
	if exponent <= 0 && adjusted >= -6 {
		return appendPositional(dst, digits, exponent)
	}
	dst = append(appendPositional(dst, digits, 1-len(digits)), 'E')
	if adjusted >= 0 {
		dst = append(dst, '+')
	}
	return strconv.AppendInt(dst, int64(adjusted), 10)
}

// appendExactDecimal formats a decimal for a key, with the same text as an equal integer or double.
func appendExactDecimal(dst []byte, negative bool, digits []byte, exponent int) []byte {
	significant := bytes.TrimRight(digits, "0")
	if len(significant) == 0 {
		return append(dst, '0')
	}
	if negative {
		dst = append(dst, '-')
	}
	return appendPositional(dst, significant, exponent+len(digits)-len(significant))
}

func appendPositional(dst, digits []byte, exponent int) []byte {
	switch point := len(digits) + exponent; {
	case exponent >= 0:
		return appendZeros(append(dst, digits...), exponent)
	case point > 0:
		return append(append(append(dst, digits[:point]...), '.'), digits[point:]...)
	default:
		return append(appendZeros(append(dst, "0."...), -point), digits...)
	}
}

func appendZeros(dst []byte, n int) []byte {
	for range n {
		dst = append(dst, '0')
	}
	return dst
}
