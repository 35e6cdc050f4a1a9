package main

import (
	"context"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

type twoPartitions struct{ pipeline.Splitter }

func (twoPartitions) Partitions(ctx context.Context, _ pipeline.Request) ([]pipeline.Partition, error) {
	return []pipeline.Partition{{Name: "p0", Collection: "orders"}, {Name: "p1", Collection: "orders"}}, ctx.Err()
}

// parkingSink reports a fixed number of parked events for each stream.
type parkingSink struct {
	pipeline.Sink
	parked map[string]int64
}

func (parkingSink) Needs() []pipeline.Need { return []pipeline.Need{{Collection: "orders"}} }

func (s parkingSink) Read(_ context.Context, stream string) (pipeline.Record, error) {
	return pipeline.Record{Parked: s.parked[stream]}, nil
}

func TestRebuildCountsTheParkedEventsOfEveryPartition(t *testing.T) {
	s := stream{name: "shop/readmodel", sink: parkingSink{parked: map[string]int64{"shop/readmodel/p0": 2, "shop/readmodel/p1": 3}}}
	if parked, err := countParked(t.Context(), s, twoPartitions{}); err != nil || parked != 5 {
		t.Errorf("it counts %d, %v; want 5", parked, err)
	}
}
