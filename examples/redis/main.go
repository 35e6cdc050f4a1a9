// Redis publishes every change in a database to Redis streams, one for each collection, at least once.
// Its first start copies the documents that exist. The ledger is in the same database.
//
//	cd examples/redis
//	MONGODB_URL=mongodb://localhost/ REDIS_URL=redis://localhost go run .
//
// Set MONGODB_DATABASE to use a database other than shop. This example is a separate module, so that tidemark does not
// depend on a Redis client.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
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
	shop := client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "shop"))

	address, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		return errors.New("REDIS_URL must be a URL such as redis://localhost:6379") // the error may quote a password
	}
	address.ContextTimeoutEnabled = true

	publisher, err := redisstream.NewPublisher(redisstream.PublisherConfig{Client: redis.NewClient(address)}, nil)
	if err != nil {
		return err
	}
	defer func() { _ = publisher.Close() }()

	sink := watermill.New(publisher, watermill.MongoLedger(shop), watermill.Config{TopicPrefix: "changes"})
	return pipeline.Run(ctx, "redis", mongodb.Watch(shop), sink, pipeline.WithLease(3*time.Second))
}
