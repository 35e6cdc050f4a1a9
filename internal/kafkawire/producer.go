package kafkawire

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
)

// concurrentCompressionBytes is the size from which compressing a buffer takes longer than waking another thread for it.
const concurrentCompressionBytes = 64 << 10

var errNotReady = errors.New("the producer must be initialised again after a failure")

// Producer writes batches once and in order, in transactions if it has a transactional id. After any
// failure it writes nothing until Init has raised its epoch, which makes the brokers reject whatever
// is still on its way. It is not safe for concurrent use.
type Producer struct {
	// AfterPause, if set, is called after each pause for a quota. Its error fails the Send.
	AfterPause func(context.Context) error

	client *Client
	id     string

	current       producerEpoch
	ready         bool
	sequences     map[Partition]int32
	inTransaction map[Partition]bool // the partitions of the open transaction
	abandoned     bool               // the open transaction may be ended only by Init
	timeout       time.Duration      // of a transaction
	began         time.Time          // when the open transaction did
	urgent        bool               // Send does not pause for a quota
}

// NewProducer returns a producer that is not ready yet. With an empty id it is only idempotent, and each Send takes
// effect at once.
func (c *Client) NewProducer(transactionalID string) *Producer {
	return &Producer{client: c, id: transactionalID, current: noProducer, sequences: map[Partition]int32{}, inTransaction: map[Partition]bool{}}
}

// Ready reports whether Init has succeeded and nothing has failed since.
func (p *Producer) Ready() bool { return p.ready }

// ID returns the producer id that its records have since the last Init. A transactional id keeps its producer id until
// it has been unused for a week or has run out of epochs. Without a transactional id, each producer gets a new one.
func (p *Producer) ID() int64 { return p.current.id }

// Abandoned reports whether a transaction is open that Abort will not end, and Init will.
func (p *Producer) Abandoned() bool { return p.abandoned }

// Init begins a new epoch. With a transactional id, that fences every other producer of the id and
// ends its open transaction. So Init calls checkLease just before each try, and its error stops Init.
// A broker aborts a transaction after the timeout, which is shortened to what the broker allows.
func (p *Producer) Init(ctx context.Context, timeout time.Duration, checkLease func() error) error {
	p.ready = false
	clear(p.sequences)
	clear(p.inTransaction)
	if p.id == "" && p.current != noProducer && p.current.epoch < math.MaxInt16-1 {
		// With a new id, brokers would still accept the old id's late batches. No coordinator tracks the epoch of
		// an idempotent producer, so the producer can raise it itself.
		p.current.epoch++
		p.ready = true
		return nil
	}
	for {
		p.timeout = timeout
		err := p.initProducerID(ctx, timeout, checkLease)
		timeout /= 2
		if !errors.Is(err, kafka.InvalidTransactionTimeout) || timeout < time.Second {
			p.ready, p.abandoned = err == nil, p.abandoned && err != nil
			return err
		}
	}
}

func (p *Producer) initProducerID(ctx context.Context, timeout time.Duration, checkLease func() error) error {
	request := &initproducerid.Request{
		TransactionalID: p.id, TransactionTimeoutMs: int32(timeout.Milliseconds()), ProducerID: noProducer.id, ProducerEpoch: noProducer.epoch,
	}
	accept := func(op Op, reply *initproducerid.Response, err error) error {
		if err != nil {
			return err
		}
		if reply.ErrorCode == 0 {
			p.current = producerEpoch{id: reply.ProducerID, epoch: reply.ProducerEpoch}
		}
		return brokerError(reply.ErrorCode, op, p.id, "")
	}
	if p.id == "" {
		return p.client.retry(ctx, func() error {
			reply, err := callAny[*initproducerid.Response](ctx, p.client, request)
			return accept(OpIdempotentWrite, reply, err)
		})
	}
	return p.client.retryAtCoordinator(ctx, p.id, func(addr string) error {
		if err := checkLease(); err != nil {
			return finalError{err}
		}
		reply, err := call[*initproducerid.Response](ctx, p.client, addr, request)
		return accept(OpTransaction, reply, err)
	})
}

// Send writes the batches, in the open transaction or a new one.
func (p *Producer) Send(ctx context.Context, batches []*Batch) error {
	partitions := make([]Partition, len(batches))
	for i, b := range batches {
		partitions[i] = b.Partition
	}
	return p.send(ctx, partitions, func() ([]*Batch, error) { return batches, nil })
}

// SendBuffered is Send for all that a buffer holds, and empties the buffer. It compresses the last batches while it
// waits for the coordinator.
func (p *Producer) SendBuffered(ctx context.Context, buffer *Buffer) error {
	partitions, take := buffer.partitions(), sync.OnceValues(buffer.Take)
	if buffer.Bytes() >= concurrentCompressionBytes {
		go take() //nolint:errcheck // The calls below wait for this one, and return its result.
	}
	err := p.send(ctx, partitions, take)
	_, _ = take()
	return err
}

// send adds the partitions to the transaction, and then writes the batches that take returns.
func (p *Producer) send(ctx context.Context, partitions []Partition, take func() ([]*Batch, error)) (err error) {
	if !p.ready {
		return errNotReady
	}
	defer func() { p.ready = err == nil }()
	if err := p.awaitThrottle(ctx); err != nil {
		return err
	}
	if err := p.addPartitionsToTxn(ctx, partitions); err != nil {
		return err
	}
	batches, err := take()
	if err != nil {
		return err
	}
	for _, b := range batches {
		sequence := p.sequences[b.Partition]
		b.finishHeader(p.current, sequence, p.id != "")
		p.sequences[b.Partition] = (sequence + int32(len(b.Tags))) & math.MaxInt32 // Sequence numbers wrap to 0.
	}
	err = p.client.produce(ctx, p.id, batches, p.awaitThrottle)
	p.abandoned = p.id != "" && slices.ContainsFunc(batches, (*Batch).mayLandLate)
	return err
}

// Partitions returns how many partitions the open transaction has.
func (p *Producer) Partitions() int { return len(p.inTransaction) }

// awaitThrottle pauses for as long as the brokers have asked. An open transaction pauses only in the first half of its
// timeout, since it could otherwise never commit. The throttle that it then runs up delays the next one.
func (p *Producer) awaitThrottle(ctx context.Context) error {
	wait := p.client.writeThrottle.remaining()
	if len(p.inTransaction) > 0 {
		wait = min(wait, time.Until(p.began.Add(p.timeout/2)))
	}
	if wait <= 0 || p.urgent {
		return nil
	}
	if err := pause(ctx, wait); err != nil || p.AfterPause == nil {
		return err
	}
	return p.AfterPause(ctx)
}

// Urgently calls write, whose Sends do not pause for a quota. It is for the few records that take a lease over.
func (p *Producer) Urgently(write func() error) error {
	p.urgent = true
	defer func() { p.urgent = false }()
	return write()
}

func (p *Producer) addPartitionsToTxn(ctx context.Context, partitions []Partition) error {
	if len(p.inTransaction) == 0 {
		p.began = time.Now()
	}
	topics := map[string][]int32{}
	for _, partition := range partitions {
		if p.id != "" && !p.inTransaction[partition] {
			p.inTransaction[partition] = true
			topics[partition.Topic] = append(topics[partition.Topic], partition.Index)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	request := &addpartitionstotxn.Request{TransactionalID: p.id, ProducerID: p.current.id, ProducerEpoch: p.current.epoch}
	for name, indexes := range topics {
		request.Topics = append(request.Topics, addpartitionstotxn.RequestTopic{Name: name, Partitions: indexes})
	}
	return p.client.retryAtCoordinator(ctx, p.id, func(addr string) error {
		reply, err := call[*addpartitionstotxn.Response](ctx, p.client, addr, request)
		if err != nil {
			return err
		}
		for _, topic := range reply.Results {
			for _, result := range topic.Results {
				op, name := OpTransaction, p.id
				if code := kafka.Error(result.ErrorCode); code == kafka.TopicAuthorizationFailed || code == kafka.UnknownTopicOrPartition {
					op, name = OpWrite, topic.Name
				}
				err = worstError(err, brokerError(result.ErrorCode, op, name, ""))
			}
		}
		return err
	})
}

// Commit commits the open transaction, if there is one. After an error, the outcome is unknown.
// Readers see the records a moment later, when the coordinator has written its markers.
func (p *Producer) Commit(ctx context.Context) error {
	if !p.ready {
		return errNotReady
	}
	return p.end(ctx, true)
}

// Abort aborts the open transaction, if there is one. It is worth trying after a failure too, since
// an open transaction holds up every read_committed reader of its partitions.
//
// It does nothing after a write that got no answer. EndTxn leaves the epoch as it is, so before Kafka 3.6 that write
// could land after the abort's marker, and would then commit with the next transaction. Init raises the epoch first.
func (p *Producer) Abort(ctx context.Context) error {
	if p.abandoned {
		return nil
	}
	return p.end(ctx, false)
}

func (p *Producer) end(ctx context.Context, commit bool) error {
	if len(p.inTransaction) == 0 {
		return nil
	}
	clear(p.inTransaction)
	request := &endtxn.Request{TransactionalID: p.id, ProducerID: p.current.id, ProducerEpoch: p.current.epoch, Committed: commit}
	err := p.client.retryAtCoordinator(ctx, p.id, func(addr string) error {
		reply, err := call[*endtxn.Response](ctx, p.client, addr, request)
		if err != nil {
			// The request does not say which transaction it ends. If it arrived after a retry had
			// succeeded, it would commit half of the next one. Only a new epoch makes it harmless.
			return finalError{err}
		}
		return brokerError(reply.ErrorCode, OpTransaction, p.id, "")
	})
	p.ready = p.ready && err == nil
	return err
}
