package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file finds and names the event for which a sink has rejected a batch.

// findBadEvent finds the event for which the sink has rejected a whole batch, so that an operator can fix or skip it.
// It tries parts of the batch, and rolls every trial back.
func (a *applier) findBadEvent(ctx context.Context, w *work, rejection *recovery.Fault) error {
	if w.projected {
		return rejection // the commit was rejected, and no trial gets that far
	}
	if w.multiBatch {
		return a.retryTransactionOneByOne(w, rejection)
	}
	todo := w.todo // each trial's claim sets w.todo again, with the skipped events of a log in it
	i, found, err := bisect.First(todo, func(events []Event) (rejected, err error) {
		defer w.rollback(ctx)
		if err := a.claimAgain(ctx, w); err != nil {
			return nil, err
		}
		err = a.runMiddleware(ctx, w, a.newMessage(w, "trial", len(events)), func(ctx context.Context) error {
			return a.project(ctx, events, w.attempt.Project)
		})
		switch fault := faultWithCause(err, recovery.BadEvent); {
		case fault == nil:
			return nil, err
		case blamesUnfinishedTransaction(fault, todo, len(events)):
			return nil, nil
		}
		return err, nil
	})
	switch {
	case err != nil:
		return err
	case i < 0: // the rejection did not happen again, so it came from a race, and the batch is retried
		return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: rejection.Err}
	}
	fault := faultWithCause(found, recovery.BadEvent)
	if !fault.Event.IsZero() { // the sink has found an earlier bad event by itself
		return fault
	}
	return badEventFault(&todo[i], fault)
}

// blamesUnfinishedTransaction reports whether a trial of the first n events has ended inside a transaction of the source, and
// the sink has blamed one of that transaction's changes. A view's query may well fail there. The rejection that is being
// looked for is another, since it names no event.
func blamesUnfinishedTransaction(fault *recovery.Fault, events []Event, n int) bool {
	return n < len(events) && slices.ContainsFunc(events[:n], func(e Event) bool {
		return e.Position == fault.Event && e.ClusterTime == events[n].ClusterTime
	})
}

func badEventFault(e *Event, rejection *recovery.Fault) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.BadEvent, Event: e.Position, Remedy: rejection.Remedy, Err: fmt.Errorf("%s cannot be applied: %w", e, rejection.Err),
	}
}

// withDocument makes the fault for a bad event of a chunk identify its document instead of its position, because the
// document gets a different position when it is read again. It returns any other error unchanged.
func withDocument(err error, events []Event) error {
	fault := faultWithCause(err, recovery.BadEvent, recovery.MissingImage)
	if fault == nil {
		return err
	}
	if ofLog := withLogEvent(fault, events); ofLog != nil {
		return ofLog
	}
	i := slices.IndexFunc(events, func(e Event) bool { return e.Walk != nil && e.Position == fault.Event })
	if i < 0 {
		return err
	}
	e := &events[i]
	document := plan.Document{Target: e.Walk.Target, Collection: e.Match, Key: e.Key, Record: e.LogPosition}
	return &recovery.Fault{
		Cause: fault.Cause, Err: &plan.DocumentError{Document: document, Err: fault.Err},
		Remedy: cmp.Or(fault.Remedy, "Correct the document, the sink or the projector and run again, and the copy continues from there; "+
			"or set on_bad_event to park, or skip the document with `tidemark checkpoint skip`"),
	}
}
