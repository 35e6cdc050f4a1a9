package bsonjson

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const uuidSize = 16

// UUIDOrder is the order in which a driver stored a UUID's bytes as binary subtype 3.
type UUIDOrder uint8

// With UnknownOrder, subtype 3 is not read as a UUID.
const (
	UnknownOrder UUIDOrder = iota
	JavaOrder
	CSharpOrder
	PythonOrder
)

// IsUUID reports whether a well-formed value is a UUID. The legacy subtype 3 does not count, because its byte order
// depends on the driver that wrote it.
func IsUUID(v bson.RawValue) bool { return hasUUID(v, bson.TypeBinaryUUID) }

// IsLegacyUUID reports whether a well-formed value is 16 bytes of binary subtype 3.
func IsLegacyUUID(v bson.RawValue) bool { return hasUUID(v, bson.TypeBinaryUUIDOld) }

func hasUUID(v bson.RawValue, subtype byte) bool {
	return v.Type == bson.TypeBinary && v.Value[lengthSize] == subtype && len(BinaryData(v.Value)) == uuidSize
}

// UUID returns the UUID that a well-formed value holds, in the standard byte order. It returns false unless the value
// has subtype 4, or has subtype 3 and the order is known.
func (o UUIDOrder) UUID(v bson.RawValue) (id [uuidSize]byte, ok bool) {
	if IsUUID(v) {
		return [uuidSize]byte(BinaryData(v.Value)), true
	}
	if o == UnknownOrder || !IsLegacyUUID(v) {
		return id, false
	}
	return o.reorder([uuidSize]byte(BinaryData(v.Value))), true
}

// Indexes returns, for each byte that subtype 3 stores, its index in the UUID. It returns nil for UnknownOrder.
func (o UUIDOrder) Indexes() []byte {
	if o == UnknownOrder {
		return nil
	}
	indexes := o.reorder([uuidSize]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
	return indexes[:]
}

// reorder turns the stored bytes into the UUID's, or the UUID's into the stored ones.
func (o UUIDOrder) reorder(id [uuidSize]byte) [uuidSize]byte {
	switch o {
	case JavaOrder: // It wrote each half as a little-endian number.
		slices.Reverse(id[:8])
		slices.Reverse(id[8:])
	case CSharpOrder: // It wrote the first three groups as little-endian numbers.
		slices.Reverse(id[:4])
		slices.Reverse(id[4:6])
		slices.Reverse(id[6:8])
	}
	return id
}
