package mapper_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func (r *reader) masks(t *testing.T) {
	digests := strings.NewReplacer("#x", fmt.Sprintf("%x", sha256.Sum256([]byte("x"))), "#7", fmt.Sprintf("%x", sha256.Sum256([]byte("7"))))
	const whole = "doc jsonb ."
	for _, c := range []struct {
		columns   []mapping.Column
		children  []mapping.Child
		doc, want string
	}{
		{columns("m text a unkeyed_sha256", "n text a unkeyed_sha256", "a text", whole), nil, `{"a": 7.0, "b": "x"}`, `1|#7|#7|#7|{"a": "#7", "b": "x"}`},
		{columns("m text a unkeyed_sha256", "n text b unkeyed_sha256", whole), nil, `{"a": null}`, `1|NULL|NULL|{"a": null}`},
		{columns("m text a unkeyed_sha256", whole), nil, `{"a": "x", "a": 7}`, `1|#x|{"a": "#7"}`},
		{columns("m text[] a unkeyed_sha256"), child("a"), `{"a": ["x", null]}`, "1|{#x,NULL}\n1|0|\"#x\"\n1|1|NULL"},
		{columns("m text a.1 unkeyed_sha256", "n integer a.0", whole), nil, `{"a": [7, "x"]}`, `1|#x|7|{"a": [7, "#x"]}`},
		{columns("m text a.b unkeyed_sha256", "a id"), nil, `{"a": {"b": "x"}}`, `1|#x|{"b":"#x"}`},
		{columns("all text[] a.b", whole), child("a", "b text b unkeyed_sha256"), `{"a": [{"b": "x"}]}`, "1|{#x}|{\"a\": [{\"b\": \"#x\"}]}\n1|0|#x"},
		{nil, child("a", "m text 0 unkeyed_sha256", "n integer 1"), `{"a": [["x", 7]]}`, "1|{\"a\": [[\"#x\", 7]]}\n1|0|#x|7"},
		{columns("m text a unkeyed_sha256"), nil, `{"a": {"b": "x"}}`, `!field "a" holds a masked value (embedded document), which column "m" (text) cannot take`},
		{columns("m text a.b unkeyed_sha256", "a text"), nil, `{"a": {"b": "x"}}`, `!field "a" holds {"b":"#x"}`},
		{columns("a text"), child("a", "b text b unkeyed_sha256"), `{"a": {"b": "x"}}`, `!field "a" holds {"b":"#x"}`},
		{nil, child("a", "b text b unkeyed_sha256"), `{"a": ["x"]}`, `!field "a.0" holds a masked value`},
	} {
		r.want(t, mapping.Spec{Columns: c.columns, Children: c.children}, parse(c.doc), digests.Replace(c.want))
	}
	both := mapping.Spec{Columns: columns("m text a sha256", "n text b unkeyed_sha256"), MaskKey: []byte("Jefe")}
	r.want(t, both, doc("a", "what do ya want for nothing?", "b", "x"), digests.Replace("1|5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843|#x"))
	// This is the second test case of RFC 4231.
	r.want(t, mapping.Spec{Columns: columns("m text a sha256"), MaskKey: []byte("Jefe")}, doc("a", "what do ya want for nothing?"),
		"1|5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")
}

// randomMappings generates mappings and documents from so few field names that their paths overlap in every way.
type randomMappings struct {
	random *rand.Rand
	leaves int
}

func (s *randomMappings) pick(from ...string) string { return from[s.random.IntN(len(from))] }

func (s *randomMappings) path() string {
	return strings.Join([]string{s.pick("a", "b"), s.pick("a", "b", "0"), s.pick("a", "1")}[:1+s.random.IntN(3)], ".")
}

func (s *randomMappings) column(name string, types ...string) mapping.Column {
	return mapping.Column{Name: name, Path: s.pick(s.path(), s.path(), s.path(), "."), Type: mapping.Type(s.pick(types...))}
}

func (s *randomMappings) value(depth int) any {
	switch kind := s.random.IntN(5); {
	case depth > 0 && kind < 2:
		return doc("a", s.value(depth-1), "b", s.value(depth-1))
	case depth > 0 && kind == 2:
		return bson.A{s.value(depth - 1), s.value(depth - 1)}
	}
	s.leaves++
	return fmt.Sprintf("<%d>", s.leaves)
}

func rowsOrError(m *mapper.Mapping, document bson.Raw) (text []byte, rejected bool) {
	rows, _, err := rowsOf(m, document)
	if err != nil {
		return []byte(err.Error()), true
	}
	for _, r := range rows {
		text = append(text, r.Data...)
	}
	return text, false
}

// Any value that a column shows without its mask must, once the column is masked, appear in no row and in no error.
func TestAMaskedValueAppearsNowhere(t *testing.T) {
	s := &randomMappings{random: rand.New(rand.NewPCG(1, 0))}
	types := []string{"text", "text[]", "jsonb", "jsonb", "jsonb[]", "id", "integer"}
	var checked int
	for range 30000 {
		open, document := s.column("m", "text", "text[]"), doc("a", s.value(3), "b", s.value(3))
		masked, array := open, s.path()
		masked.Mask = mapping.MaskUnkeyedSHA256
		alone, spec := mapping.Spec{Columns: []mapping.Column{open}}, mapping.Spec{Columns: []mapping.Column{s.column("c", types...), masked}}
		if s.random.IntN(2) == 0 {
			alone = mapping.Spec{Columns: columns("x text"), Children: []mapping.Child{{Table: "t", Path: array, Columns: alone.Columns}}}
			spec = mapping.Spec{Columns: spec.Columns[:1], Children: []mapping.Child{{Table: "t", Path: array, Columns: spec.Columns[1:]}}}
		}
		if s.random.IntN(2) == 0 {
			spec.Children = slices.Insert(spec.Children, 0, mapping.Child{Table: "u", Path: s.path(), Columns: []mapping.Column{s.column("c", types...)}})
		}
		m, err := mapper.Compile(spec)
		if err != nil {
			continue
		}
		secrets, rejected := rowsOrError(must(mapper.Compile(alone)), document)
		shown, _ := rowsOrError(m, document)
		for ; s.leaves > 0; s.leaves-- {
			if leaf := fmt.Appendf(nil, "<%d>", s.leaves); !rejected && bytes.Contains(secrets, leaf) {
				checked++
				if bytes.Contains(shown, leaf) {
					t.Fatalf("%+v shows %s of %s in %q", spec, leaf, document, shown)
				}
			}
		}
	}
	if checked < 500 {
		t.Errorf("only %d values were masked", checked)
	}
}
