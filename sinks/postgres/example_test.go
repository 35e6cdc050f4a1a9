package postgres_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// This copies the collection orders into a table, and then keeps the table up to date until the context ends.
func Example() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	sink := postgres.New(pool, postgres.Mirror("orders", pgx.Identifier{"orders"}))
	if err := pipeline.Run(ctx, "orders", mongodb.Watch(client.Database("shop")), sink); err != nil {
		log.Fatal(err)
	}
}

// This mirror has typed columns, and a child table with a row for each element of the array items.
func ExampleMapped() {
	orders := postgres.Mirror("orders", pgx.Identifier{"shop", "orders"}, postgres.Mapped(mapping.Spec{
		Columns: []mapping.Column{
			{Name: "total", Type: mapping.TypeNumeric},
			{Name: "city", Path: "address.city", Type: mapping.TypeText},
		},
		Children: []mapping.Child{
			{Table: "order_items", Path: "items", Columns: []mapping.Column{{Name: "sku", Type: mapping.TypeText}}},
		},
	}))

	need := postgres.New(nil, orders).Needs()[0] // a real program passes its pool
	fmt.Println(need.Collection, "fills", need.Target)
	// Output: orders fills shop.orders
}

// The row commits together with the checkpoint, so each change is recorded exactly once.
func ExampleProject() {
	history := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[struct{}]) error {
		_, err := tx.Exec(ctx, `insert into order_history (order_id, op) values ($1, $2)`, c.Key, c.Op)
		return err
	}, postgres.Named("order_history"), postgres.NoCopy())

	need := postgres.New(nil, history).Needs()[0] // a real program passes its pool
	fmt.Println(need.Collection, "fills", need.Target)
	// Output: orders fills order_history
}

// This counts inserted and copied documents with one statement for each span. OnReset lets the count be rebuilt.
func ExampleProjectBatch() {
	count := func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[struct{}]) error {
		added := 0
		for _, c := range changes {
			if c.Op == pipeline.OpInsert || c.Op == pipeline.OpCopy {
				added++
			}
		}
		_, err := tx.Exec(ctx, `update signups set total = total + $1`, added)
		return err
	}
	reset := func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `update signups set total = 0`)
		return err
	}
	signups := postgres.ProjectBatch("users", count, postgres.OnReset(reset))

	need := postgres.New(nil, signups).Needs()[0] // a real program passes its pool
	fmt.Println(need.Collection, "fills", need.Target)
	// Output: users fills projector(users)
}

// This writes a row for each event of an event store, and gets each account's events in the order of their versions.
func ExampleEventLog() {
	type Event struct {
		Account string `bson:"account"`
		Version int64  `bson:"version"`
		Cents   int64  `bson:"cents"`
	}
	statement := postgres.Project("events", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[Event]) error {
		e := c.Document
		_, err := tx.Exec(ctx, `insert into statement values ($1, $2, $3)`, e.Account, e.Version, e.Cents)
		return err
	}, postgres.EventLog("account", "version"))

	fmt.Println(postgres.New(nil, statement).Needs()[0].EventLog)
	// Output: EventLog("account", "version")
}
