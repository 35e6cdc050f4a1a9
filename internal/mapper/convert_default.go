package mapper

import (
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// defaultValue is a compiled Column.Default. It is converted for each row, as a field's value is, so that the limits of
// an existing column apply to it.
type defaultValue struct {
	value pathValue // with the column's mask applied
	// column is the column that converts it. It has no path, and it never replaces the default with NULL.
	column column
	field  []byte // the converted value as a COPY field
}

// addDefaults compiles the default of each column that has one. w is a writer for the mapping.
func (m *Mapping) addDefaults(spec mapping.Spec, w *rowWriter) error {
	for i, t := range m.compiledTables() {
		given := spec.Columns
		if i > 0 {
			given = depthFirst(spec.Children)[i-1].Columns
		}
		for j := range given {
			c := &t.columns[j]
			var err error
			c.defaultValue, err = w.compileDefault(c, given[j].Default)
			if err != nil {
				return specError(spec, i-1, j, "default", err)
			}
		}
	}
	return nil
}

// compileDefault returns nil if the column has no default.
func (w *rowWriter) compileDefault(c *column, given bson.RawValue) (*defaultValue, error) {
	if isNull(given) {
		return nil, nil
	}
	err := bsonjson.Check(given)
	if err != nil {
		return nil, unfitDefault(c, err)
	}
	const name = "default"
	doc := []byte(bsoncore.NewDocumentBuilder().AppendValue(name, bsoncore.Value{Type: bsoncore.Type(given.Type), Data: given.Value}).Build())
	if c.masked {
		doc, err = w.redact(doc, []maskedPath{{path: path{fieldStep(name)}, keyed: c.keyed}})
		if err != nil {
			return nil, unfitDefault(c, err)
		}
		w.redacted = nil // The default keeps this memory.
	}
	d := &defaultValue{value: pathValue{value: bson.Raw(doc).Lookup(name)}, column: *c}
	d.column.path, d.column.nullInvalid = nil, false
	d.field, err = w.appendColumn(nil, &d.column, &d.value)
	if invalid, ok := errors.AsType[*valueError](err); ok && c.layout != nil && errors.Is(invalid.reason, c.layout.mismatch) {
		d.column.layout = nil // A default may also be written as it would be without a format.
		d.field, err = w.appendColumn(nil, &d.column, &d.value)
	}
	if err != nil {
		return nil, unfitDefault(c, err)
	}
	return d, nil
}

// Default is a column's default, as an existing column would get it.
type Default struct {
	// Column is the column's index in its Table.
	Column int
	// Field is the default as a COPY field, unless Rejection says why the column's Limit does not allow it.
	Field     []byte
	Rejection error
}

// Defaults returns the defaults of the table with this index in Tables, given a Limit for each of its columns.
func (m *Mapping) Defaults(table int, columnLimits []Limit) (defaults []Default) {
	w, _ := m.writers.New().(*rowWriter)
	w.limits = &limits{columns: make([]*Limit, m.columnCount)}
	columns := m.compiledTables()[table].columns
	for i, c := range columns {
		if c.defaultValue == nil {
			continue
		}
		d := Default{Column: len(columnLimits) - len(columns) + i}
		w.limits.columns[c.number] = &columnLimits[d.Column]
		d.Field, d.Rejection = w.appendColumn(nil, &c, &pathValue{})
		defaults = append(defaults, d)
	}
	return defaults
}

func unfitDefault(c *column, reason error) error {
	return fmt.Errorf("the type %s cannot take the default: %w", c.typ, reason)
}
