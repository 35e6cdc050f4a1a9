package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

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

func decodeTable(f field, watched sourceScope, lines tableLines, hasMaskKey bool) (t Table) {
	var nameOK bool
	problems := len(f.d.problems)
	t.Schema, t.Name, nameOK = lines.register(f)

	noFrom := func(from field) {
		switch {
		case watched.cluster:
			from.fail("is missing", wantQualified)
		case nameOK:
			t.Database, t.Collection = watched.resolve(f, t.Name)
		}
	}
	spec := &t.Mapping
	f.decode(
		optional("from", func(f field) { decodeFrom(f, &t, watched) }).ifAbsent(noFrom),
		optional("id", oneOf(&spec.ID, mapper.IDKinds...)),
		optional("id_column", func(f field) { spec.IDColumn = f.keyColumn() }),
		optional("origin", func(f field) { spec.Origin = f.keyColumn() }),
		optional("json", oneOf(&spec.JSON, mapper.JSONModes...)),
		optional("legacy_uuid", oneOf(&spec.LegacyUUID, mapper.LegacyUUIDs...)),
		optional("deletes", oneOf(&spec.Deletes, mapper.DeletesModes...)),
		optional("history", func(f field) { spec.History = decodeHistory(f, watched, lines) }),
		optional("where", func(f field) { spec.Where = decodeWhere(f) }),
		optional("columns", func(f field) { spec.Columns = decodeColumns(f) }),
		optional("indexes", func(f field) { spec.Indexes = decodeIndexes(f) }),
		optional("children", func(f field) { spec.Children = decodeChildren(f, lines, 1) }),
	)
	if len(f.d.problems) == problems {
		checkOrigin(f, t)
		checkSpec(f, *spec, hasMaskKey)
	}
	return t
}

// keyColumn decodes the name of one of the columns of a table's key.
func (f field) keyColumn() string {
	name, ok := f.text("the name of a column")
	if ok {
		f.report(checkName("column name", name))
	}
	return name
}

// checkSpec has package mapper check that a table's settings are consistent, and reports its error at the right line.
func checkSpec(f field, spec mapping.Spec, hasMaskKey bool) {
	if hasMaskKey {
		spec.MaskKey = []byte(redacted) // any key will do for these rules
	}
	_, err := mapper.Compile(spec)
	specErr, invalid := errors.AsType[*mapper.SpecError](err)
	if !invalid {
		return
	}
	if specErr.Child >= 0 {
		f = f.descendants()[specErr.Child]
	}
	if specErr.Column >= 0 {
		f = f.lookup("columns").namedEntries("column")[specErr.Column]
	}
	f = f.lookup(specErr.Key)
	if errors.Is(err, mapper.ErrNoMaskKey) {
		f.fail(mapper.ErrNoMaskKey.Error(), "a mask_key in this sink (a table that already has rows must then be rebuilt), "+
			"or mask: unkeyed_sha256, which keeps plain digests and needs no rebuild")
		return
	}
	f.report(withExpected(specErr.Err, "a mapping as docs/tables.md describes it"))
}
