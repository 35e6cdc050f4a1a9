package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const (
	wantPostgresURL = "a URL that starts with postgres:// or postgresql://, or keyword=value pairs"
	wantQualified   = "DATABASE.COLLECTION, because the source does not name a database"
)

var postgresURL = regexp.MustCompile(`^(postgres(ql)?://|[a-z_]+\s*=)`)

func decodeSink(f field, watched sourceScope) Sink {
	f.report(checkStreamName(f.key))
	sink := Sink{Name: norm.NFC.String(f.key), Lanes: 1, OnBadEvent: recovery.Halt}
	f.decode(
		optional("lanes", func(f field) { sink.Lanes = f.integer(1, limits.MaxLanes) }),
		optional("on_bad_event", oneOf(&sink.OnBadEvent, recovery.Halt, recovery.Park)),
		required("postgres", "the keys url and tables under it", func(f field) { sink.Postgres = decodePostgres(f, watched) }).unless("kafka"),
		optional("kafka", func(f field) {
			sink.Kafka = decodeKafka(f, watched)
			switch {
			case sink.Postgres.URL != "":
				f.fail("cannot be in the same sink as postgres", "a separate sink for each")
			case sink.Lanes > 1:
				f.fail("cannot have several lanes, because its checkpoint commits in one producer's transaction", "lanes: 1")
			}
		}),
	)
	return sink
}

func decodePostgres(f field, watched sourceScope) (p Postgres) {
	hasMaskKey := false
	f.decode(
		required("url", wantPostgresURL, func(f field) { p.URL = f.url(wantPostgresURL, postgresURL) }),
		optional("mask_key", func(f field) {
			hasMaskKey = true
			p.MaskKey, p.MaskKeyAsText = f.maskKey()
		}),
		required("tables", "at least one table", func(f field) {
			lines := tableLines{}
			for _, e := range f.namedEntries("table") {
				p.Tables = append(p.Tables, decodeTable(e, watched, lines, hasMaskKey))
			}
		}),
	)
	return p
}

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

func decodeTable(f field, watched sourceScope, lines tableLines, hasMaskKey bool) (t Table) {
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
	spec := &t.Mapping
	f.decode(
		optional("from", from).ifAbsent(noFrom),
		optional("id", oneOf(&spec.ID, mapper.IDKinds...)),
		optional("json", oneOf(&spec.JSON, mapper.JSONModes...)),
		optional("where", func(f field) { spec.Where = decodeWhere(f) }),
		optional("columns", func(f field) { spec.Columns = decodeColumns(f) }),
		optional("children", func(f field) {
			entries, _ := f.entries("a mapping with a key for each child table")
			for _, e := range entries {
				spec.Children = append(spec.Children, decodeChild(e, lines))
			}
		}),
	)
	if len(f.d.problems) == problems {
		checkSpec(f, *spec, hasMaskKey)
	}
	return t
}

func decodeChild(f field, lines tableLines) (c mapping.Child) {
	c.Schema, c.Table, _ = lines.register(f)
	f.decode(
		optional("path", func(f field) { c.Path = f.fieldPath() }),
		optional("columns", func(f field) { c.Columns = decodeColumns(f) }),
	)
	return c
}

func decodeColumns(f field) (columns []mapping.Column) {
	for _, e := range f.namedEntries("column") {
		c := mapping.Column{Name: e.key}
		e.report(checkColumn(e.key))
		if e.node.Kind != yaml.MappingNode {
			c.Type = e.columnType()
		} else {
			e.decode(
				optional("path", func(f field) { c.Path = f.fieldPath() }),
				required("type", wantType, func(f field) { c.Type = f.columnType() }),
				optional("mask", oneOf(&c.Mask, mapper.Masks...)),
				optional("round", func(f field) { c.Round = f.boolean() }),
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
		f = f.lookup("children").namedEntries("child table")[specErr.Child]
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
