package pipeline

import (
	"context"
	"errors"
	"fmt"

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
	culprit := &d.todo[bad-1]
	return &recovery.Fault{
		Cause: recovery.BadEvent, Event: culprit.Position, Remedy: refusal.Remedy,
		Err: fmt.Errorf("%s cannot be applied: %w", culprit, refusal.Err),
	}
}
