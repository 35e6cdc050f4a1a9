package kafka_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// This applies each change in the topic cdc.shop.orders to Postgres exactly once. Run the program several times to
// divide the topic's partitions among the processes.
func ExampleRead() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()

	type Order struct {
		Status string `bson:"status"`
	}
	history := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[Order]) error {
		_, err := tx.Exec(ctx, `insert into order_history (order_id, op) values ($1, $2)`, c.Key, c.Op)
		return err
	})

	source := kafka.Read(kafka.Config{Brokers: []string{"localhost:9092"}, TopicPrefix: "cdc", Database: "shop"})
	defer source.Close()
	if err := pipeline.Run(ctx, "history", source, postgres.New(pool, history)); err != nil {
		log.Print(err)
	}
}

// If retention has already removed a topic's first records, a new stream halts rather than miss their documents.
// StartEarliest accepts that loss.
func ExampleStartEarliest() {
	source := kafka.Read(kafka.Config{Brokers: []string{"localhost:9092"}, TopicPrefix: "cdc", Format: kafka.FormatDebezium}, kafka.StartEarliest())
	defer source.Close()
}
