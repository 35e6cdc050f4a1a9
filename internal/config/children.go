package config

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const wantChildren = "a mapping with a key for each child table"

// decodeChildren decodes the children of a table, whose depth is 1, or those of another child.
func decodeChildren(f field, lines tableLines, depth int) (children []mapping.Child) {
	entries, _ := f.entries(wantChildren)
	for _, e := range entries {
		if depth > mapper.MaxChildDepth {
			e.fail(fmt.Sprintf("children can be nested only %d deep", mapper.MaxChildDepth), "a jsonb column for what is deeper")
			continue
		}
		children = append(children, decodeChild(e, lines, depth))
	}
	return children
}

func decodeChild(f field, lines tableLines, depth int) (c mapping.Child) {
	c.Schema, c.Table, _ = lines.register(f)
	f.decode(
		optional("path", func(f field) { c.Path = f.fieldPath() }),
		optional("entries", func(f field) { c.Entries = f.boolean() }),
		optional("wrap", func(f field) { c.Wrap = f.boolean() }),
		optional("columns", func(f field) { c.Columns = decodeColumns(f) }),
		optional("indexes", func(f field) { c.Indexes = decodeIndexes(f) }),
		optional("children", func(f field) { c.Children = decodeChildren(f, lines, depth+1) }),
	)
	return c
}

// descendants returns the fields of a valid table's children, each followed by its own, as mapper.SpecError counts them.
func (f field) descendants() (all []field) {
	children := f.lookup("children")
	if children.node == f.node {
		return nil
	}
	entries, _ := children.entries(wantChildren)
	for _, e := range entries {
		all = append(append(all, e), e.descendants()...)
	}
	return all
}
