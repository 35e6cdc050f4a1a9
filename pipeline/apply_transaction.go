package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file applies a source transaction that is larger than one span. Its batches go through one attempt of a
// PartialProjector, and each batch's memory is freed before the attempt waits for the next.

// largeTransactions is what a holder remembers about such transactions from one session to the next. It is used only
// with a ledger of one lane, so it needs no lock.
type largeTransactions struct {
	// The sink has rejected some event in (suspectAfter, suspectThrough], so those are projected one at a time.
	suspectAfter, suspectThrough checkpoint.Position
	// splitting says that the last commit ended inside a transaction.
	splitting bool
}

func (t *largeTransactions) isSuspect(e Event) bool {
	return e.Position.After(t.suspectAfter) && !e.Position.After(t.suspectThrough)
}

// handleWholeTransaction calls handle for the delivery's batch. If that ends inside a transaction and the sink can
// take the rest, it calls handle for the transaction's other batches too.
func (w *work) handleWholeTransaction(handle func() error) error {
	d := w.delivery
	_, canContinue := w.attempt.(PartialProjector)
	w.multiBatch = canContinue && d.Batch.Partial
	for {
		if err := handle(); err != nil {
			return err
		}
		if !w.multiBatch || !d.Batch.Partial {
			return nil
		}
		counts := w.receivers.countEvents(w.todo) // Continue frees the events
		if err := d.Continue(); err != nil {
			return err
		}
		w.earlier += len(w.todo)
		w.earlierCounts = w.earlierCounts.Plus(counts)
		w.todo, w.projected = d.Batch.Events, false
	}
}

func (a *applier) projectPartOfTransaction(ctx context.Context, w *work, whole PartialProjector) (err error) {
	events := withoutDeferred(a.stream.targets, w.todo)
	if slices.ContainsFunc(events, a.transactions.isSuspect) {
		// Each event is projected on its own, so that a rejection identifies the bad one.
		for i := range events {
			if err := whole.ProjectPartial(ctx, events[i:i+1]); err != nil {
				fault := recovery.Classify(err, recovery.ProjectorFailed)
				if fault.Cause == recovery.BadEvent && fault.Event.IsZero() {
					return badEventFault(&events[i], fault)
				}
				return fault
			}
		}
		events = nil
	}
	if !w.delivery.Batch.Partial {
		err = w.attempt.Project(ctx, events)
	} else if len(events) > 0 {
		err = whole.ProjectPartial(ctx, events)
	}
	if err != nil {
		return recovery.Classify(err, recovery.ProjectorFailed)
	}
	return nil
}

// retryTransactionOneByOne makes the next session read the transaction again, and project the rejected batch's events
// one at a time. Bisecting that batch alone would not work: the earlier batches are no longer in memory, and they may
// be the reason for the rejection.
func (a *applier) retryTransactionOneByOne(w *work, rejection *recovery.Fault) error {
	t, batch := a.transactions, &w.delivery.Batch
	if slices.ContainsFunc(w.todo, t.isSuspect) || len(withoutDeferred(a.stream.targets, w.todo)) == 0 {
		return rejection // the sink has rejected the transaction as a whole
	}
	if t.suspectThrough.IsZero() || t.suspectAfter.After(batch.After) {
		t.suspectAfter = batch.After
	}
	if batch.End.Position.After(t.suspectThrough) {
		t.suspectThrough = batch.End.Position
	}
	return fmt.Errorf("the sink has rejected a part of a large transaction, which is read again to find the event: %w", ErrReopen)
}

// noteCommit counts a transaction that a commit has split, and forgets the suspects that the commit has passed.
func (a *applier) noteCommit(batch *lanes.Batch[Event, batchPlan]) {
	if a.lanes > 1 {
		return
	}
	t := a.transactions
	if batch.Partial && !t.splitting {
		noteSplitTransaction(a.stream, batch.End.Time)
	}
	t.splitting = batch.Partial
	if !t.suspectThrough.After(batch.End.Position) {
		t.suspectAfter, t.suspectThrough = checkpoint.Position{}, checkpoint.Position{}
	}
}

func noteSplitTransaction(s *stream, at checkpoint.Time) {
	s.history.splitTransactions.Add(1)
	s.log.Warn("a large transaction is applied in parts, which readers of the sink can see", "cluster_time", at)
}
