package kafka_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// These tests count requests and bytes, which the machine's load changes far less than it does times.

type requestCounts = map[kmsg.Key]int

func (r *rig) countingLink() *faultnet.KafkaLink {
	link, err := faultnet.NewKafka(r.cluster.Brokers())
	r.must(err)
	r.Cleanup(link.Close)
	return link
}

// atMost returns an error if the link has carried more requests of one of these kinds since the last call.
func atMost(link *faultnet.KafkaLink, limits requestCounts) error {
	counts := link.TakeRequests()
	for key, limit := range limits {
		if counts[key] > limit {
			return fmt.Errorf("%d requests of the kind %s were sent, want at most %d", counts[key], key.Name(), limit)
		}
	}
	return nil
}

// A stall of a second makes the sink ask again for what it knows, so the test needs only one start without a stall.
func startAndCommitTakeFewRequests(r *rig) {
	ctx, link := r.Context(), r.countingLink()
	r.must(r.hold(r.sink(kafka.Config{}), "first", time.Minute).Release(ctx, nil))
	var lease pipeline.Lease
	integration.Eventually(r, "a start with few requests", func() (err error) {
		if lease != nil {
			r.must(lease.Release(ctx, nil))
		}
		link.TakeRequests()
		s := r.sink(kafka.Config{Brokers: link.Brokers()})
		r.read(s)
		lease, err = s.Acquire(ctx, r.bid("a", time.Minute))
		r.must(err)
		if err := atMost(link, requestCounts{kmsg.Metadata: 4, kmsg.ListOffsets: 1, kmsg.Fetch: 4, kmsg.Produce: 2}); err != nil {
			return err
		}
		r.must(lease.Fence(ctx)) // It polls for its commit's marker, so its fetches vary.
		if err := atMost(link, requestCounts{kmsg.Metadata: 0, kmsg.ListOffsets: 0, kmsg.Produce: 2}); err != nil {
			return err
		}
		r.read(s)
		_, err = s.Inspect(ctx, r.name, nil)
		r.must(err)
		return atMost(link, requestCounts{kmsg.Metadata: 0, kmsg.ListOffsets: 0, kmsg.Fetch: 2})
	})
	r.must(commit(ctx, lease, "first", 2))
	integration.Eventually(r, "a commit with one write", func() error {
		link.TakeRequests()
		r.must(commit(ctx, lease, "next", 3))
		return atMost(link, requestCounts{kmsg.Metadata: 0, kmsg.ListOffsets: 0, kmsg.Fetch: 0, kmsg.Produce: 1, kmsg.EndTxn: 1})
	})
}

// A partition's records go in one request as long as they fit into one batch once they are compressed.
func largeSpanTakesOneWrite(r *rig) {
	const records = 3000
	link := r.countingLink()
	d := r.newDriver(kafka.Config{Brokers: link.Brokers()}, noteProjector(r.name, new(false)))
	r.must(d.span(d.change(pipeline.OpInsert, "first", bson.M{"text": "first"})))
	var events []pipeline.Event
	for i := range records {
		events = append(events, d.change(pipeline.OpInsert, fmt.Sprint(i), bson.M{"text": fmt.Sprint(i), "padding": make([]byte, 1000)}))
	}
	link.TakeRequests()
	r.must(d.span(events...))
	r.must(atMost(link, requestCounts{kmsg.Produce: 2})) // Four batches would take four. One may be repeated.
	stored := r.cluster.Records(r.name)
	for i, record := range stored[len(stored)-records:] {
		if want := append(fmt.Append(nil, i), make([]byte, 1000)...); !bytes.Equal(record.Value, want) {
			r.Fatalf("record %d begins with %.10q", i, record.Value)
		}
	}
}

func manyTopicsTakeFewRequests(r *rig) {
	const topics = 64
	ctx, link := r.Context(), r.countingLink()
	bridge := kafka.Bridge(kafka.BridgeConfig{
		Patterns: []*regexp.Regexp{regexp.MustCompile(`^c`)},
		Routes:   []route.Route{{Collections: []string{"c_unpublished"}, Operations: []pipeline.Op{pipeline.OpDelete}}},
	})
	d := r.newDriver(kafka.Config{Brokers: link.Brokers()}, bridge)
	publish := func(limits requestCounts) {
		r.Helper()
		events := []pipeline.Event{d.changeIn("c_unpublished", pipeline.OpInsert)}
		for i := range 2 * topics {
			events = append(events, d.changeIn(fmt.Sprint("c", i%topics), pipeline.OpInsert))
		}
		link.TakeRequests()
		r.must(d.span(events...))
		r.must(atMost(link, limits))
	}
	scale := func() int { return d.lease.(pipeline.BatchScaler).BatchScale() }
	publish(requestCounts{kmsg.CreateTopics: 1, kmsg.DescribeConfigs: 1, kmsg.EndTxn: 1}) // It polls until the broker has them.
	d.restart(true)
	before := scale()
	publish(requestCounts{kmsg.CreateTopics: 0, kmsg.DescribeConfigs: 1, kmsg.Metadata: topics / 2, kmsg.EndTxn: 1})
	if after := scale(); before != 1 || after != 2 {
		r.Errorf("the scale of batches went from %d to %d, want from 1 to 2", before, after)
	}
	publish(requestCounts{kmsg.DescribeConfigs: 0, kmsg.EndTxn: 1})

	prefix := r.name + "."
	listed, err := r.admin.ListTopics(ctx)
	r.must(err)
	if listed.Has(prefix + "c_unpublished") {
		r.Error("a topic was created for a collection that has no record")
	}
	if records := r.cluster.Records(prefix + "c63"); len(records) != 6 {
		r.Errorf("the last topic has %d records, want 6", len(records))
	}
	r.must(d.lease.Fence(ctx)) // Fence waits for the last commit's marker.
	stored := map[string]bool{}
	for _, record := range r.cluster.Records(r.checkpointTopic()) {
		var usage struct{ Topic, ID string }
		if strings.HasPrefix(string(record.Key), "topic-id/") && json.Unmarshal(record.Value, &usage) == nil && usage.ID != "" {
			stored[usage.Topic+" "+usage.ID] = true
		}
	}
	if len(stored) != topics {
		r.Errorf("the checkpoint topic has the ids of %d topics, want %d", len(stored), topics)
	}
}

func largePlanIsNotRepeated(r *rig, atLeastOnce bool) {
	ctx, config := r.Context(), kafka.Config{AtLeastOnce: atLeastOnce}
	r.createTopic(r.checkpointTopic(), 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=100")
	holder := r.sink(config)
	lease, step := r.hold(holder, "a", time.Minute), 1
	var lane checkpoint.Lane
	commitPlan := func(letter string, times int) {
		r.Helper()
		for range times {
			step++
			lane = laneAt(step)
			lane.Plan = json.RawMessage(`"` + strings.Repeat(letter, 40<<10) + `"`)
			attempt, _, err := lease.Begin(ctx, 0)
			r.must(err)
			r.must(attempt.Commit(ctx, lane))
		}
	}
	// wantLane waits for the last commit's marker, and compares what the holder and a new process read.
	wantLane := func() {
		r.Helper()
		for _, s := range []*kafka.Sink{holder, r.sink(config)} {
			integration.Eventually(r, "the last lane", func() error {
				got := r.read(s).Ledger[0]
				if got.Applied != lane.Applied {
					return fmt.Errorf("the ledger is at step %d", got.Applied)
				}
				if !bytes.Equal(got.Plan, lane.Plan) {
					r.Fatalf("the plan has %d bytes and begins with %.10s", len(got.Plan), got.Plan)
				}
				clear(got.Plan) // No later read may share this memory.
				return nil
			})
		}
	}
	lastSizes := func() map[string]int {
		sizes := map[string]int{}
		for _, record := range r.cluster.Records(r.checkpointTopic()) {
			sizes[string(record.Key)] = len(record.Value)
		}
		return sizes
	}
	for _, letter := range []string{"a", "b", "a"} {
		for range 4 {
			commitPlan(letter, 1)
			wantLane()
		}
	}
	if size := lastSizes()["ledger/1"]; size == 0 || size > 1<<10 {
		r.Fatalf("the last ledger record has %d bytes", size)
	}

	r.must(lease.Release(ctx, nil))
	lease = r.hold(r.sink(config), "b", time.Minute)
	wantLane()
	commitPlan("a", 3)
	commitPlan("c", 3)
	integration.Eventually(r, "compaction", func() error {
		// Only a write rolls the active segment, and the log cleaner skips the active segment.
		r.must(r.client.ProduceSync(ctx, &kgo.Record{Topic: r.checkpointTopic(), Key: []byte("foreign"), Value: []byte("?")}).FirstErr())
		var large []string
		for _, record := range r.cluster.Records(r.checkpointTopic()) {
			if len(record.Value) > 40<<10 {
				large = append(large, string(record.Key))
			}
		}
		if len(large) != 1 || large[0] != "plan/2" {
			return fmt.Errorf("the large records are %q", large)
		}
		return nil
	})
	wantLane()
}
