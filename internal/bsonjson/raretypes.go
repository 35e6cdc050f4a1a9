package bsonjson

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"unicode/utf8"
)

// This file writes the rare BSON types, for which even Plain uses Extended JSON.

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

func (e *encoder) regex(dst, b []byte) []byte {
	end := bytes.IndexByte(b, 0)
	dst = e.quote(append(dst, `{"$regularExpression":{"pattern":`...), b[:end])
	dst = e.regexOptions(append(dst, `,"options":"`...), b[end+1:len(b)-1])
	return append(dst, `"}}`...)
}

// regexOptions sorts the options, as Extended JSON requires. It keeps their order in a key, because MongoDB compares
// them as stored. It also does so if they are not ASCII, because sorting bytes would break multi-byte characters.
func (e *encoder) regexOptions(dst, options []byte) []byte {
	if e.mode == keyMode {
		return e.escape(dst, options)
	}
	var counts [utf8.RuneSelf]int32
	for _, c := range options {
		if c >= utf8.RuneSelf {
			return e.escape(dst, options)
		}
		counts[c]++
	}
	for c, n := range counts {
		for range n {
			dst = e.escape(dst, []byte{byte(c)})
		}
	}
	return dst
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
	if err != nil {
		return nil, err
	}
	return append(dst, '}'), nil
}
