package mapper

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	lengthSize = 4
	nullLength = 1<<32 - 1

	// Where an array's header has its flag for NULLs and its length, and where it ends without dimensions.
	arrayNullsAt, arrayLengthAt, emptyArraySize = 4, 12, 12
)

var (
	errNoArray    = errors.New("it is not an array")
	errArrayAhead = errors.New("the path goes on through this array; pick an element by its number, or use an array type or a child table")
	errSecondList = errors.New("the path goes on through this array, and can go through only one")
	errNoFields   = errors.New("it has no fields; a column with path: . holds such an element")
)

// writer is the space that one call of AppendRows works in.
type writer struct {
	mode          bsonjson.Mode
	replaced      int
	before        []Rows
	parent, child []found
	digits        [64]byte // a number's, or a digest

	limits *limits
	round  bool // of the column that is being written

	plainHash, keyedHash hash.Hash
	redacted             []byte
	paths                []maskedPath // a stack, with what is left of the masked paths at each level
}

func (m *Mapping) newWriter(mode bsonjson.Mode, key []byte) *writer {
	var childSlots int
	for _, t := range m.children {
		childSlots = max(childSlots, t.fields.slots+1)
	}
	w := &writer{
		mode: mode, before: make([]Rows, len(m.tables)), plainHash: sha256.New(),
		parent: make([]found, m.parent.fields.slots+1), child: make([]found, childSlots),
	}
	if len(key) > 0 {
		w.keyedHash = hmac.New(sha256.New, key)
	}
	return w
}

// reset lets go of the caller's memory.
func (w *writer) reset() {
	w.replaced = 0
	clear(w.before)
	clear(w.parent)
	clear(w.child)
}

func (m *Mapping) write(w *writer, rows []Rows, id, doc []byte) (err error) {
	if m.masks() {
		doc, err = w.redact(doc, m.masked)
		if err != nil {
			return m.explainMask(err)
		}
	}
	if err := m.parent.fields.find(w.parent, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}); err != nil {
		return err
	}
	data := append(binary.BigEndian.AppendUint16(rows[0].Data, uint16(1+len(m.parent.columns))), id...)
	for i := range m.parent.columns {
		c := &m.parent.columns[i]
		data, err = w.column(data, c, &w.parent[c.slot])
		if err != nil {
			return explain(err, m.parent.describe(c), c.masked)
		}
	}
	rows[0] = Rows{data, rows[0].Count + 1}
	for i := range m.children {
		if err := m.writeChild(w, &rows[i+1], &m.children[i], id); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mapping) writeChild(w *writer, rows *Rows, t *table, id []byte) (err error) {
	// What has the wrong shape for a child may be a value that its masks were meant for.
	refuse := func(field path, v bson.RawValue, reason error) error {
		return explain(&valueError{field: field, value: v, reason: reason}, fmt.Sprintf("the child table %q", t.name), m.masks())
	}
	array := w.parent[t.arraySlot]
	switch {
	case isNull(array.value):
		return nil
	case array.ahead > 0:
		return refuse(t.array[:len(t.array)-array.ahead], array.value, errSecondList)
	case array.value.Type != bson.TypeArray:
		return refuse(t.array, array.value, errNoArray)
	}
	data, position := rows.Data, 0
	elements := bsonjson.Open(array.value.Value)
	for ; elements.Next(); position++ {
		if v := elements.Value; !t.whole && !nests(v) && !isNull(v) {
			return refuse(t.element(position), v, errNoFields)
		}
		if err := t.fields.find(w.child, elements.Value); err != nil {
			return err
		}
		data = append(binary.BigEndian.AppendUint16(data, uint16(2+len(t.columns))), id...)
		data = binary.BigEndian.AppendUint32(append(data, 0, 0, 0, 4), uint32(position))
		for i := range t.columns {
			c := &t.columns[i]
			data, err = w.column(data, c, &w.child[c.slot])
			if err != nil {
				return explain(within(err, t.element(position)...), t.describe(c), c.masked)
			}
		}
	}
	*rows = Rows{data, rows.Count + position}
	return elements.Err
}

func (t *table) element(position int) path {
	return append(t.array[:len(t.array):len(t.array)], named(strconv.Itoa(position)))
}

// column appends a field.
func (w *writer) column(dst []byte, c *column, f *found) (out []byte, err error) {
	taken := len(c.path) - f.ahead
	switch {
	case c.array && f.value.Type == bson.TypeArray:
		out, err = w.array(dst, c, f.value, c.path[taken:])
	case c.array && !isNull(f.value):
		err = &valueError{value: f.value, reason: errNoArray}
	case f.ahead > 0:
		err = &valueError{value: f.value, reason: errArrayAhead}
	default:
		out, err = w.field(dst, c, f.value)
	}
	if err != nil {
		return nil, within(err, c.path[:taken]...)
	}
	return out, nil
}

// field appends a value that is not an array, with its length.
func (w *writer) field(dst []byte, c *column, v bson.RawValue) ([]byte, error) {
	if isNull(v) {
		return binary.BigEndian.AppendUint32(dst, nullLength), nil
	}
	w.round = c.round
	out, err := c.element.convert(w, append(dst, 0, 0, 0, 0), v)
	if err == nil && w.limits != nil && w.limits.columns[c.number] != nil {
		start := len(dst) + lengthSize
		var kept []byte
		kept, err = w.limits.columns[c.number].fit(out[start:], c.element.name, v, c.round)
		out = out[:start+len(kept)]
	}
	if err != nil {
		if slices.Contains(roundedTypes, c.element.name) {
			err = withRoundAdvice(err)
		}
		return nil, &valueError{value: v, reason: err}
	}
	return setLength(out, len(dst)), nil
}

func setLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-lengthSize))
	return dst
}

// array appends a field with the value at rest in each element.
func (w *writer) array(dst []byte, into *column, array bson.RawValue, rest path) ([]byte, error) {
	start := len(dst)
	header := start + lengthSize
	for _, word := range [...]uint32{0, 1, 0, into.element.oid, 0, 1} { // size, dimensions, NULLs, type, length, lower bound
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
	var length int
	c := bsonjson.Open(array.Value)
	for ; c.Next(); length++ {
		f, err := follow(c.Value, rest)
		switch {
		case err != nil:
		case f.ahead > 0:
			err = &valueError{value: f.value, reason: errSecondList}
		default:
			dst, err = w.field(dst, into, f.value)
		}
		if err != nil {
			return nil, within(within(err, rest[:len(rest)-f.ahead]...), named(strconv.Itoa(length)))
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
