// Package hooks is how a running stream reports to package monitor.
//
// The type parameter is always pipeline.Status, which this package cannot import because pipeline imports it.
package hooks

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Probe asks a stream's servers about the stream. It writes nothing, and any goroutine may use it.
type Probe[Status any] struct {
	Stream string
	// Partition says that the stream is one partition of a source.
	Partition bool
	// Read returns the stream's stored status. It is nil for a partitioned source as a whole, which has no ledger.
	Read func(context.Context) (Status, error)
	// Oldest returns the time of the oldest change that the source still has. It is nil if the source cannot tell.
	Oldest func(context.Context) (checkpoint.Time, error)
}

// Hooks are told what one stream does. Any of them may be nil. They are called concurrently and must return quickly.
type Hooks[Status any] struct {
	// Holding is called when the lease is taken, when the state changes, and every few seconds. The call after the
	// lease has ended has no Owner.
	Holding func(Status)
	// Standby is called each time that another process is found to have the lease. A partitioned source as a whole
	// calls it with no holder, once it knows which partitions this process runs.
	Standby func(holder string)
	// Waiting is called about once a second while this process runs nothing, because the stream is paused or halted.
	Waiting func(Status)
	// AcquireFailed is called each time that the sink fails to say who has the lease.
	AcquireFailed func(Failure)
	// Reopened is called each time that the holder is about to open its source again. The Failure is zero if
	// nothing was wrong.
	Reopened func(Failure)
	// Attempt is called before each transaction. The context that it returns reaches the projectors.
	Attempt func(ctx context.Context, lane, events int) (_ context.Context, ended func(AttemptResult))
	// Ended is called last. The Failure is zero if the stream was stopped or has finished.
	Ended func(_ Failure, halted bool)
}

// Failure describes a fault. Its Message holds nothing from a document.
type Failure struct {
	Cause   recovery.Cause
	Message string
	// Advice is the part of the Message that says what to do.
	Advice string
}

// AttemptResult says what came of one attempt.
type AttemptResult struct {
	// Failure is zero unless the attempt failed or found its lane busy.
	Failure Failure
	// Applied changes and Copied documents have taken effect, and Parked events have not. Duplicates were found in the
	// ledger already.
	Applied, Copied, Parked, Duplicates int
	// Committed says that a commit succeeded, and CommitTime how long the sink took over it.
	Committed  bool
	CommitTime time.Duration
}
