package mapper

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	lengthSize = 4
	nullLength = 1<<32 - 1

	// These are the offsets of the has-NULLs flag and of the length in an array's header, and the size of an empty
	// array.
	arrayNullsAt, arrayLengthAt, emptyArraySize = 4, 12, 12
)

var (
	errNotArray    = errors.New("it is not an array")
	errArrayInPath = errors.New("the path continues through this array; select an element by its number, or use an array type or a child table")
	errSecondArray = errors.New("the path continues through this array, and a path can pass through only one")
)

// rowWriter holds the state and the scratch space of one call of AppendRows. A Mapping reuses them through a pool.
type rowWriter struct {
	mode          bsonjson.Mode
	replaced      int
	rowsBefore    []Rows
	parent, child []pathValue
	digits        [64]byte // scratch space for a number's digits or a digest

	// room is what is left for the document's rows, and sizes has what each table's rows take. See size.go.
	room          int
	sizes         []int
	overflow      bsonjson.Overflow
	droppedBefore int

	key     []byte // the fields of a child row's key, as far as they are known
	entries entryNames

	limits *limits
	round  bool // the Round setting of the column that is being written

	change    Change
	metaBytes []byte // scratch space for the value of a meta column

	removesMasked        bool // whether masked values become null, and not digests
	plainHash, keyedHash hash.Hash
	redacted             []byte
	paths                []maskedPath // a stack that holds the remaining masked paths at each level of nesting
}

func (m *Mapping) newWriter(mode bsonjson.Mode, key []byte) *rowWriter {
	var childSlots int
	for _, t := range m.children {
		childSlots = max(childSlots, t.fields.slots+1)
	}
	w := &rowWriter{
		mode: mode, rowsBefore: make([]Rows, len(m.tables)), sizes: make([]int, len(m.tables)), plainHash: sha256.New(),
		parent: make([]pathValue, m.parent.fields.slots+1), child: make([]pathValue, childSlots),
	}
	if len(key) > 0 {
		w.keyedHash = hmac.New(sha256.New, key)
	}
	return w
}

func (m *Mapping) writeRows(w *rowWriter, rows []Rows, id, doc []byte) (err error) {
	if len(m.masked) > 0 && !w.change.Masked {
		doc, err = w.redact(doc, m.masked)
		if err != nil {
			return m.explainMaskError(err)
		}
	}
	if err := m.parent.fields.find(w.parent, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}); err != nil {
		return err
	}
	w.beginTable(rows[0])
	data := append(binary.BigEndian.AppendUint16(rows[0].Data, uint16(len(m.tables[0].Columns))), id...)
	for i := range m.parent.columns {
		c := &m.parent.columns[i]
		data, err = w.appendColumn(data, c, &w.parent[c.slot])
		if err != nil {
			return explain(err, m.parent.describe(c), c.masked)
		}
	}
	rows[0] = Rows{data, rows[0].Count + 1}
	w.endTable(0, rows[0])
	for i := range m.children {
		w.beginTable(rows[i+1])
		if err := m.writeChild(w, &rows[i+1], i, id); err != nil {
			return err
		}
		w.endTable(i+1, rows[i+1])
	}
	return nil
}

// appendColumn appends one column of a row as a COPY field.
func (w *rowWriter) appendColumn(dst []byte, c *column, f *pathValue) (out []byte, err error) {
	taken := len(c.path) - f.stepsLeft
	switch {
	case c.meta != "":
		out, err = w.appendValue(dst, c, w.metaValue(c.meta))
	case c.array && f.value.Type == bson.TypeArray:
		out, err = w.appendArray(dst, c, f.value, c.path[taken:])
	case c.array && !isNull(f.value):
		err = &valueError{value: f.value, reason: errNotArray}
	case f.stepsLeft > 0:
		err = &valueError{value: f.value, reason: errArrayInPath}
	default:
		out, err = w.appendValue(dst, c, f.value)
	}
	if err != nil {
		return nil, prependPath(err, c.path[:taken]...)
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
	w.round = c.round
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

// appendArray appends a Postgres array that holds the value at the path rest in each element.
func (w *rowWriter) appendArray(dst []byte, into *column, array bson.RawValue, rest path) ([]byte, error) {
	start := len(dst)
	header := start + lengthSize
	for _, word := range [...]uint32{0, 1, 0, into.element.oid, 0, 1} { // size, dimensions, NULLs, type, length, lower bound
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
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
