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
	// These are Postgres's limits for numeric, in digits before and after the decimal point.
	maxNumericWhole, maxNumericScale = 131072, 16383

	// These are the values of the sign field in numeric's binary format.
	numericNegative, numericNaN, numericInfinity, numericMinusInfinity = 0x4000, 0xc000, 0xd000, 0xf000

	maxInt64Digits = 19
	maxExponent    = 1 << 28 // larger than any valid exponent, and far from overflowing an int
)

var (
	errNotNumber          = errors.New("it is not a number")
	errNumberSyntax       = errors.New("it is not a number in JSON's syntax, which has no spaces, separators, plus sign or leading zeros")
	errFraction     error = roundableError{errors.New("it is not a whole number")}
	errNaN                = errors.New("it is not a whole number")
	errRange              = errors.New("it is out of range")
	errRounded      error = roundableError{errors.New("it would be rounded")}
)

func (w *rowWriter) smallint(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := wholeNumber(w.digits[:], v, w.conversion.round)
	if err == nil && n != int64(int16(n)) {
		err = errRange
	}
	return binary.BigEndian.AppendUint16(dst, uint16(n)), err
}

func (w *rowWriter) integer(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := wholeNumber(w.digits[:], v, w.conversion.round)
	if err == nil && n != int64(int32(n)) {
		err = errRange
	}
	return binary.BigEndian.AppendUint32(dst, uint32(n)), err
}

func (w *rowWriter) bigint(dst []byte, v bson.RawValue) ([]byte, error) {
	n, err := wholeNumber(w.digits[:], v, w.conversion.round)
	return binary.BigEndian.AppendUint64(dst, uint64(n)), err
}

// wholeNumber converts v to an int64, with buf as scratch space. If round is set, it rounds halves away from zero.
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
	var magnitude uint64
	for i := range whole {
		magnitude = magnitude*10 + uint64(digitAt(digits, i))
	}
	if digitAt(digits, whole) >= 5 {
		magnitude++
	}
	switch {
	case n.Negative && magnitude <= 1<<63:
		return int64(-magnitude), nil
	case magnitude < 1<<63:
		return int64(magnitude), nil
	}
	return 0, errRange
}

// digitAt returns the value of digits[i], or 0 if i is out of range.
func digitAt(digits []byte, i int) uint16 {
	if i < 0 || i >= len(digits) {
		return 0
	}
	return uint16(digits[i] - '0')
}

func (w *rowWriter) double(dst []byte, v bson.RawValue) ([]byte, error) {
	var f float64
	var err error
	switch v.Type {
	case bson.TypeDouble:
		f = v.Double()
	case bson.TypeInt32, bson.TypeInt64:
		n := v.AsInt64()
		f = float64(n)
		if !w.conversion.round && (f >= 1<<63 || int64(f) != n) {
			err = errRounded
		}
	default:
		var n bsonjson.Number
		n, err = numberOf(w.digits[:], v)
		if err == nil {
			f, err = nearestFloat(n, 64, w.conversion.round)
		}
	}
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)), err
}

func (w *rowWriter) real(dst []byte, v bson.RawValue) ([]byte, error) {
	if double, ok := v.DoubleOK(); ok && math.Abs(double) <= math.MaxFloat32 {
		if single := float32(double); w.conversion.round || float64(single) == double {
			return binary.BigEndian.AppendUint32(dst, math.Float32bits(single)), nil
		}
	}
	n, err := numberOf(w.digits[:], v)
	if err != nil {
		return nil, err
	}
	f, err := nearestFloat(n, 32, w.conversion.round)
	return binary.BigEndian.AppendUint32(dst, math.Float32bits(float32(f))), err
}

// nearestFloat returns the floating-point number of 32 or 64 bits that is closest to n. Unless round is set, it is an
// error if n equals neither the shortest nor the exact decimal form of that number.
func nearestFloat(n bsonjson.Number, bits int, round bool) (f float64, err error) {
	var buf [32]byte
	switch {
	case n.NaN:
		return math.NaN(), nil
	case n.Infinite:
		f = math.Inf(1)
	case len(n.Digits) > 0:
		text := strconv.AppendInt(append(append(buf[:0], n.Digits...), 'e'), int64(n.Exponent), 10)
		f, err = strconv.ParseFloat(string(text), bits)
		if err != nil {
			return 0, errRange
		}
	}
	if n.Negative {
		f = -f
	}
	if !round && n.Compare(bsonjson.FloatNumber(buf[:], f, bsonjson.Shortest, bits)) != 0 && n.Compare(bsonjson.FloatNumber(nil, f, bsonjson.Exact, bits)) != 0 {
		return 0, errRounded
	}
	return f, nil
}

// numeric writes Postgres's binary numeric format: the count of base-10,000 digits, the weight of the first one, the
// sign, the display scale, and the digits.
func (w *rowWriter) numeric(dst []byte, v bson.RawValue) ([]byte, error) {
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

// numberOf reads a BSON number, or a string that contains one. A double is read in its shortest decimal form.
func numberOf(buf []byte, v bson.RawValue) (bsonjson.Number, error) {
	if isString(v) {
		return parseNumber(buf, bsonjson.StringBytes(v))
	}
	n, ok := bsonjson.NumberOf(buf, v, bsonjson.Shortest)
	if !ok {
		return n, errNotNumber
	}
	return n, nil
}

// parseNumber accepts only JSON's number syntax, so that strings such as "007" and "+4912345" are not silently changed.
func parseNumber(buf, text []byte) (n bsonjson.Number, err error) {
	s := scanner{rest: text}
	n.Negative = s.accept("-") != 0
	n.NaN, n.Infinite = string(text) == "NaN", string(s.rest) == "Infinity"
	if n.NaN || n.Infinite {
		return n, nil
	}
	whole := s.digits()
	var fraction []byte
	if s.accept(".") != 0 {
		fraction = s.digits()
	}
	if s.accept("eE") != 0 {
		sign := s.accept("+-")
		for _, c := range s.digits() {
			n.Exponent = min(n.Exponent*10+int(c-'0'), maxExponent)
		}
		if sign == '-' {
			n.Exponent = -n.Exponent
		}
	}
	if !s.done() || len(whole) > 1 && whole[0] == '0' {
		return n, errNumberSyntax
	}
	n.Digits = bytes.TrimLeft(append(append(buf[:0], whole...), fraction...), "0")
	n.Exponent -= len(fraction)
	return n, nil
}
