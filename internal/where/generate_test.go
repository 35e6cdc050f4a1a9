package where_test

import (
	"math"
	"math/rand/v2"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func dec(s string) bson.Decimal128 { return must(bson.ParseDecimal128(s)) }

func one(name string, v any) bson.D { return bson.D{{Key: name, Value: v}} }

// operands are the values that a filter may compare with. Many are equal or nearly so.
var operands = []any{
	nil, true, false, bson.MinKey{}, bson.MaxKey{},
	int32(0), int32(1), int32(-1), int32(2), int64(1), int64(1 << 53), int64(1<<53 + 1), int64(math.MaxInt64), int64(math.MinInt64),
	0.0, math.Copysign(0, -1), 1.0, 1.5, 0.1, -0.1, float64(1 << 53), float64(1 << 63), float64(-1 << 63), 5e-324, math.MaxFloat64,
	math.NaN(), math.Inf(1), math.Inf(-1),
	dec("-0"), dec("0E+30"), dec("1.00"), dec("1.5"), dec("0.1"), dec("-0.1"), dec("9007199254740993"), dec("9223372036854775807"),
	dec("9223372036854775807.5"), dec("9223372036854775808"), dec("1E+6144"), dec("1E-6176"), dec("NaN"), dec("Infinity"), dec("-Infinity"),
	dec("0.1000000000000000055511151231257827"), dec("0.1000000000000000055511151231257828"), dec("4.940656458412465441765687928682214E-324"),
	"", "1", "a", "B", "a\x00", "a\x00b", "é", bson.Symbol("a"), bson.JavaScript("a"), bson.JavaScript("b"),
	bson.CodeWithScope{Code: "a", Scope: one("a", 1)}, bson.CodeWithScope{Code: "a", Scope: one("a", 1.0)}, bson.CodeWithScope{Code: "b", Scope: bson.D{}},
	bson.ObjectID{1}, bson.ObjectID{0xff}, bson.DateTime(-1), bson.DateTime(0), bson.DateTime(256),
	bson.Timestamp{T: 1, I: 2}, bson.Timestamp{T: 2, I: 1}, bson.Timestamp{T: math.MaxUint32},
	bson.Binary{Data: []byte("b")}, bson.Binary{Data: []byte("aa")}, bson.Binary{Subtype: 0x80, Data: []byte("a")},
	bson.DBPointer{DB: "b", Pointer: bson.ObjectID{2}}, bson.DBPointer{DB: "aa", Pointer: bson.ObjectID{1}},
	bson.D{}, bson.A{}, bson.A{nil}, bson.A{bson.A{}}, bson.A{bson.Undefined{}}, bson.A{math.NaN()}, bson.A{1, 2}, bson.A{1.0},
	one("a", 1), one("b", 0), one("a", "x"), one("a", dec("NaN")), one("a", bson.Regex{Pattern: "a", Options: "i"}), one("a", bson.Regex{Pattern: "ab"}),
	bson.D{{Key: "$ref", Value: "c"}, {Key: "$id", Value: 1}},
}

// stored are the values that a document may hold.
var stored = append([]any{bson.Undefined{}, bson.Regex{Pattern: "a"}}, operands...)

var operators = []string{"$eq", "$ne", "$gt", "$gte", "$lt", "$lte"}

// generator draws from few names and values, so that filters often match.
type generator struct{ random *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.random.IntN(len(from))] }

func (g generator) name() string { return pick(g, "a", "a", "a", "b", "0", "0", "1", "01") }

func (g generator) list(most int, draw func() any) bson.A {
	list := bson.A{}
	for range g.random.IntN(most + 1) {
		list = append(list, draw())
	}
	return list
}

func (g generator) value(depth int, from []any) any {
	switch kind := g.random.IntN(8); {
	case depth > 0 && kind < 3:
		return g.list(3, func() any { return g.value(depth-1, stored) })
	case depth > 0 && kind < 6:
		return g.document(depth - 1)
	case g.random.IntN(3) > 0:
		return pick[any](g, nil, 1, 2, "a")
	}
	return pick(g, from...)
}

func (g generator) document(depth int) bson.D {
	doc, seen := bson.D{}, map[string]bool{}
	for range g.random.IntN(4) {
		if name := g.name(); !seen[name] {
			doc, seen[name] = append(doc, bson.E{Key: name, Value: g.value(depth, stored)}), true
		}
	}
	return doc
}

func (g generator) operand() any { return g.value(pick(g, 0, 0, 0, 1), operands) }

func (g generator) operators(depth int) bson.D {
	var doc bson.D
	for range pick(g, 1, 1, 1, 2) {
		switch kind := g.random.IntN(10); {
		case kind < 2:
			doc = append(doc, one(pick(g, "$in", "$nin"), g.list(3, g.operand))...)
		case kind < 4:
			doc = append(doc, one("$exists", pick[any](g, true, false, 1, 0.0))...)
		case kind == 4 && depth > 0:
			doc = append(doc, one("$not", g.operators(depth-1))...)
		default:
			doc = append(doc, one(pick(g, operators...), g.operand())...)
		}
	}
	return doc
}

func (g generator) filter(depth int) bson.D {
	var doc bson.D
	for range pick(g, 1, 1, 1, 2) {
		path := make([]string, pick(g, 1, 2, 2, 3, 3, 4))
		for i := range path {
			path[i] = g.name()
		}
		switch kind := g.random.IntN(6); {
		case kind == 0 && depth > 0:
			filters := append(g.list(2, func() any { return g.filter(depth - 1) }), g.filter(depth-1))
			doc = append(doc, one(pick(g, "$and", "$or", "$nor"), filters)...)
		case kind == 1:
			doc = append(doc, one(strings.Join(path, "."), g.operand())...)
		default:
			doc = append(doc, one(strings.Join(path, "."), g.operators(2))...)
		}
	}
	return doc
}
