package bsonjson

import (
	"bytes"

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

// Check returns an error unless v is well formed. A Cursor does the same for each value that it returns. The functions
// that take a well-formed value may panic on one that has not been checked.
func Check(v bson.RawValue) error { return checkValue(v.Type, v.Value) }

// StringBytes returns the contents of a well-formed string, symbol or JavaScript value.
func StringBytes(v bson.RawValue) []byte { return contents(v.Value) }
