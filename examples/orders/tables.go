package main

import (
	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

// Customer is a document of the collection customers.
type Customer struct {
	Name string `bson:"name" json:"name"`
}

// Order is a document of the collection orders.
type Order struct {
	Customer bson.ObjectID `bson:"customer" json:"customer"`
	Cents    int64         `bson:"cents" json:"cents"`
}

// summary mirrors both collections, and keeps a join and a total of them. All four tables change in one transaction.
var summary = []postgres.Projector{
	postgres.Mirror("customers", pgx.Identifier{"customers"}, postgres.Mapped(mapping.Spec{
		Columns: []mapping.Column{{Name: "name", Type: mapping.TypeText}},
	})),
	postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(mapping.Spec{
		Columns: []mapping.Column{{Name: "customer", Type: mapping.TypeID}, {Name: "cents", Type: mapping.TypeBigint}},
	})),
	views.New(pgx.Identifier{"order_summary"}, `
		select o.id, o.customer as customer_id, c.name as customer_name, o.cents
		from orders o left join customers c on c.id = o.customer`),
	views.New(pgx.Identifier{"revenue"}, `select coalesce(sum(cents), 0) as cents from orders`),
}
