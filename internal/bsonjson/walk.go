package bsonjson

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Walk calls visit for each element of a document or an array, until visit returns an error. Malformed BSON is also an
// error. Each value is checked to be well formed, except for the elements that are nested in it.
func Walk(doc []byte, visit func(name []byte, value bson.RawValue) error) error {
	c := Open(doc)
	for c.Next() {
		if err := visit(c.Name, c.Value); err != nil {
			return err
		}
	}
	return c.Err
}

// Cursor iterates over the same elements as Walk, for callers that write their own loop.
type Cursor struct {
	Name  []byte
	Value bson.RawValue
	Err   error // why Next stopped early
	rest  []byte
}

// Open returns a cursor before the first element of a document or an array.
func Open(doc []byte) Cursor {
	if documentSize(doc) != len(doc) {
		return Cursor{Err: malformed(bson.TypeEmbeddedDocument)}
	}
	return Cursor{rest: contents(doc)}
}

// Next moves to the next element, and reports false at the end or at malformed BSON.
func (c *Cursor) Next() bool {
	if len(c.rest) == 0 {
		return false
	}
	t := bson.Type(c.rest[0])
	nameSize := bytes.IndexByte(c.rest[1:], 0)
	if nameSize < 0 {
		c.Err = errFieldName
		return false
	}
	tail := c.rest[nameSize+2:]
	size := valueSize(t, tail)
	if size < 0 {
		c.Err = malformed(t)
		return false
	}
	c.Name, c.Value.Type, c.Value.Value, c.rest = c.rest[1:1+nameSize], t, tail[:size], tail[size:]
	return true
}

// StringBytes returns the contents of a well-formed string, symbol or JavaScript value.
func StringBytes(v bson.RawValue) []byte { return contents(v.Value) }

const (
	lengthSize   = 4
	objectIDSize = 12
)

var (
	errFieldName = errors.New("malformed BSON: a field name has no end")
	errTooDeep   = fmt.Errorf("BSON nested more than %d levels deep", MaxDepth)
)

func malformed(t bson.Type) error {
	return fmt.Errorf("malformed BSON: bad value of type 0x%02x (%s)", byte(t), t)
}

// Check returns an error unless v is well formed. A Cursor does the same for each value that it returns. The functions
// that take a well-formed value may panic on one that has not been checked.
func Check(v bson.RawValue) error {
	if valueSize(v.Type, v.Value) != len(v.Value) {
		return malformed(v.Type)
	}
	return nil
}

// valueSize returns the size of the value of type t at the start of b, or -1 if it is malformed. It checks everything
// except the elements of a nested document, so that the code that converts a value can index it safely.
func valueSize(t bson.Type, b []byte) int {
	switch t {
	case bson.TypeNull, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey:
		return 0
	case bson.TypeBoolean:
		if len(b) > 0 && b[0] <= 1 {
			return 1
		}
	case bson.TypeInt32:
		return fixedSize(b, 4)
	case bson.TypeDouble, bson.TypeInt64, bson.TypeDateTime, bson.TypeTimestamp:
		return fixedSize(b, 8)
	case bson.TypeObjectID:
		return fixedSize(b, objectIDSize)
	case bson.TypeDecimal128:
		return fixedSize(b, 16)
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return stringSize(b)
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return documentSize(b)
	case bson.TypeBinary:
		return prefixedSize(b, lengthSize+1)
	case bson.TypeRegex:
		return regexSize(b)
	case bson.TypeDBPointer:
		if n := stringSize(b); n >= 0 {
			return fixedSize(b, n+objectIDSize)
		}
	case bson.TypeCodeWithScope:
		return codeWithScopeSize(b)
	}
	return -1
}

func fixedSize(b []byte, n int) int {
	if len(b) < n {
		return -1
	}
	return n
}

// prefixedSize returns the size of a value that starts with its length, where that length omits uncounted bytes.
func prefixedSize(b []byte, uncounted int) int {
	if len(b) < lengthSize {
		return -1
	}
	n := int(int32(binary.LittleEndian.Uint32(b)))
	if n < 0 || n > len(b)-uncounted {
		return -1
	}
	return n + uncounted
}

func stringSize(b []byte) int {
	if n := prefixedSize(b, lengthSize); n > lengthSize && b[n-1] == 0 {
		return n
	}
	return -1
}

func documentSize(b []byte) int {
	if n := prefixedSize(b, 0); n > lengthSize && b[n-1] == 0 {
		return n
	}
	return -1
}

func regexSize(b []byte) int {
	pattern := bytes.IndexByte(b, 0) + 1
	options := bytes.IndexByte(b[pattern:], 0) + 1
	if options == 0 {
		return -1
	}
	return pattern + options
}

func codeWithScopeSize(b []byte) int {
	n := prefixedSize(b, 0)
	if n < lengthSize {
		return -1
	}
	body := b[lengthSize:n]
	if code := stringSize(body); code < 0 || documentSize(body[code:]) != len(body)-code {
		return -1
	}
	return n
}

// contents strips the length and the final NUL from a string or a document.
func contents(b []byte) []byte { return b[lengthSize : len(b)-1] }
