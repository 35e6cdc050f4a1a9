package pipeline

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// This file commits the first events of a batch, for a sink that cannot take back what it has delivered. Without that,
// a fault or a stop would repeat the whole batch.

// IncrementalProjector is an Attempt whose writes take effect at once, so that a rollback does not undo them.
type IncrementalProjector interface {
	// ProjectIncrementally takes the place of Project for changes from the stream. It should call commit from time to
	// time, and before it returns an error.
	ProjectIncrementally(ctx context.Context, events []Event, commit CommitThrough) error
}

// CommitThrough commits an attempt with its lane just after an event, which must be done, as must all before it. It
// returns the attempt in which to go on. That is the same one if the source cannot resume after this event. After an
// error there is no attempt any more.
type CommitThrough func(last *Event) (Attempt, error)

// MidSpanResumer is a Feed whose Reader can resume from a checkpoint whose Position has been raised to that of a later
// event, with its other fields unchanged.
type MidSpanResumer interface {
	// CanResumeAfter reports whether that holds for the checkpoint from and the event e, which comes before the checkpoint
	// to. It does no I/O, and is called concurrently with the Feed's other methods.
	CanResumeAfter(from, to checkpoint.Checkpoint, e *Event) bool
}

// ResumePoint is the state of a source just after an event. It serves a source that cannot be a MidSpanResumer, because
// its checkpoint changes with every event.
type ResumePoint interface {
	// Checkpoint returns the checkpoint of a span that ends with the event, which has this position. It does no I/O.
	Checkpoint(checkpoint.Position) checkpoint.Checkpoint
}

// checkpointAfter returns the lane's checkpoint just after one of the batch's events, or false if the source cannot
// resume there.
func (a *applier) checkpointAfter(w *work, e *Event) (checkpoint.Checkpoint, bool) {
	if e.ResumePoint != nil {
		at := e.ResumePoint.Checkpoint(e.Position)
		at.Waived = waivedAfter(a.waived, e.Position)
		return at, true
	}
	at := w.lane.Checkpoint
	source, isResumer := a.stream.feed.(MidSpanResumer)
	canResume := isResumer && source.CanResumeAfter(at, w.delivery.Batch.End, e)
	at.Position = e.Position
	return at, canResume
}

// waivedAfter returns the waived positions that a checkpoint at a position must still carry.
func waivedAfter(waived []checkpoint.Position, position checkpoint.Position) (later []checkpoint.Position) {
	for _, p := range waived {
		if p.After(position) {
			later = append(later, p)
		}
	}
	return later
}

// commitThrough returns the function with which the sink commits the first events of a batch. ctx is the attempt's
// own context, which no middleware has shortened.
func (a *applier) commitThrough(ctx context.Context, w *work) CommitThrough {
	return func(last *Event) (Attempt, error) {
		batch := &w.delivery.Batch
		at, canResume := a.checkpointAfter(w, last)
		done := 1 + slices.IndexFunc(w.todo, func(e Event) bool { return e.Position == last.Position })
		if done == 0 || done == len(w.todo) || !canResume {
			return w.attempt, nil
		}
		rest := w.todo[done:]
		w.todo = w.todo[:done]
		if err := a.commit(ctx, w, at); err != nil {
			w.mustReload = true
			return nil, err
		}
		w.committedEarly += done
		batch.After, batch.Events = at.Position, rest
		if err := a.claimAgain(ctx, w); err != nil {
			return nil, err
		}
		return w.attempt, nil
	}
}
