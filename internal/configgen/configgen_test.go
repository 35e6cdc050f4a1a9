package configgen

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var bothSinks = Setup{MongoDB: URL{Literal: "mongodb://m"}, Database: "shop", Postgres: URL{Variable: PostgresVariable}, Brokers: []string{"k:1", "[::1]:2"}}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sampled(name string, docs ...bson.D) *sample.Collection {
	c := sample.NewCollection(name, false)
	for _, doc := range docs {
		must(0, c.Add(must(bson.Marshal(doc))))
	}
	return c
}

// generate returns the file for the collections, both as text and parsed.
func generate(t fataler, collections ...*sample.Collection) (string, *config.File) {
	t.Helper()
	text, err := bothSinks.File(collections)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return string(text), must(config.Parse("f", text, placeholderEnv))
}

// wantRows checks that a table accepts each of the documents.
func wantRows(t fataler, spec mapping.Spec, docs ...bson.D) {
	t.Helper()
	m := must(mapper.Compile(spec))
	for _, doc := range docs {
		raw := bson.Raw(must(bson.Marshal(doc)))
		id, err := m.AppendID(nil, raw.Lookup("_id"), string(must(bsonjson.AppendKey(nil, raw.Lookup("_id")))))
		if err == nil {
			_, err = m.AppendRows(make([]mapper.Rows, len(m.Tables())), id, raw, nil)
		}
		if err != nil {
			t.Fatalf("%+v rejects %s: %v", spec, raw, err)
		}
	}
}

var (
	uuid   = bson.Binary{Subtype: 4, Data: make([]byte, 16)}
	values = []any{
		nil, true, int32(1), int64(math.MaxInt64), 1.5, math.NaN(), math.Inf(-1), must(bson.ParseDecimal128("1E+6000")), "a", "a\x00", "\xff",
		bson.ObjectID{1}, time.Unix(0, 0), bson.DateTime(math.MinInt64), uuid, bson.Binary{Subtype: 4}, []byte{1}, bson.Binary{Subtype: 128},
		bson.Timestamp{T: 1}, bson.Undefined{}, bson.MinKey{}, bson.M{"a": 1}, bson.A{}, bson.A{1, nil}, bson.A{1.5}, bson.A{"a"}, bson.A{bson.A{1}},
	}
)

func TestTypesAreTheWidestThatTheValuesAgreeOn(t *testing.T) {
	for _, tt := range []struct {
		values []any
		id     mapping.IDKind
		column mapping.Type
	}{
		{[]any{int32(1)}, "bigint", "numeric"},
		{[]any{int32(1), int64(2)}, "bigint", "numeric"},
		{[]any{1, 1.5}, "any", "numeric"},
		{[]any{1.5}, "any", "numeric"},
		{[]any{"a"}, "string", "text"},
		{[]any{"a", nil}, "any", "text"},
		{[]any{strings.Repeat("a", 1025)}, "any", "text"},
		{[]any{"a", 1}, "any", "jsonb"},
		{[]any{true}, "any", "boolean"},
		{[]any{bson.ObjectID{}}, "objectid", "id"},
		{[]any{uuid}, "uuid", "uuid"},
		{[]any{[]byte{1}}, "any", "bytea"},
		{[]any{time.Unix(0, 0)}, "any", "timestamptz"},
		{[]any{time.Unix(0, 0), bson.DateTime(math.MaxInt64)}, "any", "jsonb"},
		{[]any{nil}, "any", "jsonb"},
		{[]any{bson.A{"a"}, bson.A{}, nil}, "any", "text[]"},
		{[]any{bson.A{"a"}, "a"}, "any", "jsonb"},
		{[]any{bson.A{bson.M{}}}, "any", "jsonb"},
	} {
		var docs []bson.D
		for _, v := range tt.values {
			docs = append(docs, bson.D{{Key: "_id", Value: v}, {Key: "v", Value: v}})
		}
		_, file := generate(t, sampled("c", docs...))
		if got := file.Sinks[0].Postgres.Tables[0].Mapping; got.ID != tt.id || got.Columns[0].Type != tt.column {
			t.Errorf("%v gave %+v, want %s and %s", tt.values, got, tt.id, tt.column)
		}
	}
}

func TestATableAcceptsEveryDocumentOfItsSample(t *testing.T) {
	for _, a := range values {
		for _, b := range values {
			docs := []bson.D{
				{{Key: "_id", Value: a}, {Key: "v", Value: a}, {Key: "list", Value: bson.A{a, b}}},
				{{Key: "_id", Value: b}, {Key: "v", Value: b}},
			}
			c := sampled("c", docs...)
			spec := mapping.Spec{ID: idKind(c.ID.Values)}
			for _, f := range c.Fields {
				spec.Columns = append(spec.Columns, mapping.Column{Name: f.Name, Type: columnType(f)})
			}
			wantRows(t, spec, docs...)
		}
	}
}

func TestAnyNamesGiveAFileThatReadsTheirFields(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"id", "doc", "xmin", "order", "a", "a_2", "_", ".", "$", "${X}", "$${", `"`, "'", `\`, "\n", "\u2028", "\uFEFF", "\t", " ", "#", ": ", ",", "[", "{", "%s",
		"<<", "null", "~", "1", "-", "*", "/", "é", "😀", "\xff", "url", "pg_", "_pkey", "mongodb://", strings.Repeat("x", 62), "",
	})
	name := rapid.Custom(func(t *rapid.T) string { return strings.Join(rapid.SliceOfN(pieces, 1, 3).Draw(t, "pieces"), "") })
	names := rapid.SliceOfNDistinct(name.Filter(func(name string) bool { return name != "_id" }), 1, 8, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		fields := names.Draw(t, "fields")
		doc := bson.D{{Key: "_id", Value: 1}}
		for _, field := range fields {
			doc = append(doc, bson.E{Key: field, Value: bson.A{"secret"}})
		}
		collections, want := []*sample.Collection{sampled("first", doc)}, []string{"first"}
		for _, name := range names.Draw(t, "collections") {
			collections = append(collections, sampled(name))
			if config.CheckCollection("shop", name) == nil && !mayHoldSecret(name) && !bothSinks.wouldBeReadAsPattern(name) {
				want = append(want, name)
			}
		}
		text, file := generate(t, collections...)
		tables := file.Sinks[0].Postgres.Tables
		if !slices.EqualFunc(tables, want, func(t config.Table, name string) bool { return t.Collection == name && t.Schema == "" }) {
			t.Fatalf("the tables are %+v:\n%s", tables, text)
		}
		columns := tables[0].Mapping.Columns
		whole := len(columns) == 0 || columns[len(columns)-1].Path == "."
		for _, field := range fields {
			reads := func(c mapping.Column) bool {
				return c.Path == "" && c.Name == field || c.Path == mapper.FieldPath(field)
			}
			if !slices.ContainsFunc(columns, reads) && (hasPath(field) || !whole) {
				t.Fatalf("no column has %q:\n%s", field, text)
			}
		}
		wantRows(t, tables[0].Mapping, doc)
		if strings.Contains(text, "secret") {
			t.Fatalf("a value is in the file:\n%s", text)
		}
	})
}

func wide(fields int, suffix string) bson.D {
	doc := bson.D{{Key: "_id", Value: 1}}
	for i := range fields {
		doc = append(doc, bson.E{Key: fmt.Sprint("field", i, suffix), Value: i})
	}
	return doc
}

func TestTheMostCommonOfThousandsOfFieldsGetColumns(t *testing.T) {
	c := sampled("c", wide(5000, ""), bson.D{{Key: "_id", Value: 2}, {Key: "field900", Value: 1}})
	_, file := generate(t, c)
	columns := file.Sinks[0].Postgres.Tables[0].Mapping.Columns
	if n := len(columns); n != maxColumns+1 || columns[n-2].Name != "field900" || columns[n-1].Path != "." || len(c.Fields) > 1000 {
		t.Errorf("%d fields gave %+v", len(c.Fields), columns)
	}
}

func TestManyWideCollectionsStillFitInAFile(t *testing.T) {
	var collections []*sample.Collection
	for i := range 16 {
		collections = append(collections, sampled(fmt.Sprint("c", i), wide(maxColumns, strings.Repeat("x", 240))))
	}
	_, file := generate(t, collections...)
	if tables := file.Sinks[0].Postgres.Tables; len(tables) != 16 || len(tables[0].Mapping.Columns) != maxColumns/2+1 {
		t.Errorf("%d tables, with %d columns", len(tables), len(tables[0].Mapping.Columns))
	}
}

func TestCollectionsThatShareATopicAreExcluded(t *testing.T) {
	_, file := generate(t, sampled("a b"), sampled("a.b"), sampled("_a_"), sampled("/a/"), sampled("/x.y/"))
	if got := fmt.Sprint(file.Sinks[1].Kafka.Format.ExcludeCollections); got != `[a.b /^/a/$/]` {
		t.Errorf("excluded: %s", got)
	}
}
