package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file saves the round trip of a claim. A lane is nearly always as its last commit has left it, so the claim is decided
// on that, and the sink checks it inside the attempt. Only CLAIMED can come of that. If the check fails, the batch is claimed
// in the usual way, which finds it BUSY or APPLIED, or finds that the holder is deposed.

// ClaimAssumer is a Lease that can begin an attempt without waiting for its claim.
type ClaimAssumer interface {
	// BeginAssuming is Begin for a lane that is probably this row, and for an attempt that gets just these changes to
	// documents in one call of Project, or no call if there are none. It may decline by returning no attempt and no error.
	//
	// Nothing of the attempt may take effect unless it has locked the lane and found it to be exactly the row. Otherwise Project
	// or Commit must return ErrAssumptionFailed. Commit may also return any error that Project has not waited for.
	BeginAssuming(ctx context.Context, lane int, row dedup.Row, events []Event) (Attempt, error)
}

// ErrAssumptionFailed is wrapped by the error of an attempt from BeginAssuming that has certainly not committed, and whose batch
// needs an attempt from Begin. A sink also returns it for a bad event, if only such an attempt can find or park that.
var ErrAssumptionFailed = errors.New("the attempt has assumed something that is not so")

// applyAssumingFirst is apply. It first tries an attempt that assumes its claim, if the batch and the sink allow that.
func (a *applier) applyAssumingFirst(ctx context.Context, w *work) error {
	lane, began := w.delivery.Lane, time.Now()
	last := a.committed[lane]
	a.committed[lane] = nil // after any error the lane must be read
	if last != nil && a.mayAssume(w, last.Checkpoint.Position) {
		w.assumed = &dedup.Row{Epoch: a.lease.Epoch(), Lane: *last}
	}
	err := a.apply(ctx, w)
	if w.assumed != nil && (errors.Is(err, ErrAssumptionFailed) || faultWithCause(err, recovery.BadEvent) != nil) {
		w.assumed = nil
		err = a.apply(ctx, w)
	}
	if err != nil {
		return err
	}
	a.committed[lane] = new(w.lane)
	if w.assumed != nil {
		a.health.Claimed(lane)
		if step := w.delivery.Batch.Tag.step; step != nil {
			notify(step.timed, time.Since(began)) // the sink has written the events only by the time of the commit
		}
	}
	return nil
}

// mayAssume reports whether the batch follows directly on a lane at this position, and is only projected and committed. Anything
// else, such as a middleware or a check of an event log, must not act on events before their claim has been confirmed.
func (a *applier) mayAssume(w *work, stored checkpoint.Position) bool {
	s, batch := a.stream, &w.delivery.Batch
	switch {
	case stored != batch.After, !batch.End.Position.After(stored), batch.Partial:
		return false
	case batch.Tag.step != nil && batch.Tag.step.do != nil, len(batch.Tag.revision.Comparing) > 0:
		return false
	case len(s.settings.Middleware) > 0, !s.logs.isEmpty():
		return false
	case a.health.IsRetrying(): // if the assumption has caused the failure, it would do so for ever
		return false
	}
	for i := range batch.Events {
		if e := &batch.Events[i]; e.Defect != nil || !e.Op.OnDocument() || (e.Walk != nil && e.Walk.Mode.Compares()) {
			return false
		}
	}
	return true
}

// begin starts an attempt on the delivery's lane. It clears w.assumed unless the sink has made that assumption.
func (a *applier) begin(ctx context.Context, w *work) (Attempt, dedup.Row, error) {
	if assumer, ok := a.lease.(ClaimAssumer); ok && w.assumed != nil {
		attempt, err := assumer.BeginAssuming(ctx, w.delivery.Lane, *w.assumed, w.delivery.Batch.Events)
		if attempt != nil || err != nil {
			return attempt, *w.assumed, err
		}
	}
	w.assumed = nil
	return a.lease.Begin(ctx, w.delivery.Lane)
}
