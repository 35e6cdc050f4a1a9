package kafkawire_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// rig is one test's client and topic. The topic has one partition, and takes batches of up to 2,000 bytes.
type rig struct {
	*testing.T
	cluster *integration.Kafka
	client  *kafkawire.Client
	topic   *kafkawire.Topic
	codec   compress.Compression
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) init(p *kafkawire.Producer) *kafkawire.Producer {
	r.Helper()
	r.must(p.Init(r.Context(), time.Hour, func() error { return nil })) // This timeout is longer than a broker allows.
	return p
}

func (r *rig) send(p *kafkawire.Producer, values ...string) error {
	buffer := kafkawire.NewBuffer(r.codec)
	for _, value := range values {
		record := kafkawire.Record{Key: []byte{}, Value: []byte(value), Headers: []format.Header{{Key: "h", Value: []byte("v")}}}
		r.must(buffer.Add(r.topic, 0, record, 0))
	}
	batches, err := buffer.Take()
	r.must(err)
	return p.Send(r.Context(), batches)
}

func (r *rig) scan(from int64) (values []string, extent kafkawire.Extent) {
	extent, err := r.client.Scan(r.Context(), kafkawire.Partition{Topic: r.topic.Name}, from, 0, func(s kafkawire.Stored) {
		values = append(values, string(s.Value))
	})
	r.must(err)
	return values, extent
}

// want checks the topic's committed values, first with another client and then with Scan.
func (r *rig) want(values ...string) {
	r.Helper()
	var got []string
	for _, record := range r.cluster.Records(r.topic.Name) {
		got = append(got, string(record.Value))
		if record.Transaction >= 0 && (len(record.Headers) != 1 || string(record.Headers[0].Value) != "v" || record.Key == nil) {
			r.Fatalf("a key or a header is lost in %+v", record)
		}
	}
	if !slices.Equal(got, values) {
		r.Fatalf("a consumer reads %q, want %q", got, values)
	}
	integration.Eventually(r, "the scan", func() error {
		if got, _ := r.scan(0); !slices.Equal(got, values) {
			return fmt.Errorf("it reads %q, want %q", got, values)
		}
		return nil
	})
}

func TestOnARealBroker(t *testing.T) {
	cluster := integration.StartKafka(t, integration.KafkaSetting("transaction.partition.verification.enable", "false")) // as before Kafka 3.6
	run := func(name string, test func(*rig)) {
		t.Run(name, func(t *testing.T) {
			r := &rig{T: t, cluster: cluster.For(t), client: kafkawire.NewClient(cluster.Brokers(), nil, nil)}
			defer r.client.Close()
			var err error
			r.topic, err = r.client.Ensure(t.Context(), kafkawire.TopicSpec{Name: name, Partitions: 1, Config: map[string]string{"max.message.bytes": "2000"}})
			r.must(err)
			test(r)
		})
	}
	for codec := compress.None; codec <= compress.Zstd; codec++ {
		run(codec.String(), func(r *rig) {
			r.codec = codec
			var values []string
			for i := range 300 {
				values = append(values, fmt.Sprint(i, strings.Repeat("x", i)))
			}
			p := r.init(r.client.NewProducer(r.topic.Name))
			r.must(r.send(p, values...))
			r.must(p.Commit(r.Context()))
			r.want(values...)
		})
	}
	run("AbortedAndOpenAreHidden", abortedAndOpenAreHidden)
	run("ScanWaitsForMinEnd", scanWaitsForMinEnd)
	run("UnansweredWriteNeverCommits", unansweredWriteNeverCommits)
	run("TopicIDsTellTopicsApart", topicIDsTellTopicsApart)
	run("NewEpochFences", newEpochFences)
	run("LostCommitReplyIsNotRetried", lostCommitReplyIsNotRetried)
}

func abortedAndOpenAreHidden(r *rig) {
	ctx, p := r.Context(), r.init(r.client.NewProducer(r.topic.Name))
	for _, value := range []string{"a", "aborted", "b", "aborted", "aborted", "c"} {
		r.must(errors.Join(r.send(p, value), r.send(p, value)))
		if value == "aborted" {
			r.must(p.Abort(ctx))
		} else {
			r.must(p.Commit(ctx))
		}
	}
	r.want("a", "a", "b", "b", "c", "c")
	r.must(r.send(p, "open"))
	partition := kafkawire.Partition{Topic: r.topic.Name}
	offset, err := r.client.End(ctx, partition) // The next record gets this offset.
	r.must(err)
	r.must(r.client.Append(ctx, partition, kafkawire.Record{Value: []byte("plain")}))
	// Offset 4 is inside the first aborted transaction.
	if got, extent := r.scan(4); strings.Join(got, " ") != "b b c c plain" || extent.Stable != offset-1 || extent.End != offset+1 {
		r.Fatalf("the scan gave %q and %+v, with the last record at %d", got, extent, offset)
	}
}

// A minEnd that the log has not reached simulates a new leader whose high watermark is behind its predecessor's.
func scanWaitsForMinEnd(r *rig) {
	partition, seen := kafkawire.Partition{Topic: r.topic.Name}, 0
	scan := func(ctx context.Context) (kafkawire.Extent, error) {
		return r.client.Scan(ctx, partition, 0, 2, func(kafkawire.Stored) { seen++ })
	}
	r.must(r.client.Append(r.Context(), partition, kafkawire.Record{Value: []byte("a")}))
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	if extent, err := scan(ctx); err == nil {
		r.Fatalf("the scan ended at %+v", extent)
	}
	r.must(r.client.Append(r.Context(), partition, kafkawire.Record{Value: []byte("b")}))
	if extent, err := scan(r.Context()); err != nil || extent.End != 2 || seen != 2 {
		r.Fatalf("the scan saw %d records and ended at %+v (%v)", seen, extent, err)
	}
}

func newEpochFences(r *rig) {
	ctx, old := r.Context(), r.init(r.client.NewProducer(r.topic.Name))
	r.must(r.send(old, "stale"))
	successor := r.init(r.client.NewProducer(r.topic.Name))
	r.must(r.send(successor, "fresh"))
	if err := old.Commit(ctx); !kafkawire.Fenced(err) {
		r.Fatalf("the old producer's commit gave %v", err)
	}
	deposed := errors.New("deposed")
	if err := old.Init(ctx, time.Minute, func() error { return deposed }); !errors.Is(err, deposed) {
		r.Fatalf("an Init without the lease gave %v", err)
	}
	r.must(successor.Commit(ctx))
	r.want("fresh")
}

func lostCommitReplyIsNotRetried(r *rig) {
	link := r.cluster.Link()
	client := kafkawire.NewClient(link.Brokers(), nil, nil)
	defer client.Close()
	p := r.init(client.NewProducer(r.topic.Name))
	r.must(r.send(p, "a"))
	link.LoseCommitReply()
	if err := p.Commit(r.Context()); !errors.As(err, new(*kafkawire.ConnError)) || r.send(p, "unsafe") == nil {
		r.Fatalf("the producer continued in the same epoch after: %v", err)
	}
	r.must(r.send(r.init(p), "b"))
	r.must(p.Commit(r.Context()))
	r.want("a", "b")
}
