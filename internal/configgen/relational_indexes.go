package configgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// maxIndexedBytes is the most that the sampled values of an index may take. Postgres rejects a row whose index entry has
// more than 2,704 bytes, and MongoDB does not, so this leaves room for longer values than the sample has.
const maxIndexedBytes = 800

// addIndexes gives each of a collection's indexes to the table that has a column for each of its fields. It returns a
// comment for each index that is left out.
func addIndexes(root *relation, c *sample.Collection) (omitted []string) {
	for _, index := range c.Indexes {
		reason := addIndex(root, c.ID, index)
		if reason != "" && !slices.ContainsFunc(index.Paths, func(path string) bool { return !hasPath(path) }) {
			omitted = append(omitted, fmt.Sprintf("MongoDB's index on %s is left out, because %s.", flowList(index.Paths, key), reason))
		}
	}
	return omitted
}

// addIndex adds one index, or returns the reason why it cannot.
func addIndex(root *relation, id *sample.Field, index sample.Index) (reason string) {
	if index.Special != "" {
		return fmt.Sprintf("it is a %s index, and an ordinary index cannot serve the same queries", index.Special)
	}
	if slices.Equal(index.Paths, []string{"_id"}) {
		return "" // The primary key covers it.
	}
	for _, r := range root.withDescendants() {
		columns, ok := r.columnsAt(index.Paths, id)
		if !ok {
			continue
		}
		var names []string
		var size int
		for _, c := range columns {
			if len(columns) > 1 && (c.Type == mapping.TypeJSONB || strings.HasSuffix(string(c.Type), "[]")) {
				return "an array or jsonb column cannot share an index with others"
			}
			names, size = append(names, c.Name), size+c.field.MaxBytes
		}
		if size > maxIndexedBytes {
			return "its values may be too long for an index in Postgres"
		}
		if !slices.ContainsFunc(r.indexes, func(other []string) bool { return slices.Equal(other, names) }) {
			r.indexes = append(r.indexes, names)
		}
		return ""
	}
	return "no single table has a column for each of its fields"
}

// columnsAt returns the table's column for each of the paths of a MongoDB index, if it has them all.
func (r *relation) columnsAt(paths []string, id *sample.Field) (columns []column, ok bool) {
	for _, path := range paths {
		steps := strings.Split(path, ".")
		at := slices.IndexFunc(r.columns, func(c column) bool { return c.field != nil && slices.Equal(slices.Concat(r.source, c.path), steps) })
		switch {
		case path == "_id":
			columns = append(columns, column{Column: mapping.Column{Name: mapper.KeyNames(r.levels)[0]}, field: id})
		case at < 0:
			return nil, false
		default:
			columns = append(columns, r.columns[at])
		}
	}
	return columns, true
}
