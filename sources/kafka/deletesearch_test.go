package kafka_test

import (
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (s *fixture) findsEachUpdateAfterLookupsStop() {
	s.create(s.topic(), 1, nil)
	s.recordTime = time.Now().Add(-time.Hour)
	s.produce(s.client(), "insert 3", "update 1", "update-no-document 2", "update-no-document 3", "update-no-document 4", "update-no-document 5", "delete 2", "update 4", "moved 5", "update-no-document 2")
	f := s.newStream()
	f.want("insert 3, update 1, update 2, update 3 bad-event, update 4 bad-event, update 5, delete 2, update 4, moved 5, update 2 bad-event")

	// A retry must not mistake the state before the update for the document's latest.
	id := bson.RawValue{Type: bson.TypeInt32, Value: []byte{3, 0, 0, 0}}
	found, _, err := f.feed.(pipeline.Replayer).Find(s.t.Context(), f.mark, "orders", []bson.RawValue{id})
	if state, listed := found["3"]; err != nil || !listed || state != nil {
		s.t.Fatalf("the log says %v of the document: %v", found, err)
	}
}

func (s *fixture) waitsForADeleteThatIsWrittenLate() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.newStream()
	s.recordTime = time.Now().Add(5 * time.Second) // this gives a loaded machine more time
	s.produce(c, "update 1")
	f.want("update 1")
	s.produce(c, "update-no-document 1")
	integration.Eventually(s.t, "the warning", func() error {
		span, err := f.next()
		s.must(err)
		if len(span.Events) > 0 {
			s.t.Fatalf("the update was given before its delete: %+v", span.Events[0].Defect)
		}
		if !strings.Contains(span.Warning, "the update at offset 1 of "+s.topic()+"-0 has no document") {
			return fmt.Errorf("the warning is %q", span.Warning)
		}
		return nil
	})
	s.produce(c, "delete 1")
	f.want("update 1, delete 1")
}
