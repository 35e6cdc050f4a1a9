package extjson

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// pair holds the members of a document with one or two of them, as every wrapper has.
type pair struct {
	names  [2][]byte
	values [2]bsoncore.Value
}

// pairOf returns the members of v, or the zero pair if v is not such a document. v must be well formed.
func pairOf(v bsoncore.Value) (m pair) {
	if v.Type != bsoncore.TypeEmbeddedDocument {
		return m
	}
	for i, rest := 0, v.Data[4:len(v.Data)-1]; len(rest) > 0; i++ {
		if i == len(m.names) {
			return pair{}
		}
		end := 1 + bytes.IndexByte(rest[1:], 0)
		m.names[i] = rest[1:end]
		m.values[i], rest, _ = bsoncore.ReadValue(rest[end+1:], bsoncore.Type(rest[0]))
	}
	return m
}

// both returns the two members with the given names, in whichever order they appear.
func (m *pair) both(first, second string) (a, b bsoncore.Value, ok bool) {
	if string(m.names[0]) == second && string(m.names[1]) == first {
		return m.values[1], m.values[0], true
	}
	return m.values[0], m.values[1], string(m.names[0]) == first && string(m.names[1]) == second
}

func text(v bsoncore.Value) ([]byte, bool) {
	if v.Type != bsoncore.TypeString {
		return nil, false
	}
	return v.Data[4 : len(v.Data)-1], true
}

func integer(v bsoncore.Value) (int64, bool) {
	if v.Type != bsoncore.TypeInt32 && v.Type != bsoncore.TypeInt64 {
		return 0, false
	}
	return v.AsInt64OK()
}

// unwrap replaces the document at the end of the output with the value that it stands for, if it is a wrapper. Deciding
// this after the document is parsed means that no text is parsed twice. wrappedInteger says whether the document
// contains a $numberInt or a $numberLong.
func (p *parser) unwrap(start int, wrappedInteger bool) bson.Type {
	end := len(p.out)
	m := pairOf(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: p.out[start:]})
	out, t, ok := appendWrapper(p.out, &m)
	if !ok {
		return bson.TypeEmbeddedDocument
	}
	spelling, valid := spellingOf(t, &m, wrappedInteger)
	if !valid || spelling&^p.allowed != 0 {
		return bson.TypeEmbeddedDocument
	}
	p.found |= spelling
	if t == bson.TypeInt32 || t == bson.TypeInt64 {
		p.integers++
	}
	p.out = out[:start+copy(out[start:], out[end:])]
	return t
}

// spellingOf returns the spelling of a wrapper of type t, or 0 if both spellings have it. It returns false for a form
// that no known writer produces.
func spellingOf(t bson.Type, m *pair, wrappedInteger bool) (spelling Spellings, valid bool) {
	switch first := m.values[0]; t {
	case bson.TypeDateTime:
		if first.Type != bsoncore.TypeString && !wrappedInteger {
			return Legacy, true
		}
		return Modern, first.Type != bsoncore.TypeInt32
	case bson.TypeBinary, bson.TypeRegex:
		if m.values[1].Type != 0 {
			return Legacy, true
		}
		return Modern, true
	case bson.TypeInt32, bson.TypeDouble, bson.TypeDBPointer:
		return Modern, true
	case bson.TypeMinKey, bson.TypeMaxKey, bson.TypeTimestamp:
		return 0, !wrappedInteger
	default:
		return 0, true
	}
}

// isLowerCaseHex reports whether hex digits contain no capital letter. Among them, only the capitals lack the bit 0x20.
func isLowerCaseHex(digits []byte) bool {
	all := byte(0x20)
	for _, c := range digits {
		all &= c
	}
	return all != 0
}

// isCanonicalInteger reports whether digits, which parse as an integer, have no plus sign and no needless zero.
func isCanonicalInteger(digits []byte) bool {
	return string(digits) == "0" || bytes.TrimPrefix(digits, []byte("-"))[0] > '0'
}

// appendSingle converts a wrapper of one member.
func appendSingle(dst, name []byte, v bsoncore.Value) ([]byte, bson.Type, bool) {
	s, isText := text(v)
	switch string(name) {
	case "$oid":
		out, err := hex.AppendDecode(dst, s)
		return out, bson.TypeObjectID, err == nil && len(s) == 24 && isLowerCaseHex(s)
	case "$numberInt":
		n, err := strconv.ParseInt(string(s), 10, 32)
		return le.AppendUint32(dst, uint32(n)), bson.TypeInt32, err == nil && isCanonicalInteger(s)
	case "$numberLong":
		n, err := strconv.ParseInt(string(s), 10, 64)
		return le.AppendUint64(dst, uint64(n)), bson.TypeInt64, err == nil && isCanonicalInteger(s)
	case "$numberDouble":
		f, err := strconv.ParseFloat(string(s), 64)
		return appendDouble(dst, f), bson.TypeDouble, err == nil
	case "$numberDecimal":
		d, err := bson.ParseDecimal128(string(s))
		high, low := d.GetBytes()
		return le.AppendUint64(le.AppendUint64(dst, low), high), bson.TypeDecimal128, err == nil
	case "$date":
		ms, ok := integer(v)
		if isText {
			t, err := time.Parse(time.RFC3339, string(s))
			ms, ok = t.UnixMilli(), err == nil
		}
		return le.AppendUint64(dst, uint64(ms)), bson.TypeDateTime, ok
	case "$symbol":
		return append(dst, v.Data...), bson.TypeSymbol, isText
	case "$code":
		return append(dst, v.Data...), bson.TypeJavaScript, isText
	case "$undefined":
		return dst, bson.TypeUndefined, v.Type == bsoncore.TypeBoolean && v.Boolean()
	case "$minKey":
		n, _ := integer(v)
		return dst, bson.TypeMinKey, n == 1
	case "$maxKey":
		n, _ := integer(v)
		return dst, bson.TypeMaxKey, n == 1
	}
	return appendNested(dst, name, pairOf(v))
}

// appendNested converts the wrappers whose value is a document of two members.
func appendNested(dst, name []byte, m pair) ([]byte, bson.Type, bool) {
	switch string(name) {
	case "$binary":
		if data, subtype, ok := m.both("base64", "subType"); ok {
			return appendBinary(dst, data, subtype)
		}
	case "$regularExpression":
		if pattern, options, ok := m.both("pattern", "options"); ok {
			return appendRegex(dst, pattern, options)
		}
	case "$timestamp":
		if t, i, ok := m.both("t", "i"); ok {
			seconds, okT := integer(t)
			increment, okI := integer(i)
			return le.AppendUint64(dst, uint64(seconds<<32|increment)), bson.TypeTimestamp, okT && okI && uint64(seconds|increment) <= math.MaxUint32
		}
	case "$dbPointer":
		if ref, id, ok := m.both("$ref", "$id"); ok && ref.Type == bsoncore.TypeString && id.Type == bsoncore.TypeObjectID {
			return append(append(dst, ref.Data...), id.Data...), bson.TypeDBPointer, true
		}
	}
	return nil, 0, false
}

// appendWrapper appends the value that the members stand for. It returns false if they do not form a valid wrapper.
func appendWrapper(dst []byte, m *pair) ([]byte, bson.Type, bool) {
	if m.values[1].Type == 0 {
		return appendSingle(dst, m.names[0], m.values[0])
	}
	if data, subtype, ok := m.both("$binary", "$type"); ok {
		return appendBinary(dst, data, subtype)
	}
	if pattern, options, ok := m.both("$regex", "$options"); ok {
		return appendRegex(dst, pattern, options)
	}
	if code, scope, ok := m.both("$code", "$scope"); ok && code.Type == bsoncore.TypeString && scope.Type == bsoncore.TypeEmbeddedDocument {
		dst = le.AppendUint32(dst, uint32(4+len(code.Data)+len(scope.Data)))
		return append(append(dst, code.Data...), scope.Data...), bson.TypeCodeWithScope, true
	}
	return nil, 0, false
}

func appendBinary(dst []byte, data, subtype bsoncore.Value) ([]byte, bson.Type, bool) {
	encoded, isText := text(data)
	digits, _ := text(subtype)
	kind, err := strconv.ParseUint(string(digits), 16, 8)
	if !isText || err != nil {
		return nil, 0, false
	}
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0, byte(kind))
	old := byte(kind) == bson.TypeBinaryBinaryOld // this subtype repeats its length inside the data
	if old {
		dst = append(dst, 0, 0, 0, 0)
	}
	dst, err = base64.StdEncoding.AppendDecode(dst, encoded)
	size := uint32(len(dst) - start - 5)
	le.PutUint32(dst[start:], size)
	if old {
		le.PutUint32(dst[start+5:], size-4)
	}
	return dst, bson.TypeBinary, err == nil
}

func appendRegex(dst []byte, pattern, options bsoncore.Value) ([]byte, bson.Type, bool) {
	for _, v := range [...]bsoncore.Value{pattern, options} {
		s, ok := text(v)
		if !ok || bytes.IndexByte(s, 0) >= 0 {
			return nil, 0, false
		}
		dst = append(append(dst, s...), 0)
	}
	return dst, bson.TypeRegex, true
}
