package kafka_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func ledgerSurvivesCompaction(r *rig) {
	ctx, topic, s := r.Context(), r.checkpointTopic(), r.sink(kafka.Config{})
	r.createTopic(topic, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=100")
	for step := 1; step <= 25; {
		lease := r.hold(s, "a", time.Minute)
		for range 5 {
			gap := &checkpoint.Gap{Effect: strconv.Itoa(step)}
			r.must(lease.Rewrite(ctx, checkpoint.Ledger{laneAt(step)}, checkpoint.Ledger{laneAt(step + 1)}, gap))
			step++
		}
		if err := lease.Rewrite(ctx, checkpoint.Ledger{laneAt(1)}, checkpoint.Ledger{laneAt(99)}, nil); err == nil {
			r.Fatal("a ledger that had changed was rewritten")
		}
		r.must(lease.Release(ctx, json.RawMessage(`"halted"`)))
	}
	integration.Eventually(r, "compaction", func() error {
		// Only a write rolls the active segment, and the log cleaner skips the active segment.
		r.must(r.client.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte("foreign"), Value: []byte("?")}).FirstErr())
		var keys []string
		for _, record := range r.cluster.Records(topic) {
			if key := string(record.Key); key != "foreign" {
				keys = append(keys, key)
			}
		}
		slices.Sort(keys)
		if !slices.Equal(keys, []string{"bid", "heartbeat/5", "ledger/5", "release/5"}) {
			return fmt.Errorf("the topic holds %q", keys)
		}
		return nil
	})
	record := r.read(r.sink(kafka.Config{}))
	if len(record.Gaps) != 20 || record.Gaps[0].Effect != "6" || record.Gaps[19].Effect != "25" ||
		record.Owner != "" || string(record.Report) != `"halted"` || record.Ledger.Applied() != 26 {
		r.Fatalf("after compaction: %+v", record)
	}
	if epoch := r.hold(s, "a", time.Minute).Epoch(); epoch != 6 {
		r.Fatalf("the next epoch is %d, want 6", epoch)
	}
}

// The release wrote a ledger without parked events in format 1. It reads format 2 as well.
func ledgerOfFormat1IsUpgraded(r *rig) {
	ctx, s := r.Context(), r.sink(kafka.Config{})
	r.must(s.Create(ctx, r.name))
	lane, err := json.Marshal(laneAt(7))
	r.must(err)
	value := fmt.Appendf(nil, `{"format":1,"stream":%q,"epoch":1,"lane":%s}`, r.name, lane)
	r.must(r.client.ProduceSync(ctx, &kgo.Record{Topic: r.checkpointTopic(), Key: []byte("ledger/1"), Value: value}).FirstErr())

	r.hold(s, "a", time.Minute)
	r.wantStep(7)
	formats := map[string]int{}
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		var header struct{ Format int }
		_ = json.Unmarshal(record.Value, &header) // A tombstone has no value, and counts as 0.
		formats[string(record.Key)] = header.Format
	}
	want := map[string]int{"bid": 1, "heartbeat/2": 1, "ledger/2": 2, "heartbeat/1": 0, "release/1": 0, "ledger/1": 0}
	if !maps.Equal(formats, want) {
		r.Fatalf("the keys' last records have the formats %v, want %v", formats, want)
	}
}

func readStaysCheap(r *rig) {
	ctx, s := r.Context(), r.sink(kafka.Config{})
	lease := r.hold(s, "a", time.Minute)
	r.must(lease.Renew(ctx, nil))
	records := r.cluster.Records(r.checkpointTopic())
	last := records[len(records)-1]
	var heartbeats []*kgo.Record
	for range 5000 { // four hours' worth
		heartbeats = append(heartbeats, &kgo.Record{Topic: last.Topic, Key: last.Key, Value: last.Value})
	}
	r.must(r.client.ProduceSync(ctx, heartbeats...).FirstErr())
	for range 50 {
		r.must(lease.Renew(ctx, nil))
	}
	r.wantStep(1)
	if n, err := kafka.TailLength(ctx, r.sink(kafka.Config{}), r.name); err != nil || n > 32 {
		r.Fatalf("a read went through %d offsets (%v)", n, err)
	}
}

func unusableLedgersAreRejected(r *rig) {
	ctx := r.Context()
	acquire := func(config kafka.Config, stream string) error {
		_, err := r.sink(config).Acquire(ctx, pipeline.Bid{Stream: stream, Owner: "a", Lease: time.Minute})
		return err
	}
	r.createTopic("wide", 2, "cleanup.policy=compact")
	r.must(isFault(acquire(kafka.Config{CheckpointTopic: "wide"}, "s"), recovery.Misconfigured, "2 partitions"))
	r.createTopic("expiring", 1)
	r.must(isFault(acquire(kafka.Config{CheckpointTopic: "expiring"}, "s"), recovery.Misconfigured, "cleanup.policy=compact"))
	r.must(isFault(acquire(kafka.Config{ReplicationFactor: 3}, "thrice"), recovery.Misconfigured, "replication_factor"))
	r.must(acquire(kafka.Config{}, "a.b/c"))
	r.must(isFault(acquire(kafka.Config{}, "a/b.c"), recovery.Misconfigured, "belongs to the stream a.b/c"))

	s := r.sink(kafka.Config{})
	lease, one := r.hold(s, "a", time.Minute), checkpoint.Ledger{laneAt(1)}
	two, _ := one.Reshape(2)
	r.must(isFault(lease.Rewrite(ctx, one, two, nil), recovery.Misconfigured, "lanes"))

	newer := &kgo.Record{Topic: r.checkpointTopic(), Key: []byte("ledger/1"), Value: []byte(`{"format":99,"epoch":1}`)}
	r.must(r.client.ProduceSync(ctx, newer).FirstErr())
	_, err := s.Read(ctx, r.name)
	r.must(isFault(err, recovery.UnreadableLedger, "newer tidemark"))
}

func oversizedSpanIsStillAtomic(r *rig) {
	ctx, value := r.Context(), make([]byte, 900<<10)
	_, _ = rand.Read(value) // It never fails.
	s := r.sink(kafka.Config{Partitions: 2}, kafka.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		if c.Key != "huge" {
			return []kafka.Record{{Topic: r.name, Key: []byte(c.Key)}}, nil
		}
		return slices.Repeat([]kafka.Record{{Topic: r.name, Value: value}}, 40), nil
	}))
	lease := r.hold(s, "a", time.Minute)
	attempt, _, err := lease.Begin(ctx, 0)
	r.must(err)
	r.must(attempt.Project(ctx, insertOf("huge")))
	ends, err := r.admin.ListEndOffsets(ctx, r.name)
	r.must(err)
	if sent := ends[r.name][0].Offset + ends[r.name][1].Offset; sent < 30 {
		r.Fatalf("only %d records have left the buffer", sent)
	}
	attempt.Rollback(ctx)
	r.must(commit(ctx, lease, "small", 2))
	r.wantKeys("small")
}
