package kafka_test

import (
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// useOrigins creates the topic, and selects it with a pattern for a target with origins.
func (s *fixture) useOrigins(partitions int32) {
	s.request.Needs = []pipeline.Need{{Pattern: regexp.MustCompile(`^orders`), Documents: true, Origins: true}}
	s.create(s.topic(), partitions, nil)
}

// produceValue writes a record to the first partition.
func (s *fixture) produceValue(value string) {
	s.t.Helper()
	c := s.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s.must(c.ProduceSync(s.t.Context(), kgo.StringRecord(value)).FirstErr())
}

const dropRecord = `{"op":"drop","database":"shop","collection":"orders"}`

// After a crash, one lane may be in the middle of the deletes and another before them. The first skips each event that is not
// after its position, so the deletes must get the same positions however the reader has come to the drop.
func (s *fixture) deletesTheDocumentsOfADroppedCollection() {
	s.useOrigins(1)
	ahead, behind := s.newStream(), s.newStream()
	c := s.begin("")
	s.produce(c, "insert 1", "insert 2", "insert 3")
	s.must(c.EndTransaction(s.t.Context(), kgo.TryCommit))
	integration.Eventually(s.t, "the transaction's marker", func() error {
		_, err := ahead.next()
		if err == nil && ahead.mark.Token != "4" {
			err = fmt.Errorf("the stream is at offset %s", ahead.mark.Token)
		}
		return err
	})
	s.produceValue(dropRecord)

	firstDelete := func(f *testStream) (first pipeline.Event) {
		integration.Eventually(s.t, "the first delete", func() error {
			reader, err := f.open()
			s.must(err)
			reader.(pipeline.SpanLimiter).LimitSpans(1)
			f.reader = reader
			span, err := f.next()
			s.must(err)
			if len(span.Events) == 0 || !span.Events[0].OfDrop {
				return fmt.Errorf("the stream is at %s", f.mark.Position)
			}
			first = span.Events[0]
			return nil
		})
		return first
	}
	if a, b := firstDelete(ahead), firstDelete(behind); a.Position != b.Position {
		s.t.Fatalf("the first delete is at %s for one reader, and at %s for the other", a.Position, b.Position)
	}
	s.produce(s.client(), "insert 1")
	ahead.want("delete 2, delete 3, drop , insert 1")
}

func (s *fixture) haltsAtADropThatDeletesCannotFollow() {
	s.useOrigins(1)
	f := s.newStream()
	s.produce(s.client(), "insert 1")
	s.produceValue(`{"op":"rename","database":"shop","collection":"orders","to":{"database":"shop","collection":"orders2"}}`)
	s.produce(s.client(), "insert 2", "insert 3")
	f.want("insert 1, delete 1, rename  invalidated, insert 2, insert 3")

	trimmed, err := s.admin.DeleteRecords(s.t.Context(), kadm.Offsets{s.topic(): {0: {Topic: s.topic(), At: 3}}})
	s.must(err)
	s.must(trimmed.Error())
	s.produceValue(dropRecord)
	f.want("delete 3, drop  invalidated")

	s.config.TopicPrefix += "2"
	s.useOrigins(2)
	f = s.newStream()
	s.produceValue(`{"_id":{"_data":"82"},"operationType":"drop","ns":{"db":"shop","coll":"orders"}}`)
	f.want("drop  invalidated")
}
