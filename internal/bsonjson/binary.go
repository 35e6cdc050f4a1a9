package bsonjson

import (
	"encoding/base64"
	"encoding/hex"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const uuidSize = 16

func (e *encoder) binary(dst []byte, subtype byte, data []byte) []byte {
	// The old binary subtype repeats its length inside the data. A key keeps those bytes, because MongoDB compares
	// them, and also stores values in which that length is wrong.
	if subtype == bson.TypeBinaryBinaryOld && e.mode != keyMode && prefixedSize(data, lengthSize) == len(data) {
		data = data[lengthSize:]
	}
	switch {
	case e.mode != Plain:
		dst = base64.StdEncoding.AppendEncode(append(dst, `{"$binary":{"base64":"`...), data)
		dst = append(dst, `","subType":"`...)
		return append(dst, hexDigits[subtype>>4], hexDigits[subtype&0xf], '"', '}', '}')
	case subtype == bson.TypeBinaryUUID && len(data) == uuidSize:
		return appendUUID(dst, data)
	default:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
	}
}

func appendUUID(dst, id []byte) []byte {
	dst = hex.AppendEncode(append(dst, '"'), id[:4])
	dst = hex.AppendEncode(append(dst, '-'), id[4:6])
	dst = hex.AppendEncode(append(dst, '-'), id[6:8])
	dst = hex.AppendEncode(append(dst, '-'), id[8:10])
	dst = hex.AppendEncode(append(dst, '-'), id[10:])
	return append(dst, '"')
}

// BinaryData returns the data of a well-formed binary value, without the second length that the old subtype has.
func BinaryData(value []byte) []byte {
	data := value[lengthSize+1:]
	if value[lengthSize] == bson.TypeBinaryBinaryOld && prefixedSize(data, lengthSize) == len(data) {
		return data[lengthSize:]
	}
	return data
}
