package batchsink

import (
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// PartitionEventID returns an id for an event from a Kafka partition. It reports false if the event's usual id will do,
// because it is MongoDB's resume token or the source is not partitioned.
//
// Without a token the usual id comes from an offset, which other partitions have too. And a replayed change needs a
// new id, so that consumers do not drop a rebuild as duplicates.
func PartitionEventID(bid pipeline.Bid, e pipeline.Event) (id string, needed bool) {
	if !bid.Partition {
		return "", false
	}
	if _, hasToken := e.Raw.Lookup("_id", "_data").StringValueOK(); hasToken && e.Walk == nil {
		return "", false
	}
	e.Key = bid.Stream + e.Key
	return format.DerivedID(&e), true
}

// EventID returns an id that is unique to the event in its stream's source, and the same on every delivery.
func EventID(bid pipeline.Bid, e *pipeline.Event) string {
	if id, needed := PartitionEventID(bid, *e); needed {
		return id
	}
	return format.EventID(e)
}
