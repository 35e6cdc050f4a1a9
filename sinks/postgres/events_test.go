package postgres_test

import (
	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func marshal(document any) bson.Raw {
	raw, err := bson.Marshal(document)
	if err != nil {
		panic(err)
	}
	return raw
}

// insert returns an insert into the collection orders. fields alternates between names and values.
func insert(id any, fields ...any) pipeline.Event {
	document := bson.D{{Key: "_id", Value: id}}
	for i := 0; i < len(fields); i += 2 {
		document = append(document, bson.E{Key: fields[i].(string), Value: fields[i+1]})
	}
	raw := marshal(document)
	key, _ := bsonjson.AppendKey(nil, raw.Lookup("_id"))
	return pipeline.Event{
		Op: pipeline.OpInsert, Match: "orders", Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"},
		Key: string(key), ID: raw.Lookup("_id"), Document: raw,
	}
}

func replace(id any, fields ...any) pipeline.Event {
	e := insert(id, fields...)
	e.Op = pipeline.OpReplace
	return e
}

func remove(id any) pipeline.Event {
	e := insert(id)
	e.Op, e.Document = pipeline.OpDelete, nil
	return e
}

func many(n int, one func(i int) pipeline.Event) (events []pipeline.Event) {
	for i := range n {
		events = append(events, one(i))
	}
	return events
}

func mirror(m mapping.Spec) postgres.Projector {
	return postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(m))
}

// orders has a filter, typed columns and a child.
var orders = mapping.Spec{
	ID: mapping.IDBigint, Where: marshal(bson.M{"draft": bson.M{"$ne": true}}),
	Columns:  []mapping.Column{{Name: "n", Type: mapping.TypeInteger}, {Name: "email", Type: mapping.TypeText}},
	Children: []mapping.Child{{Table: "items", Columns: []mapping.Column{{Name: "sku", Path: ".", Type: mapping.TypeText}}}},
}

const (
	allOrders = `select id || '=' || coalesce(n::text, email, '') from orders order by id`
	allItems  = `select parent_id || '.' || position || '=' || sku from items order by parent_id, position`
)
