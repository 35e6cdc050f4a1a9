// Package watermill gives changes to Watermill, at least once and in order. New publishes them through any publisher:
//
//	sink := watermill.New(publisher, watermill.MongoLedger(db), watermill.Config{TopicPrefix: "changes"})
//	err := pipeline.Run(ctx, "changes", mongodb.Watch(db), sink)
//
// NewSubscriber gives them to an application's own Router, with no broker in between. With either, the messages are in
// one of the Kafka sink's formats, with its routes, or are those that the functions given to Project return.
//
// Neither a publisher nor a handler can store a checkpoint, so the ledger is kept in MongoDB or in Postgres. The sinks
// make the same promise as package atleastonce, and deal with bad events, timeouts and failover in the same way. A
// repeated message has the same UUID as the first.
package watermill

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
	"github.com/tidemark-cdc/tidemark/sinks/internal/mongoledger"
)

// MongoLedger returns a ledger in the collection tidemark_streams of db. See atleastonce.MongoLedger for details.
func MongoLedger(db *mongo.Database) atleastonce.Ledger { return mongoledger.New(db) }

// Sink is a pipeline.Sink that publishes messages.
type Sink struct {
	batchsink.Sink
	previewer
}

// New returns a sink that publishes the changes of the configured collections, or the messages of the projectors if
// there are any. It does no I/O, and never closes the publisher. If an argument is invalid, pipeline.Run returns the
// error.
//
// Publish must return nil only once the broker has the messages, in the order given. An error that is marked by
// pipeline.Permanent makes the message's change a bad event. Any other error is retried for ever.
func New(publisher message.Publisher, ledger atleastonce.Ledger, config Config, projectors ...Projector) *Sink {
	var invalid error
	switch {
	case publisher == nil || ledger == nil:
		invalid = errors.New("a Watermill sink needs a publisher and a ledger")
	case config.Handlers != nil:
		invalid = errors.New("only NewSubscriber takes Config.Handlers")
	}
	s := new(Sink)
	s.Sink, s.previewer = newSink(ledger, config, projectors, invalid, batchsink.Config[addressed]{
		Describe: func(messages []addressed) string { return "publish to " + topicsOf(messages) },
		Write:    func(ctx context.Context, messages []addressed) error { return publish(ctx, publisher, messages) },
	})
	return s
}

// newSink completes a destination with the encoder that the config or the projectors call for.
func newSink(ledger atleastonce.Ledger, config Config, projectors projectorList, invalid error, to batchsink.Config[addressed]) (batchsink.Sink, previewer) {
	registry, registryErr := config.newRegistry()
	to.Needs, to.OneLane, to.Timeout = config.needs(), config.options().NeedsOneLane(), config.Timeout
	to.NewEncoder = func(bid pipeline.Bid) (batchsink.Encoder[addressed], error) { return config.newEncoder(bid, registry) }
	if len(projectors) > 0 {
		to.Needs, to.NewEncoder = projectors.needs(), projectors.newEncoder
		invalid = cmp.Or(invalid, projectors.validate(), config.validateWithProjectors())
	}
	invalid = cmp.Or(invalid, config.validate(), registryErr)
	return batchsink.New(ledger, to, invalid), previewer{config, projectors, invalid}
}

// publish calls Publish once for each run of messages with the same topic.
func publish(ctx context.Context, publisher message.Publisher, messages []addressed) error {
	for len(messages) > 0 {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		topic := messages[0].topic
		var run []*message.Message
		for ; len(messages) > 0 && messages[0].topic == topic; messages = messages[1:] {
			run = append(run, messages[0].copyWith(ctx))
		}
		if err := publisher.Publish(topic, run...); err != nil {
			return err
		}
	}
	return nil
}

// topicsOf names the messages' first few topics.
func topicsOf(messages []addressed) string {
	const most = 3
	var topics []string
	for _, m := range messages {
		switch {
		case slices.Contains(topics, m.topic):
		case len(topics) == most:
			return strings.Join(topics, ", ") + " and others"
		default:
			topics = append(topics, m.topic)
		}
	}
	return strings.Join(topics, ", ")
}
