// Revenue keeps the total of a shop's orders in Postgres, exact through any crash or failover.
// Its first start copies the orders that exist, while writes go on.
//
//	MONGODB_URL=mongodb://localhost/ POSTGRES_URL=postgres://localhost/shop go run ./examples/revenue
//
// Set MONGODB_DATABASE to use a database other than shop.
package main

import (
	"cmp"
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Order is a document of the collection orders.
type Order struct {
	Cents int64 `bson:"cents"`
}

func cents(o *Order) int64 {
	if o == nil {
		return 0
	}
	return o.Cents
}

// cents(nil) is 0, so this one statement is right for copies, inserts, updates and deletes.
var revenue = postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[Order]) error {
	_, err := tx.Exec(ctx, `update revenue set cents = cents + $1`, cents(c.Document)-cents(c.Before))
	return err // commits with the checkpoint, so it needs no idempotence of its own
}, postgres.NeedsImages(), postgres.Tables(`create table revenue (cents bigint not null); insert into revenue values (0)`))

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	// On a signal, Run finishes the work in flight, releases its lease and returns nil.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	pool, err := pgxpool.New(ctx, os.Getenv("POSTGRES_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()

	shop := client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "shop"))
	if err := keepImages(ctx, shop); err != nil {
		return err
	}
	return pipeline.Run(ctx, "revenue", mongodb.Watch(shop), postgres.New(pool, revenue))
}
