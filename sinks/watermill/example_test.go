package watermill_test

import (
	"context"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func connectToShop() *mongo.Database {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost/"))
	if err != nil {
		log.Fatal(err)
	}
	return client.Database("shop")
}

// This publishes the changes of shop.orders to the topic changes.shop.orders. See examples/redis for a real broker.
func Example() {
	shop := connectToShop()
	publisher := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)

	sink := watermill.New(publisher, watermill.MongoLedger(shop), watermill.Config{Collections: []string{"orders"}, TopicPrefix: "changes"})
	if err := pipeline.Run(context.Background(), "changes", mongodb.Watch(shop), sink, retrying()); err != nil {
		log.Fatal(err)
	}
}

// retrying tries a batch up to four times, for at most a minute each.
func retrying() pipeline.Option {
	retry := middleware.Retry{MaxRetries: 3, InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second, ResetContextOnRetry: true}
	return pipeline.WithMiddleware(retry.Middleware, middleware.Timeout(time.Minute))
}

// OrderPlaced is an application's event.
type OrderPlaced struct {
	ID    string `bson:"_id"`
	Cents int64  `bson:"cents"`
}

var marshaler = cqrs.JSONMarshaler{GenerateName: cqrs.StructName}

var placedOrders = watermill.Project("orders", func(_ context.Context, c pipeline.Change[OrderPlaced]) ([]watermill.Message, error) {
	if c.Op != pipeline.OpInsert && c.Op != pipeline.OpCopy {
		return nil, nil
	}
	msg, err := marshaler.Marshal(c.Document)
	if err != nil {
		return nil, pipeline.Permanent(err)
	}
	return []watermill.Message{{Topic: "OrderPlaced", Payload: msg.Payload, Metadata: msg.Metadata}}, nil
})

// consumeOrders calls bill for each order, until ctx ends.
func consumeOrders(ctx context.Context, shop *mongo.Database, bill func(context.Context, *OrderPlaced) error) error {
	subscriber := watermill.NewSubscriber(watermill.MongoLedger(shop), watermill.Config{}, placedOrders)
	router := message.NewDefaultRouter(nil)
	processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
		GenerateSubscribeTopic: func(p cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return p.EventName, nil },
		SubscriberConstructor: func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return subscriber, nil
		},
		Marshaler: marshaler,
	})
	if err != nil {
		return err
	}
	if err := processor.AddHandlers(cqrs.NewEventHandler("billing", bill)); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return subscriber.Run(ctx, "billing", mongodb.Watch(shop)) })
	group.Go(func() error { return router.Run(ctx) })
	return group.Wait()
}

// This gives each order to a CQRS handler, with no broker in between.
func ExampleNewSubscriber() {
	err := consumeOrders(context.Background(), connectToShop(), func(_ context.Context, order *OrderPlaced) error {
		log.Println("billing", order.ID, order.Cents)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
