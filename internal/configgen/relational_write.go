package configgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func (w *yamlWriter) relationalTables(collections []*sample.Collection, columnLimit int) {
	for i, root := range planRelations(collections, columnLimit) {
		c := collections[i]
		w.tableHeader(root.name, c)
		if c.Documents == 0 {
			continue
		}
		if idKind(c.ID.Values) == mapping.IDUUID && root.hasLegacyUUIDs() {
			w.line(5, "# If you add legacy_uuid, also set id: any, because id: uuid would then reject these _ids of subtype 4.")
		}
		for _, comment := range addIndexes(root, c) {
			w.line(5, "# %s", comment)
		}
		w.relation(5, root)
	}
}

// hasLegacyUUIDs reports whether a column of the table or of a descendant holds UUIDs of subtype 3.
func (r *relation) hasLegacyUUIDs() bool {
	return slices.ContainsFunc(r.children, (*relation).hasLegacyUUIDs) ||
		slices.ContainsFunc(r.columns, func(c column) bool { return c.field != nil && c.field.Items()[sample.LegacyUUID] > 0 })
}

// relation writes the keys that a table and a child table have in common.
func (w *yamlWriter) relation(depth int, r *relation) {
	if len(r.indexes) > 0 {
		w.line(depth, "indexes: %s", flowList(r.indexes, func(columns []string) string {
			if len(columns) == 1 {
				return value(columns[0])
			}
			return flowList(columns, value)
		}))
	}
	if len(r.columns) == 0 {
		w.line(depth, "# No columns, so the column doc holds each whole value.")
	} else {
		w.line(depth, "columns:")
	}
	for _, c := range r.columns {
		w.lineWithComment(depth+1, columnEntry(c.Column), c.comment)
	}
	if len(r.children) > 0 {
		w.line(depth, "children:")
	}
	for _, child := range r.children {
		w.line(depth+1, "%s: # %s", key(child.name), child.comment)
		w.line(depth+2, "path: %s", value(dottedPath(child.path)))
		if child.entries {
			w.line(depth+2, "entries: true")
		}
		if child.wrap {
			w.line(depth+2, "wrap: true")
		}
		w.relation(depth+2, child)
	}
}

// columnEntry returns a column's line in the file, in the short form if it has only a name and a type.
func columnEntry(c mapping.Column) string {
	keys := conversionKeys(c)
	switch {
	case c.Path != "":
		return fmt.Sprintf("%s: {path: %s, %s}", key(c.Name), value(c.Path), keys)
	case keys != "type: "+value(string(c.Type)):
		return fmt.Sprintf("%s: {%s}", key(c.Name), keys)
	}
	return fmt.Sprintf("%s: %s", key(c.Name), c.Type)
}

// conversionKeys returns a column's type and the keys that say how it converts values.
func conversionKeys(c mapping.Column) string {
	var keys []string
	for _, setting := range [][2]string{{"type", string(c.Type)}, {"unit", string(c.Unit)}, {"format", c.Format}, {"zone", c.Zone}} {
		if setting[1] != "" {
			keys = append(keys, setting[0]+": "+value(setting[1]))
		}
	}
	if c.Round {
		keys = append(keys, "round: true")
	}
	if c.Wrap {
		keys = append(keys, "wrap: true")
	}
	return strings.Join(keys, ", ")
}

// flowList writes items as a YAML list on one line.
func flowList[T any](items []T, write func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = write(item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
