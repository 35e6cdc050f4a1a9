package bsonjson

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
)

const (
	notANumber       = "NaN"
	infinity         = "Infinity"
	negativeInfinity = "-Infinity"

	doubleWrapper  = `{"$numberDouble":"`
	decimalWrapper = `{"$numberDecimal":"`
)

func (e *encoder) double(dst []byte, f float64) []byte {
	switch {
	case math.IsNaN(f):
		return e.nonFinite(dst, doubleWrapper, notANumber)
	case math.IsInf(f, 1):
		return e.nonFinite(dst, doubleWrapper, infinity)
	case math.IsInf(f, -1):
		return e.nonFinite(dst, doubleWrapper, negativeInfinity)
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

func (e *encoder) nonFinite(dst []byte, wrapper, word string) []byte {
	switch e.mode {
	case Plain:
		return append(append(append(dst, '"'), word...), '"')
	case keyMode:
		wrapper = doubleWrapper // NaN and the infinities are also equal across the numeric types
	}
	return append(append(append(dst, wrapper...), word...), `"}`...)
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
