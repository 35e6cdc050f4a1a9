package bsonjson

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Number is a number of any BSON type in decimal form. Its value is Digits times ten to the power of Exponent.
type Number struct {
	Digits                  []byte // without leading zeros, so zero has none
	Exponent                int
	Negative, Infinite, NaN bool
}

// These are the precisions at which a double can be converted to a Number.
const (
	Shortest = 0   // the fewest digits that parse back to the same double
	Exact    = 767 // enough for every digit of any double
)

// NumberOf converts a well-formed value to a Number, or returns false if it is not a number. It stores the digits in
// buf if they fit, and rounds a double to precision digits.
func NumberOf(buf []byte, v bson.RawValue, precision int) (Number, bool) {
	switch v.Type {
	case bson.TypeInt32, bson.TypeInt64:
		n := v.AsInt64()
		return Number{Digits: bytes.TrimLeft(strconv.AppendInt(buf[:0], n, 10), "-0"), Negative: n < 0}, true
	case bson.TypeDouble:
		return FloatNumber(buf, math.Float64frombits(binary.LittleEndian.Uint64(v.Value)), precision, 64), true
	case bson.TypeDecimal128:
		return decimalNumber(buf, v.Value), true
	}
	return Number{}, false
}

// FloatNumber is NumberOf for a floating-point number of 32 or 64 bits.
func FloatNumber(buf []byte, f float64, precision, bits int) Number {
	n := Number{Negative: math.Signbit(f), Infinite: math.IsInf(f, 0), NaN: math.IsNaN(f)}
	if f == 0 || n.Infinite || n.NaN {
		return n
	}
	text := strconv.AppendFloat(buf[:0], math.Abs(f), 'e', precision-1, bits) // d.ddde±dd, or de±dd
	e := bytes.IndexByte(text, 'e')
	exponent, _ := strconv.Atoi(string(text[e+1:])) // AppendFloat has written it
	n.Digits = text[:e]
	if e > 1 {
		text[1] = text[0]
		n.Digits = text[1:e]
	}
	n.Exponent = exponent - len(n.Digits) + 1
	return n
}

// Compare orders numbers by value. As in MongoDB, NaN equals itself and is below all others.
func (n Number) Compare(o Number) int {
	rank := n.rank()
	if other := o.rank(); rank != other || rank != 1 && rank != -1 {
		return cmp.Compare(rank, other)
	}
	if order := cmp.Compare(len(n.Digits)+n.Exponent, len(o.Digits)+o.Exponent); order != 0 {
		return rank * order
	}
	return rank * bytes.Compare(bytes.TrimRight(n.Digits, "0"), bytes.TrimRight(o.Digits, "0"))
}

// rank is -3 for NaN, ±2 for the infinities, and otherwise the sign.
func (n Number) rank() int {
	rank := 1
	switch {
	case n.NaN:
		return -3
	case n.Infinite:
		rank = 2
	case len(n.Digits) == 0:
		return 0
	}
	if n.Negative {
		return -rank
	}
	return rank
}

// CountDigits returns the number of decimal digits at the start of s.
func CountDigits(s []byte) int {
	for i, c := range s {
		if c < '0' || c > '9' {
			return i
		}
	}
	return len(s)
}
