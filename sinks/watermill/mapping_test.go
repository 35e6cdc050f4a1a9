package watermill_test

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func changedMappingIsNoticed(s *shop) {
	source := mongodb.Watch(s.db)
	once := func(config watermill.Config) error {
		return pipeline.Run(s.Context(), s.stream, source, s.sink(config), pipeline.Once(), quiet)
	}
	s.insert("a")
	s.must(once(watermill.Config{}))
	config := watermill.Config{Format: watermill.FormatTidemark, Tombstones: new(false)}
	s.must(once(config))

	for i, edit := range []func(){
		func() { config.TopicPrefix = "moved" },
		func() { config.Topic = strings.ToUpper },
		func() { config.ExcludeFields = map[string][]string{"orders": {"ssn"}} },
	} {
		older := config
		edit()
		wantFault(s.T, once(config), recovery.MappingChanged, "Rebuild")
		_, err := pipeline.Rebuild(s.Context(), s.stream, source, s.sink(config), nil, quiet)
		s.must(err)

		s.insert(fmt.Sprint(i))
		before := len(s.all())
		wantFault(s.T, once(older), recovery.MappingChanged, "outdated")
		if after := len(s.all()); after != before {
			s.Fatalf("after edit %d, the older process published %d messages", i, after-before)
		}
	}
}

// The ledger keeps no field at all, so an exclusion that is added later finds nothing left behind.
func parksNoField(s *shop) {
	sink := s.sink(watermill.Config{})
	s.must(sink.Prepare(s.Context()))
	lease := s.hold(sink, time.Minute)
	s.on(func(string) error { return pipeline.Permanent(errors.New("too large")) })
	e := eventOf(pipeline.OpUpdate, "a")
	doc, err := bson.Marshal(bson.M{"_id": "a", "ssn": "078-05-1120"})
	s.must(err)
	e.Document, e.Before, e.Raw, e.Delta = doc, doc, doc, &pipeline.Delta{Updated: doc}
	s.must(s.span(lease, e))
	s.must(lease.Release(s.Context(), []byte("{}")))

	entries, err := sink.Parked(s.Context(), s.stream, 0)
	s.must(err)
	if len(entries) != 1 {
		s.Fatalf("%d events are parked, want 1", len(entries))
	}
	if kept := entries[0].Event; kept.Document != nil || kept.Before != nil || kept.Raw != nil || kept.Delta != nil {
		s.Fatalf("the ledger has %+v", kept)
	}
}
