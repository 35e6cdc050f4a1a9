package mapper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// These are the offsets of the has-NULLs flag and of the length in an array's header, and the size of an empty array.
const arrayNullsAt, arrayLengthAt, emptyArraySize = 4, 12, 12

var (
	errNotArray    = errors.New("it is not an array")
	errNotWrapped  = fmt.Errorf("%w; wrap: true on the column takes a single value as an array of one", errNotArray)
	errArrayInPath = errors.New("the path continues through this array; select an element by its number, or use an array type or a child table")
	errSecondArray = errors.New("the path continues through this array, and a path can pass through only one")
)

// appendColumn appends one column of a row as a COPY field.
func (w *rowWriter) appendColumn(dst []byte, c *column, f *pathValue) (out []byte, err error) {
	if c.defaultValue != nil && isNull(f.value) {
		c, f = &c.defaultValue.column, &c.defaultValue.value
	}
	characters, dropped := w.substituted.Characters, w.overflow.Dropped
	taken := len(c.path) - f.stepsLeft
	switch {
	case c.meta != "":
		out, err = w.appendValue(dst, c, w.metaValue(c.meta))
	case c.array && f.value.Type == bson.TypeArray:
		out, err = w.appendArray(dst, c, f.value, c.path[taken:])
	case c.array && !isNull(f.value):
		out, err = w.appendWrapped(dst, c, f.value)
	case f.stepsLeft > 0:
		err = &valueError{value: f.value, reason: errArrayInPath}
	default:
		out, err = w.appendValue(dst, c, f.value)
	}
	if err != nil {
		invalid, isInvalid := errors.AsType[*valueError](err)
		if !isInvalid || !c.nullInvalid || w.overflow.Exceeded() {
			return nil, prependPath(err, c.path[:taken]...)
		}
		// What the column had written before the error no longer counts.
		w.substituted.Characters, w.overflow.Dropped = characters, dropped
		w.substituted.AddNull(c.description, invalid.reason)
		out = binary.BigEndian.AppendUint32(dst, nullLength)
	}
	out = w.overflow.Trim(out, 0)
	if w.overflow.Exceeded() {
		return nil, errTooLarge
	}
	return out, nil
}

// appendValue appends one converted value, or one element of an array, with its length.
func (w *rowWriter) appendValue(dst []byte, c *column, v bson.RawValue) ([]byte, error) {
	if isNull(v) {
		return binary.BigEndian.AppendUint32(dst, nullLength), nil
	}
	w.conversion = &c.conversion
	out, err := c.element.convert(w, append(dst, 0, 0, 0, 0), v)
	if err == nil && w.limits != nil && w.limits.columns[c.number] != nil {
		start := len(dst) + lengthSize
		var kept []byte
		kept, err = w.limits.columns[c.number].apply(out[start:], c.element.name, v, c.round)
		out = out[:start+len(kept)]
	}
	if err != nil {
		if _, roundable := errors.AsType[roundableError](err); roundable && c.element.canRound {
			err = fmt.Errorf("%w; round: true on the column allows rounding", err)
		}
		return nil, &valueError{value: v, reason: err}
	}
	return setLength(out, len(dst)), nil
}

func setLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-lengthSize))
	return dst
}

// appendArrayHeader begins a COPY field that holds an array of the column's elements. The field's size is left at zero.
func appendArrayHeader(dst []byte, c *column, length uint32) []byte {
	for _, word := range [...]uint32{0, 1, 0, c.element.oid, length, 1} { // size, dimensions, NULLs, type, length, lower bound
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
	return dst
}

// appendWrapped appends a Postgres array whose only element is v, which is not null.
func (w *rowWriter) appendWrapped(dst []byte, into *column, v bson.RawValue) ([]byte, error) {
	if !into.wrap {
		return nil, &valueError{value: v, reason: errNotWrapped}
	}
	out, err := w.appendValue(appendArrayHeader(dst, into, 1), into, v)
	if err != nil {
		return nil, err
	}
	return setLength(out, len(dst)), nil
}

// appendArray appends a Postgres array that holds the value at the path rest in each element.
func (w *rowWriter) appendArray(dst []byte, into *column, array bson.RawValue, rest path) ([]byte, error) {
	start := len(dst)
	header := start + lengthSize
	dst = appendArrayHeader(dst, into, 0)
	length, elementsAt := 0, len(dst)
	c := bsonjson.Open(array.Value)
	for ; c.Next(); length++ {
		f, err := follow(c.Value, rest)
		switch {
		case err != nil:
		case f.stepsLeft > 0:
			err = &valueError{value: f.value, reason: errSecondArray}
		default:
			dst, err = w.appendValue(dst, into, f.value)
		}
		if err != nil {
			return nil, prependPath(prependPath(err, rest[:len(rest)-f.stepsLeft]...), fieldStep(strconv.Itoa(length)))
		}
		dst = w.overflow.Trim(dst, elementsAt)
		if w.overflow.Exceeded() {
			return nil, errTooLarge
		}
		if isNull(f.value) {
			binary.BigEndian.PutUint32(dst[header+arrayNullsAt:], 1)
		}
	}
	binary.BigEndian.PutUint32(dst[header+arrayLengthAt:], uint32(length))
	if length == 0 {
		binary.BigEndian.PutUint32(dst[header:], 0)
		dst = dst[:header+emptyArraySize]
	}
	return setLength(dst, start), c.Err
}
