package kafkawire

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
)

var errNotReady = errors.New("the producer must be initialised again after a failure")

// Producer writes batches once and in order, in transactions if it has a transactional id. After any
// failure it writes nothing until Init has raised its epoch, which makes the brokers refuse whatever
// is still on its way. It is not safe for concurrent use.
type Producer struct {
	client *Client
	id     string

	who       identity
	ready     bool
	sequences map[Partition]int32
	enlisted  map[Partition]bool // in the open transaction
	abandoned bool               // the open transaction may be ended only by Init
}

// NewProducer does no I/O. With an empty id the producer is idempotent, and Send takes effect at once.
func (c *Client) NewProducer(transactionalID string) *Producer {
	return &Producer{client: c, id: transactionalID, who: anonymous, sequences: map[Partition]int32{}, enlisted: map[Partition]bool{}}
}

// Ready reports whether Init has succeeded and nothing has failed since.
func (p *Producer) Ready() bool { return p.ready }

// ID returns the id that its records have since the last Init. Kafka gives a transactional id the same one again, until
// that has been unused for a week or has run out of epochs. Without a transactional id, each Init gives another.
func (p *Producer) ID() int64 { return p.who.id }

// Abandoned reports whether a transaction is open that Abort will not end, and Init will.
func (p *Producer) Abandoned() bool { return p.abandoned }

// Init begins a new epoch. With a transactional id, that fences every other producer of the id and
// ends its open transaction. So entitled is asked just before each try, and its error stops Init.
// A broker aborts a transaction after the timeout, which is shortened to what the broker allows.
func (p *Producer) Init(ctx context.Context, timeout time.Duration, entitled func() error) error {
	p.ready = false
	clear(p.sequences)
	clear(p.enlisted)
	if p.id == "" && p.who != anonymous && p.who.epoch < math.MaxInt16-1 {
		// A new id would leave the old one's late batches valid. No coordinator keeps this epoch.
		p.who.epoch++
		p.ready = true
		return nil
	}
	for {
		err := p.client.retry(ctx, func() error { return p.tryInit(ctx, timeout, entitled) })
		timeout /= 2
		if !errors.Is(err, kafka.InvalidTransactionTimeout) || timeout < time.Second {
			p.ready, p.abandoned = err == nil, p.abandoned && err != nil
			return err
		}
	}
}

func (p *Producer) tryInit(ctx context.Context, timeout time.Duration, entitled func() error) (err error) {
	request := &initproducerid.Request{
		TransactionalID: p.id, TransactionTimeoutMs: int32(timeout.Milliseconds()), ProducerID: anonymous.id, ProducerEpoch: anonymous.epoch,
	}
	var reply *initproducerid.Response
	op := OpIdempotentWrite
	if p.id == "" {
		reply, err = callAny[*initproducerid.Response](ctx, p.client, request)
	} else {
		op = OpTransact
		var addr string
		addr, err = p.client.coordinator(ctx, p.id)
		if err != nil {
			return err
		}
		if err := entitled(); err != nil {
			return finalError{err}
		}
		reply, err = call[*initproducerid.Response](ctx, p.client, addr, request)
	}
	if err != nil {
		return err
	}
	if reply.ErrorCode == 0 {
		p.who = identity{id: reply.ProducerID, epoch: reply.ProducerEpoch}
	}
	return refusal(reply.ErrorCode, op, p.id, "")
}

// Send writes the batches, in the open transaction or a new one, and sets their offsets.
func (p *Producer) Send(ctx context.Context, batches []*Batch) error {
	if !p.ready {
		return errNotReady
	}
	err := p.enlist(ctx, batches)
	if err == nil {
		for _, b := range batches {
			sequence := p.sequences[b.Partition]
			b.stamp(p.who, sequence, p.id != "")
			p.sequences[b.Partition] = (sequence + int32(b.Count)) & math.MaxInt32 // Kafka wraps to 0
		}
		err = p.client.produce(ctx, p.id, batches)
		p.abandoned = p.id != "" && slices.ContainsFunc(batches, (*Batch).mayLandLate)
	}
	p.ready = err == nil
	return err
}

func (p *Producer) enlist(ctx context.Context, batches []*Batch) error {
	topics := map[string][]int32{}
	for _, b := range batches {
		if p.id != "" && !p.enlisted[b.Partition] {
			p.enlisted[b.Partition] = true
			topics[b.Partition.Topic] = append(topics[b.Partition.Topic], b.Partition.Index)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	request := &addpartitionstotxn.Request{TransactionalID: p.id, ProducerID: p.who.id, ProducerEpoch: p.who.epoch}
	for name, partitions := range topics {
		request.Topics = append(request.Topics, addpartitionstotxn.RequestTopic{Name: name, Partitions: partitions})
	}
	return p.client.retry(ctx, func() error {
		addr, err := p.client.coordinator(ctx, p.id)
		if err != nil {
			return err
		}
		reply, err := call[*addpartitionstotxn.Response](ctx, p.client, addr, request)
		if err != nil {
			return err
		}
		for _, topic := range reply.Results {
			for _, result := range topic.Results {
				op, name := OpTransact, p.id
				if code := kafka.Error(result.ErrorCode); code == kafka.TopicAuthorizationFailed || code == kafka.UnknownTopicOrPartition {
					op, name = OpWrite, topic.Name
				}
				err = graver(err, refusal(result.ErrorCode, op, name, ""))
			}
		}
		return err
	})
}

// Commit commits the open transaction, if there is one. After an error it may have or not.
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
	if len(p.enlisted) == 0 {
		return nil
	}
	clear(p.enlisted)
	request := &endtxn.Request{TransactionalID: p.id, ProducerID: p.who.id, ProducerEpoch: p.who.epoch, Committed: commit}
	err := p.client.retry(ctx, func() error {
		addr, err := p.client.coordinator(ctx, p.id)
		if err != nil {
			return err
		}
		reply, err := call[*endtxn.Response](ctx, p.client, addr, request)
		if err != nil {
			// The request does not say which transaction it ends. If it arrived after a retry had
			// succeeded, it would commit half of the next one. Only a new epoch disarms it.
			return finalError{err}
		}
		return refusal(reply.ErrorCode, OpTransact, p.id, "")
	})
	p.ready = p.ready && err == nil
	return err
}
