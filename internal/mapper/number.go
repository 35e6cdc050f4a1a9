package mapper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	// Postgres's limits for numeric, in digits before and after the point.
	maxNumericWhole, maxNumericScale = 131072, 16383

	// The signs of a numeric.
	numericNegative, numericNaN, numericInfinity, numericMinusInfinity = 0x4000, 0xc000, 0xd000, 0xf000

	maxInt64Digits = 19
	maxExponent    = 1 << 28 // beyond every limit, and far from overflow
)

var (
	errNoNumber       = errors.New("it is not a number")
	errSpelling       = errors.New("it is not a number as JSON spells one, without spaces, separators, a plus or leading zeros")
	errFraction error = roundable{errors.New("it is not a whole number")}
	errNaN            = errors.New("it is not a whole number")
	errRange          = errors.New("it is out of range")
	errRounded  error = roundable{errors.New("it would be rounded")}
)

func (w *writer) integer(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := wholeNumber(w.digits[:], v, w.round)
	if err == nil && n != int64(int32(n)) {
		err = errRange
	}
	return binary.BigEndian.AppendUint32(dst, uint32(n)), err
}

func (w *writer) bigint(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := wholeNumber(w.digits[:], v, w.round)
	return binary.BigEndian.AppendUint64(dst, uint64(n)), err
}

// wholeNumber rounds a half away from zero, if it may round.
func wholeNumber(buf []byte, v bson.RawValue, round bool) (int64, error) {
	switch v.Type {
	case bson.TypeInt32:
		return int64(int32(binary.LittleEndian.Uint32(v.Value))), nil
	case bson.TypeInt64:
		return int64(binary.LittleEndian.Uint64(v.Value)), nil
	case bson.TypeDouble:
		switch f := v.Double(); {
		case math.IsNaN(f):
			return 0, errNaN
		case f != math.Trunc(f) && !round:
			return 0, errFraction
		case f < -1<<63 || f >= 1<<63:
			return 0, errRange
		default:
			return int64(math.Round(f)), nil
		}
	}
	n, err := numberOf(buf, v)
	digits, whole := bytes.TrimRight(n.Digits, "0"), len(n.Digits)+n.Exponent
	switch {
	case err != nil:
		return 0, err
	case n.NaN:
		return 0, errNaN
	case len(digits) > max(whole, 0) && !round:
		return 0, errFraction
	case n.Infinite || len(digits) > 0 && whole > maxInt64Digits:
		return 0, errRange
	case len(digits) == 0:
		return 0, nil
	}
	var size uint64
	for i := range whole {
		size = size*10 + uint64(digitAt(digits, i))
	}
	if digitAt(digits, whole) >= 5 {
		size++
	}
	switch {
	case n.Negative && size <= 1<<63:
		return int64(-size), nil
	case size < 1<<63:
		return int64(size), nil
	}
	return 0, errRange
}

// digitAt has zeros on both sides of the digits.
func digitAt(digits []byte, i int) uint16 {
	if i < 0 || i >= len(digits) {
		return 0
	}
	return uint16(digits[i] - '0')
}

func (w *writer) double(dst []byte, v bson.RawValue) ([]byte, error) {
	var f float64
	var err error
	switch v.Type {
	case bson.TypeDouble:
		f = v.Double()
	case bson.TypeInt32, bson.TypeInt64:
		n := v.AsInt64()
		f = float64(n)
		if !w.round && (f >= 1<<63 || int64(f) != n) {
			err = errRounded
		}
	default:
		var n bsonjson.Number
		n, err = numberOf(w.digits[:], v)
		if err == nil {
			f, err = nearestDouble(n, w.round)
		}
	}
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)), err
}

// nearestDouble refuses a number unless it may round, or the double reads back as the number, by its shortest digits
// or by all.
func nearestDouble(n bsonjson.Number, round bool) (f float64, err error) {
	var buf [32]byte
	switch {
	case n.NaN:
		return math.NaN(), nil
	case n.Infinite:
		f = math.Inf(1)
	case len(n.Digits) > 0:
		text := strconv.AppendInt(append(append(buf[:0], n.Digits...), 'e'), int64(n.Exponent), 10)
		f, err = strconv.ParseFloat(string(text), 64)
		if err != nil {
			return 0, errRange
		}
	}
	if n.Negative {
		f = -f
	}
	if !round && n.Compare(bsonjson.DoubleNumber(buf[:], f, bsonjson.Shortest)) != 0 && n.Compare(bsonjson.DoubleNumber(nil, f, bsonjson.Exact)) != 0 {
		return 0, errRounded
	}
	return f, nil
}

// numeric writes the count of base-10,000 digits, the power of the first, the sign, the number of
// decimals shown, and the digits.
func (w *writer) numeric(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := numberOf(w.digits[:], v)
	if err != nil {
		return nil, err
	}
	digits, whole, scale := bytes.TrimRight(n.Digits, "0"), len(n.Digits)+n.Exponent, max(-n.Exponent, 0)
	var count, weight, sign, first int
	switch {
	case n.NaN:
		sign = numericNaN
	case n.Infinite && n.Negative:
		sign = numericMinusInfinity
	case n.Infinite:
		sign = numericInfinity
	case scale > maxNumericScale || len(digits) > 0 && whole > maxNumericWhole:
		return nil, errRange
	case len(digits) > 0:
		weight = (whole - 1) >> 2
		first = whole - 4*(weight+1) // the first group is padded with zeros
		count = (len(digits) - first + 3) / 4
		if n.Negative {
			sign = numericNegative
		}
	}
	for _, word := range [...]int{count, weight, sign, scale} {
		dst = binary.BigEndian.AppendUint16(dst, uint16(word))
	}
	for i := first; i < len(digits); i += 4 {
		dst = binary.BigEndian.AppendUint16(dst, 1000*digitAt(digits, i)+100*digitAt(digits, i+1)+10*digitAt(digits, i+2)+digitAt(digits, i+3))
	}
	return dst, nil
}

// numberOf reads a number, or a string that spells one. A double has its shortest digits.
func numberOf(buf []byte, v bson.RawValue) (bsonjson.Number, error) {
	if isString(v) {
		return parseNumber(buf, bsonjson.StringBytes(v))
	}
	n, ok := bsonjson.NumberOf(buf, v, bsonjson.Shortest)
	if !ok {
		return n, errNoNumber
	}
	return n, nil
}

// parseNumber takes JSON's grammar, which keeps "007" and "+4912345" from losing what they are.
func parseNumber(buf, text []byte) (n bsonjson.Number, err error) {
	s := scanner{rest: text}
	n.Negative = s.take("-") != 0
	n.NaN, n.Infinite = string(text) == "NaN", string(s.rest) == "Infinity"
	if n.NaN || n.Infinite {
		return n, nil
	}
	whole := s.digits()
	var fraction []byte
	if s.take(".") != 0 {
		fraction = s.digits()
	}
	if s.take("eE") != 0 {
		sign := s.take("+-")
		for _, c := range s.digits() {
			n.Exponent = min(n.Exponent*10+int(c-'0'), maxExponent)
		}
		if sign == '-' {
			n.Exponent = -n.Exponent
		}
	}
	if !s.done() || len(whole) > 1 && whole[0] == '0' {
		return n, errSpelling
	}
	n.Digits = bytes.TrimLeft(append(append(buf[:0], whole...), fraction...), "0")
	n.Exponent -= len(fraction)
	return n, nil
}
