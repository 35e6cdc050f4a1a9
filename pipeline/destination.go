package pipeline

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Inspector is a Sink that can tell whether something else has emptied, replaced or altered its targets.
type Inspector interface {
	// Inspect describes each target's destination as it is now. It gets the descriptions that the stream's ledger
	// has, by target; a target has none until its first description is stored. A target that Inspect leaves out
	// keeps the description that it has.
	//
	// The holder calls it after Fit whenever it reads the ledger, and every few seconds beside its attempts.
	// Check calls it too, so it writes nothing and works before Prepare.
	Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]Destination, error)
}

// Destination is where a target is written.
type Destination struct {
	// Description identifies the destination in a form of the sink's choice. It is stored with every commit,
	// so it should be short, and later releases must read it.
	Description string
	// Damage, if set, is a sentence that says what the destination has lost since the stored description was made,
	// such as "the table orders was truncated". The stream then rebuilds the target, or halts if it cannot. The
	// new description is stored together with that decision, and Inspect must not report the same damage to it.
	Damage string
}

// ErrDestinationChanged is wrapped by the error of an attempt which finds that a destination is no longer as Fit
// saw it. The stream rolls the attempt back, calls Fit and Inspect again, and goes on from the ledger at once.
var ErrDestinationChanged = errors.New("a destination has changed since it was inspected")

// Reserver is a Sink whose destinations several streams can reach, though each may have only one source.
type Reserver interface {
	// Reserve records that a stream fills these targets from these collections, and ends its reservations of
	// any others. The holder calls it after Prepare and before Fit, whenever it takes the lease or starts a rebuild.
	//
	// If another stream fills one of the destinations from another source, it records nothing and returns a
	// *recovery.Fault that names that stream: of cause Misconfigured if the reservation is New, and
	// DestinationTaken otherwise.
	Reserve(ctx context.Context, r Reservation) error
}

// Reservation says what a stream fills its targets from.
type Reservation struct {
	// Stream has the ledger. Group is the name that Run was given, which the streams of a Splitter share.
	Stream, Group string
	// New says that the stream has no checkpoint yet.
	New bool
	// Cluster identifies the deployment that the collections are in. It is empty if the source cannot tell.
	Cluster string
	// Sources lists the collections that each target's needs name. It lacks those that only a pattern selects.
	Sources map[string][]Namespace
	// Sweeping names the targets from which a repair or a rebuild is about to remove what their sources lack.
	Sweeping []string
	// DryRun asks only for the verdict, and records nothing. Check sets it, so it must work before Prepare.
	DryRun bool
}

// Resolver is a Feed that can say which collections a sink's names stand for. Its methods do no I/O.
type Resolver interface {
	// Scope returns the database in which names are looked up, and the collection if only one can be read.
	// Without a database, names are DATABASE.COLLECTION.
	Scope() Namespace
	// Origin returns what a checkpoint says of where it was read: an id of the deployment, and the database of a
	// collection that was read there. Either is empty if the checkpoint does not say.
	Origin(mark checkpoint.Checkpoint) (cluster, database string)
}
