package batchledger

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Queue identifies the events of one document that are parked whole, or those of one aggregate of an event log. An
// at-least-once sink gives each collection to one target.
type Queue struct{ Collection, Key string }

// QueueOf returns the queue of an event.
func QueueOf(e *pipeline.Event) Queue {
	return Queue{Collection: e.Match, Key: parking.Queue(e, parking.SoleTarget(e))}
}

// Queues is the part of an Attempt that parks events whole.
type Queues interface {
	// ParkWhole adds an event to the end of its queue.
	ParkWhole(ctx context.Context, target string, e *pipeline.Event, reason string) error
	// Held returns at least those of the events' queues that have committed entries.
	Held(ctx context.Context, events []*pipeline.Event) (map[Queue]bool, error)
	// Retryable returns, in order, those of the entries that are still parked and do not wait behind an entry which is
	// not among them.
	Retryable(ctx context.Context, entries []pipeline.Parked) ([]*pipeline.Parked, error)
	// SetReason stores why the retry of an entry has failed.
	SetReason(ctx context.Context, number int64, reason error) error
}
