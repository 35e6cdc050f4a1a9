// Package batchledger declares what a ledger does for an at-least-once sink, beyond what any pipeline.Sink does: it parks
// the events that the sink could not write. The Postgres sink and mongoledger implement it.
package batchledger

import (
	"context"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Ledger stores a stream's lease, checkpoints, requests and parked events for another sink.
type Ledger interface {
	pipeline.Sink
	pipeline.Mailbox
	pipeline.Parker
	pipeline.Lister
	// AcquireAsLedger is Acquire with a more precise result. Code outside this module cannot name that type, so it
	// cannot implement Ledger.
	AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (Lease, error)
}

// Lease is a lease whose attempts can park events for another sink.
type Lease interface {
	pipeline.Lease
	pipeline.Forgetter
	// BeginAsLedger is Begin with a more precise result.
	BeginAsLedger(ctx context.Context, lane int) (Attempt, dedup.Row, error)
}

// Attempt parks events by reference, with at most one entry for each document, or else whole in Queues. Its
// changes take effect only on Commit.
type Attempt interface {
	pipeline.Attempt
	pipeline.LogKeeper
	Queues
	// Park stores an entry for the event. If its document has one, the new entry replaces it and keeps its number.
	Park(ctx context.Context, target string, e *pipeline.Event, reason error) error
	// Supersede removes the entries of the events' documents.
	Supersede(ctx context.Context, events []*pipeline.Event) error
	// Drop removes the entries with these numbers.
	Drop(ctx context.Context, numbers []int64) error
}
