package where_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/where"
)

func parse(text string) (raw bson.Raw) {
	if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
		panic(err)
	}
	return raw
}

func TestCompileNamesWhatItRejects(t *testing.T) {
	regex := `{"$regularExpression": {"pattern": "a", "options": ""}}`
	for filter, want := range map[string]string{
		`{"$expr": true}`:                                             `"$expr" is not supported`,
		`{"$not": {"a": 1}}`:                                          `"$not" is not supported here`,
		`{"a": {"$elemMatch": {"b": 1}}}`:                             `field "a": the operator "$elemMatch"`,
		`{"$or": [{"a": {"$not": {"$size": 1}}}]}`:                    `"$size"`,
		`{"a": {"$gt": 1, "b": 2}}`:                                   `"b" is not supported`,
		`{"a": {"$or": [{"b": 1}]}}`:                                  `"$or" is not supported here`,
		`{"a": ` + regex + `}`:                                        `$regex`,
		`{"a": {"$nin": [` + regex + `]}}`:                            `$regex`,
		`{"a": {"$not": ` + regex + `}}`:                              `$regex`,
		`{"a": {"$undefined": true}}`:                                 `undefined`,
		`{"a": {"$nin": 1}}`:                                          `$nin needs a list`,
		`{"a": {"$in": [{"$gt": 1}]}}`:                                `not of operators`,
		`{"a": {"$exists": "false"}}`:                                 `true or false`,
		`{"a": {"$not": 1}}`:                                          `$not needs operators`,
		`{"a": {"$not": {}}}`:                                         `$not needs operators`,
		`{"$and": []}`:                                                `$and needs a list`,
		`{"$or": {"a": {}}}`:                                          `$or needs a list`,
		`{"$nor": [1]}`:                                               `$nor needs a list`,
		`{"a` + strings.Repeat(".a", 100) + `": 1}`:                   `more than 100 parts`,
		strings.Repeat(`{"a":`, 101) + `1` + strings.Repeat(`}`, 101): `more than 100 levels`,
	} {
		if _, err := where.Compile(parse(filter)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", filter, err, want)
		}
	}
}

func TestAnEmptyFilterMatchesAll(t *testing.T) {
	for _, filter := range []bson.Raw{nil, parse(`{}`)} {
		if !must(where.Compile(filter)).Match(parse(`{"a": 1}`)) {
			t.Errorf("%v does not match", filter)
		}
	}
}

func TestMatchAllocatesNothing(t *testing.T) {
	filter := must(where.Compile(parse(`{"s": {"$nin": ["draft", null]}, "$or": [{"x": 1}, {"items.price": {"$gt": 9.5}}]}`)))
	doc := parse(`{"s": "paid", "items": [{"price": 1}, {"price": {"$numberDecimal": "9.90"}}]}`)
	var matched bool
	if n := testing.AllocsPerRun(100, func() { matched = filter.Match(doc) }); n > 0 || !matched {
		t.Errorf("%v allocations, matched %t", n, matched)
	}
}

func FuzzMatch(f *testing.F) {
	g := generator{rand.New(rand.NewPCG(1, 0))}
	for range 50 {
		f.Add(must(bson.Marshal(g.filter(2))), must(bson.Marshal(g.document(3))))
	}
	f.Fuzz(func(t *testing.T, filter, doc []byte) {
		compiled, err := where.Compile(filter)
		if err != nil || len(filter) == 0 {
			return
		}
		inner := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: filter}
		opposite, err := where.Compile(must(bson.Marshal(one("$nor", bson.A{inner}))))
		if matched := compiled.Match(doc); err == nil && opposite.Match(doc) == matched {
			t.Errorf("a filter and its $nor both say %t", matched)
		}
	})
}
