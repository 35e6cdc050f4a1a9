package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const wantPath = `a dotted path with \. for a dot in a name, or . for the whole document`

var wantType = orList(mapper.Types()) + ", with [] after it for an array"

// tableLines holds the line of each of a sink's tables, including child tables, by schema and name.
type tableLines map[[2]string]int

// register parses a table's key, and reports a table that was already declared.
func (lines tableLines) register(f field) (schema, name string, ok bool) {
	name = f.key
	if before, after, qualified := strings.Cut(f.key, "."); qualified {
		schema, name = before, after
	}
	if !f.report(checkTable(f.key, schema, name)) {
		return schema, name, false
	}
	// The search_path is not known here, but it nearly always starts with public.
	id := [2]string{cmp.Or(schema, "public"), name}
	if line, taken := lines[id]; taken {
		f.fail(fmt.Sprintf("names the same table as line %d", line), "one entry for each table, or a schema on both")
	}
	lines[id] = f.line
	return schema, name, true
}

// locations holds the field of each part of a mapping.Spec, so that an error of mapper.Compile can be given a line.
type locations map[location]field

// location identifies a part of a mapping.Spec, with the same fields as mapper.SpecError.
type location struct {
	child, column int
	key           string
}

// track wraps a key so that its field is recorded when it is decoded.
func (locs locations) track(child, column int, k key) key {
	decode := k.present
	k.present = func(f field) {
		locs[location{child, column, k.name}] = f
		decode(f)
	}
	return k
}

func decodeTables(f field, watched sourceScope, hasMaskKey bool) []Table {
	var tables []Table
	lines := tableLines{}
	for _, e := range f.namedEntries("table") {
		tables = append(tables, decodeTable(e, watched, lines, hasMaskKey))
	}
	return tables
}

func decodeTable(f field, watched sourceScope, lines tableLines, hasMaskKey bool) Table {
	var t Table
	var nameOK bool
	problems := len(f.d.problems)
	t.Schema, t.Name, nameOK = lines.register(f)

	from := func(f field) {
		if text, ok := f.text("the name of a collection"); ok {
			t.Database, t.Collection = watched.resolve(f, text)
		}
	}
	noFrom := func(from field) {
		switch {
		case watched.cluster:
			from.fail("is missing", wantQualified)
		case nameOK:
			t.Database, t.Collection = watched.resolve(f, t.Name)
		}
	}
	spec, locs := &t.Mapping, locations{{-1, -1, ""}: f}
	f.decode(
		optional("from", from).ifAbsent(noFrom),
		optional("id", oneOf(mapper.IDKinds...).into(&spec.ID)),
		optional("json", oneOf(mapper.JSONModes...).into(&spec.JSON)),
		optional("where", func(f field) { spec.Where = decodeWhere(f) }),
		optional("columns", func(f field) { spec.Columns = decodeColumns(f, -1, locs) }),
		optional("children", func(f field) {
			entries, _ := f.entries("a mapping with a key for each child table")
			for i, e := range entries {
				spec.Children = append(spec.Children, decodeChild(e, i, locs, lines))
			}
		}),
	)
	if len(f.d.problems) == problems {
		locs.checkSpec(*spec, hasMaskKey)
	}
	return t
}

func decodeChild(f field, index int, locs locations, lines tableLines) mapping.Child {
	var c mapping.Child
	c.Schema, c.Table, _ = lines.register(f)
	locs[location{index, -1, ""}] = f
	f.decode(
		locs.track(index, -1, optional("path", func(f field) { c.Path = f.fieldPath() })),
		optional("columns", func(f field) { c.Columns = decodeColumns(f, index, locs) }),
	)
	return c
}

func decodeColumns(f field, child int, locs locations) []mapping.Column {
	var columns []mapping.Column
	for i, e := range f.namedEntries("column") {
		c := mapping.Column{Name: e.key}
		locs[location{child, i, ""}] = e
		e.report(checkColumn(e.key))
		if e.node.Kind != yaml.MappingNode {
			c.Type = e.columnType()
		} else {
			e.decode(
				locs.track(child, i, optional("path", func(f field) { c.Path = f.fieldPath() })),
				locs.track(child, i, required("type", wantType, func(f field) { c.Type = f.columnType() })),
				locs.track(child, i, optional("mask", oneOf(mapper.Masks...).into(&c.Mask))),
				locs.track(child, i, optional("round", func(f field) { c.Round = f.boolean() })),
			)
		}
		columns = append(columns, c)
	}
	return columns
}

func (f field) columnType() mapping.Type {
	text, ok := f.text(wantType)
	t, err := mapper.ParseType(text)
	if ok && err != nil {
		f.fail("unknown type", wantType)
	}
	return t
}

func (f field) fieldPath() string {
	text, ok := f.text(wantPath)
	if ok && f.report(checkName("path", text)) && mapper.CheckPath(text) != nil {
		f.fail("has an empty part, too many parts, or a stray backslash", wantPath)
	}
	return text
}

// checkSpec has package mapper check that a table's settings are consistent, and reports its error at the right line.
func (locs locations) checkSpec(spec mapping.Spec, hasMaskKey bool) {
	if hasMaskKey {
		spec.MaskKey = []byte(redacted) // any key will do for these rules
	}
	_, err := mapper.Compile(spec)
	specErr, invalid := errors.AsType[*mapper.SpecError](err)
	if !invalid {
		return
	}
	f, ok := locs[location{specErr.Child, specErr.Column, specErr.Key}]
	if !ok {
		f = locs[location{specErr.Child, specErr.Column, ""}]
	}
	if errors.Is(err, mapper.ErrNoMaskKey) {
		f.fail(mapper.ErrNoMaskKey.Error(), "a mask_key in this sink (a table that already has rows must then be rebuilt), "+
			"or mask: unkeyed_sha256, which keeps plain digests and needs no rebuild")
		return
	}
	f.report(withExpected(specErr.Err, "a mapping as docs/tables.md describes it"))
}
