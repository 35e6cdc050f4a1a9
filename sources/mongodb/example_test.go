package mongodb_test

import (
	"context"
	"log"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// This copies the collection shop.orders, and then applies each change to it in Postgres exactly once.
func ExampleWatch() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost/?replicaSet=rs0"))
	if err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}

	type Order struct {
		Status string `bson:"status"`
	}
	history := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[Order]) error {
		_, err := tx.Exec(ctx, `insert into order_history (order_id, op) values ($1, $2)`, c.Key, c.Op)
		return err
	})

	source := mongodb.Watch(client.Database("shop"))
	if err := pipeline.Run(ctx, "history", source, postgres.New(pool, history)); err != nil {
		log.Fatal(err)
	}
}

// This source reads every database of a sharded cluster. A new stream skips the existing documents, and idle shards are
// nudged so that they do not delay the others' changes. The sink names its collections DATABASE.COLLECTION.
func ExampleWatchCluster() {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	source := mongodb.WatchCluster(client, mongodb.StartNow(), mongodb.WithNudge(500*time.Millisecond))
	_ = source // pass it to pipeline.Run
}
