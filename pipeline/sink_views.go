package pipeline

import (
	"context"
	"time"
)

// View is a target that reads no collection. Its sink derives it from its other targets, which may be views too.
type View struct {
	// Name must differ from that of every other target.
	Name string
	// Mapping and Version are as in Need.
	Mapping string
	Version int
	// Full says that the view is computed whole by Viewer.RefreshView, after a change and at most once in Every.
	// Any other view is updated in each attempt that changes what it reads.
	Full  bool
	Every time.Duration
}

// Viewer is a Sink that can have views. It must be a Fitter, an Inspector and a Verifier, and its attempts ViewWriters.
//
// The sink stores the definition with which it has filled each view. From then on every process keeps the view by that
// definition, whatever its own is, until the view is filled again or stopped. A view with another definition
// than the process's must not reject an event, since the new one may be the correction. It falls Behind instead.
//
// Fit is called for a view after the other targets have been fitted. It writes nothing, sets Shape.Reads, and returns
// a fault with the cause Misconfigured if the sink cannot keep the view. Inspect needs to give a view no Description, and
// reports its Damage for as long as that lasts.
//
// If a view's query fails on the data in FillView, CompareView or RefreshView, the error is a *recovery.Fault with the
// cause BadEvent, whose Err names the view.
type Viewer interface {
	// Views lists the sink's views. It must do no I/O.
	Views() []View
	// ViewStates describes the views that the sink keeps now, by name. It lacks those that were never filled or have been
	// stopped. It is called many times a second, writes nothing, and works before Prepare.
	ViewStates(ctx context.Context) (map[string]ViewState, error)
	// RefreshView gives a Full view every change that was committed before the call, in a transaction of its own. It does
	// nothing unless the view is Behind, or if its last refresh has ended less than interval ago. It may take hours. It
	// needs no lease, and several processes may call it at once.
	RefreshView(ctx context.Context, name string, interval time.Duration) error
}

// ViewState is what a sink stores about a view that it keeps.
type ViewState struct {
	// Mapping, Version and Full are those with which the view was filled.
	Mapping string
	Version int
	Full    bool
	// Reads names the targets that the view reads itself.
	Reads []string
	// Behind says that the view lacks a committed change to one of those. For a view that is not Full, that is Damage.
	Behind bool
	// Refreshed is when the last fill or refresh has ended, by the sink's clock.
	Refreshed time.Time
}

// ViewWriter is an Attempt of a Viewer. Its calls may take hours, and its writes take effect only on Commit.
type ViewWriter interface {
	// FillView makes the view equal to its query, by this process's definition, and keeps it from then on. Readers see
	// the old rows until the commit. Without force, it does nothing if the view is kept by that definition already and has
	// no Damage. It is called next for the views that read this one. With Bid.Park it may park the documents on which
	// the query fails, so it is also called when that has happened in RefreshView.
	//
	// If it cannot finish now, it says why in a clause. What it has done is committed, and it is called again later.
	// Changes are applied between the calls.
	FillView(ctx context.Context, name string, force bool) (obstacle string, err error)
	// CompareView is the whole of a WalkVerify or a WalkRepair of a view, whose result Verifier.Findings returns. A Full
	// view that is Behind is refreshed first.
	CompareView(ctx context.Context, walk Walk) error
	// StopView stops keeping a view, which this process need not have, and the views that read it. It removes all that
	// the sink has made to keep them, and leaves their rows. It does nothing if the view is not kept.
	StopView(ctx context.Context, name string) error
}
