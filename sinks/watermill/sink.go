// Package watermill is the sink that publishes changes through any Watermill publisher, at least once:
//
//	sink := watermill.New(publisher, watermill.MongoLedger(db), watermill.Config{TopicPrefix: "changes"})
//	err := pipeline.Run(ctx, "changes", mongodb.Watch(db), sink)
//
// A publisher cannot store a checkpoint, so the ledger is kept in MongoDB or in Postgres. The sink makes the same
// promise as package atleastonce, and deals with bad events, timeouts and failover in the same way. A repeated
// message has the same UUID as the first.
package watermill

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
	"github.com/tidemark-cdc/tidemark/sinks/internal/mongoledger"
)

// MongoLedger returns a ledger in the collection tidemark_streams of db. See atleastonce.MongoLedger for details.
func MongoLedger(db *mongo.Database) atleastonce.Ledger { return mongoledger.New(db) }

// Sink is a pipeline.Sink that publishes messages.
type Sink struct{ batchsink.Sink }

// New returns a sink that publishes the changes of the configured collections. It does no I/O, and never closes the
// publisher. If an argument is invalid, pipeline.Run returns the error.
//
// Publish must return nil only once the broker has the messages, in the order given. An error that is marked by
// pipeline.Permanent makes the message's change a bad event. Any other error is retried for ever.
func New(publisher message.Publisher, ledger atleastonce.Ledger, config Config) *Sink {
	var invalid error
	switch {
	case publisher == nil || ledger == nil:
		invalid = errors.New("a Watermill sink needs a publisher and a ledger")
	case slices.Contains(config.Patterns, nil) || slices.Contains(config.Exclude, nil):
		invalid = errors.New("one of Patterns or Exclude is nil")
	}
	return &Sink{batchsink.New(ledger, batchsink.Config[*message.Message]{
		Needs: config.needs(), NewEncoder: config.newEncoder, Timeout: config.Timeout,
		Describe: func(topic string) string { return "publish to " + topic },
		Write: func(ctx context.Context, topic string, messages []*message.Message) error {
			// A publisher may modify a message, and the same message may have to be published again.
			for i, original := range messages {
				messages[i] = original.Copy()
				messages[i].SetContext(ctx)
			}
			return publisher.Publish(topic, messages...)
		},
	}, cmp.Or(invalid, config.options().Validate()))}
}

// The names in a message's metadata.
const (
	// MetadataKey is the key that the format would give a Kafka record. In FormatTidemark it is the _id as text.
	MetadataKey = "key"
	// MetadataOp is the change's pipeline.Op.
	MetadataOp         = "op"
	MetadataDatabase   = "database"
	MetadataCollection = "collection"
)

// tombstoneSuffix gives the tombstone after a delete an id of its own, so that consumers do not drop it as a duplicate.
const tombstoneSuffix = "/tombstone"

func (c Config) newEncoder(pipeline.Bid) (batchsink.Encoder[*message.Message], error) {
	encoder, err := format.New(c.options())
	var mu sync.Mutex // The lanes share the encoder.
	return func(e *pipeline.Event) (encoded batchsink.Encoded[*message.Message], err error) {
		mu.Lock()
		defer mu.Unlock()
		err = encoder.Encode(e, func(r format.Record) error {
			id := encoder.EventID()
			if len(encoded.Items) > 0 {
				id += tombstoneSuffix
			}
			encoded.Items = append(encoded.Items, newMessage(id, e, r))
			encoded.Bytes += len(r.Value)
			encoded.Topic = r.Topic
			if c.Topic != nil {
				encoded.Topic = c.Topic(r.Topic)
			}
			return nil
		})
		return encoded, err
	}, err
}

func newMessage(id string, e *pipeline.Event, r format.Record) *message.Message {
	msg := message.NewMessage(id, bytes.Clone(r.Value))
	msg.Metadata = message.Metadata{
		MetadataKey: string(r.Key), MetadataOp: string(e.Op), MetadataDatabase: e.Namespace.Database, MetadataCollection: e.Namespace.Collection,
	}
	for _, h := range r.Headers {
		msg.Metadata[h.Key] = string(h.Value)
	}
	return msg
}
