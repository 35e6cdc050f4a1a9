package watermill

import (
	"bytes"
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// The names in a message's metadata.
const (
	// MetadataKey is the key that the format would give a Kafka record. In FormatTidemark, and for a projector, it is the
	// _id as text.
	MetadataKey = "key"
	// MetadataOp is the change's pipeline.Op. It is OpDelete for the key that a route takes a document away from.
	MetadataOp         = "op"
	MetadataDatabase   = "database"
	MetadataCollection = "collection"
	// MetadataName is where Watermill's cqrs package looks for the name of an event. It is the collection's name, unless
	// a projector sets it.
	MetadataName = "name"
	// MetadataPartition and MetadataTimestamp are set only if an outbox reads them from its documents. The time is in RFC 3339.
	MetadataPartition = "partition"
	MetadataTimestamp = "timestamp"
)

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
