package kafka_test

import (
	"context"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// This example publishes the collection shop.orders to the topic cdc.shop.orders: first the documents that exist, and
// then every change.
func Example() {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost:27017"))
	if err != nil {
		log.Fatal(err)
	}
	sink := kafka.New(kafka.Config{Brokers: []string{"localhost:9092"}},
		kafka.Bridge(kafka.BridgeConfig{Collections: []string{"orders"}, TopicPrefix: "cdc"}))
	defer sink.Close()

	// Run blocks until the context ends or the stream halts.
	if err := pipeline.Run(context.Background(), "shop", mongodb.Watch(client.Database("shop")), sink); err != nil {
		log.Print(err)
	}
}

// This bridge writes the records that Debezium's connector would, for all collections but one, and without one field.
// Prepare reports any mistake in the options before the sink connects.
func ExampleBridge() {
	sink := kafka.New(kafka.Config{Brokers: []string{"localhost:9092"}}, kafka.Bridge(kafka.BridgeConfig{
		Format:             kafka.FormatDebezium,
		TopicPrefix:        "cdc",
		ExcludeCollections: []string{"sessions"},
		ExcludeFields:      map[string][]string{"customers": {"card.number"}},
	}))
	defer sink.Close()
	fmt.Println(sink.Prepare(context.Background()))
	// Output: <nil>
}

// This projector publishes each message that is inserted into an outbox collection, exactly once.
func ExampleProject() {
	type Message struct {
		Customer string `bson:"customer"`
		Body     string `bson:"body"`
	}
	outbox := kafka.Project("outbox", func(_ context.Context, c pipeline.Change[Message]) ([]kafka.Record, error) {
		if c.Op != pipeline.OpInsert {
			return nil, nil
		}
		// The key keeps each customer's messages in one partition, and so in order.
		return []kafka.Record{{Topic: "notifications", Key: []byte(c.Document.Customer), Value: []byte(c.Document.Body)}}, nil
	}, kafka.NoCopy()) // Messages from before the stream's first start are not published.

	sink := kafka.New(kafka.Config{Brokers: []string{"localhost:9092"}}, outbox)
	defer sink.Close()
	fmt.Println(sink.Prepare(context.Background()))
	// Output: <nil>
}
