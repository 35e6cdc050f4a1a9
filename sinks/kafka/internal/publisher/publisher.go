// Package publisher turns a stream's events into Kafka records, and commits them together with the stream's ledger.
//
// A Publisher belongs to one lease. Fence starts its producer's epoch, and Begin starts an Attempt, which is one Kafka
// transaction. The attempt gives each event to the projectors, checks their records against the topics' settings and
// buffers them. It parks an event whose records cannot be published.
package publisher

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

const (
	// firstTimeout is how long a dead holder's transaction holds up readers if no process takes over.
	firstTimeout = time.Minute
	// longestTimeout is the longest transaction timeout that a broker allows by default.
	longestTimeout = 15 * time.Minute
	// abortTimeout bounds a rollback. If it expires, the next epoch aborts the transaction.
	abortTimeout = 2 * time.Second
	// topicsMaxAge is how soon added partitions are used. The Java client takes as long.
	topicsMaxAge = 5 * time.Minute
	// maxBuffered bounds the memory of a span's records, most of which are compressed. The span's own size is no
	// bound, because its updates to one document share that document and their records do not.
	maxBuffered = 32 << 20
	// maxParked bounds the memory of the index of parked events, at about 20 MB.
	maxParked = 100_000
)

// Publisher is a lease's producer, together with the ledger that it last committed.
type Publisher struct {
	// Ledger buffers records for the checkpoint topic, which commit with the open attempt.
	Ledger *ledger.Writer
	// Timeout is the transaction timeout of the producer's next epoch.
	Timeout time.Duration
	// ReleaseTimeout bounds AbortAbandoned, so that a broker that does not answer cannot delay a shutdown for long.
	ReleaseTimeout time.Duration
	// MaxParked is the most events that may be parked.
	MaxParked int
	// Log is the stream's logger.
	Log *slog.Logger

	cluster    *ledger.Cluster
	park       bool
	lease      *ledger.Lease
	producer   *kafkawire.Producer
	buffer     *kafkawire.Buffer
	projectors []*activeProjector
	avro       *avro.Encoder
	batchScale atomic.Int64

	// writing guards the fields below. Fence and Rewrite hold it, and so does an attempt from Begin to its end.
	writing     sync.Mutex
	topics      map[string]*kafkawire.Topic
	topicsSince time.Time
	owners      ownerCache
	usages      usageCache
	staged      stagedRecords
	parked      *ledger.ParkedIndex // nil until it has been loaded
	numbers     *ledger.LogNumbers
	txBegan     time.Time // zero unless a transaction is open
	fenced      bool
	state       ledger.State // valid only while the publisher is ready
}

// New returns a publisher, which must fence before it writes. With park, a bad event is parked and does not halt the stream.
// The registry may be nil if no projector writes Avro.
func New(lease *ledger.Lease, projectors []Projector, registry *avro.Registry, codec compress.Compression, park bool) (*Publisher, error) {
	cluster, buffer := lease.Topic.Cluster, kafkawire.NewBuffer(codec)
	p := &Publisher{
		Ledger: lease.NewWriter(buffer), Timeout: firstTimeout, ReleaseTimeout: time.Second, MaxParked: maxParked, Log: slog.Default(),
		cluster: cluster, park: park, lease: lease, producer: cluster.Client.NewProducer(lease.Topic.TransactionalID), buffer: buffer,
		avro: avro.NewEncoder(registry),
	}
	p.producer.AfterPause = p.checkLease
	p.numbers = lease.Topic.NewLogNumbers(p.Ledger)
	var err error
	p.projectors, err = activate(projectors)
	return p, err
}

// activate gives each projector the state that one stream needs for it.
func activate(projectors []Projector) (all []*activeProjector, _ error) {
	for _, spec := range projectors {
		active := &activeProjector{spec: spec, kind: spec.Kind()}
		if spec.Bridge {
			encoder, err := format.New(spec.Format)
			if err != nil {
				return nil, err
			}
			active.encoder = encoder
			active.hasOutbox = slices.ContainsFunc(spec.Format.Routes, func(r route.Route) bool { return r.Outbox != nil })
		}
		all = append(all, active)
	}
	return all, nil
}

// ready reports whether the publisher has fenced, and every write since then has a known outcome.
func (p *Publisher) ready() bool { return p.fenced && p.producer.Ready() }

func (p *Publisher) forgetTopics() {
	p.topics, p.topicsSince, p.usages = map[string]*kafkawire.Topic{}, time.Now(), usageCache{}
}

// fitRequests sizes the next batches for the requests that the brokers have been found to accept.
func (p *Publisher) fitRequests() { p.buffer.FitRequests(p.cluster.Client.RequestLimit()) }

// Flush sends what is buffered, and waits until it is acknowledged. The transaction stays open.
func (p *Publisher) Flush(ctx context.Context) error {
	if p.buffer.Bytes() == 0 {
		return nil
	}
	if p.txBegan.IsZero() {
		p.txBegan = time.Now()
	}
	defer heartbeat.From(ctx).Beat()
	return p.producer.SendBuffered(ctx, p.buffer)
}

// checkLease returns an error unless this process still has the lease. It does no I/O while heartbeats succeed.
func (p *Publisher) checkLease(ctx context.Context) error {
	return p.lease.Trust.Check(ctx, p.lease.Heartbeat)
}

// commit commits a new ledger together with everything that is buffered.
func (p *Publisher) commit(ctx context.Context, next ledger.State) error {
	if err := p.putUsageUpdates(); err != nil {
		return err
	}
	if p.lease.Topic.TransactionalID == "" {
		// Without a transaction, only this order keeps the checkpoint from getting ahead of its records.
		if err := p.Flush(ctx); err != nil {
			return err
		}
	}
	if p.parked != nil {
		if err := p.parked.PutTombstones(); err != nil {
			return err
		}
	}
	next.LogGenerations = p.numbers.Generations(&p.state)
	if err := p.Ledger.PutState(&next); err != nil {
		return err
	}
	if err := p.numbers.PutPending(); err != nil {
		return err
	}
	if err := p.Flush(ctx); err != nil {
		return err
	}
	p.notePartitions(p.producer.Partitions())
	if err := p.producer.Commit(ctx); err != nil {
		return err
	}
	p.state, p.txBegan, p.owners.uncommitted, p.usages.uncommitted = next, time.Time{}, nil, false
	p.numbers.Committed()
	if p.parked != nil {
		p.parked.Changed = false
	}
	return nil
}

// rollback discards everything that is not committed.
func (p *Publisher) rollback(ctx context.Context) {
	p.buffer.Reset()
	p.owners.rollback()
	p.numbers.Rollback()
	if p.usages.uncommitted {
		p.usages = usageCache{}
	}
	if p.parked != nil && p.parked.Changed {
		p.parked = nil
	}
	if p.txBegan.IsZero() {
		return
	}
	if time.Since(p.txBegan) >= p.Timeout {
		// A span that is too large for the buffer is sent while it is projected, and would time out on every try.
		p.Timeout = min(4*p.Timeout, longestTimeout)
	}
	p.txBegan = time.Time{}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_ = p.producer.Abort(ctx) // If this fails, the producer is not ready, and the next Fence ends the transaction.
}
