package pipeline

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
)

// Sink is where changes take effect. It also keeps each stream's lease and ledger, so that an effect
// and its position can commit together.
type Sink interface {
	// Needs lists the collections that the sink wants.
	Needs() []Need
	// Prepare creates what the sink needs and does not find.
	Prepare(ctx context.Context) error
	// Read returns what is committed for a stream, which is nothing if it has never run. It writes
	// nothing, and works before Prepare.
	Read(ctx context.Context, stream string) (Record, error)
	// Acquire takes a stream's lease under a new epoch, or returns a *dedup.HeldError.
	Acquire(ctx context.Context, bid Bid) (Lease, error)
}

// Record is all that a sink stores about a stream.
type Record struct {
	Ledger checkpoint.Ledger
	// Owner names the holder of the lease. It is empty if the lease was released or has run out.
	Owner string
	// Report is the last one that a holder stored.
	Report json.RawMessage
	// Gaps holds the most recent gaps, oldest first.
	Gaps []checkpoint.Gap
	// Parked counts the events that are parked.
	Parked int64
}

// Bid asks for a stream's lease.
type Bid struct {
	Stream string
	Owner  string
	// Lease is how long the holder may be silent before another may take over.
	Lease time.Duration
	// Report is stored with the lease. A sink need not understand it.
	Report json.RawMessage
	// Park asks a Parker to park bad events, and not to refuse their spans.
	Park bool
	// Partition says that the stream is one of a Splitter's, whose other streams use the same sink.
	Partition bool
}

// Lease is the right to write a stream. Once another process has fenced it, nothing written through
// it takes effect, and its methods return dedup.ErrDeposed. It is used concurrently.
type Lease interface {
	Epoch() dedup.Epoch
	// Fence makes sure that no earlier holder can commit any more, ending its attempts if need be.
	// It returns a *dedup.BusyError if one cannot be ended.
	Fence(ctx context.Context) error
	// Renew extends the lease and stores the report. It must not wait for attempts.
	Renew(ctx context.Context, report json.RawMessage) error
	// Release gives up the lease and stores the report. It frees the Lease's resources even if it fails.
	Release(ctx context.Context, report json.RawMessage) error
	// Rewrite replaces the ledger and records the gap, if there is one, all or nothing. It fails
	// unless the stored ledger is the Same as from.
	Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error
	// Begin locks a lane and starts an attempt on it, or returns a *dedup.BusyError. It is not called
	// again for that lane until the attempt's Commit or Rollback has returned.
	Begin(ctx context.Context, lane int) (Attempt, dedup.Row, error)
}

// Attempt is one transaction of a sink.
type Attempt interface {
	// Project applies the events, in order. They take effect only on Commit. Either all of them are one
	// chunk of a walk, or none is.
	Project(ctx context.Context, events []Event) error
	// Commit stores the lane with the events' effects, all or nothing. After an error it is not known
	// which, so the stream reads the ledger again.
	Commit(ctx context.Context, lane checkpoint.Lane) error
	// Rollback ends the attempt. It is always called, and does nothing after a Commit that succeeded.
	Rollback(ctx context.Context)
}

// PartialProjector is an Attempt that can take any number of events in bounded memory. A stream with one lane
// then applies each transaction of the source in one attempt, however large it is.
type PartialProjector interface {
	// ProjectPartial is Project for events that end inside a transaction of the source. More calls follow in the
	// same attempt, and the last is of Project, perhaps with no events. A looked-up document is in the state that
	// the whole transaction leaves, so it may refer to one that a later call brings.
	ProjectPartial(ctx context.Context, events []Event) error
}

// Mailbox is a Sink through which other processes can ask something of a stream's holder. Without one,
// Rebuild, Verify, RetryParked and DropParked wait for the lease.
type Mailbox interface {
	// Post stores a request in place of the stream's last one. It needs no lease.
	Post(ctx context.Context, stream string, request json.RawMessage) error
	// Posted returns the last request, or nil. The holder calls it twice a second.
	Posted(ctx context.Context, stream string) (json.RawMessage, error)
}
