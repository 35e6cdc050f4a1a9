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

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// Each message goes to the topic events.AGGREGATE. Its key keeps one aggregate's messages in one partition, and so in order.
var outbox = kafka.Bridge(kafka.BridgeConfig{
	Collections: []string{"outbox"},
	Compat:      compat.Options{KeyConverter: compat.String},
	Routes: []route.Route{{
		Collections: []string{"outbox"},
		Outbox: &route.Outbox{
			RouteBy: "aggregate", Topic: "events.{value}", Key: "key", ExpandPayload: true,
			Headers: []route.OutboxField{{Name: "type", Field: "type"}},
		},
	}},
})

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
