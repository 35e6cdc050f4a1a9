package mapper

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// MaxChildDepth is how deep children can be nested. Each level adds a column to the key, and Postgres allows 32.
const MaxChildDepth = 16

// level is one of the arrays or maps on the way from a document to a child's elements.
type level struct {
	// path starts at the document, or at an element of the level before.
	path          path
	entries, wrap bool
	// slot is, in the first level, the slot of the path in the parent's finder.
	slot int
}

// depthFirst lists the children in the order of Tables: each is followed by its own children.
func depthFirst(children []mapping.Child) (all []mapping.Child) {
	for _, child := range children {
		all = append(append(all, child), depthFirst(child.Children)...)
	}
	return all
}

// addChildren compiles the children of the table that has the index parent in m.tables, and all of theirs.
func (m *Mapping) addChildren(spec mapping.Spec, children []mapping.Child, parent int) error {
	for _, child := range children {
		if err := m.addChild(spec, child, parent); err != nil {
			return err
		}
		if err := m.addChildren(spec, child.Children, len(m.tables)-1); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mapping) addChild(spec mapping.Spec, child mapping.Child, parent int) error {
	i := len(m.children)
	if err := m.checkChildName(child); err != nil {
		return specError(spec, i, -1, "", err)
	}
	outer := m.compiledTables()[parent].levels
	own, key, err := compileLevel(child, len(outer))
	if err != nil {
		return specError(spec, i, -1, key, err)
	}
	if parent == 0 {
		own.slot = m.parent.fields.add(own.path)
	}
	t := compiledTable{name: child.Table, parent: parent, levels: append(slices.Clone(outer), own)}
	keys := append(m.idColumns("parent_id"), levelColumns(t.levels)...)
	if err := m.checkOriginInChild(spec, child.Table, keys); err != nil {
		return err
	}
	m.tables = append(m.tables, Table{Schema: child.Schema, Name: child.Table, Columns: keys})
	if err := m.addColumns(spec, i, &t, child.Columns); err != nil {
		return err
	}
	m.children = append(m.children, t)
	return nil
}

func (m *Mapping) checkChildName(child mapping.Child) error {
	err := CheckName(child.Table)
	if err == nil && child.Schema != "" {
		err = CheckName(child.Schema)
	}
	if err == nil && slices.ContainsFunc(m.tables, func(t Table) bool { return t.Schema == child.Schema && t.Name == child.Table }) {
		err = errors.New("another child has that name")
	}
	return err
}

// compileLevel validates a child that is inside depth others. With an error, key names the setting that is wrong.
func compileLevel(child mapping.Child, depth int) (l level, key string, err error) {
	l = level{entries: child.Entries, wrap: child.Wrap}
	l.path, err = parsePath(child.Path, child.Table)
	switch {
	case depth == MaxChildDepth:
		return l, "", fmt.Errorf("children can be nested only %d deep; expected a jsonb column for what is deeper", MaxChildDepth)
	case err != nil:
		return l, "path", err
	case len(l.path) == 0 && depth == 0 && !l.entries:
		return l, "path", errors.New("a child needs the path of an array, and . is the whole document")
	case l.entries && l.wrap:
		return l, "wrap", errors.New("a single value has no key, so it cannot become an entry; expected either wrap or entries")
	}
	return l, "", nil
}

// Levels returns how many arrays and maps the elements of the table with this index in Tables are inside. Its key has a
// column for each of them, after those of the document's id.
func (m *Mapping) Levels(table int) int { return len(m.compiledTables()[table].levels) }

// levelColumns returns the key columns that say where an element is in its document.
func levelColumns(levels []level) (columns []SQLColumn) {
	for i, l := range levels {
		name, typ := "position", mapping.TypeInteger
		if l.entries {
			name, typ = "key", mapping.TypeText
		}
		if i < len(levels)-1 {
			name = "parent_" + name
			if i > 0 {
				name += "_" + strconv.Itoa(i+1)
			}
		}
		columns = append(columns, sqlColumn(typ, name, true))
	}
	return columns
}

// path returns the path of a child's own array or map. It is empty for the parent.
func (t *compiledTable) path() path {
	if len(t.levels) == 0 {
		return nil
	}
	return t.levels[len(t.levels)-1].path
}

// fromRoot turns the path of one of the table's columns into a path from the document's root.
func (t *compiledTable) fromRoot(p path) (full path) {
	for _, l := range t.levels {
		each := step{eachElement: true}
		if l.entries {
			each = step{name: "{key}", eachEntry: true}
		}
		full = append(append(full, l.path...), each)
	}
	return append(full, p...)
}
