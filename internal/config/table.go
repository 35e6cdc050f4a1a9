package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const wantPath = `a dotted path with \. for a dot in a name, or . for the whole`

var wantType = orList(mapper.Types()) + ", with [] after it for an array"

// tableLines has the line of each of a sink's tables, children among them, by schema and name.
type tableLines map[[2]string]int

// claim reads the key of a table, which no other may have.
func (lines tableLines) claim(f field) (schema, name string, ok bool) {
	name = f.key
	if before, after, qualified := strings.Cut(f.key, "."); qualified {
		schema, name = before, after
	}
	if !f.report(checkTable(f.key, schema, name)) {
		return schema, name, false
	}
	// The search path is not known here, but it nearly always leads to public.
	id := [2]string{cmp.Or(schema, "public"), name}
	if line, taken := lines[id]; taken {
		f.fail(fmt.Sprintf("names the same table as line %d", line), "one entry for each table, or a schema on both")
	}
	lines[id] = f.line
	return schema, name, true
}

// places has the field of each part of a mapping.Spec, so that its refusal gets a line.
type places map[place]field

// place names a part as mapper.SpecError does.
type place struct {
	child, column int
	key           string
}

// at declares a key and remembers where it stands.
func (p places) at(child, column int, k key) key {
	decode := k.present
	k.present = func(f field) {
		p[place{child, column, k.name}] = f
		decode(f)
	}
	return k
}

func decodeTables(f field, watched scope, hasMaskKey bool) []Table {
	var tables []Table
	lines := tableLines{}
	for _, e := range f.named("table") {
		tables = append(tables, decodeTable(e, watched, lines, hasMaskKey))
	}
	return tables
}

func decodeTable(f field, watched scope, lines tableLines, hasMaskKey bool) Table {
	var t Table
	var nameOK bool
	problems := len(f.d.problems)
	t.Schema, t.Name, nameOK = lines.claim(f)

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
	spec, p := &t.Mapping, places{{-1, -1, ""}: f}
	f.decode(
		optional("from", from).ifAbsent(noFrom),
		optional("id", oneOf(mapping.IDAny, mapping.IDObjectID, mapping.IDString, mapping.IDBigint, mapping.IDUUID, mapping.IDDocumentKey).into(&spec.ID)),
		optional("json", oneOf(mapping.JSONPlain, mapping.JSONRelaxed, mapping.JSONCanonical).into(&spec.JSON)),
		optional("where", func(f field) { spec.Where = decodeWhere(f) }),
		optional("columns", func(f field) { spec.Columns = decodeColumns(f, -1, p) }),
		optional("children", func(f field) {
			entries, _ := f.entries("a mapping with a key for each child table")
			for i, e := range entries {
				spec.Children = append(spec.Children, decodeChild(e, i, p, lines))
			}
		}),
	)
	if len(f.d.problems) == problems {
		p.check(*spec, hasMaskKey)
	}
	return t
}

func decodeChild(f field, index int, p places, lines tableLines) mapping.Child {
	var c mapping.Child
	c.Schema, c.Table, _ = lines.claim(f)
	p[place{index, -1, ""}] = f
	f.decode(
		p.at(index, -1, optional("path", func(f field) { c.Path = f.fieldPath() })),
		optional("columns", func(f field) { c.Columns = decodeColumns(f, index, p) }),
	)
	return c
}

func decodeColumns(f field, child int, p places) []mapping.Column {
	var columns []mapping.Column
	for i, e := range f.named("column") {
		c := mapping.Column{Name: e.key}
		p[place{child, i, ""}] = e
		e.report(checkColumn(e.key))
		if e.node.Kind != yaml.MappingNode {
			c.Type = e.columnType()
		} else {
			e.decode(
				p.at(child, i, optional("path", func(f field) { c.Path = f.fieldPath() })),
				p.at(child, i, required("type", wantType, func(f field) { c.Type = f.columnType() })),
				p.at(child, i, optional("mask", oneOf(mapping.MaskSHA256, mapping.MaskUnkeyedSHA256).into(&c.Mask))),
				p.at(child, i, optional("round", func(f field) { c.Round = f.boolean() })),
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
		f.fail("has an empty part, too many, or a stray backslash", wantPath)
	}
	return text
}

// check leaves the rules about how a table's parts fit together to the package that builds its rows.
func (p places) check(spec mapping.Spec, hasMaskKey bool) {
	if hasMaskKey {
		spec.MaskKey = []byte(hidden) // any key will do for these rules
	}
	_, err := mapper.Compile(spec)
	refusal, refused := errors.AsType[*mapper.SpecError](err)
	if !refused {
		return
	}
	f, ok := p[place{refusal.Child, refusal.Column, refusal.Key}]
	if !ok {
		f = p[place{refusal.Child, refusal.Column, ""}]
	}
	if errors.Is(err, mapper.ErrNoMaskKey) {
		f.fail(mapper.ErrNoMaskKey.Error(), "a mask_key beside tables (a table that is filled must then be rebuilt), "+
			"or mask: unkeyed_sha256, which keeps plain digests and rebuilds nothing")
		return
	}
	f.report(flawOf(refusal.Err, "a mapping as docs/tables.md describes it"))
}

// advice starts the part of another package's error that says what it expected.
var advice = regexp.MustCompile(`; (expected|there are|choose) `)

func flawOf(err error, otherwise string) *flaw {
	parts := append(advice.Split(err.Error(), 2), otherwise)
	return &flaw{parts[0], parts[1]}
}
