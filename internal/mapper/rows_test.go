package mapper_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func (r *reader) ids(t *testing.T) {
	random, longest := rand.New(rand.NewPCG(1, 0)), make([]byte, 2600)
	for i := range longest {
		longest[i] = byte(' ' + random.IntN(90)) // so that an index cannot compress it
	}
	for _, c := range []struct {
		kind mapping.IDKind
		id   any
		want string
	}{
		{"any", "1", `"1"`},
		{"objectid", bson.ObjectID{1}, "01" + zeros(22)},
		{"objectid", "01" + zeros(22), "!another type"},
		{"string", "1", "1"},
		{"string", bson.Symbol("a"), "a"},
		{"string", string(longest), string(longest)},
		{"string", string(longest) + "x", "!2600 bytes"},
		{"string", "a\x00", "!NUL"},
		{"string", "a\xff", "!UTF-8"},
		{"string", 1, `!field "_id" holds 1 (32-bit integer), which column "id" (string) cannot take`},
		{"bigint", 7.0, "7"},
		{"bigint", dec("-9223372036854775808.0"), "-9223372036854775808"},
		{"bigint", 7.5, "!whole number"},
		{"bigint", float64(1 << 63), "!range"},
		{"bigint", "7", "!another type"},
		{"uuid", bson.Binary{Subtype: 4, Data: []byte(uuidData)}, uuidText},
		{"uuid", bson.Binary{Subtype: 3, Data: []byte(uuidData)}, "!legacy_uuid"},
		{"uuid", uuidText, "!another type"},
	} {
		document, want := doc("_id", c.id, "a", bson.A{5}), c.want
		if accepts := want[0] != '!'; idAccepts(c.kind, document.Lookup("_id")) != accepts {
			t.Errorf("%s accepts %v: want %t", c.kind, c.id, accepts)
		} else if accepts {
			want += "|5\n" + want + "|0|5"
		}
		r.want(t, mapping.Spec{ID: c.kind, Columns: columns("a integer a.0"), Children: child("a")}, document, want)
	}
}

func (r *reader) shapes(t *testing.T) {
	none := columns("x text")
	for _, c := range []struct {
		columns   []mapping.Column
		children  []mapping.Child
		doc, want string
	}{
		{columns(`order text`, `a"b; text`, `position text`), nil, `{"order": 1, "a\"b;": 2, "position": 3}`, "1|1|2|3"},
		{columns("c text a.b", "a jsonb", "d text a.b", "e text a.x.y"), nil, `{"a": {"b": 1}}`, `1|1|{"b": 1}|1|NULL`},
		{columns("c text a.b"), nil, `{"a": "b"}`, "1|NULL"},
		{columns("a text", "b text"), nil, `{"a": 1, "a": 2, "b": 3}`, "1|1|3"},
		{columns("a.b text", "c text a.b", `d text x.a\.b\\`), nil, `{"a.b": 1, "a": {"b": 2}, "x": {"a.b\\": 3}}`, "1|1|2|3"},
		{columns("c text a.1.b", "d text a.2.b", "e text m.0"), nil, `{"a": [{"b": 1}, {"b": 2}], "m": {"0": 3}}`, "1|2|NULL|3"},
		{columns("c text a.b.c"), nil, `{"a": [{"b": 1}]}`, `!field "a" holds [{"b":1}] (array), which column "c" (text) cannot take: the path continues`},
		{columns("c jsonb a.b"), nil, `{"a": []}`, "!the path continues"},
		{columns("c text a.01"), nil, `{"a": [1, 2]}`, "!the path continues"},
		{columns("c integer[] a.b.c", "d text a.0.b.c"), nil, `{"a": [{"b": {"c": 1}}, {}, null, {"b": {"c": "2"}}]}`, "1|{1,NULL,NULL,2}|1"},
		{columns("c integer[] a.b.c"), nil, `{"a": [{}, {"b": {"c": 1.5}}]}`, `!field "a.1.b.c" holds 1.5`},
		{columns("c integer[] a.b.c"), nil, `{"a": [{}, {"b": [{"c": 1}]}]}`, `!field "a.1.b" holds`},
		{columns("a text[]"), nil, `{"a": "x"}`, "!not an array"},
		{columns("a integer"), nil, `{"a": "` + strings.Repeat("é", 500) + `"}`, "!" + strings.Repeat("é", 39) + "… (string)"},

		{none, child("o.a", "id text", "n integer q.n"), `{"o": {"a": [{"id": "x", "q": {"n": 2}}, null, {}]}}`, "1|NULL\n1|0|x|2\n1|1|NULL|NULL\n1|2|NULL|NULL"},
		{none, child("a", "v integer ."), `{"a": [7, "8"]}`, "1|NULL\n1|0|7\n1|1|8"},
		{none, child("a", "x integer 0", "y integer 1"), `{"a": [[1, 2]]}`, "1|NULL\n1|0|1|2"},
		{nil, child(""), `{"kids": [{"b": 1}, null]}`, "1|{\"kids\": [{\"b\": 1}, null]}\n1|0|{\"b\": 1}\n1|1|NULL"},
		{none, child("a"), `{}`, "1|NULL"},
		{none, child("a"), `{"a": null}`, "1|NULL"},
		{none, child("a"), `{"a": []}`, "1|NULL"},
		{none, child("a"), `{"a": {"0": 1}}`, `!field "a" holds {"0":1} (embedded document), which the child table "kids" cannot take: it is not an array`},
		{none, child("a.b"), `{"a": [{"b": [1]}]}`, `!field "a" holds`},
		{none, child("a", "tag text"), `{"a": ["red"]}`, `!field "a.0" holds "red"`},
		{
			none, child("a", "qty integer"), `{"a": [{"qty": 1}, {"qty": 42.5}]}`,
			`!field "a.1.qty" holds 42.5 (double), which column "qty" (integer) of "kids" cannot take: it is not a whole number`,
		},
	} {
		r.want(t, mapping.Spec{Columns: c.columns, Children: c.children}, parse(c.doc), c.want)
	}

	var wide mapping.Spec
	var fields []any
	want := "1"
	for i := range 40 {
		wide.Columns, fields = append(wide.Columns, columns(fmt.Sprintf("f%d integer", i))...), append(fields, fmt.Sprint("f", 39-i), 39-i)
		want += fmt.Sprint("|", i)
	}
	r.want(t, wide, doc(fields...), want)
}

func TestARejectedDocumentAddsNoRow(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Children: append(child("a"), mapping.Child{Table: "b", Columns: columns("n integer .")})}))
	good := parse(`{"a": [1], "b": [2]}`)
	rows, _, _ := rowsOf(m, good)
	want, _, _ := rowsOf(m, good)
	substituted, err := m.AppendRows(rows, []byte("\x00\x00\x00\x012"), parse(`{"a": ["\u0000"], "b": [2, 2.5]}`), nil)
	if err == nil || substituted.Any() || !reflect.DeepEqual(rows, want) {
		t.Errorf("got %v, %+v and %v", rows, substituted, err)
	}
}

func TestReplacedCharactersAreCountedInEveryColumn(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Columns: columns("s text", "j jsonb s"), Children: child("a", "v text .")}))
	for range 2 {
		if _, replaced, err := rowsOf(m, doc("s", "\x00\xff\uFFFD", "a", bson.A{"\x00"})); replaced != 5 || err != nil {
			t.Errorf("replaced %d, %v", replaced, err)
		}
	}
}

func TestMatchesAppliesTheFilter(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Where: parse(`{"status": {"$ne": "draft"}}`)}))
	if !m.Matches(doc()) || m.Matches(doc("status", "draft")) {
		t.Error("the filter was not applied")
	}
}

func TestAMappingIsSafeForConcurrentUse(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{Columns: columns("n numeric", "s text s sha256"), Children: child("a"), MaskKey: []byte("k")}))
	var lanes sync.WaitGroup
	for lane := range 4 {
		document := doc("n", lane, "s", lane, "a", bson.A{lane})
		want, _, _ := rowsOf(m, document)
		lanes.Go(func() {
			for range 1000 {
				if got, _, err := rowsOf(m, document); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("got %v, %v", got, err)
					return
				}
			}
		})
	}
	lanes.Wait()
}
