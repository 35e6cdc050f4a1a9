package mapper_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestOriginAndIDColumnNeedFreeNames(t *testing.T) {
	for _, c := range []struct {
		spec         mapping.Spec
		key, message string
	}{
		{mapping.Spec{Origin: "id"}, "origin", "the id column has that name"},
		{mapping.Spec{Origin: "t", IDColumn: "t"}, "origin", "the id column has that name"},
		{mapping.Spec{Origin: "position", Children: child("a")}, "origin", `the key of the child "kids"`},
		{mapping.Spec{Origin: "doc"}, "origin", "a table without columns"},
		{mapping.Spec{IDColumn: "doc"}, "id_column", "a table without columns"},
		{mapping.Spec{Origin: "ctid"}, "origin", "system column"},
		{mapping.Spec{IDColumn: strings.Repeat("x", 64)}, "id_column", "63 bytes"},
		{mapping.Spec{Origin: "t", Columns: columns("t text")}, "", "taken by the table's key"},
		{mapping.Spec{Origin: "t", Children: child("a", "t text")}, "", "taken by the table's key"},
	} {
		_, err := mapper.Compile(c.spec)
		if e, ok := errors.AsType[*mapper.SpecError](err); !ok || e.Key != c.key || !strings.Contains(e.Error(), c.message) {
			t.Errorf("%+v: got %v, want %q at the key %q", c.spec, err, c.message, c.key)
		}
	}
	if _, err := mapper.Compile(mapping.Spec{IDColumn: "order_id", Columns: columns("id text")}); err != nil {
		t.Errorf("the name id is not free although the key has another: %v", err)
	}
}

func TestOriginAndIDColumnChangeTheFingerprint(t *testing.T) {
	seen := map[string]bool{}
	for _, spec := range []mapping.Spec{{}, {Origin: "a"}, {Origin: "b"}, {IDColumn: "a"}} {
		seen[must(mapper.Compile(spec)).Fingerprint()] = true
	}
	if len(seen) != 4 || must(mapper.Compile(mapping.Spec{IDColumn: "id"})).Fingerprint() != "default" {
		t.Errorf("the fingerprints are %v", seen)
	}
}

func TestOriginIsNotChangedByItsColumn(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Origin: "tenant"}))
	m.SetLimits([][]mapper.Limit{{{Kind: mapper.LimitPadded, Declared: "character(8)"}, {}, {}}})
	if _, err := m.AppendOrigin(nil, "a"); err != nil {
		t.Error(err)
	}
	if _, err := m.AppendOrigin(nil, "a "); err == nil {
		t.Error("an origin that Postgres would store as another is accepted")
	}
}
