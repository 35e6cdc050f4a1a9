package mapper_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestCompileSaysWhereASpecIsWrong(t *testing.T) {
	long := strings.Repeat("é", 31) + "x"
	of := func(texts ...string) mapping.Spec { return mapping.Spec{Columns: columns(texts...)} }
	var many mapping.Spec
	for i := range 1600 {
		many.Columns = append(many.Columns, columns(fmt.Sprintf("c%d text", i))...)
	}
	for _, c := range []struct {
		spec              mapping.Spec
		location, message string // the location is the child, the column and the key
	}{
		{mapping.Spec{ID: "int"}, "-1 -1 id", "expected any, objectid"},
		{mapping.Spec{JSON: "strict"}, "-1 -1 json", "expected plain"},
		{mapping.Spec{Where: parse(`{"a": {"$size": 1}}`)}, "-1 -1 where", "$size"},
		{of("a text", "b varchar"), "-1 1 type", `column "b": unknown column type "varchar"`},
		{of("a text[][]"), "-1 0 type", "unknown column type"},
		{of("a text ."), "-1 0 type", "only jsonb"},
		{of(long+" text", long+"y text"), "-1 1 ", "63 bytes"},
		{of("a\x00 text"), "-1 0 ", "NUL"},
		{of("a\xff text"), "-1 0 ", "UTF-8"},
		{of("a text", "a text b"), "-1 1 ", "another column"},
		{of("id text"), "-1 0 ", "key"},
		{of("xmin text"), "-1 0 ", "system column"},
		{many, "-1 1599 ", "1600"},
		{of("a text a..b"), "-1 0 path", "empty part"},
		{of(`a text a\b`), "-1 0 path", "backslash"},
		{of(`a text a\`), "-1 0 path", "backslash"},
		{of("a text a\x00"), "-1 0 path", "NUL"},
		{of("a text a" + strings.Repeat(".a", 100)), "-1 0 path", "100 parts"},
		{of("a text a md5"), "-1 0 mask", "expected sha256"},
		{of("a integer a sha256"), "-1 0 mask", "must be text"},
		{of("a text _id.email sha256"), "-1 0 mask", "_id cannot be masked"},
		{of("a text a sha256", "b bigint a"), "-1 1 type", "a is masked"},
		{of("b text a.b", "a text a sha256"), "-1 0 path", "inside a"},
		{mapping.Spec{Columns: columns("n bigint a.0.n"), Children: child("a", "n text n sha256")}, "-1 0 type", "a.n is masked"},
		{mapping.Spec{Columns: columns("n text[] a.n sha256"), Children: child("a", "n bigint")}, "0 0 type", "a.n is masked"},
		{mapping.Spec{Columns: columns("a text a sha256"), Children: child("a.b")}, "0 -1 path", "inside a"},
		{mapping.Spec{Children: child("a", "a text", "position integer")}, "0 1 ", `column "position" of child "kids"`},
		{mapping.Spec{Children: child("a", "parent_id text")}, "0 0 ", "key"},
		{mapping.Spec{Children: child(".")}, "0 -1 path", "whole document"},
		{mapping.Spec{Children: append(child("a"), child("b")...)}, "1 -1 ", "another child"},
		{mapping.Spec{Children: []mapping.Child{{Schema: long + "y", Table: "a"}}}, "0 -1 ", "63 bytes"},
		{mapping.Spec{Children: []mapping.Child{{Path: "a"}}}, "0 -1 ", "not a valid Postgres name"},
	} {
		_, err := mapper.Compile(c.spec)
		e, ok := errors.AsType[*mapper.SpecError](err)
		if !ok || fmt.Sprintf("%d %d %s", e.Child, e.Column, e.Key) != c.location || !strings.Contains(e.Error(), c.message) {
			t.Errorf("got %#v (%v), want %q at %q", e, err, c.message, c.location)
		}
	}
}

func fullSpec() mapping.Spec {
	return mapping.Spec{
		ID: "bigint", JSON: "relaxed", Where: parse(`{"a": {"$gt": 1}, "b": "x"}`), MaskKey: []byte("key"),
		Columns:  columns("a integer", "m text e.mail sha256", "doc jsonb ."),
		Children: append(child("items", "sku text", "tags text[]"), mapping.Child{Schema: "s", Table: "notes"}),
	}
}

func fingerprint(spec mapping.Spec) string { return must(mapper.Compile(spec)).Fingerprint() }

// Fingerprints are stored. If this fails, every table of that mapping would halt after an upgrade.
func TestFingerprintsNeverChange(t *testing.T) {
	same := fullSpec()
	slices.Reverse(same.Children[0].Columns)
	slices.Reverse(same.Children)
	same.ID, same.Where = "BIGINT", parse(`{"b": "x", "a": {"$gt": 1.0}}`)
	same.Columns = columns("doc JSONB .", "m text e.mail SHA256", "a integer a")
	for want, specs := range map[string][]mapping.Spec{
		"default":          {{}, {ID: "any", JSON: "plain", Where: doc(), Columns: columns("doc jsonb ."), MaskKey: []byte("unused")}},
		"92acccd652bf5c72": {fullSpec(), same},
	} {
		for _, spec := range specs {
			if got := fingerprint(spec); got != want {
				t.Errorf("%+v has the fingerprint %s, want %s", spec, got, want)
			}
		}
	}
}

func TestEverySettingThatAffectsRowsChangesTheFingerprint(t *testing.T) {
	seen := map[string]int{}
	for i, change := range []func(*mapping.Spec){
		func(*mapping.Spec) {},
		func(s *mapping.Spec) { s.ID = "" },
		func(s *mapping.Spec) { s.JSON = "" },
		func(s *mapping.Spec) { s.Where = parse(`{"a": {"$gt": "1"}, "b": "x"}`) },
		func(s *mapping.Spec) { s.Columns[1].Mask = "unkeyed_sha256" },
		func(s *mapping.Spec) { s.MaskKey = []byte("other") },
		func(s *mapping.Spec) { s.Columns = s.Columns[:2] },
		func(s *mapping.Spec) { s.Columns[0].Name, s.Columns[0].Path = "b", "a" },
		func(s *mapping.Spec) { s.Columns[0].Type = "bigint" },
		func(s *mapping.Spec) { s.Columns[1].Path = `e\.mail` },
		func(s *mapping.Spec) { s.Children[0].Columns[0].Mask = "sha256" },
		func(s *mapping.Spec) { s.Children[0].Columns[0].Mask = "unkeyed_sha256" },
		func(s *mapping.Spec) { s.ID = "document_key" },
		func(s *mapping.Spec) { s.Children[0].Path = "lines" },
		func(s *mapping.Spec) { s.Children[0].Table = "lines" },
		func(s *mapping.Spec) { s.Children[1].Schema = "" },
		func(s *mapping.Spec) { s.Children = s.Children[:1] },
	} {
		spec := fullSpec()
		change(&spec)
		if j, ok := seen[fingerprint(spec)]; ok {
			t.Errorf("changes %d and %d have one fingerprint", j, i)
		}
		seen[fingerprint(spec)] = i
	}
}
