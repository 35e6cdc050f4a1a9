package viewtest

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// shopMirrors returns the tables that drawn queries and fixed cases read. All have the same mapped columns. customers has a
// filter, orders has the child items, and visits is filled from one collection for each tenant.
func shopMirrors() []postgres.Projector {
	columns := []mapping.Column{
		{Name: "ref", Type: mapping.TypeBigint}, {Name: "qty", Type: mapping.TypeInteger}, {Name: "tag", Type: mapping.TypeText},
		{Name: "price", Type: mapping.TypeNumeric}, {Name: "weight", Type: mapping.TypeDouble},
		{Name: "placed", Type: mapping.TypeTimestamptz}, {Name: "Extra", Type: mapping.TypeJSONB},
	}
	return []postgres.Projector{
		postgres.Mirror("customers", pgx.Identifier{"customers"}, postgres.Mapped(mapping.Spec{
			ID: mapping.IDBigint, Columns: columns, Where: marshal(bson.M{"draft": bson.M{"$ne": true}}),
		})),
		postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(mapping.Spec{
			ID: mapping.IDBigint, Columns: columns, Children: []mapping.Child{{Table: "items", Columns: columns}},
		})),
		postgres.MirrorMany(postgres.Collections{Patterns: []*regexp.Regexp{regexp.MustCompile(`^visits_(.+)$`)}}, pgx.Identifier{"visits"},
			postgres.Mapped(mapping.Spec{ID: mapping.IDBigint, Origin: "tenant", Columns: columns})),
	}
}

var shopTables = []relation{
	shopTable("customers", value{sql: "id"}),
	shopTable("orders", value{sql: "id"}),
	shopTable("items", value{sql: "parent_id"}, value{sql: "position"}),
	shopTable("visits", value{sql: "id"}, value{sql: "tenant", kind: text}),
}

func shopTable(name string, key ...value) relation {
	return relation{sql: name, tables: 1, columns: append(key,
		value{sql: "ref"}, value{sql: "qty"}, value{sql: "tag", kind: text}, value{sql: "price", kind: numeric}, value{sql: "weight", kind: float})}
}

// shopIDs is the number of _ids in each collection. So few make rows match and groups run empty often.
var shopIDs = map[string]int{"customers": 5, "orders": 7, "visits_a": 3, "visits_b": 3}

// longText is too long for a B-tree, even when it is compressed.
var longText = fmt.Sprint(rand.New(rand.NewPCG(1, 1)).Perm(1500))

// shopValues has what each field can hold. Strings give numerics of any scale.
var shopValues = map[string]bson.A{
	"ref":    {nil, 1, 1, 2, 2, 3, 4, 9},
	"qty":    {nil, -1, 0, 1, 1, 2, 2, 3},
	"tag":    {nil, "", "a", "a", "A", "b", "b"},
	"price":  {nil, nil, "0", "1", "1", "1.0", "1.00", "-1", "2", "2.5", "2.50", "0.125", "100000000000000000000.01", "NaN", "Infinity", "-Infinity"},
	"weight": {nil, nil, 0.5, 0.5, 2.0, 2.0, -1.25, 3.0, math.NaN(), math.Inf(1)},
	"placed": {nil, "2026-01-31T23:30:00Z", "2026-02-01T00:30:00Z", "2026-02-01T12:00:00Z"},
	"Extra":  {nil, bson.M{}, bson.M{"labels": bson.A{"x", "y", "x"}}, bson.M{"labels": bson.A{"y"}}, bson.M{"long": longText}},
}

var shopCollections, shopFields = slices.Sorted(maps.Keys(shopIDs)), slices.Sorted(maps.Keys(shopValues))

// shop draws a history of changes, and remembers the documents.
type shop struct {
	random *rand.Rand
	source source
}

func (s *shop) fields() bson.M {
	document := bson.M{}
	for _, field := range shopFields {
		document[field] = oneOf(s.random, shopValues[field]...)
	}
	return document
}

func (s *shop) document(collection string) bson.M {
	document := s.fields()
	document["draft"] = s.random.IntN(8) == 0
	if collection == "orders" {
		items := []bson.M{}
		for range s.random.IntN(4) {
			items = append(items, s.fields())
		}
		if len(items) > 0 && s.random.IntN(3) == 0 {
			items[0] = items[len(items)-1]
		}
		document["items"] = items
	}
	return document
}

// fill inserts most of the documents that there can be.
func (s *shop) fill() (events []pipeline.Event) {
	for _, collection := range shopCollections {
		for id := 1; id <= shopIDs[collection]; id++ {
			if s.random.IntN(5) > 0 {
				events = append(events, s.source.put(collection, id, s.document(collection)))
			}
		}
	}
	return events
}

func (s *shop) change() pipeline.Event {
	collection := oneOf(s.random, "customers", "customers", "orders", "orders", "orders", "visits_a", "visits_b")
	id := 1 + s.random.IntN(shopIDs[collection])
	document := maps.Clone(s.source[collection][id])
	switch choice := s.random.IntN(8); {
	case document == nil || choice == 0:
		document = s.document(collection)
	case choice <= 2:
		return s.source.remove(collection, id)
	case choice == 3 && collection == "orders":
		document["items"] = s.document(collection)["items"]
	default:
		field := oneOf(s.random, shopFields...)
		document[field] = oneOf(s.random, shopValues[field]...)
	}
	return s.source.put(collection, id, document)
}

// changes draws a span. Most are short, since one change can hide the mistake that another has caused.
func (s *shop) changes() (events []pipeline.Event) {
	if s.random.IntN(25) == 0 {
		collection := oneOf(s.random, shopCollections...)
		for _, id := range s.source.ids(collection) {
			events = append(events, s.source.remove(collection, id))
		}
	}
	for range oneOf(s.random, 1, 1, 2, 2, 3, 5, 8, 20) {
		events = append(events, s.change())
	}
	return events
}

// documentsOf returns the documents of a target, as a walk would read them.
func (s *shop) documentsOf(target string) (events []pipeline.Event) {
	for _, collection := range shopCollections {
		if strings.HasPrefix(collection, target) {
			events = append(events, s.source.documents(collection)...)
		}
	}
	return events
}
