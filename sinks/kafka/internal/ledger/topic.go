package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Cluster is what the streams of one sink have in common.
type Cluster struct {
	Client  *kafkawire.Client
	Brokers []string
	// NewTopics says how to create a data topic. A checkpoint topic takes only its Replicas and its min.insync.replicas.
	NewTopics kafkawire.TopicSpec
	Routes    Routes
}

// TopicSpec returns NewTopics with a name.
func (c *Cluster) TopicSpec(name string) kafkawire.TopicSpec {
	spec := c.NewTopics
	spec.Name = name
	return spec
}

// Topic is one stream's checkpoint topic. It is safe for concurrent use.
type Topic struct {
	Name    string
	Cluster *Cluster
	// TransactionalID is the id of the stream's producer. It is empty if the stream uses no transactions.
	TransactionalID string
	Reservations    *Reservations
	// UsageUpdates is set by the sink's Inspect, which may not write, and taken by the holder's next commit.
	UsageUpdates atomic.Pointer[UsageUpdates]

	client    *kafkawire.Client
	stream    string
	partition kafkawire.Partition

	// Each of these remembers how far it has read the topic.
	silence   silenceTimer
	requests  requestCache
	parked    parkedScan
	inventory inventoryCache
	leases    leaseCache
	lastTail  atomic.Pointer[tailEnd]
	lastState atomic.Pointer[decodedState]
	lastPlan  atomic.Pointer[planRecord]
}

// Open returns a stream's checkpoint topic, and makes the stream known to the process's other streams until Close.
// It does no I/O, so streams that start together know of each other before any of them can publish.
func Open(cluster *Cluster, stream, name, transactionalID string) *Topic {
	t := &Topic{
		Name: name, TransactionalID: transactionalID,
		Cluster: cluster, client: cluster.Client, stream: stream, partition: kafkawire.Partition{Topic: name},
	}
	t.Reservations = register(t)
	return t
}

// Ensure creates the topic if it is missing. It returns a fault for an existing topic that could lose the ledger.
func (t *Topic) Ensure(ctx context.Context) (*kafkawire.Topic, error) {
	return t.validate(ctx, t.client.Ensure)
}

// Inspect is a dry run of Ensure that also checks the user's ACLs. It returns nil if the topic would be created.
func (t *Topic) Inspect(ctx context.Context) (*kafkawire.Topic, error) {
	return t.validate(ctx, t.client.Inspect)
}

// validate checks the topic that describe returns, unless that is nil.
func (t *Topic) validate(ctx context.Context, describe func(context.Context, kafkawire.TopicSpec) (*kafkawire.Topic, error)) (*kafkawire.Topic, error) {
	var topic *kafkawire.Topic
	var err error
	for _, spec := range t.Cluster.checkpointSpecs(t.Name) {
		topic, err = describe(ctx, spec)
		if !errors.Is(err, kafkago.PolicyViolation) && !errors.Is(err, kafkago.InvalidConfiguration) {
			break
		}
	}
	switch {
	case err != nil || topic == nil:
		return nil, err
	case topic.Partitions != 1:
		return nil, &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s has %d partitions, and must have one", t.Name, topic.Partitions),
			Remedy: "Set checkpoint_topic to a name that no topic has. If this stream has used the old topic, run `tidemark rebuild` next, since the new one has no checkpoint",
		}
	case topic.Cleanup != "compact":
		return nil, &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s has cleanup.policy=%s, so Kafka would delete the checkpoint", t.Name, topic.Cleanup),
			Remedy: "If it holds anything else, set checkpoint_topic to another name. If not, make Kafka keep only each key's last record with " +
				t.alterCommand("cleanup.policy=compact"),
		}
	}
	return topic, nil
}

// scan is kafkawire's Scan for a function that can fail. It returns that function's first error.
func (t *Topic) scan(ctx context.Context, from, minEnd int64, apply func(kafkawire.Stored) error) (kafkawire.Extent, error) {
	var unreadable error
	extent, err := t.client.Scan(ctx, t.partition, from, minEnd, func(r kafkawire.Stored) { unreadable = cmp.Or(unreadable, apply(r)) })
	return extent, cmp.Or(unreadable, err)
}

// scanAgain is the same for kafkawire's ScanAgain.
func (t *Topic) scanAgain(ctx context.Context, from, minEnd int64, apply func(kafkawire.Stored) error) (_ kafkawire.Extent, started bool, _ error) {
	var unreadable error
	extent, started, err := t.client.ScanAgain(ctx, t.partition, from, minEnd, func(r kafkawire.Stored) { unreadable = cmp.Or(unreadable, apply(r)) })
	return extent, started, cmp.Or(unreadable, err)
}

const requestKey = "request"

// requestRecord is an operator's request to the holder. It has no epoch, because its writer has no lease.
type requestRecord struct {
	Format  int             `json:"format"`
	Stream  string          `json:"stream"`
	Request json.RawMessage `json:"request,omitempty"`
}

// requestCache holds the last request before the offset next, so that each poll fetches only what is new.
type requestCache struct {
	mu   sync.Mutex
	next int64
	last kafkawire.Stored
}

// Post stores a request in place of the last one.
func (t *Topic) Post(ctx context.Context, request json.RawMessage) error {
	return appendRecord(ctx, t, requestKey, requestRecord{Format: recordFormat, Stream: t.stream, Request: request})
}

// Posted returns the last request, or nil if there is none.
func (t *Topic) Posted(ctx context.Context) (json.RawMessage, error) {
	c := &t.requests
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == 0 {
		if exists, err := t.client.Exists(ctx, t.Name); err != nil || !exists {
			return nil, err
		}
	}
	extent, err := t.client.Scan(ctx, t.partition, c.next, 0, func(r kafkawire.Stored) {
		c.next = r.Offset + 1 // If this poll runs out of time, the next one continues from here.
		if string(r.Key) == requestKey {
			c.last = kafkawire.Stored{Offset: r.Offset, Key: []byte(requestKey), Value: slices.Clone(r.Value)}
		}
	})
	if errors.Is(err, kafkago.OffsetOutOfRange) || errors.Is(err, kafkago.UnknownTopicOrPartition) {
		c.next, c.last = 0, kafkawire.Stored{} // The topic was deleted.
	}
	if err != nil {
		return nil, err
	}
	c.next = max(c.next, extent.End)
	if len(c.last.Value) == 0 {
		return nil, nil
	}
	posted, err := decode[requestRecord](c.last, recordFormat)
	return posted.Request, err
}
