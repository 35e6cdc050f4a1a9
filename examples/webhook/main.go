// Webhook sends each change in the collection orders to an HTTP endpoint, at least once. Its first start sends the
// orders that exist. The ledger is in the same database.
//
//	MONGODB_URL=mongodb://localhost/ WEBHOOK_URL=http://localhost:8080/orders go run ./examples/webhook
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

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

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
	return forward(ctx, client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "shop")), Webhook{URL: os.Getenv("WEBHOOK_URL")})
}

func forward(ctx context.Context, shop *mongo.Database, hook Webhook) error {
	// Each change is a request of its own, so a larger batch would only repeat more of them after an error.
	config := atleastonce.Config{Collections: []string{"orders"}, BatchSize: 1}
	sink := atleastonce.New(hook.Write, atleastonce.MongoLedger(shop), config)
	policy := recovery.Policy{OnBadEvent: recovery.Park, OnMappingChange: recovery.Rebuild}
	return pipeline.Run(ctx, "webhook", mongodb.Watch(shop), sink, pipeline.WithPolicy(policy))
}
