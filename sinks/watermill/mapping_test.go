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

func changedMappingIsNoticed(f *fixture) {
	source := mongodb.Watch(f.db)
	once := func(config watermill.Config) error {
		return pipeline.Run(f.t.Context(), f.stream, source, f.sink(config), pipeline.Once(), quiet)
	}
	f.insert("a")
	f.must(once(watermill.Config{}))
	config := watermill.Config{Format: watermill.FormatTidemark, Tombstones: new(false)}
	f.must(once(config))

	for i, edit := range []func(){
		func() { config.TopicPrefix = "moved" },
		func() { config.Topic = strings.ToUpper },
		func() { config.ExcludeFields = map[string][]string{"orders": {"ssn"}} },
	} {
		older := config
		edit()
		wantFault(f.t, once(config), recovery.MappingChanged, "Rebuild")
		_, err := pipeline.Rebuild(f.t.Context(), f.stream, source, f.sink(config), nil, quiet)
		f.must(err)

		f.insert(fmt.Sprint(i))
		before := len(f.broker.all())
		wantFault(f.t, once(older), recovery.MappingChanged, "outdated")
		if after := len(f.broker.all()); after != before {
			f.t.Fatalf("after edit %d, the older process published %d messages", i, after-before)
		}
	}
}

// The ledger stores no field of a parked document, so a field that is excluded later is not left in it.
func parkingStoresNoField(f *fixture) {
	sink := f.sink(watermill.Config{})
	f.must(sink.Prepare(f.t.Context()))
	lease := f.takeLease(sink, time.Minute)
	f.broker.beforeEach(func(string) error { return pipeline.Permanent(errors.New("too large")) })
	e := eventOf(pipeline.OpUpdate, "a")
	doc, err := bson.Marshal(bson.M{"_id": "a", "ssn": "078-05-1120"})
	f.must(err)
	e.Document, e.Before, e.Raw, e.Delta = doc, doc, doc, &pipeline.Delta{Updated: doc}
	f.must(f.commitSpan(lease, e))
	f.must(lease.Release(f.t.Context(), []byte("{}")))

	entries, err := sink.Parked(f.t.Context(), f.stream, 0)
	f.must(err)
	if len(entries) != 1 {
		f.t.Fatalf("%d events are parked, want 1", len(entries))
	}
	if kept := entries[0].Event; kept.Document != nil || kept.Before != nil || kept.Raw != nil || kept.Delta != nil {
		f.t.Fatalf("the ledger has %+v", kept)
	}
}
