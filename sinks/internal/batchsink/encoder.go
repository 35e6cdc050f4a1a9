package batchsink

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Encoder turns events into what is written for them. Lanes call its functions concurrently. Only Encode is required.
type Encoder[T any] struct {
	Encode func(context.Context, *pipeline.Event) (Encoded[T], error)
	// Aggregate returns what an event's Aggregate should be.
	Aggregate func(*pipeline.Event) string
	// ParksWhole reports whether a bad event is parked whole, and not by reference. An event of a log always is.
	ParksWhole func(*pipeline.Event) bool
	// Storable returns the form in which an event is parked whole, or the reason why it cannot be.
	Storable func(*pipeline.Event) (*pipeline.Event, error)
	// BeforeParking returns what must be written before an event is parked by reference, because its retry could not.
	BeforeParking func(context.Context, *pipeline.Event) (Encoded[T], error)
}

// Encoded holds the items of one event, of which there may be none.
type Encoded[T any] struct {
	Items []T
	Bytes int
	// Skipped says that a filter has left the event out, so that it does not make up for a parked one.
	Skipped bool
}
