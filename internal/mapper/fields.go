package mapper

import (
	"fmt"
	"slices"
)

// Field is a field of the documents that a column or a child table reads.
type Field struct {
	// Path is written as in MaskedPaths. Within is the part of it that leads to the elements of the enclosing child.
	Path, Within string
	// Reader names the column or the child table.
	Reader string
}

// Fields lists the fields that the columns and the children read by name, apart from the masked ones, which MaskedPaths
// lists. table is the name of the parent table.
func (m *Mapping) Fields(table string) (fields []Field) {
	tables := m.compiledTables()
	add := func(from *compiledTable, p path, reader string) {
		field := Field{Path: from.fromRoot(p).String(), Reader: reader}
		if len(from.levels) > 0 {
			field.Within = from.fromRoot(nil).String()
		}
		if len(p) > 0 && !slices.Contains(m.maskedPaths, field.Path) {
			fields = append(fields, field)
		}
	}
	for i := range tables {
		t := &tables[i]
		if i > 0 {
			table = t.name
			add(&tables[t.parent], t.path(), "the child table "+table)
		}
		for _, c := range t.columns {
			if c.meta == "" {
				add(t, c.path, fmt.Sprintf("the column %s of %s", c.name, table))
			}
		}
	}
	return fields
}
