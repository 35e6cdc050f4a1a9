package mapper

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const maxIndexColumns = 32 // Postgres's limit

// Index is an index that a Table should have.
type Index struct {
	Columns []string
	// Inverted says that its only column is an array or jsonb. Such a column is searched by its elements, which needs GIN.
	Inverted bool
}

// addIndexes validates the indexes of every table. The tables must have all their columns by then.
func (m *Mapping) addIndexes(spec mapping.Spec) error {
	given := [][]mapping.Index{spec.Indexes}
	for _, child := range depthFirst(spec.Children) {
		given = append(given, child.Indexes)
	}
	m.indexes = make([][]Index, len(m.tables))
	for i, indexes := range given {
		for _, columns := range indexes {
			index, err := compileIndex(columns, m.tables[i], m.indexes[i])
			if err != nil {
				return specError(spec, i-1, -1, "indexes", err)
			}
			m.indexes[i] = append(m.indexes[i], index)
		}
	}
	return nil
}

func compileIndex(columns []string, t Table, earlier []Index) (Index, error) {
	switch {
	case len(columns) == 0:
		return Index{}, errors.New("an index has no columns; expected at least one")
	case len(columns) > maxIndexColumns:
		return Index{}, fmt.Errorf("an index has %d columns; expected at most %d", len(columns), maxIndexColumns)
	case slices.ContainsFunc(earlier, func(other Index) bool { return slices.Equal(other.Columns, columns) }):
		return Index{}, fmt.Errorf("the index on %q is listed twice; expected each index once", columns)
	}
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	for i, name := range columns {
		if !slices.Contains(names, name) {
			return Index{}, fmt.Errorf("an index names %q, which is not a column of the table; expected one of %s", name, strings.Join(names, ", "))
		}
		if slices.Contains(columns[:i], name) {
			return Index{}, fmt.Errorf("an index names %q twice; expected each column once", name)
		}
	}
	first := t.Columns[slices.Index(names, columns[0])]
	inverted := len(columns) == 1 && (first.ElementOID != 0 || first.SQLType == string(mapping.TypeJSONB))
	return Index{Columns: slices.Clone(columns), Inverted: inverted}, nil
}
