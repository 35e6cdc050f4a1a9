package pipeline

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Planner is a Sink that can tell Plan what it would do at the start of a stream. Its methods write nothing, and work
// before Prepare. Plan never calls Prepare or Fit, so it cannot report the schema of a Fitter that is not a Planner.
type Planner interface {
	// PlanPrepare returns a sentence for each thing that the start of the stream would create or upgrade for its ledger.
	PlanPrepare(ctx context.Context, stream string) ([]string, error)
	// PlanFit says what Prepare, Fit and BuildIndexes would do about a target. Its error is the one that Prepare or Fit
	// would return, and the FitPlan then has what was found before it. For a view that the sink keeps but no longer
	// declares, it gives the SQL of ViewWriter.StopView.
	PlanFit(ctx context.Context, target string, alter bool) (FitPlan, error)
}

// ReservationPlanner is a Reserver whose streams can conflict within one process, where no ledger shows it.
type ReservationPlanner interface {
	// PlanReserve returns the fault that the stream would have if it ran together with all the streams that have been
	// planned in this process, and wrote the collection. name is the sink's name for that collection.
	PlanReserve(ctx context.Context, stream, name string, collection Namespace) error
}

// FitPlan is the result of PlanFit.
type FitPlan struct {
	// Shape is what Fit would return.
	Shape Shape
	// SQL holds the statements that would create or alter the target, in order.
	SQL []string
	// Notes has a sentence for each effect that SQL does not show.
	Notes []string
	// Stored describes the mapping that the target was last fitted to, and Settings this process's, in the form of
	// Need.Settings. Stored is nil if the sink does not know.
	Stored, Settings map[string]string
}

// WalkPlanner is a Sink that can tell Plan what a copy or a rebuild would do with some documents.
type WalkPlanner interface {
	// PlanWalk compares a sample of distinct documents with their target, as it would be after Fit. It writes nothing,
	// runs no projector, and works before Prepare.
	PlanWalk(ctx context.Context, stream string, walk Walk, sample []Event) (WalkPlan, error)
}

// ErrNotPlanned is returned by PlanWalk for a target whose effect it cannot know, such as a projector's.
var ErrNotPlanned = errors.New("only running the projector would show its effect")

// WalkPlan is the result of PlanWalk.
type WalkPlan struct {
	Effect Effect
	// Unsampled counts the documents that the target has within the walk's origins, and that are not in the sample. It is
	// zero if the sink cannot tell.
	Unsampled int64
	// Rejection is the error of the first rejected document, as an attempt would return it.
	Rejection error
	// Notes has a sentence for each effect that the counts do not show.
	Notes []string
}

// Effect counts documents by what a copy or a rebuild does with them.
type Effect struct {
	// Added are those that get their first rows, or are published. Changed and Unchanged have rows already, and Removed
	// lose theirs.
	Added     int64 `json:"added"`
	Changed   int64 `json:"changed"`
	Unchanged int64 `json:"unchanged"`
	Removed   int64 `json:"removed"`
	// Omitted are those that a filter leaves out, and that have no rows to lose.
	Omitted int64 `json:"omitted"`
	// Rejected are bad events, which are parked or halt the stream.
	Rejected int64 `json:"rejected"`
	// Output counts the rows or the records that the documents give, by table or topic.
	Output map[string]int64 `json:"output,omitempty"`
}

// Sampler is a Feed that can read a sample of its documents for Plan. It needs no Reader, and writes nothing.
type Sampler interface {
	// Sample returns up to limit distinct documents of a collection, as events. whole says that there are no others. A
	// log returns the latest changes before the mark, and any other source returns documents as they are now.
	Sample(ctx context.Context, mark checkpoint.Checkpoint, collection string, limit int) (events []Event, whole bool, err error)
}
