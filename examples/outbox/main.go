// Outbox publishes the messages that an application inserts into the collection outbox, in the same
// MongoDB transaction as its own writes. Each reaches Kafka once, and only if that transaction commits.
//
//	MONGODB_URL=mongodb://localhost/ KAFKA_BROKERS=localhost:9092 go run ./examples/outbox
//
//	db.outbox.insertOne({aggregate: "order", key: "7", type: "OrderPlaced", payload: {cents: 500}})
//
// The application may delete a message at once, since the change stream keeps the insert. Set MONGODB_DATABASE to use a
// database other than shop.
package main

import (
	"cmp"
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Message is a document of the collection outbox.
type Message struct {
	Aggregate string `bson:"aggregate"`
	// Key keeps one aggregate's messages in one partition, and so in order.
	Key     string `bson:"key"`
	Type    string `bson:"type"`
	Payload bson.D `bson:"payload"`
}

// A message is an event and not a state, so those from before the first start are not copied, and a
// rebuild never publishes one again.
var outbox = kafka.Project("outbox", func(_ context.Context, c pipeline.Change[Message]) ([]kafka.Record, error) {
	if c.Op != pipeline.OpInsert {
		return nil, nil
	}
	m := c.Document
	value, err := bson.MarshalExtJSON(m.Payload, false, false)
	return []kafka.Record{{
		Topic: "events." + m.Aggregate, Key: []byte(m.Key), Value: value,
		Headers: []kafka.Header{{Key: "type", Value: []byte(m.Type)}},
	}}, err
}, kafka.NoCopy())

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	sink := kafka.New(kafka.Config{Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ",")}, outbox)
	defer sink.Close()

	shop := client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "shop"))
	return pipeline.Run(ctx, "outbox", mongodb.Watch(shop), sink)
}
