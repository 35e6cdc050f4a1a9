package watermill

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// tombstoneSuffix gives the tombstone after a delete an id of its own, so that consumers do not drop it as a duplicate.
const tombstoneSuffix = "/tombstone"

// formatEncoder writes each change as the Kafka sink would, and turns the records into messages.
type formatEncoder struct {
	config Config
	bid    pipeline.Bid

	mu      sync.Mutex // The lanes share the fields below.
	records *format.Encoder
	avro    *avro.Encoder // nil in a preview, which must not register a schema
}

// newEncoder returns the encoder for one lease. The registry is nil for JSON.
func (c Config) newEncoder(bid pipeline.Bid, registry *avro.Registry) (batchsink.Encoder[addressed], error) {
	records, err := format.New(c.options())
	enc := &formatEncoder{config: c, bid: bid, records: records, avro: avro.NewEncoder(registry)}
	return batchsink.Encoder[addressed]{
		Encode: enc.encode, BeforeParking: enc.encodeOldKey, Aggregate: enc.aggregate, ParksWhole: enc.isOutboxEvent, Storable: enc.withoutExcluded,
	}, err
}

func (enc *formatEncoder) encode(ctx context.Context, e *pipeline.Event) (batchsink.Encoded[addressed], error) {
	enc.mu.Lock()
	defer enc.mu.Unlock()
	if outbox := enc.records.OutboxOf(format.CollectionOf(e)); outbox != nil && outbox.Ignores(e) {
		if warning := outbox.Warning(e); warning != "" {
			cmp.Or(enc.bid.Logger, slog.Default()).Warn(warning)
		}
		return batchsink.Encoded[addressed]{Skipped: true}, nil
	}
	encoded, err := enc.messagesOf(ctx, e, enc.records.Encode)
	encoded.Skipped = enc.records.Skips(e)
	return encoded, err
}

// encodeOldKey returns the delete for the key that a bad event takes its document away from, if there is one.
func (enc *formatEncoder) encodeOldKey(ctx context.Context, e *pipeline.Event) (batchsink.Encoded[addressed], error) {
	enc.mu.Lock()
	defer enc.mu.Unlock()
	return enc.messagesOf(ctx, e, enc.records.EncodeOldKey)
}

// messagesOf returns the messages for the records that encode emits, or none with an error.
func (enc *formatEncoder) messagesOf(
	ctx context.Context, e *pipeline.Event, encode func(*pipeline.Event, func(format.Record) error) error,
) (encoded batchsink.Encoded[addressed], err error) {
	var lastOp pipeline.Op
	err = encode(e, func(r format.Record) (err error) {
		id, needed := batchsink.PartitionEventID(enc.bid, *e)
		if !needed {
			id = string(r.EventID)
		} else if r.Op == pipeline.OpDelete && e.Op != pipeline.OpDelete {
			id += format.ImpliedDeleteSuffix
		}
		if r.Op == lastOp {
			id += tombstoneSuffix
		}
		lastOp = r.Op
		if enc.config.Topic != nil {
			r.Topic = enc.config.Topic(r.Topic)
		}
		if enc.avro == nil {
			readable := r.Preview()
			r.Key, r.Value = readable.Key, readable.Value
		} else {
			r, err = enc.avro.EncodeFor(ctx, e, r)
		}
		if err != nil {
			return err
		}
		encoded.Items, encoded.Bytes = append(encoded.Items, enc.messageOf(id, e, r)), encoded.Bytes+len(r.Value)
		return nil
	})
	if err != nil {
		return batchsink.Encoded[addressed]{}, err
	}
	return encoded, nil
}

func (enc *formatEncoder) messageOf(id string, e *pipeline.Event, r format.Record) addressed {
	if enc.config.UUIDs {
		id = uuidOf(id)
	}
	msg := newMessage(id, bytes.Clone(r.Value), e, string(r.Key))
	msg.Metadata[MetadataOp] = string(r.Op)
	if r.Partition != nil {
		msg.Metadata[MetadataPartition] = strconv.Itoa(int(*r.Partition))
	}
	if !r.Time.IsZero() {
		msg.Metadata[MetadataTimestamp] = r.Time.UTC().Format(time.RFC3339Nano)
	}
	for _, h := range r.Headers {
		msg.Metadata[h.Key] = string(h.Value)
	}
	return addressed{r.Topic, msg}
}

// isOutboxEvent reports whether a change is one that an outbox publishes. Its document may be deleted at once.
func (enc *formatEncoder) isOutboxEvent(e *pipeline.Event) bool {
	enc.mu.Lock()
	defer enc.mu.Unlock()
	outbox := enc.records.OutboxOf(format.CollectionOf(e))
	return outbox != nil && !outbox.Ignores(e)
}

func (enc *formatEncoder) aggregate(e *pipeline.Event) (aggregate string) {
	enc.mu.Lock()
	defer enc.mu.Unlock()
	if outbox := enc.records.OutboxOf(format.CollectionOf(e)); outbox != nil {
		aggregate, _ = outbox.Aggregate(e)
	}
	return aggregate
}

func (enc *formatEncoder) withoutExcluded(e *pipeline.Event) (*pipeline.Event, error) {
	enc.mu.Lock()
	defer enc.mu.Unlock()
	kept, err := enc.records.WithoutExcluded(*e)
	if err == nil && !enc.records.SameEffect(e, &kept) {
		err = errors.New("its route's filter reads an excluded field, and those are never stored")
	}
	return &kept, err
}
