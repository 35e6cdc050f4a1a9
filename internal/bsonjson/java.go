package bsonjson

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Java writes JSON exactly as MongoDB's Java driver does, up to version 5.6. Kafka chooses a partition by hashing the
// key's text, so to take over from a connector that uses that driver, every byte must match.
type Java struct {
	// Strict selects the driver's legacy mode, in which NaN and the infinities are bare words, which is not valid JSON.
	// Otherwise the mode is relaxed.
	Strict bool
	// Spaced puts a space after each comma. A colon always has one.
	Spaced bool
}

// Append appends v to dst. After an error, it returns dst unchanged.
func (j Java) Append(dst []byte, v bson.RawValue) ([]byte, error) {
	if err := checkValue(v.Type, v.Value); err != nil {
		return dst, err
	}
	out, err := j.value(dst, v.Type, v.Value, 0)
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

func (j Java) elements(dst, doc []byte, opener, closer byte, depth int) ([]byte, error) {
	if depth >= MaxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, opener)
	start := len(dst)
	err := Walk(doc, func(name []byte, v bson.RawValue) (err error) {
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
	switch t {
	case bson.TypeString:
		return appendJavaString(dst, contents(b))
	case bson.TypeInt32:
		return strconv.AppendInt(dst, int64(int32(binary.LittleEndian.Uint32(b))), 10)
	case bson.TypeInt64:
		if j.Strict {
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
		split := len(b) - objectIDSize
		dst = appendJavaString(append(dst, `{"$ref": `...), contents(b[:split]))
		return append(j.scalar(j.next(dst, `"$id": `), bson.TypeObjectID, b[split:]), '}')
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
	if !j.Strict && (math.IsNaN(f) || math.IsInf(f, 0)) {
		return append(AppendJavaDouble(append(dst, `{"$numberDouble": "`...), f), `"}`...)
	}
	return AppendJavaDouble(dst, f)
}

func (j Java) date(dst []byte, ms int64) []byte {
	switch {
	case j.Strict:
		return strconv.AppendInt(dst, ms, 10)
	case ms < 0 || ms >= year10000:
		return appendJavaLong(dst, ms)
	}
	dst = appendSeconds(append(dst, '"'), ms)
	if ms%1000 != 0 {
		for dst = appendMillis(dst, ms); dst[len(dst)-1] == '0'; {
			dst = dst[:len(dst)-1]
		}
	}
	return append(dst, `Z"`...)
}

func (j Java) binary(dst, b []byte) []byte {
	opening, label, closing := `{"$binary": {"base64": "`, `"subType": "`, `"}}`
	if j.Strict {
		opening, label, closing = `{"$binary": "`, `"$type": "`, `"}`
	}
	dst = append(base64.StdEncoding.AppendEncode(append(dst, opening...), BinaryData(b)), '"')
	subtype := b[lengthSize]
	return append(append(j.next(dst, label), upperHex[subtype>>4], upperHex[subtype&0xf]), closing...)
}

func (j Java) regex(dst, b []byte) []byte {
	opening, label, closing := `{"$regularExpression": {"pattern": `, `"options": `, `}}`
	if j.Strict {
		opening, label, closing = `{"$regex": `, `"$options": `, `}`
	}
	end := slices.Index(b, 0)
	options := b[end+1 : len(b)-1]
	if !slices.IsSorted(options) {
		options = slices.Sorted(slices.Values(options))
	}
	dst = appendJavaString(append(dst, opening...), b[:end])
	return append(appendJavaString(j.next(dst, label), options), closing...)
}
