// Command publisher is a user's program with a Watermill sink and a MongoDB ledger. It prints each message's op
// and key. `make fixtures` builds it against the release.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

type printer struct{}

func (printer) Close() error { return nil }

func (printer) Publish(_ string, messages ...*message.Message) error {
	for _, m := range messages {
		fmt.Println("published", m.Metadata.Get("op"), m.Metadata.Get("key"))
	}
	return nil
}

func main() {
	client, err := mongo.Connect(options.Client().ApplyURI(os.Args[1]))
	if err != nil {
		log.Fatal(err)
	}
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	shop := client.Database("shop")
	sink := watermill.New(printer{}, watermill.MongoLedger(shop), watermill.Config{Collections: []string{"users"}})
	if err := pipeline.Run(ctx, "publisher", mongodb.Watch(shop), sink, pipeline.WithCopyRate(4), pipeline.WithLease(time.Second)); err != nil {
		log.Fatal(err)
	}
}
