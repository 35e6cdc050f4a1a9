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
	var buf [decimalMaxDigits]byte
	switch n := decimalNumber(buf[:], b); {
	case n.NaN:
		return e.nonFinite(dst, decimalWrapper, math.NaN())
	case n.Infinite:
		return e.nonFinite(dst, decimalWrapper, math.Inf(n.rank()))
	case e.mode == keyMode:
		return appendExactDecimal(dst, n)
	case e.mode == Plain:
		return appendDecimal(dst, n)
	default:
		return append(appendDecimal(append(dst, decimalWrapper...), n), `"}`...)
	}
}

// decimalNumber is NumberOf for a decimal128. As the standard requires, a coefficient that is too large is read as zero.
func decimalNumber(buf, b []byte) Number {
	low, high := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
	n := Number{Negative: high&decimalSign != 0, Infinite: high&decimalNaN == decimalInfinity, NaN: high&decimalNaN == decimalNaN}
	if n.Infinite || n.NaN {
		return n
	}
	if high&decimalOverflow == decimalOverflow {
		n.Exponent = int(high>>(decimalExponentShift-2)&decimalExponentMask) - decimalExponentBias
		return n
	}
	n.Exponent = int(high>>decimalExponentShift&decimalExponentMask) - decimalExponentBias
	switch upper, lower := bits.Div64(high&(1<<decimalExponentShift-1), low, 1e19); {
	case upper == 0 && lower > 0:
		n.Digits = strconv.AppendUint(buf[:0], lower, 10)
	case upper > 0 && upper < 1e15:
		n.Digits = strconv.AppendUint(buf[:0], upper, 10)
		for place := uint64(1e18); place > 0; place /= 10 {
			n.Digits = append(n.Digits, byte('0'+lower/place%10))
		}
	}
	return n
}

// appendDecimal formats a decimal as the BSON specification does. The text keeps trailing zeros, and is a valid JSON
// number.
func appendDecimal(dst []byte, n Number) []byte {
	if n.Negative {
		dst = append(dst, '-')
	}
	if len(n.Digits) == 0 {
		n.Digits = []byte{'0'}
	}
	adjusted := n.Exponent + len(n.Digits) - 1
	if n.Exponent <= 0 && adjusted >= -6 {
		return appendPositional(dst, n.Digits, n.Exponent)
	}
	dst = append(appendPositional(dst, n.Digits, 1-len(n.Digits)), 'E')
	if adjusted >= 0 {
		dst = append(dst, '+')
	}
	return strconv.AppendInt(dst, int64(adjusted), 10)
}

// appendExactDecimal formats a decimal for a key, with the same text as an equal integer or double.
func appendExactDecimal(dst []byte, n Number) []byte {
	if len(n.Digits) == 0 {
		return append(dst, '0')
	}
	if n.Negative {
		dst = append(dst, '-')
	}
	significant := bytes.TrimRight(n.Digits, "0")
	return appendPositional(dst, significant, n.Exponent+len(n.Digits)-len(significant))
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
