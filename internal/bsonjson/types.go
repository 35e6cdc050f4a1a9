package bsonjson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// year10000 is the start of the year 10000 in Unix milliseconds. Relaxed Extended JSON writes a date as text only if it
// lies between 1970 and then.
const year10000 = 253402300800000

func (e *encoder) date(dst []byte, ms int64) []byte {
	switch {
	case e.mode == Plain:
		dst = appendMillis(appendSeconds(append(dst, '"'), ms), ms)
		return append(dst, `Z"`...)
	case e.mode == Canonical || ms < 0 || ms >= year10000:
		dst = strconv.AppendInt(append(dst, `{"$date":{"$numberLong":"`...), ms, 10)
		return append(dst, `"}}`...)
	default:
		dst = appendSeconds(append(dst, `{"$date":"`...), ms)
		if ms%1000 != 0 {
			dst = appendMillis(dst, ms)
		}
		return append(dst, `Z"}`...)
	}
}

// appendSeconds appends the UTC date and time, down to the second.
func appendSeconds(dst []byte, ms int64) []byte {
	t := time.UnixMilli(ms).UTC()
	year, month, day := t.Date()
	hour, minute, second := t.Clock()
	switch {
	case year < 0:
		dst = appendExpandedYear(append(dst, '-'), -year)
	case year > 9999:
		dst = appendExpandedYear(append(dst, '+'), year)
	default:
		dst = appendTwoDigits(appendTwoDigits(dst, year/100), year%100)
	}
	dst = appendTwoDigits(append(dst, '-'), int(month))
	dst = appendTwoDigits(append(dst, '-'), day)
	dst = appendTwoDigits(append(dst, 'T'), hour)
	dst = appendTwoDigits(append(dst, ':'), minute)
	return appendTwoDigits(append(dst, ':'), second)
}

func appendMillis(dst []byte, ms int64) []byte {
	n := int(ms%1000+1000) % 1000
	return appendTwoDigits(append(dst, '.', byte('0'+n/100)), n%100)
}

func appendTwoDigits(dst []byte, n int) []byte {
	return append(dst, byte('0'+n/10), byte('0'+n%10))
}

// appendExpandedYear pads to six digits. The most distant dates need nine.
func appendExpandedYear(dst []byte, year int) []byte {
	for place := 100000; place > year; place /= 10 {
		dst = append(dst, '0')
	}
	return strconv.AppendInt(dst, int64(year), 10)
}

func (e *encoder) binary(dst, b []byte) []byte {
	subtype, data := b[lengthSize], BinaryData(b)
	if e.mode == keyMode {
		// MongoDB compares the second length of the old subtype too, and stores values in which it is wrong.
		data = b[lengthSize+1:]
	}
	if e.mode != Plain {
		dst = base64.StdEncoding.AppendEncode(append(dst, `{"$binary":{"base64":"`...), data)
		dst = append(dst, `","subType":"`...)
		return append(dst, hexDigits[subtype>>4], hexDigits[subtype&0xf], '"', '}', '}')
	}
	if id, ok := e.legacyUUID.UUID(bson.RawValue{Type: bson.TypeBinary, Value: b}); ok {
		return appendUUID(dst, id[:])
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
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

// The remaining types are rare, and even Plain writes them as Extended JSON.

func appendTimestamp(dst, b []byte) []byte {
	dst = append(dst, `{"$timestamp":{"t":`...)
	dst = strconv.AppendUint(dst, uint64(binary.LittleEndian.Uint32(b[4:])), 10)
	dst = append(dst, `,"i":`...)
	dst = strconv.AppendUint(dst, uint64(binary.LittleEndian.Uint32(b)), 10)
	return append(dst, "}}"...)
}

func (e *encoder) symbol(dst, s []byte) []byte {
	if e.mode == keyMode {
		return e.quote(dst, s) // MongoDB compares a symbol as a string
	}
	return append(e.quote(append(dst, `{"$symbol":`...), s), '}')
}

// regex sorts the options, as Extended JSON requires. It keeps their order in a key, because MongoDB compares them as
// stored. It also does so if they are not ASCII, because sorting bytes would break multi-byte characters.
func (e *encoder) regex(dst, b []byte) []byte {
	pattern, options, _ := bytes.Cut(b[:len(b)-1], []byte{0})
	if e.mode != keyMode && len(options) > 1 && slices.Max(options) < utf8.RuneSelf {
		options = append(make([]byte, 0, 16), options...) // a copy that usually stays on the stack
		slices.Sort(options)
	}
	dst = e.quote(append(dst, `{"$regularExpression":{"pattern":`...), pattern)
	return append(e.quote(append(dst, `,"options":`...), options), "}}"...)
}

func (e *encoder) dbPointer(dst, b []byte) []byte {
	split := len(b) - objectIDSize
	dst = e.quote(append(dst, `{"$dbPointer":{"$ref":`...), contents(b[:split]))
	dst = appendExtendedObjectID(append(dst, `,"$id":`...), b[split:])
	return append(dst, "}}"...)
}

func (e *encoder) codeWithScope(dst, b []byte) ([]byte, error) {
	b = b[lengthSize:]
	split := stringSize(b)
	dst = e.quote(append(dst, `{"$code":`...), contents(b[:split]))

	// The scope is part of an Extended JSON value, so it is never Plain.
	outer := e.mode
	if outer == Plain {
		e.mode = Relaxed
	}
	dst, err := e.elements(append(dst, `,"$scope":`...), b[split:], '{', '}')
	e.mode = outer
	return append(dst, '}'), err
}
