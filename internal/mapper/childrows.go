package mapper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

var (
	errNoFields    = errors.New("it has no fields; use a column with path: . for such an element")
	errSingleValue = fmt.Errorf("%w; wrap: true on the child takes a single value as an array of one", errNotArray)
	errMapAsArray  = fmt.Errorf("%w; on the child, wrap: true takes it as an array of one, and entries: true gives a row for each of its fields", errNotArray)
	errNotMap      = errors.New("it is not a document, which entries: true needs")
)

// childWriter appends one document's rows to one child table. Each table's rows are written in a pass of their own,
// which walks through the outer levels again, so that the room for the rows is given to one table at a time.
type childWriter struct {
	*rowWriter
	table *compiledTable
	rows  Rows
	// fieldCount is the number of fields in a row.
	fieldCount uint16
	// levelLimits is nil, or has the limit of each level's key column.
	levelLimits []Limit
	hasMasks    bool
}

// writeChild appends the rows of the child that has this index in m.children.
func (m *Mapping) writeChild(w *rowWriter, rows *Rows, child int, id []byte) error {
	t := &m.children[child]
	cw := childWriter{rowWriter: w, table: t, rows: *rows, fieldCount: uint16(len(m.tables[child+1].Columns)), hasMasks: len(m.masked) > 0}
	if w.limits != nil {
		cw.levelLimits = w.limits.levels[child]
	}
	w.key = append(w.key[:0], id...)
	err := cw.writeLevel(0, w.parent[t.levels[0].slot])
	*rows = cw.rows
	if rejection, ok := errors.AsType[*childError](err); ok {
		return explain(rejection.error, rejection.destination, rejection.masked)
	}
	return err
}

// childError holds the arguments for explain, until every level has added its steps to the error's field path.
type childError struct {
	error
	destination string
	masked      bool
}

func (e *childError) Unwrap() error { return e.error }

// reject returns the error for a value of the wrong shape. That may be one that a mask was meant for, so it is not
// shown if the mapping has masks.
func (w *childWriter) reject(v bson.RawValue, reason error) error {
	return &childError{&valueError{value: v, reason: reason}, fmt.Sprintf("the child table %q", w.table.name), w.hasMasks}
}

// writeLevel writes the rows for all that is inside found, which is the value at the path of the level with that index.
func (w *childWriter) writeLevel(depth int, found pathValue) (err error) {
	l, v := &w.table.levels[depth], found.value
	switch {
	case isNull(v):
	case found.stepsLeft > 0:
		err = w.reject(v, errSecondArray)
	case l.entries && v.Type == bson.TypeEmbeddedDocument:
		err = w.writeEntries(depth, v)
	case l.entries:
		err = w.reject(v, errNotMap)
	case v.Type == bson.TypeArray:
		err = w.writeArray(depth, v)
	case l.wrap:
		err = w.writeAtPosition(depth, 0, v)
	case v.Type == bson.TypeEmbeddedDocument:
		err = w.reject(v, errMapAsArray)
	default:
		err = w.reject(v, errSingleValue)
	}
	if err != nil {
		return prependPath(err, l.path[:len(l.path)-found.stepsLeft]...)
	}
	return nil
}

func (w *childWriter) writeArray(depth int, array bson.RawValue) error {
	elements := bsonjson.Open(array.Value)
	for position := 0; elements.Next(); position++ {
		if err := w.writeAtPosition(depth, position, elements.Value); err != nil {
			return prependPath(err, fieldStep(strconv.Itoa(position)))
		}
	}
	return elements.Err
}

func (w *childWriter) writeAtPosition(depth, position int, element bson.RawValue) error {
	outer := len(w.key)
	w.key = binary.BigEndian.AppendUint32(append(w.key, 0, 0, 0, 4), uint32(position))
	err := w.writeElement(depth, element)
	w.key = w.key[:outer]
	return err
}

// writeElement writes the row of an element of the last level, or else the rows for the next level inside the element.
// w.key ends with the element's position or key.
func (w *childWriter) writeElement(depth int, element bson.RawValue) error {
	t := w.table
	if depth+1 < len(t.levels) {
		inner, err := follow(element, t.levels[depth+1].path)
		if err != nil {
			return err
		}
		return w.writeLevel(depth+1, inner)
	}
	if !t.hasWholeValue && !isContainer(element) && !isNull(element) {
		return w.reject(element, errNoFields)
	}
	err := t.fields.find(w.child, element)
	if err != nil {
		return err
	}
	data := append(binary.BigEndian.AppendUint16(w.rows.Data, w.fieldCount), w.key...)
	for i := range t.columns {
		c := &t.columns[i]
		data, err = w.appendColumn(data, c, &w.child[c.slot])
		if err != nil {
			return &childError{err, t.describe(c), c.masked}
		}
	}
	w.rows = Rows{data, w.rows.Count + 1}
	return nil
}
