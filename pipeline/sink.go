package pipeline

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
)

// Sink is where changes take effect. It also stores each stream's lease and ledger, so that an effect and its
// position can commit together.
type Sink interface {
	// Needs lists the collections that the sink wants.
	Needs() []Need
	// Prepare creates whatever the sink needs that does not exist yet.
	Prepare(ctx context.Context) error
	// Read returns what is committed for a stream, or an empty Record if the stream has never run. It writes
	// nothing, and works before Prepare.
	Read(ctx context.Context, stream string) (Record, error)
	// Acquire takes a stream's lease under a new epoch. If a live process has it, it returns a *dedup.HeldError.
	Acquire(ctx context.Context, bid Bid) (Lease, error)
}

// Record is all that a sink stores about a stream.
type Record struct {
	Ledger checkpoint.Ledger
	// Owner names the holder of the lease. It is empty if the lease was released or has expired.
	Owner string
	// Report is the last report that a holder stored.
	Report json.RawMessage
	// Gaps holds the most recent gaps, oldest first.
	Gaps []checkpoint.Gap
	// Parked is the number of parked events.
	Parked int64
}

// Bid is a request for a stream's lease.
type Bid struct {
	Stream string
	Owner  string
	// Lease is how long the holder may be silent before another process may take over.
	Lease time.Duration
	// Report is stored with the lease. A sink need not understand it.
	Report json.RawMessage
	// Park asks a Parker to park bad events instead of rejecting their spans.
	Park bool
	// Partition says that the stream is one partition of a Splitter, whose other streams use the same sink.
	Partition bool
}

// Lease is the right to write a stream. Once another process has fenced it, nothing written through it takes
// effect, and its methods return dedup.ErrDeposed. It is used concurrently.
type Lease interface {
	Epoch() dedup.Epoch
	// Fence makes sure that no earlier holder can commit any more, and ends that holder's attempts if necessary.
	// It returns a *dedup.BusyError if an attempt cannot be ended.
	Fence(ctx context.Context) error
	// Renew extends the lease and stores the report. It must not wait for attempts.
	Renew(ctx context.Context, report json.RawMessage) error
	// Release gives up the lease and stores the report. It frees the Lease's resources even if it fails.
	Release(ctx context.Context, report json.RawMessage) error
	// Rewrite replaces the ledger and records the gap, if there is one, atomically. It fails unless the stored
	// ledger is the Same as from.
	Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error
	// Begin locks a lane and starts an attempt on it. If another attempt has the lock, it returns a
	// *dedup.BusyError. It is not called again for that lane until the attempt's Commit or Rollback has returned.
	Begin(ctx context.Context, lane int) (Attempt, dedup.Row, error)
}

// Attempt is one transaction of a sink.
type Attempt interface {
	// Project applies the events in order. They take effect only on Commit. The events are either one chunk of a
	// walk or changes from the stream, and never a mixture.
	Project(ctx context.Context, events []Event) error
	// Commit stores the lane and the events' effects atomically. After an error the commit may or may not have
	// happened, so the stream reads the ledger again.
	Commit(ctx context.Context, lane checkpoint.Lane) error
	// Rollback ends the attempt. It is always called, and does nothing after a successful Commit.
	Rollback(ctx context.Context)
}
