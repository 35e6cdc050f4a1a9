package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

var errPlanning = errors.New("a plan writes nothing")

// sharedPlanning is what the plans of a Splitter's partitions have in common.
type sharedPlanning struct {
	fits map[fitCall]fitResult
	// reported holds the statements, notes and warnings that a plan has already. What they say would happen only once.
	reported map[string]bool
	// warnings are about the source as a whole.
	warnings []string
}

type fitCall struct {
	target string
	alter  bool
}

type fitResult struct {
	FitPlan
	err error
}

func newSharedPlanning() *sharedPlanning {
	return &sharedPlanning{fits: map[fitCall]fitResult{}, reported: map[string]bool{}}
}

// unreported returns those of the texts that it has not returned before.
func (sp *sharedPlanning) unreported(texts []string) (fresh []string) {
	for _, text := range texts {
		if !sp.reported[text] {
			sp.reported[text], fresh = true, append(fresh, text)
		}
	}
	return fresh
}

// readOnlySink takes the place of a stream's sink while Plan runs the code that starts the stream. It passes on only the
// calls that write nothing. The real sink is not embedded, so that no other call can reach it.
type readOnlySink struct {
	real   Sink
	shared *sharedPlanning
	// record is what Read returns, and stored is its plan.
	record Record
	stored *plan.Plan
	// fitted holds the result of the last Fit of each target.
	fitted map[string]fitResult
}

var _ interface {
	Sink
	Fitter
	Inspector
	Locator
	OriginKeeper
	Reserver
	Viewer
} = (*readOnlySink)(nil)

func (r *readOnlySink) Needs() []Need { return r.real.Needs() }

func (*readOnlySink) Prepare(context.Context) error { return errPlanning }

func (*readOnlySink) Acquire(context.Context, Bid) (Lease, error) { return nil, errPlanning }

func (*readOnlySink) RefreshView(context.Context, string, time.Duration) error { return errPlanning }

func (r *readOnlySink) Read(context.Context, string) (Record, error) { return r.record, nil }

func (r *readOnlySink) Fit(ctx context.Context, target string, alter bool) (Shape, error) {
	planner, ok := r.real.(Planner)
	if !ok {
		return Shape{Incarnation: r.stored.Targets[target].Incarnation}, nil
	}
	call := fitCall{target, alter}
	result, known := r.shared.fits[call]
	if !known {
		result.FitPlan, result.err = planner.PlanFit(ctx, target, alter)
		r.shared.fits[call] = result
	}
	r.fitted[target] = result
	return result.Shape, result.err
}

func (r *readOnlySink) Reserve(ctx context.Context, reservation Reservation) error {
	reserver, ok := r.real.(Reserver)
	if !ok {
		return nil
	}
	reservation.DryRun = true
	return reserver.Reserve(ctx, reservation)
}

func (r *readOnlySink) Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]Destination, error) {
	if inspector, ok := r.real.(Inspector); ok {
		return inspector.Inspect(ctx, stream, stored)
	}
	return nil, nil
}

func (r *readOnlySink) Locate(stream string) Location {
	if locator, ok := r.real.(Locator); ok {
		return locator.Locate(stream)
	}
	return Location{}
}

func (r *readOnlySink) Origins(ctx context.Context, target string) ([]string, error) {
	if keeper, ok := r.real.(OriginKeeper); ok && r.fitted[target].Shape.Occupied { // otherwise its table may not exist
		return keeper.Origins(ctx, target)
	}
	return nil, nil
}

func (r *readOnlySink) Views() []View {
	if viewer, ok := r.real.(Viewer); ok {
		return viewer.Views()
	}
	return nil
}

func (r *readOnlySink) ViewStates(ctx context.Context) (map[string]ViewState, error) {
	if viewer, ok := r.real.(Viewer); ok {
		return viewer.ViewStates(ctx)
	}
	return nil, nil
}
