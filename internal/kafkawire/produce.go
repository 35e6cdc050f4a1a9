package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

const allReplicas = -1 // acks

var (
	// ErrSmallerBatches says that a batch was too large for the brokers. Its records must be buffered again, to fit
	// the client's new RequestLimit.
	ErrSmallerBatches = errors.New("a batch was too large for Kafka, and its records will be sent in smaller ones")
	// errRecordUnanswered is for a request that cannot shrink, since it has only one record.
	errRecordUnanswered = errors.New("a live broker has repeatedly left a request with one large record unanswered")
)

// Append writes one small record outside any transaction, without waiting for a throttle to end. A retry may write it twice.
func (c *Client) Append(ctx context.Context, p Partition, r Record) error {
	data, err := pack(compress.None, nil, r.parts()...)
	if err != nil {
		return err
	}
	batch := &Batch{Partition: p, Tags: []int{NoTag}, data: data}
	batch.finishHeader(noProducer, -1, false)
	return c.produce(ctx, "", []*Batch{batch}, nil)
}

// produce returns once all in-sync replicas have the batches. Each round sends one request to each leader. A request
// has only the first unacknowledged batch of each partition, so that batches cannot be reordered.
//
// awaitThrottle is called before each round. If it is nil, the throttle that these batches cause holds nothing up.
func (c *Client) produce(ctx context.Context, transactionalID string, batches []*Batch, awaitThrottle func(context.Context) error) error {
	pending := slices.Clone(batches)
	for len(pending) > 0 {
		if awaitThrottle != nil {
			if err := awaitThrottle(ctx); err != nil {
				return err
			}
		}
		err := c.retry(ctx, func() error {
			throttle, err := c.produceRound(ctx, transactionalID, pending)
			if awaitThrottle != nil {
				c.writeThrottle.extend(throttle)
			}
			pending = slices.DeleteFunc(pending, func(b *Batch) bool { return b.acknowledged })
			return err
		})
		if err != nil {
			return err
		}
		heartbeat.From(ctx).Beat()
	}
	return nil
}

// mayLandLate reports whether a broker could still append the batch, from a request that got no answer. Once any
// request for it is acknowledged, its sequence number makes the broker ignore the others.
func (b *Batch) mayLandLate() bool { return b.unanswered && !b.acknowledged }

// requestBytes returns the room that the batch takes in a request.
func (b *Batch) requestBytes() int {
	const fields = 14 // the lengths and the partition's index
	return fields + len(b.Partition.Topic) + len(b.data)
}

// produceRound returns the longest throttle that a broker has asked for.
func (c *Client) produceRound(ctx context.Context, transactionalID string, pending []*Batch) (throttle time.Duration, err error) {
	seen, byLeader, sizes := map[Partition]bool{}, map[string][]*Batch{}, map[string]int{}
	room := c.RequestLimit() - requestOverhead
	for _, b := range pending {
		if seen[b.Partition] {
			continue
		}
		seen[b.Partition] = true
		l, err := c.leader(ctx, b.Partition)
		if err != nil {
			return 0, err
		}
		if size := sizes[l.addr] + b.requestBytes(); size <= room || sizes[l.addr] == 0 {
			byLeader[l.addr], sizes[l.addr] = append(byLeader[l.addr], b), size
		}
	}
	type result struct {
		throttle time.Duration
		err      error
	}
	results := make(chan result)
	for addr, batches := range byLeader {
		go func() {
			throttle, err := c.produceTo(ctx, addr, transactionalID, batches)
			if ctx.Err() == nil {
				err = c.shrinkAfter(err, batches, sizes[addr])
			}
			results <- result{throttle, err}
		}()
	}
	for range byLeader {
		r := <-results
		throttle, err = max(throttle, r.throttle), worstError(err, r.err)
	}
	return throttle, err
}

// shrinkAfter lowers the limit on requests if the error of one, which had these batches and this size, may be due to
// its size. It returns the error with which the request has then failed.
//
// A broker closes the connection for a request that is too large, and a slow network lets it time out. Either can
// have other causes, so they count from the second time. Some services reject all of the request's batches instead.
func (c *Client) shrinkAfter(err error, batches []*Batch, size int) error {
	if rejection, ok := errors.AsType[*Error](err); ok && (rejection.Code == kafka.MessageSizeTooLarge || rejection.Code == kafka.RecordListTooLarge) {
		noneStored := !slices.ContainsFunc(batches, func(b *Batch) bool { return b.acknowledged })
		switch {
		case len(batches) > 1 && noneStored && c.shrinkRequests(size):
			return fmt.Errorf("%w: it has rejected a request of %d bytes", errIncomplete, size)
		case len(rejection.Batch.Tags) > 1 && c.shrinkRequests(rejection.Batch.requestBytes()):
			return fmt.Errorf("%w: %w", ErrSmallerBatches, err)
		}
		return err
	}
	if failure, ok := errors.AsType[*ConnError](err); !ok || !failure.sent {
		return err
	}
	first := batches[0]
	first.dropped++
	switch {
	case first.dropped < 2 || size <= MinRequestBytes:
		return err
	case len(batches) == 1 && len(first.Tags) == 1:
		return finalError{fmt.Errorf("%w (%d bytes, for the topic %s): %w", errRecordUnanswered, size, first.Partition.Topic, err)}
	}
	c.shrinkRequests(size)
	if len(batches) == 1 {
		return finalError{fmt.Errorf("%w: %w", ErrSmallerBatches, err)}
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

func (c *Client) produceTo(ctx context.Context, addr, transactionalID string, batches []*Batch) (throttle time.Duration, _ error) {
	request := &rawproduce.Request{TransactionalID: transactionalID, Acks: allReplicas, Timeout: int32(brokerTimeout.Milliseconds())}
	topics, sent := map[string][]rawproduce.RequestPartition{}, map[Partition]*Batch{}
	for _, b := range batches {
		size := be.AppendUint32(nil, uint32(len(b.data)))
		topics[b.Partition.Topic] = append(topics[b.Partition.Topic], rawproduce.RequestPartition{
			Partition: b.Partition.Index,
			RecordSet: protocol.RawRecordSet{Reader: &net.Buffers{size, b.data}}, // Copying from an io.MultiReader allocates 32 KiB.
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
		return 0, err
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			key := Partition{Topic: topic.Topic, Index: p.Partition}
			switch b, code := sent[key], kafka.Error(p.ErrorCode); {
			case b == nil:
			case code == 0, code == kafka.DuplicateSequenceNumber:
				b.acknowledged = true
				if code == 0 && b.receipt != nil {
					b.receipt.offset = p.BaseOffset
				}
			default:
				err = worstError(err, rejectionOf(b, &p))
			}
			delete(sent, key)
		}
	}
	for _, b := range sent {
		b.unanswered = true
	}
	if len(sent) > 0 {
		err = worstError(err, errIncomplete)
	}
	return milliseconds(reply.ThrottleTimeMs), err
}

func rejectionOf(b *Batch, reply *produce.ResponsePartition) *Error {
	e := &Error{Code: kafka.Error(reply.ErrorCode), Op: OpWrite, Name: b.Partition.Topic, Batch: b}
	for _, record := range reply.RecordErrors {
		if index := int(record.BatchIndex); index >= 0 && index < len(b.Tags) {
			e.Records, e.Message = append(e.Records, index), cmp.Or(e.Message, record.BatchIndexErrorMessage)
		}
	}
	e.Message = cmp.Or(e.Message, reply.ErrorMessage)
	return e
}
