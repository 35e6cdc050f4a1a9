package mapper

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const maxColumns = 1600 // Postgres's limit for a table

var defaultColumns = []mapping.Column{{Name: "doc", Path: ".", Type: mapping.TypeJSONB}}

type column struct {
	name    string
	typ     mapping.Type
	element *columnType
	array   bool
	masked  bool
	keyed   bool // whether its mask is an HMAC
	number  int  // its index among the columns of all the tables
	path    path
	slot    int
	meta    mapping.Meta
	conversion
	// description names the column and its type, for messages.
	description string
}

// addColumns compiles the columns of one table. child is its index in m.children, or -1 for the parent.
func (m *Mapping) addColumns(spec mapping.Spec, child int, t *compiledTable, columns []mapping.Column) error {
	if len(columns) == 0 {
		columns = defaultColumns
	}
	sqlTable := &m.tables[child+1]
	keys := len(sqlTable.Columns)
	for i, given := range columns {
		if err := checkColumnName(given.Name, sqlTable.Columns, keys); err != nil {
			return specError(spec, child, i, "", err)
		}
		c, key, err := compileColumn(given)
		if err != nil {
			return specError(spec, child, i, key, err)
		}
		isDocument := child < 0 && len(c.path) == 0
		if isDocument && c.typ != mapping.TypeJSONB {
			return specError(spec, child, i, "type", errors.New("the path . is the whole document, which only jsonb can hold"))
		}
		c.slot, c.number = t.fields.add(c.path), m.columnCount
		c.description = t.describe(&c)
		m.columnCount++
		t.columns, t.hasWholeValue = append(t.columns, c), t.hasWholeValue || len(c.path) == 0
		sqlTable.Columns = append(sqlTable.Columns, sqlColumn(c.typ, c.name, isDocument))
		added := &sqlTable.Columns[keys+i]
		added.Meta, added.Round, added.NullInvalid = c.meta, c.round, c.nullInvalid
	}
	return nil
}

// checkColumnName validates a new column's name, given the table's earlier columns, of which earlier[:keys] are its
// key.
func checkColumnName(name string, earlier []SQLColumn, keys int) error {
	switch at := slices.IndexFunc(earlier, func(c SQLColumn) bool { return c.Name == name }); {
	case at >= keys:
		return errors.New("another column has that name")
	case at >= 0:
		return fmt.Errorf("that name is taken by the table's key; expected another name, with path: %s", name)
	case slices.Contains(SystemColumns, name):
		return fmt.Errorf("that name is taken by a system column of Postgres; expected another name, with path: %s", name)
	case len(earlier) == maxColumns:
		return fmt.Errorf("a Postgres table has at most %d columns", maxColumns)
	}
	return CheckName(name)
}

// compileColumn validates one column. With an error, key names the setting that is wrong.
func compileColumn(given mapping.Column) (c column, key string, err error) {
	if given.Meta != "" {
		return compileMeta(given)
	}
	c = column{name: given.Name, masked: given.Mask != ""}
	c.typ, err = ParseType(string(given.Type))
	if err != nil {
		return c, "type", err
	}
	c.element, c.array = splitType(c.typ)
	c.path, err = parsePath(given.Path, given.Name)
	if err != nil {
		return c, "path", err
	}
	key, err = c.compileConversion(given)
	if err != nil || !c.masked {
		return c, key, err
	}
	mask, err := parseWord(given.Mask, "mask", Masks)
	if err == nil && c.element.name != mapping.TypeText {
		err = fmt.Errorf("a mask gives 64 hex digits, so the type must be text or text[], not %s", c.typ)
	}
	c.keyed = mask == mapping.MaskSHA256
	return c, "mask", err
}
