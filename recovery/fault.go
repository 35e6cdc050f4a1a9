// Package recovery decides what a stream does after a fault, checks that decision against the
// ledger, and says what an operator should do. It does no I/O.
package recovery

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Cause names a kind of fault. Each has a section of that name in docs/runbooks.md.
// Later releases may add causes.
type Cause string

// Causes that are retried for ever. At a stream's first start, a server that refuses or is unreachable
// and Misconfigured end the run instead, because the configuration is then most likely wrong.
const (
	SourceFailed      Cause = "source-failed"
	SourceUnreachable Cause = "source-unreachable"
	SourceRefused     Cause = "source-refused"
	SinkFailed        Cause = "sink-failed"
	SinkUnreachable   Cause = "sink-unreachable"
	SinkRefused       Cause = "sink-refused"
	Misconfigured     Cause = "misconfigured"
	ProjectorFailed   Cause = "projector-failed"
	ResumeRejected    Cause = "resume-rejected"
)

// Causes that come from a schema registry. They are retried for ever, at a first start too.
const (
	RegistryUnreachable Cause = "registry-unreachable"
	RegistryRefused     Cause = "registry-refused"
)

// Starting is the cause shown from when a process takes the lease until its cursor is open.
const Starting Cause = "starting"

// Causes for which a stream shows as blocked while it keeps trying.
const (
	Busy       Cause = "busy"
	Stuck      Cause = "stuck"
	NoProgress Cause = "no-progress"
)

// Causes that halt a stream, unless a Policy says otherwise.
const (
	Invalidated        Cause = "invalidated"
	HistoryLost        Cause = "history-lost"
	ShardRemoved       Cause = "shard-removed"
	SourceChanged      Cause = "source-changed"
	BadEvent           Cause = "bad-event"
	MissingImage       Cause = "missing-image"
	TransactionEnded   Cause = "transaction-ended"
	UnreadableLedger   Cause = "unreadable-ledger"
	RebuildInterrupted Cause = "rebuild-interrupted"
	MappingChanged     Cause = "mapping-changed"
	DestinationChanged Cause = "destination-changed"
	DestinationTaken   Cause = "destination-taken"
	Unwatchable        Cause = "unwatchable"
	SchemaRefused      Cause = "schema-refused"
	UnknownSchema      Cause = "unknown-schema"
)

// ErrCopyBlocked is in the chain of a Fault's Err when a source has been unable to read documents for so long that an
// operator must act. A stream keeps trying, but a run with pipeline.Once and an operator's request end with the fault.
var ErrCopyBlocked = errors.New("the copy is blocked")

// Fault is an error with its cause. Sources and sinks return one where they know the cause; any
// other error of theirs is retried.
type Fault struct { //nolint:errname // the project's word for it, in logs and runbooks too
	Cause Cause
	// Err says what happened.
	Err error
	// Remedy says what to do, where more is known than the cause's general advice.
	Remedy string
	// Event is the position of the event at fault, if it is one event.
	Event checkpoint.Position
}

// Classify returns the Fault in err's chain, or else makes one with the given cause.
func Classify(err error, otherwise Cause) *Fault {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault
	}
	if errors.Is(err, checkpoint.ErrFormat) {
		otherwise = UnreadableLedger
	}
	return &Fault{Cause: otherwise, Err: err}
}

// Error returns the runbook: what happened, what to do, and where to read more.
func (f *Fault) Error() string {
	return fmt.Sprintf("%v. %s (docs/runbooks.md#%s)", f.Err, f.Advice(), f.Cause)
}

// Advice returns the Remedy, or else the general advice for the cause.
func (f *Fault) Advice() string { return cmp.Or(f.Remedy, remedies[f.Cause]) }

// Unwrap returns Err.
func (f *Fault) Unwrap() error { return f.Err }
