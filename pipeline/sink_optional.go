package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// PartialProjector is an Attempt that can take any number of events in bounded memory. A stream with one lane
// then applies each source transaction in one attempt, however large it is.
type PartialProjector interface {
	// ProjectPartial is Project for events that end inside a source transaction. More calls follow in the same
	// attempt, and the last one is a call of Project, perhaps with no events. A looked-up document shows the state
	// after the whole transaction, so it may refer to a document that only a later call delivers.
	ProjectPartial(ctx context.Context, events []Event) error
}

// Mailbox is a Sink through which other processes can send a request to a stream's holder. If the sink has no
// Mailbox, Rebuild, Verify, RetryParked and DropParked wait until they can take the lease themselves.
type Mailbox interface {
	// Post stores a request in place of the stream's last one. It needs no lease.
	Post(ctx context.Context, stream string, request json.RawMessage) error
	// Posted returns the last request, or nil. The holder calls it twice a second.
	Posted(ctx context.Context, stream string) (json.RawMessage, error)
}

// Diagnoser is a Lease that can find out why an attempt makes no progress.
type Diagnoser interface {
	// Diagnose says what a lane's attempt is waiting for. The text must contain nothing from a document. It is
	// called between renewals of the lease, and must not wait for the attempt.
	Diagnose(ctx context.Context, lane int) (string, error)
}

// Permanent marks a projector's error as one that the same change would always cause. The change is then a bad
// event, which halts the stream or is parked. Any other error is retried for ever.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &recovery.Fault{Cause: recovery.BadEvent, Err: err}
}

// Parked is an entry of the dead letter queue: a bad event, or a later change to the same document that waits
// behind it.
type Parked struct {
	// Number is unique in the stream, and rises in the order in which a document's events were parked.
	Number int64
	Target string
	// Event identifies the change. It has at least its Op, Match, Namespace, Key, ID, ClusterTime and Time.
	Event Event
	// Whole says that the event was stored with its documents, and that a retry applies it as it was.
	// Otherwise a retry reads the document from the source again.
	Whole bool
	// Reason says why the event was parked, and At says when.
	Reason string
	At     time.Time
}

// Parker is a Sink that can park bad events, in the attempt that commits their span. Its attempts are Unparkers.
// Once an event is parked Whole, the sink parks the same document's later events too, whatever Bid.Park says.
type Parker interface {
	// Parked returns the committed entries whose Number is above after, in order. It returns as many as fit in a
	// few megabytes, and none only if there are no more. It writes nothing, and works before Prepare.
	Parked(ctx context.Context, stream string, after int64) ([]Parked, error)
}

// Unparker is an Attempt that can remove parked events. Its writes take effect only on Commit.
type Unparker interface {
	// Retry applies each entry's event to its target and removes the entry. An entry stays if its event is still
	// bad, with the new reason, or if its document has an earlier entry. An entry that is not Whole comes as an
	// OpReplace or an OpDelete, which gives the state of its document at this position of the stream.
	Retry(ctx context.Context, entries []Parked) error
	// Drop removes the entries with these numbers.
	Drop(ctx context.Context, numbers []int64) error
}

// Fitter is a Sink whose targets have a schema that the mapping must fit, as tables do.
type Fitter interface {
	// Fit checks a target against its mapping. It is called after Prepare, and before anything is projected into the
	// target. With alter, it first adds what the mapping needs, as long as that removes nothing.
	Fit(ctx context.Context, target string, alter bool) (Shape, error)
}

// Shape is what a Fitter found out about a target.
type Shape struct {
	// Occupied says that the target is not empty.
	Occupied bool
	// Inherited says that an earlier stream filled the target from the same source. Its first copy is then a
	// rebuild, which also removes the documents that have been deleted since.
	Inherited bool
	// Incarnation changes whenever the sink has to create the target, so that a lost target is filled again.
	Incarnation string
	// Advice says what an operator could remove, now that the mapping has changed.
	Advice string
	// Warning says how the target may become wrong although no write fails, and gives the remedy.
	Warning string
	// OneLane says that changes to different documents must be applied in the source's order, for example because
	// of a unique key. The stream then uses one lane, however many were asked for.
	OneLane bool
}

// Inspector is a Sink that can tell whether something else has emptied, replaced or altered its targets.
type Inspector interface {
	// Inspect describes each target's destination as it is now. stored has the descriptions in the stream's ledger,
	// by target, and lacks the targets that have none yet. A target that is missing from the result keeps its stored
	// description.
	//
	// The holder calls it after Fit whenever it reads the ledger, and every few seconds while attempts run.
	// Check calls it too, so it must write nothing and work before Prepare.
	Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]Destination, error)
}

// Destination is where a target is written.
type Destination struct {
	// Description identifies the destination in a form that the sink chooses. It is stored with every commit, so it
	// should be short, and later releases must be able to read it.
	Description string
	// Damage, if set, says what the destination has lost since the stored description was made, such as "the table
	// orders was truncated". The stream then rebuilds the target, or halts if it cannot. It stores the new
	// description with that decision, and Inspect must not report the same damage against the new description.
	Damage string
}

// ErrDestinationChanged is wrapped by the error of an attempt that finds a destination changed since Fit checked
// it. The stream rolls the attempt back, calls Fit and Inspect again, and resumes from the ledger at once.
var ErrDestinationChanged = errors.New("a destination has changed since it was inspected")

// Reserver is a Sink that keeps two streams from filling one destination from different sources.
type Reserver interface {
	// Reserve records that a stream fills these targets from these collections, and ends its other reservations.
	// The holder calls it after Prepare and before Fit, whenever it takes the lease or starts a rebuild.
	//
	// If another stream fills one of the destinations from another source, Reserve records nothing and returns a
	// *recovery.Fault that names that stream. The cause is Misconfigured if the reservation is New, and
	// DestinationTaken otherwise.
	Reserve(ctx context.Context, r Reservation) error
}

// Reservation says which collections a stream fills its targets from.
type Reservation struct {
	// Stream is the name of the ledger. Group is the name that Run was given, which a Splitter's streams share.
	Stream, Group string
	// New says that the stream has no checkpoint yet.
	New bool
	// Cluster identifies the deployment that has the collections. It is empty if the source cannot tell.
	Cluster string
	// Sources lists the collections that each target's needs name. It lacks those that only a pattern selects.
	Sources map[string][]Namespace
	// Sweeping names the targets from which a repair or a rebuild is about to remove what the source lacks.
	Sweeping []string
	// DryRun asks Reserve to check the reservation and record nothing. Check sets it, so it must work before Prepare.
	DryRun bool
}
