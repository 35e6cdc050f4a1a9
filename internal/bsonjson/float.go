package bsonjson

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
)

const (
	doubleWrapper  = `{"$numberDouble":"`
	decimalWrapper = `{"$numberDecimal":"`
)

func (e *encoder) double(dst []byte, f float64) []byte {
	switch {
	case !isFinite(f):
		return e.nonFinite(dst, doubleWrapper, f)
	case e.mode == keyMode:
		return appendExactDouble(dst, f)
	case e.mode == Plain:
		return strconv.AppendFloat(dst, f, notation(f), -1, 64)
	case e.mode == Relaxed:
		return appendDoubleWithPoint(dst, f, notation(f))
	default:
		return append(appendDoubleWithPoint(append(dst, doubleWrapper...), f, 'G'), `"}`...)
	}
}

func isFinite(f float64) bool { return math.Abs(f) <= math.MaxFloat64 }

func appendNonFinite(dst []byte, f float64) []byte {
	switch {
	case f > 0:
		return append(dst, "Infinity"...)
	case f < 0:
		return append(dst, "-Infinity"...)
	}
	return append(dst, "NaN"...)
}

func (e *encoder) nonFinite(dst []byte, wrapper string, f float64) []byte {
	switch e.mode {
	case Plain:
		return append(appendNonFinite(append(dst, '"'), f), '"')
	case keyMode:
		wrapper = doubleWrapper // NaN and the infinities are also equal across the numeric types
	}
	return append(appendNonFinite(append(dst, wrapper...), f), `"}`...)
}

// notation chooses exponent notation for the same values as JavaScript does.
func notation(f float64) byte {
	if abs := math.Abs(f); abs != 0 && (abs < 1e-6 || abs >= 1e21) {
		return 'E'
	}
	return 'f'
}

// appendDoubleWithPoint adds ".0" to a whole number, so that a reader of Extended JSON can tell it from an integer.
func appendDoubleWithPoint(dst []byte, f float64, format byte) []byte {
	start := len(dst)
	dst = strconv.AppendFloat(dst, f, format, -1, 64)
	if !bytes.ContainsAny(dst[start:], ".E") {
		dst = append(dst, ".0"...)
	}
	return dst
}

// appendExactDouble appends every digit of a finite f. The shortest form would be wrong in a key, because MongoDB
// considers the double 0.1 and the decimal 0.1 different.
func appendExactDouble(dst []byte, f float64) []byte {
	const mantissaBits = 53
	if f == math.Trunc(f) && math.Abs(f) < 1<<63 {
		return strconv.AppendInt(dst, int64(f), 10)
	}
	// An odd multiple of 2^-n has exactly n decimal places.
	fraction, exponent := math.Frexp(math.Abs(f))
	places := mantissaBits - exponent - bits.TrailingZeros64(uint64(fraction*(1<<mantissaBits)))
	return strconv.AppendFloat(dst, f, 'f', max(places, 0), 64)
}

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
		return e.nonFinite(dst, decimalWrapper, math.NaN())
	case high&decimalNaN == decimalInfinity && negative:
		return e.nonFinite(dst, decimalWrapper, math.Inf(-1))
	case high&decimalNaN == decimalInfinity:
		return e.nonFinite(dst, decimalWrapper, math.Inf(1))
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
