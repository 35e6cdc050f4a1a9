package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// findCulprit names the event for which a sink refused a whole span, so that an operator can mend or
// skip it. It bisects for the shortest run of the span's first events that is refused, and rolls
// every trial back. A refusal that does not come again was a race, and is retried.
func (c claims) findCulprit(ctx context.Context, d *delivery, refusal *recovery.Fault) error {
	if d.projected {
		return refusal // it came from the commit, which no trial makes
	}
	if d.pieces {
		return c.suspect(d, refusal)
	}
	good, bad := 0, len(d.todo)+1 // the lengths of runs known to be taken and refused
	for n := len(d.todo); good+1 < bad; n = (good + bad) / 2 {
		err := c.withClaim(ctx, d, func(_ dedup.Outcome, attempt Attempt, _ checkpoint.Lane) error {
			return projectEvents(ctx, attempt, d.todo[:n])
		})
		fault, _ := errors.AsType[*recovery.Fault](err)
		switch {
		case err == nil:
			good = n
		case fault != nil && fault.Cause == recovery.BadEvent:
			bad, refusal = n, fault
		default:
			return err
		}
	}
	if bad > len(d.todo) {
		return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: refusal.Err}
	}
	return blame(&d.todo[bad-1], refusal)
}

func blame(culprit *Event, refusal *recovery.Fault) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.BadEvent, Event: culprit.Position, Remedy: refusal.Remedy,
		Err: fmt.Errorf("%s cannot be applied: %w", culprit, refusal.Err),
	}
}

// document names a document that a walk has read, or one change to it that a log has given again.
type document struct {
	Target     string `json:"target"`
	Collection string `json:"collection"`
	Key        string `json:"key"`
	Record     string `json:"record,omitempty"`
}

// documentError is the Err of a fault that a chunk's document has caused.
type documentError struct {
	error
	document
}

func (e *documentError) Unwrap() error { return e.error }

// blameDocument makes a chunk's bad event name its document and not its position, which the document will
// not have when it is read again.
func blameDocument(err error, events []Event) error {
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || (fault.Cause != recovery.BadEvent && fault.Cause != recovery.MissingImage) {
		return err
	}
	i := slices.IndexFunc(events, func(e Event) bool { return e.Walk != nil && e.Position == fault.Event })
	if i < 0 {
		return err
	}
	return &recovery.Fault{
		Cause: fault.Cause, Err: &documentError{fault.Err, document{events[i].Walk.Target, events[i].Match, events[i].Key, events[i].LogPosition}},
		Remedy: cmp.Or(fault.Remedy, "Correct the document, the sink or the projector and run again, and the copy goes on from there; "+
			"or set on_bad_event to park, or leave the document out with `tidemark checkpoint skip`"),
	}
}
