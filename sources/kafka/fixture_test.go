package kafka_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// fixture gives one test the topics of its own prefix on a shared broker, and another Kafka client to write them.
type fixture struct {
	t          *testing.T
	broker     *integration.Kafka
	admin      *kadm.Client
	config     kafka.Config
	request    pipeline.Request
	recordTime time.Time // the records' timestamp, if that is not the present
}

func newFixture(t *testing.T, broker *integration.Kafka, prefix string) *fixture {
	s := &fixture{t: t, broker: broker.For(t), config: kafka.Config{Brokers: broker.Brokers(), TopicPrefix: prefix, Database: "shop"}}
	s.request = pipeline.Request{Stream: prefix + "/read", Needs: []pipeline.Need{{Collection: "orders", Documents: true}}}
	s.admin = kadm.NewClient(s.client())
	return s
}

func (s *fixture) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *fixture) topic() string { return s.config.TopicPrefix + ".shop.orders" }

func (s *fixture) client(options ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.broker.Brokers()...), kgo.DefaultProduceTopic(s.topic()), kgo.MetadataMinAge(10*time.Millisecond))...)
	s.must(err)
	s.t.Cleanup(c.Close)
	return c
}

func (s *fixture) create(topic string, partitions int32, config map[string]*string) {
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, 1, config, topic)
	s.must(err)
	integration.Eventually(s.t, "the topic's leaders", func() error {
		ends, err := s.admin.ListEndOffsets(s.t.Context(), topic)
		err = errors.Join(err, ends.Error())
		if err == nil && len(ends[topic]) != int(partitions) {
			err = fmt.Errorf("it has %d partitions", len(ends[topic]))
		}
		return err
	})
}

// produce writes a record for each "OP ID". Beside the real operations, OP can be update-no-document or tombstone.
func (s *fixture) produce(c *kgo.Client, changes ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, change := range changes {
		op, id, _ := strings.Cut(change, " ")
		document := `{"_id":` + id + `,"note":"` + strings.Repeat("x", 200) + `"}`
		if op == "update-no-document" {
			op, document = "update", "null"
		}
		r := &kgo.Record{Key: []byte(id), Timestamp: s.recordTime}
		if op != "tombstone" {
			r.Value = fmt.Appendf(nil, `{"op":%q,"database":"shop","collection":"orders","key":{"_id":%s},"document":%s}`, op, id, document)
		}
		records = append(records, r)
	}
	s.must(c.ProduceSync(s.t.Context(), records...).FirstErr())
}

func (s *fixture) source() *kafka.Source {
	source := kafka.Read(s.config)
	s.t.Cleanup(source.Close)
	return source
}

// testStream reads the first partition as a stream would, and opens it again for each span.
type testStream struct {
	t       *testing.T
	fixture *fixture
	feed    pipeline.Feed
	mark    checkpoint.Checkpoint
	// reader is kept while it makes no progress, since it may be waiting for a delete.
	reader pipeline.Reader
}

func (s *fixture) newStream() *testStream {
	s.t.Helper()
	source, request := s.source(), s.request
	partitions, err := source.Partitions(s.t.Context(), request)
	s.must(err)
	request.Partition = partitions[0]
	f := &testStream{t: s.t, fixture: s}
	f.feed, err = source.Feed(request)
	s.must(err)
	f.mark, err = f.feed.Start(s.t.Context())
	s.must(err)
	return f
}

func (f *testStream) open() (pipeline.Reader, error) {
	facts, err := f.feed.Inspect(f.t.Context(), f.mark)
	if err != nil {
		return nil, err
	}
	intent, err := recovery.Resume(f.mark, facts)
	f.fixture.must(err)
	reader, err := f.feed.Reader(intent)
	f.fixture.must(err)
	f.fixture.must(recovery.Check(reader.Opening(), checkpoint.NewLedger(f.mark, 1)))
	return reader, nil
}

func (f *testStream) next() (span pipeline.Span, err error) {
	if f.reader == nil {
		f.reader, err = f.open()
		if err != nil {
			return span, err
		}
	}
	span, err = f.reader.Next(f.t.Context())
	if err != nil || span.CaughtUp || span.Checkpoint.Position != f.mark.Position {
		f.reader = nil
	}
	if err == nil {
		f.mark = span.Checkpoint
	}
	return span, err
}

func (f *testStream) head() checkpoint.Position {
	head, err := f.feed.(pipeline.HeadReader).Head(f.t.Context(), f.mark)
	f.fixture.must(err)
	return head
}

// toHead returns the events up to the head as "OP KEY", each with its defect's cause.
func (f *testStream) toHead() string {
	f.t.Helper()
	var all []string
	for head, began := f.head(), time.Now(); head.After(f.mark.Position); {
		span, err := f.next()
		f.fixture.must(err)
		if time.Since(began) > time.Minute {
			f.t.Fatalf("the stream is at %s, and the head is %s", f.mark.Position, head)
		}
		for _, e := range span.Events {
			all = append(all, fmt.Sprint(e.Op, " ", e.Key))
			if e.Defect != nil {
				all[len(all)-1] += " " + string(e.Defect.Cause)
			}
		}
	}
	return strings.Join(all, ", ")
}

func (f *testStream) want(want string) {
	f.t.Helper()
	if got := f.toHead(); got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}
