package watermill_test

import (
	"context"
	"log"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// This publishes the changes of shop.orders to the topic changes.shop.orders. See examples/redis for a real broker.
func Example() {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost/"))
	if err != nil {
		log.Fatal(err)
	}
	shop := client.Database("shop")
	publisher := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)

	sink := watermill.New(publisher, watermill.MongoLedger(shop), watermill.Config{Collections: []string{"orders"}, TopicPrefix: "changes"})
	if err := pipeline.Run(context.Background(), "changes", mongodb.Watch(shop), sink); err != nil {
		log.Fatal(err)
	}
}
