package mapper_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// nest returns children of which each is inside the one before. A level is "PATH", "PATH entries" or "PATH wrap". Only the
// last has the given columns.
func nest(innermost []mapping.Column, levels ...string) (children []mapping.Child) {
	for i, level := range slices.Backward(levels) {
		path, option, _ := strings.Cut(level, " ")
		children = []mapping.Child{{
			Table: fmt.Sprint("level", i+1), Path: path, Entries: option == "entries", Wrap: option == "wrap", Columns: innermost, Children: children,
		}}
		innermost = nil
	}
	return children
}

// lastTable returns the rows of a mapping's last table without their ids, or "!" and the error. Its columns must be
// integers or text.
func lastTable(m *mapper.Mapping, document bson.Raw) string {
	rows, _, err := rowsOf(m, document)
	if err != nil {
		return "!" + err.Error()
	}
	var lines []string
	table, rest := m.Tables()[len(rows)-1], rows[len(rows)-1].Data
	for range rows[len(rows)-1].Count {
		var values []string
		rest = rest[2:]
		for _, c := range table.Columns {
			size := int(int32(binary.BigEndian.Uint32(rest)))
			value := rest[4 : 4+max(size, 0)]
			rest = rest[4+len(value):]
			switch {
			case size < 0:
				value = []byte("NULL")
			case c.SQLType == "integer":
				value = fmt.Append(nil, binary.BigEndian.Uint32(value))
			}
			values = append(values, string(value))
		}
		lines = append(lines, strings.Join(values[1:], "|"))
	}
	return strings.Join(lines, " ")
}

func TestNestedChildrenAndEntries(t *testing.T) {
	value, longKey := columns("v text ."), strings.Repeat("k", 2599)
	for _, c := range []struct {
		children []mapping.Child
		document bson.Raw
		want     string
	}{
		{nest(value, "a", "b"), parse(`{"a": [{"b": ["x", "y"]}, {}, null, {"b": []}, {"b": ["z"]}]}`), "0|0|x 0|1|y 4|0|z"},
		{nest(value, "a", ".", "."), parse(`{"a": [[[1], [2, 3]], [[], [4]]]}`), "0|0|0|1 0|1|0|2 0|1|1|3 1|1|0|4"},
		{nest(columns("n integer"), "a", "b"), parse(`{"a": [{}, {"b": [{"n": 1}, {"n": 1.5}]}]}`),
			`!field "a.1.b.1.n" holds 1.5 (double), which column "n" (integer) of "level2" cannot take`},
		{nest(value, "a", "b"), parse(`{"a": [{"b": "x"}]}`), `!field "a.0.b" holds "x" (string), which the child table "level2" cannot take: it is not an array; wrap: true`},
		{nest(value, "a", "b.c"), parse(`{"a": [{"b": [{"c": []}]}]}`), `!field "a.0.b" holds [{"c":[]}] (array), which the child table "level2" cannot take: the path continues`},
		{nest(value, "a"), parse(`{"a": {"k": 1}}`), "!entries: true gives a row for each of its fields"},

		{nest(value, "a wrap"), parse(`{"a": "x"}`), "0|x"},
		{nest(value, "a wrap"), parse(`{"a": null}`), ""},
		{nest(columns("n integer"), "a wrap", "b wrap"), parse(`{"a": {"b": {"n": 1}}}`), "0|0|1"},
		{nest(columns("n integer"), "a wrap", "b wrap"), parse(`{"a": {"b": {"n": "x"}}}`), `!field "a.b.n" holds "x"`},

		{nest(value, "a entries"), parse(`{"a": {"x.y": 1, "": null, "$z": "é"}}`), "x.y|1 |NULL $z|é"},
		{nest(value, "a entries"), doc("a", doc("b", 1, "a", 2, "b", 3, "c", 4, "a", 5, "b", 6)), "b|1 a|2 c|4"},
		{nest(value, "a entries", ". entries"), doc("a", doc("b", doc("c", 1, "c", 2), "b", doc("d", 3), "e", doc("c", 4))), "b|c|1 e|c|4"},
		{nest(value, ". entries"), parse(`{"_id": 1, "b": 2}`), "_id|1 b|2"},
		{nest(value, "a entries", "b", ". entries"), parse(`{"a": {"k": {"b": [{}, {"l": 1}]}}}`), "k|1|l|1"},
		{nest(value, "a entries"), parse(`{"a": [1]}`), `!field "a" holds [1] (array), which the child table "level1" cannot take: it is not a document`},
		{nest(columns("n integer"), "a entries"), parse(`{"a": {"k": 1}}`), `!field "a.k" holds 1 (32-bit integer), which the child table "level1" cannot take: it has no fields`},
		{nest(value, "a entries"), doc("a", doc("k\xff", 1)), "!its key is not valid UTF-8"},
		{nest(value, "a entries"), doc("a", doc(longKey, 1)), longKey + "|1"},
		{nest(value, "a entries"), doc("a", doc(longKey+"k", 1)), `!k…" holds 1 (32-bit integer), which the child table "level1" cannot take: its key, together`},
		{nest(value, "a entries", ". entries"), doc("a", doc(longKey, doc("k", 1))), "!takes more than 2600 bytes"},
	} {
		got := lastTable(must(mapper.Compile(mapping.Spec{Children: c.children})), c.document)
		if message, fails := strings.CutPrefix(c.want, "!"); got != c.want && (!fails || !strings.HasPrefix(got, "!") || !strings.Contains(got, message)) {
			t.Errorf("%.200s\n got %.300s\nwant %.300s", c.document, got, c.want)
		}
	}
}

func TestKeysAreNamedFromTheOutsideIn(t *testing.T) {
	var got []string
	for _, table := range must(mapper.Compile(mapping.Spec{Children: nest(nil, "a", "b", "c entries", "d", "e entries")})).Tables()[1:] {
		var names []string
		for _, c := range table.Columns[1 : len(table.Columns)-1] {
			names = append(names, c.Name)
		}
		got = append(got, strings.Join(names, " "))
	}
	want := []string{
		"position", "parent_position position", "parent_position parent_position_2 key", "parent_position parent_position_2 parent_key_3 position",
		"parent_position parent_position_2 parent_key_3 parent_position_4 key",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the keys are %q", got)
	}
	deepest := slices.Repeat([]string{"a"}, mapper.MaxChildDepth)
	must(mapper.Compile(mapping.Spec{Children: nest(nil, deepest...)}))
	_, err := mapper.Compile(mapping.Spec{Children: nest(nil, append(deepest, "a")...)})
	if wrong, ok := errors.AsType[*mapper.SpecError](err); !ok || wrong.Child != mapper.MaxChildDepth {
		t.Errorf("one level more gives %v", err)
	}
}

func TestOnlyWhatChangesAChildsRowsChangesTheFingerprint(t *testing.T) {
	fingerprint := func(children []mapping.Child, indexes ...mapping.Index) string {
		return must(mapper.Compile(mapping.Spec{Children: children, Indexes: indexes})).Fingerprint()
	}
	siblings := append(nest(nil, "a"), mapping.Child{Table: "level2", Path: "b"})
	all := []string{
		fingerprint(siblings), fingerprint(nest(nil, "a", "b")), fingerprint(nest(nil, "a", "c")),
		fingerprint(nest(nil, "a entries", "b")), fingerprint(nest(nil, "a", "b entries")),
	}
	if len(slices.Compact(slices.Sorted(slices.Values(all)))) != len(all) {
		t.Errorf("two of the fingerprints %s are equal", all)
	}
	if got := fingerprint(nest(nil, "a wrap", "b wrap"), mapping.Index{"doc"}); got != all[1] {
		t.Errorf("wrap and an index change the fingerprint from %s to %s", all[1], got)
	}
}

func TestAKeyIsNotCutToFitItsColumn(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Children: nest(columns("v text ."), "a entries")}))
	m.SetLimits([][]mapper.Limit{make([]mapper.Limit, 2), {{}, {Kind: mapper.LimitCharacters, Size: 2, Declared: "varchar(2)"}, {}}})
	if got := lastTable(m, parse(`{"a": {"ab ": 1}}`)); !strings.Contains(got, "its key does not fit") {
		t.Errorf("got %s", got)
	}
}

// valueWith returns a value that has the arrays and maps of nest's levels, and a text at the path column in each element.
func (s *randomMappings) valueWith(levels []string, column string) any {
	at := func(path string, value any) any {
		for _, name := range slices.Backward(strings.FieldsFunc(path, func(r rune) bool { return r == '.' })) {
			value = doc(name, value)
		}
		return value
	}
	if len(levels) == 0 {
		return at(column, s.value(0))
	}
	path, option, _ := strings.Cut(levels[0], " ")
	first, second := s.valueWith(levels[1:], column), s.valueWith(levels[1:], column)
	switch {
	case option == "entries":
		return at(path, doc(s.pick("a", "0"), first, "b", second))
	case option == "wrap" && s.random.IntN(2) == 0:
		return at(path, first)
	}
	return at(path, bson.A{first, second})
}

// Any value that a nested child's column shows without its mask must, once it is masked, appear in no row and in no error.
func TestAValueMaskedInANestedChildAppearsNowhere(t *testing.T) {
	s := &randomMappings{random: rand.New(rand.NewPCG(2, 0))}
	levels := func() (all []string) {
		for range 1 + s.random.IntN(3) {
			all = append(all, s.pick("a", "b", ".", s.path())+s.pick("", " wrap", " wrap", " entries"))
		}
		return all
	}
	types := []string{"text", "text[]", "jsonb", "jsonb", "id"}
	var checked int
	for range 3000 {
		open, way := s.column("m", "text"), levels()
		document, ok := s.valueWith(way, open.Path).(bson.Raw)
		if !ok {
			continue
		}
		masked := open
		masked.Mask = mapping.MaskUnkeyedSHA256
		spec := mapping.Spec{Columns: []mapping.Column{s.column("c", types...)}, Children: nest([]mapping.Column{masked}, way...)}
		if s.random.IntN(2) == 0 {
			other := nest([]mapping.Column{s.column("c", types...)}, levels()[0])
			other[0].Table = "other"
			spec.Children = append(other, spec.Children...)
		}
		m, err := mapper.Compile(spec)
		if err != nil {
			continue
		}
		secrets := lastTable(must(mapper.Compile(mapping.Spec{Children: nest([]mapping.Column{open}, way...)})), document)
		shown, _ := rowsOrError(m, document)
		for ; s.leaves > 0; s.leaves-- {
			if leaf := fmt.Sprintf("<%d>", s.leaves); !strings.HasPrefix(secrets, "!") && strings.Contains(secrets, leaf) {
				checked++
				if bytes.Contains(shown, []byte(leaf)) {
					t.Fatalf("%+v shows %s of %s in %q", spec, leaf, document, shown)
				}
			}
		}
	}
	if checked < 500 {
		t.Errorf("only %d values were masked", checked)
	}
}
