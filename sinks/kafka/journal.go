package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// firstWindow is how many of the last offsets a read begins with: far more than a deposed holder
	// can have on their way, so that its successor's claim is among them.
	firstWindow = 32
	// lostAfter is how many reads in a row must miss the ledger before it counts as lost. One can miss
	// it because a newer one was committed and compaction ran.
	lostAfter = 3
)

// journal is one stream's checkpoint topic.
type journal struct {
	config    *Config
	client    *kafkawire.Client
	stream    string
	partition kafkawire.Partition

	mu      sync.Mutex
	silence silence

	mailbox mailbox
	pager   pager

	member    *member
	inventory inventory
	upkeep    atomic.Pointer[upkeep]
	findings  findingsFollower
}

// essentialSettings are those that every service allows.
func (c *Config) essentialSettings() map[string]string {
	settings := map[string]string{"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"}
	if n, ok := c.TopicConfig["min.insync.replicas"]; ok {
		settings["min.insync.replicas"] = n
	}
	return settings
}

// checkpointSettings keep the topic small. The cleaner never touches the segment that is being written, and
// keeps each transaction's marker for delete.retention.ms.
func (c *Config) checkpointSettings() map[string]string {
	settings := map[string]string{
		"segment.bytes": "4194304", "segment.ms": "600000", "delete.retention.ms": "600000",
		"min.cleanable.dirty.ratio": "0.1", "min.compaction.lag.ms": "60000",
	}
	maps.Copy(settings, c.essentialSettings())
	return settings
}

// ensure creates the topic if it is missing, and refuses one that could lose the ledger.
func (j *journal) ensure(ctx context.Context) (*kafkawire.Topic, error) {
	return j.vet(ctx, j.client.Ensure)
}

// vet judges the topic that obtain returns, if it returns one.
func (j *journal) vet(ctx context.Context, obtain func(context.Context, kafkawire.TopicSpec) (*kafkawire.Topic, error)) (*kafkawire.Topic, error) {
	spec := kafkawire.TopicSpec{Name: j.partition.Topic, Partitions: 1, Replicas: j.config.ReplicationFactor, Config: j.config.checkpointSettings()}
	topic, err := obtain(ctx, spec)
	if errors.Is(err, kafkago.PolicyViolation) || errors.Is(err, kafkago.InvalidConfiguration) {
		spec.Config = j.config.essentialSettings()
		topic, err = obtain(ctx, spec)
	}
	switch {
	case err != nil || topic == nil:
		return nil, err
	case topic.Partitions != 1:
		return nil, &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s has %d partitions, and must have one", topic.Name, topic.Partitions),
			Remedy: "Set checkpoint_topic to a name that no topic has. If this stream has used that one, run `tidemark rebuild` next, since the new one has no checkpoint",
		}
	case topic.Cleanup != "compact":
		return nil, &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s has cleanup.policy=%s, so Kafka would delete the checkpoint", topic.Name, topic.Cleanup),
			Remedy: "If it holds anything else, set checkpoint_topic to another name. If not, make Kafka keep only each key's last record with " +
				"`kafka-configs.sh --bootstrap-server " + quote(strings.Join(j.config.Brokers, ",")) + " --alter --topic " + quote(topic.Name) +
				" --add-config cleanup.policy=compact`, and add --command-config if the brokers need TLS or a login",
		}
	}
	return topic, nil
}

// read returns the lease as it stands, and the ledger as of the last stable offset.
func (j *journal) read(ctx context.Context) (*view, error) {
	for range lostAfter {
		v, err := j.readTail(ctx)
		if err != nil {
			return nil, err
		}
		if v.ledger.Offset != nowhere {
			if v.record == nil {
				record, found, err := j.client.At(ctx, j.partition, v.ledger.Offset)
				if err != nil {
					return nil, err
				}
				v.record = &record
				if !found {
					continue
				}
			}
			v.state, err = decode[state](*v.record)
			if err != nil {
				return nil, err
			}
		}
		if other := cmp.Or(v.state.Stream, v.holder.Stream, j.stream); other != j.stream {
			return nil, &recovery.Fault{
				Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s belongs to the stream %s, not to %s", j.partition.Topic, other, j.stream),
				Remedy: "Rename this stream, or give it a checkpoint_topic and a transactional_id of its own",
			}
		}
		return v, nil
	}
	return nil, &recovery.Fault{
		Cause: recovery.UnreadableLedger, Err: fmt.Errorf("%w: the checkpoint has been deleted from the topic %s", checkpoint.ErrFormat, j.partition.Topic),
		Remedy: "Delete that topic, and with it the stream's parked events and its record of gaps. Then run `tidemark rebuild`, " +
			"or choose where to go on with `tidemark checkpoint set --time T`",
	}
}

// readTail reads ever more of the topic's end, until what is before can change nothing.
func (j *journal) readTail(ctx context.Context) (*view, error) {
	end, err := j.client.End(ctx, j.partition)
	if err != nil {
		return nil, err
	}
	for window := int64(firstWindow); ; window *= 4 {
		v := newView(max(0, end-window))
		var unreadable error
		v.Extent, err = j.client.Scan(ctx, j.partition, v.from, end, func(r kafkawire.Stored) { unreadable = cmp.Or(unreadable, v.apply(r)) })
		if err = cmp.Or(err, unreadable); err != nil || v.complete() {
			return v, err
		}
	}
}

// silence is how long this process has seen one claim stand with no other after it.
type silence struct {
	of       int64 // the claim's offset
	length   time.Duration
	lookedAt time.Time
}

// watch reads, and reports whether the holder has been silent for its whole lease by this process's
// monotonic clock. A long pause between looks counts for only half a lease: an outage that kept this
// process from reading will have kept the holder from writing.
func (j *journal) watch(ctx context.Context) (v *view, silent bool, err error) {
	began := time.Now()
	v, err = j.read(ctx)
	if err != nil {
		return nil, false, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	s, lease := &j.silence, v.holder.lease()
	if s.lookedAt.IsZero() || s.of != v.holder.offset {
		*s = silence{of: v.holder.offset, lookedAt: time.Now()}
	} else if began.After(s.lookedAt) {
		s.length, s.lookedAt = s.length+min(began.Sub(s.lookedAt), lease/2), began
	}
	return v, s.length >= lease, nil
}
