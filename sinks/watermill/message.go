package watermill

import (
	"bytes"
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// The names in a message's metadata.
const (
	// MetadataKey is the key that the format would give a Kafka record. In FormatTidemark, and for a projector, it is the
	// _id as text.
	MetadataKey = "key"
	// MetadataOp is the change's pipeline.Op.
	MetadataOp         = "op"
	MetadataDatabase   = "database"
	MetadataCollection = "collection"
	// MetadataName is where Watermill's cqrs package looks for the name of an event. It is the collection's name, unless
	// a projector sets it.
	MetadataName = "name"
)

// tombstoneSuffix gives the tombstone after a delete an id of its own, so that consumers do not drop it as a duplicate.
const tombstoneSuffix = "/tombstone"

// addressed is a message with its topic. Whoever receives a message may modify it, and it may have to be delivered
// again, so only copies of it are passed on.
type addressed struct {
	topic   string
	message *message.Message
}

func (a addressed) copyWith(ctx context.Context) *message.Message {
	msg := a.message.Copy()
	msg.Payload = bytes.Clone(msg.Payload)
	msg.SetContext(ctx)
	return msg
}

func newMessage(id string, payload []byte, e *pipeline.Event, key string) *message.Message {
	msg := message.NewMessage(id, payload)
	msg.Metadata = message.Metadata{
		MetadataKey: key, MetadataOp: string(e.Op), MetadataDatabase: e.Namespace.Database,
		MetadataCollection: e.Namespace.Collection, MetadataName: e.Namespace.Collection,
	}
	return msg
}

// uuidOf returns a version 5 UUID. Consumers store these to drop duplicates, so no release may compute another.
func uuidOf(id string) string { return uuid.NewSHA1(uuid.Nil, []byte(id)).String() }

// newEncoder returns the encoder that writes each change in the configured format.
func (c Config) newEncoder(bid pipeline.Bid) (batchsink.Encoder[addressed], error) {
	encoder, err := format.New(c.options())
	var mu sync.Mutex // The lanes share the encoder.
	return func(_ context.Context, e *pipeline.Event) (encoded batchsink.Encoded[addressed], err error) {
		mu.Lock()
		defer mu.Unlock()
		err = encoder.Encode(e, func(r format.Record) error {
			id, needed := batchsink.PartitionEventID(bid, *e)
			if !needed {
				id = encoder.EventID()
			}
			if len(encoded.Items) > 0 {
				id += tombstoneSuffix
			}
			encoded.Items, encoded.Bytes = append(encoded.Items, c.messageOf(id, e, r)), encoded.Bytes+len(r.Value)
			return nil
		})
		return encoded, err
	}, err
}

func (c Config) messageOf(id string, e *pipeline.Event, r format.Record) addressed {
	if c.UUIDs {
		id = uuidOf(id)
	}
	a := addressed{r.Topic, newMessage(id, bytes.Clone(r.Value), e, string(r.Key))}
	for _, h := range r.Headers {
		a.message.Metadata[h.Key] = string(h.Value)
	}
	if c.Topic != nil {
		a.topic = c.Topic(r.Topic)
	}
	return a
}
