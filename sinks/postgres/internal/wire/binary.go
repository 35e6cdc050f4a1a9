package wire

import (
	"encoding/binary"
	"strconv"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
)

// These are sizes in Postgres's binary format. A field is a length, which is -1 for NULL, and then the value. A row of a
// binary COPY is a count and then that many fields. An array is a header and then a field for each element.
const (
	LengthBytes      = 4
	CountBytes       = 2
	ArrayHeaderBytes = 20 // for one dimension
	arrayLengthAt    = 12 // after the number of dimensions, the flags and the element type
)

// MaxParamBytes is the size at which a writer sends the rows that it has gathered. They are held in memory three times
// on their way to the server.
const MaxParamBytes = 4 << 20

// Array builds a parameter that is a one-dimensional array.
type Array struct {
	oid   uint32
	data  []byte
	count int
}

// NewArray returns an empty array with room for that many bytes of fields.
func NewArray(arrayOID, elementOID uint32, room int) *Array {
	a := &Array{oid: arrayOID, data: make([]byte, 0, ArrayHeaderBytes+room)}
	for _, word := range [...]uint32{1, 0, elementOID, 0, 1} {
		a.data = binary.BigEndian.AppendUint32(a.data, word)
	}
	return a
}

// NewTextArray returns an empty text[].
func NewTextArray() *Array { return NewArray(pgtype.TextArrayOID, pgtype.TextOID, 0) }

// NewByteaArray returns an empty bytea[].
func NewByteaArray() *Array { return NewArray(pgtype.ByteaArrayOID, pgtype.ByteaOID, 0) }

// NewBigintArray returns an empty bigint[].
func NewBigintArray() *Array { return NewArray(pgtype.Int8ArrayOID, pgtype.Int8OID, 0) }

// Len returns the number of elements.
func (a *Array) Len() int { return a.count }

// Full reports whether the array has reached MaxParamBytes.
func (a *Array) Full() bool { return len(a.data) >= MaxParamBytes }

// AddField adds an element that is already encoded as a field.
func (a *Array) AddField(field []byte) {
	a.data = append(a.data, field...)
	a.count++
}

// AddText adds an element to a text[] or a bytea[].
func (a *Array) AddText(text string) {
	a.data = append(binary.BigEndian.AppendUint32(a.data, uint32(len(text))), text...)
	a.count++
}

// AddBytes adds an element to a text[] or a bytea[].
func (a *Array) AddBytes(value []byte) {
	a.data = append(binary.BigEndian.AppendUint32(a.data, uint32(len(value))), value...)
	a.count++
}

// AddBigint adds an element to a bigint[].
func (a *Array) AddBigint(n int64) {
	a.data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(a.data, 8), uint64(n))
	a.count++
}

// Param returns the array as a parameter.
func (a *Array) Param() Param {
	binary.BigEndian.PutUint32(a.data[arrayLengthAt:], uint32(a.count))
	return Param{oid: a.oid, value: a.data}
}

// Texts returns a parameter of the type text[].
func Texts(values []string) Param { return arrayOf(NewTextArray(), values, (*Array).AddText) }

// Bigints returns a parameter of the type bigint[].
func Bigints(values []int64) Param { return arrayOf(NewBigintArray(), values, (*Array).AddBigint) }

func arrayOf[T any](a *Array, values []T, add func(*Array, T)) Param {
	for _, value := range values {
		add(a, value)
	}
	return a.Param()
}

// CutField returns the first field, with its length, and what follows it.
func CutField(data []byte) (field, rest []byte) {
	end := LengthBytes + max(int(int32(binary.BigEndian.Uint32(data))), 0)
	return data[:end], data[end:]
}

// IsNull reports whether a field is NULL.
func IsNull(field []byte) bool { return int32(binary.BigEndian.Uint32(field)) < 0 }

// CutRow returns the first row of a binary COPY's data, and what follows it.
func CutRow(data []byte) (row, rest []byte) {
	rest = data[CountBytes:]
	for range binary.BigEndian.Uint16(data) {
		_, rest = CutField(rest)
	}
	return data[:len(data)-len(rest)], rest
}

// FieldText returns a field that holds text, an integer or a UUID as Postgres would print it.
func FieldText(oid uint32, field []byte) string {
	switch value := field[LengthBytes:]; oid {
	case pgtype.Int4OID:
		return strconv.Itoa(int(int32(binary.BigEndian.Uint32(value))))
	case pgtype.Int8OID:
		return strconv.FormatInt(int64(binary.BigEndian.Uint64(value)), 10)
	case pgtype.UUIDOID:
		return uuid.UUID(value).String()
	default:
		return string(value)
	}
}
