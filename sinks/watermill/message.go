package watermill

import (
	"bytes"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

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
