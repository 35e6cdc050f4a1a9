package viewtest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// tpchTable is a collection and its table. Its values come from so few that every query finds rows among so few documents.
type tpchTable struct {
	name   string
	rows   int
	fields []tpchField
}

type tpchField struct {
	name       string
	columnType mapping.Type
	// draw returns the field's value for the document with that _id, in a form that the column takes.
	draw func(random *rand.Rand, id int) string
}

const tpchSuppliers, tpchParts, tpchCustomers, tpchOrders = 8, 18, 24, 80

var tpchTables = []tpchTable{
	{"region", 2, []tpchField{byID("name", mapping.TypeText, "EUROPE", "AMERICA")}},
	{"nation", 3, []tpchField{byID("name", mapping.TypeText, "FRANCE", "GERMANY", "BRAZIL"), byID("region", mapping.TypeBigint, "1", "1", "2")}},
	{"supplier", tpchSuppliers, []tpchField{
		label("name"), label("address"), byID("nation", mapping.TypeBigint, "1", "2", "3"), phone, money("balance", -100, 900),
		words("comment", "reliable", "new", "cheap", "Customer has Complaints"),
	}},
	{"part", tpchParts, []tpchField{
		words("name", "forest green", "forest blue", "pale green", "red"), label("maker"),
		byID("brand", mapping.TypeText, "Brand#1", "Brand#2", "Brand#3"), byID("container", mapping.TypeText, "SM BOX", "MED BOX", "LG CASE"),
		words("type", "ECONOMY PLATED STEEL", "PROMO POLISHED BRASS", "SMALL BRUSHED BRASS"), byID("size", mapping.TypeInteger, "5", "5", "3", "5", "12"),
	}},
	{"partsupp", 60, []tpchField{
		whole("part", tpchParts), whole("supplier", tpchSuppliers), whole("available", 60), money("cost", 1, 50),
	}},
	{"customer", tpchCustomers, []tpchField{
		label("name"), label("address"), whole("nation", 3), phone, money("balance", -100, 900), words("segment", "BUILDING", "MACHINERY"), label("comment"),
	}},
	{"orders", tpchOrders, []tpchField{
		whole("customer", tpchCustomers*2/3), words("status", "F", "F", "O"), money("total", 100, 9000), day("placed"),
		words("priority", "1-URGENT", "2-HIGH", "5-LOW"), whole("ship_priority", 2), words("comment", "none", "gift", "special packing requests"),
	}},
	{"lineitem", 300, []tpchField{
		whole("order_id", tpchOrders), whole("part", tpchParts), whole("supplier", tpchSuppliers), whole("quantity", 40), money("price", 10, 2000),
		share("discount"), share("tax"), words("return_flag", "R", "A", "N"), words("status", "F", "O"),
		day("shipped"), day("promised"), day("received"), words("mode", "AIR", "AIR", "MAIL", "SHIP"), words("instruction", "DELIVER IN PERSON", "NONE"),
	}},
}

var phone = words("phone", "13-555", "31-555", "23-555", "44-555")

// byID gives each document the option at their _id's place, so that even a tiny table has them all.
func byID(name string, columnType mapping.Type, options ...string) tpchField {
	return tpchField{name, columnType, func(_ *rand.Rand, id int) string { return options[(id-1)%len(options)] }}
}

func words(name string, options ...string) tpchField {
	return tpchField{name, mapping.TypeText, func(random *rand.Rand, _ int) string { return oneOf(random, options...) }}
}

func label(name string) tpchField {
	return tpchField{name, mapping.TypeText, func(random *rand.Rand, _ int) string { return fmt.Sprint(name, " ", random.IntN(1000)) }}
}

func whole(name string, most int) tpchField {
	return tpchField{name, mapping.TypeBigint, func(random *rand.Rand, _ int) string { return fmt.Sprint(1 + random.IntN(most)) }}
}

func money(name string, least, most int) tpchField {
	return tpchField{name, mapping.TypeNumeric, func(random *rand.Rand, _ int) string {
		return fmt.Sprintf("%d.%02d", least+random.IntN(most-least), random.IntN(100))
	}}
}

func share(name string) tpchField {
	return tpchField{name, mapping.TypeNumeric, func(random *rand.Rand, _ int) string { return fmt.Sprintf("0.%02d", random.IntN(11)) }}
}

// day draws from May 1995 to February 1996.
func day(name string) tpchField {
	return tpchField{name, mapping.TypeDate, func(random *rand.Rand, _ int) string {
		return time.Date(1995, time.May, 1+random.IntN(300), 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	}}
}

func (t tpchTable) mirror() postgres.Projector {
	spec := mapping.Spec{ID: mapping.IDBigint}
	for _, f := range t.fields {
		spec.Columns = append(spec.Columns, mapping.Column{Name: f.name, Type: f.columnType})
	}
	return postgres.Mirror(t.name, pgx.Identifier{t.name}, postgres.Mapped(spec))
}

func (t tpchTable) document(random *rand.Rand, id int) bson.M {
	document := bson.M{}
	for _, f := range t.fields {
		document[f.name] = f.draw(random, id)
	}
	return document
}
