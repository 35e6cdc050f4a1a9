package kafka_test

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (s *fixture) readsTopicsWithOtherNames() {
	const topic = "legacy-orders"
	s.create(topic, 1, nil)
	s.create(s.topic(), 1, nil) // The collection's usual topic is not read.
	s.produce(s.client(), "insert 9")
	s.config.Topics = map[string]string{topic: "orders", "legacy-items": "items"}
	for _, need := range []pipeline.Need{{Collection: "orders"}, {Pattern: regexp.MustCompile("^ord")}} {
		s.request.Needs = []pipeline.Need{need}
		if got, err := s.source().Partitions(s.t.Context(), s.request); err != nil || fmt.Sprint(got) != "[{legacy-orders-0 orders false}]" {
			s.t.Errorf("got %v, %v", got, err)
		}
	}

	s.must(s.client().ProduceSync(s.t.Context(),
		&kgo.Record{Topic: topic, Key: []byte("1"), Value: []byte(`{"op":"insert","database":"shop","collection":"orders","key":{"_id":1},"document":{"_id":1}}`)},
		&kgo.Record{Topic: topic, Key: []byte("1")},
		&kgo.Record{Topic: topic, Key: []byte("1"), Value: []byte(`{"op":"delete","database":"shop","collection":"items","key":{"_id":1}}`)},
	).FirstErr())
	s.newStream().want("insert 1, delete 1, replace topic legacy-orders, partition 0, offset 2 bad-event")

	s.request.Needs = []pipeline.Need{{Pattern: regexp.MustCompile("")}}
	if warnings, err := s.source().AuditPartitions(s.t.Context(), s.request); err != nil || !strings.Contains(fmt.Sprint(warnings), "no topic legacy-items,") {
		s.t.Errorf("got %v, %v", warnings, err)
	}

	s.request.Needs = []pipeline.Need{{Collection: "orders"}}
	for words, topics := range map[string]map[string]string{
		"no order between them": {"a": "orders", "b": "orders"},
		"both have the topic":   {s.topic(): "items"},
		"not a valid topic":     {"a b": "orders"},
	} {
		s.config.Topics = topics
		_, err := s.source().Partitions(s.t.Context(), s.request)
		s.wantCause(err, recovery.Misconfigured, words)
	}
}

func (s *fixture) readsOneCollectionOfASharedTopic() {
	s.create(s.topic(), 1, nil)
	s.config.Topics = map[string]string{s.topic(): "orders"}
	client, f := s.client(), s.newStream()
	for _, step := range []struct{ collection, op, want string }{
		{"orders", "insert", "insert 1"}, {"items", "insert", ""}, {"items", "tombstone", ""}, {"orders", "tombstone", "delete 1"},
	} {
		record := &kgo.Record{Key: fmt.Appendf(nil, `{"collection":"shop.%s","id":"1"}`, step.collection)}
		if step.op != "tombstone" {
			record.Value = fmt.Appendf(nil, `{"op":%q,"database":"shop","collection":%q,"key":{"_id":1},"document":{"_id":1}}`, step.op, step.collection)
		}
		s.must(client.ProduceSync(s.t.Context(), record).FirstErr())
		f.want(step.want) // Each step starts from a checkpoint.
	}
}
