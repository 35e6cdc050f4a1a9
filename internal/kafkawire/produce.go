package kafkawire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"
)

const (
	allReplicas = -1 // acks
	// fullRequest is the size at which a request takes no more batches. kafka-go copies the request, and a broker
	// closes the connection for one of 100 MiB.
	fullRequest = 8 << 20
)

// Append writes one record outside any transaction. A retry may write it twice.
func (c *Client) Append(ctx context.Context, p Partition, r Record) error {
	data, err := pack(r.appendTo(nil, 0), compress.None, nil)
	if err != nil {
		return err
	}
	batch := &Batch{Partition: p, Count: 1, data: data}
	batch.finishHeader(noProducer, -1, false)
	return c.produce(ctx, "", []*Batch{batch})
}

// produce returns once all in-sync replicas have the batches. Each round sends one request to each leader. A request
// has only the first unacknowledged batch of each partition, so that batches cannot be reordered.
func (c *Client) produce(ctx context.Context, transactionalID string, batches []*Batch) error {
	pending := slices.Clone(batches)
	for len(pending) > 0 {
		err := c.retry(ctx, func() error {
			err := c.produceRound(ctx, transactionalID, pending)
			pending = slices.DeleteFunc(pending, func(b *Batch) bool { return b.acknowledged })
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// mayLandLate reports whether a broker could still append the batch, from a request that got no answer. Once any
// request for it is acknowledged, its sequence number makes the broker ignore the others.
func (b *Batch) mayLandLate() bool { return b.unanswered && !b.acknowledged }

func (c *Client) produceRound(ctx context.Context, transactionalID string, pending []*Batch) error {
	seen, byLeader, sizes := map[Partition]bool{}, map[string][]*Batch{}, map[string]int{}
	for _, b := range pending {
		if seen[b.Partition] {
			continue
		}
		seen[b.Partition] = true
		addr, err := c.leader(ctx, b.Partition)
		if err != nil {
			return err
		}
		if sizes[addr] < fullRequest {
			byLeader[addr] = append(byLeader[addr], b)
			sizes[addr] += len(b.data)
		}
	}
	results := make(chan error)
	for addr, batches := range byLeader {
		go func() { results <- c.produceTo(ctx, addr, transactionalID, batches) }()
	}
	var err error
	for range byLeader {
		err = worstError(err, <-results)
	}
	return err
}

// worstError returns the error that says more about why a request as a whole failed.
func worstError(a, b error) error {
	if severity(b) > severity(a) {
		return b
	}
	return a
}

func severity(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNotAttempted):
		return 1
	case retriable(err):
		return 2
	}
	return 3
}

// errNotAttempted is OPERATION_NOT_ATTEMPTED, which kafka-go misnames: another partition had an error.
const errNotAttempted = kafka.BrokerAuthorizationFailed

func (c *Client) produceTo(ctx context.Context, addr, transactionalID string, batches []*Batch) error {
	request := &rawproduce.Request{TransactionalID: transactionalID, Acks: allReplicas, Timeout: int32(brokerTimeout.Milliseconds())}
	topics, sent := map[string][]rawproduce.RequestPartition{}, map[Partition]*Batch{}
	for _, b := range batches {
		size := be.AppendUint32(nil, uint32(len(b.data)))
		topics[b.Partition.Topic] = append(topics[b.Partition.Topic], rawproduce.RequestPartition{
			Partition: b.Partition.Index,
			RecordSet: protocol.RawRecordSet{Reader: io.MultiReader(bytes.NewReader(size), bytes.NewReader(b.data))},
		})
		sent[b.Partition] = b
	}
	for name, partitions := range topics {
		request.Topics = append(request.Topics, rawproduce.RequestTopic{Topic: name, Partitions: partitions})
	}
	reply, err := call[*produce.Response](ctx, c, addr, request)
	if err != nil {
		for _, b := range batches {
			b.unanswered = true
		}
		return err
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			key := Partition{Topic: topic.Topic, Index: p.Partition}
			switch b, code := sent[key], kafka.Error(p.ErrorCode); {
			case b == nil:
			case code == 0, code == kafka.DuplicateSequenceNumber:
				b.acknowledged = true
			default:
				err = worstError(err, &Error{Code: code, Op: OpWrite, Name: topic.Topic, Message: p.ErrorMessage, Batch: b})
			}
			delete(sent, key)
		}
	}
	for _, b := range sent {
		b.unanswered = true
	}
	if len(sent) > 0 {
		return worstError(err, errIncomplete)
	}
	return err
}
