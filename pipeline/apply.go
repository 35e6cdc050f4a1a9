package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file makes each batch take effect exactly once. withClaim locks the lane and has package dedup decide whether
// the batch is CLAIMED, APPLIED or BUSY. apply commits the events together with the lane's new checkpoint, and that
// commit is what moves the mark, which is the checkpoint of the slowest lane.
//
// A batch holds either changes from the stream or a step, which stores a new plan together with a walk's next chunk
// or other work on a target. session.go defines steps.

// applier applies the batches of one session. The lanes call it concurrently.
type applier struct {
	stream       *stream
	lease        Lease
	health       *health.Tracker
	transactions *largeTransactions
	lanes        int
	waived       []checkpoint.Position
}

// work is the state of one try to apply a delivery. The middleware passes it to the handler in the message's context.
type work struct {
	delivery *lanes.Delivery[Event, batchPlan]
	attempt  Attempt
	// todo has the batch's events that the lane has not applied before.
	todo []Event
	// multiBatch says that the attempt applies a source transaction of several batches. The delivery then has the
	// latest batch, and earlier counts the events of those before it.
	multiBatch bool
	earlier    int
	projected  bool // the sink has accepted the events in todo
	commitTime time.Duration
}

type workKey struct{}

// changes counts the changes to documents. It does not apply to a step, which is a batch that stores a new plan and
// may hold a chunk of a walk.
func (w *work) changes() int {
	if len(w.todo) > 0 && !w.todo[0].Op.OnDocument() {
		return 0
	}
	return w.earlier + len(w.todo)
}

// startLanes starts lanes that deliver to the applier. alive ends when the lease is lost.
func (a *applier) startLanes(ctx, alive context.Context) (*lanes.Lanes[Event, batchPlan], error) {
	return lanes.Start(ctx, alive, lanes.Config[Event, batchPlan]{
		Lanes: a.lanes, MaxBytes: a.stream.queueBytes, Middleware: a.middleware, Handler: a.handle, Failed: a.failed,
		LaneOf: func(e *Event) int {
			return checkpoint.LaneOf(e.Namespace.Database, e.Namespace.Collection, e.Key, a.lanes)
		},
		MayHalt: func(e Event) bool { return e.Defect != nil },
	})
}

// middleware lets a message be acknowledged only when the ledger has reached the end of its batch.
func (a *applier) middleware(handler message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (_ []*message.Message, err error) {
		d := lanes.DeliveryOf[Event, batchPlan](msg)
		w := &work{delivery: d}
		ctx, ended := a.traceAttempt(msg.Context(), w)
		ctx = heartbeat.With(context.WithValue(ctx, workKey{}, w), a.health.AttemptBegan(time.Now(), d.Lane))
		msg.SetContext(ctx)
		// This error remains if the handler never returns, as with runtime.Goexit, which the router does not handle.
		err = &recovery.Fault{Cause: recovery.ProjectorFailed, Err: errors.New("the projector ended its goroutine")}
		defer func() {
			if value := recover(); value != nil {
				a.stream.log.Error("the projector panicked", "panic", value, "stack", string(debug.Stack()))
				err = &recovery.Fault{Cause: recovery.ProjectorFailed, Err: fmt.Errorf("the projector panicked: %v", value)}
			}
			a.health.AttemptEnded(time.Now(), d.Lane, err)
			ended(err)
			d.Err = err
			if err != nil {
				msg.Nack()
			}
		}()
		result := a.apply(ctx, w, func() error {
			_, err := handler(msg)
			return err
		})
		if rejection := faultWithCause(result, recovery.BadEvent); rejection != nil && rejection.Event.IsZero() {
			result = a.findBadEvent(ctx, w, rejection)
		}
		return nil, withDocument(result, w.todo)
	}
}

// withClaim locks the delivery's lane, and calls f if the batch is CLAIMED or APPLIED. If the lane is BUSY it returns
// the sink's *dedup.BusyError, so that the batch is not acknowledged. Whatever f does not commit is rolled back.
func (a *applier) withClaim(ctx context.Context, w *work, f func(dedup.Outcome, Attempt, checkpoint.Lane) error) error {
	lane, batch := w.delivery.Lane, &w.delivery.Batch
	attempt, row, lockErr := a.lease.Begin(ctx, lane)
	if lockErr == nil {
		defer attempt.Rollback(ctx)
	}
	claim := dedup.Claim{
		Epoch: a.lease.Epoch(), Of: a.lanes, After: batch.After, End: batch.End.Position, Waived: a.waived,
		Revision: batch.Tag.revision.Number, Exact: batch.Tag.step != nil,
	}
	outcome, err := claim.Decide(row, lockErr)
	switch {
	case err != nil:
		return fmt.Errorf("claim lane %d: %w", lane, err)
	case outcome == dedup.Busy:
		return lockErr
	case !batch.Tag.revision.Matches(row.Lane):
		return fmt.Errorf("claim lane %d: %w, and has continued under another plan", lane, dedup.ErrRewound)
	}
	a.health.Claimed(lane)
	return f(outcome, attempt, row.Lane)
}

// apply claims the lane, has handle project the events that are not applied yet, and commits them with the lane's new
// checkpoint. This is the only place where a stream's own progress moves a lane, and so the mark.
func (a *applier) apply(ctx context.Context, w *work, handle func() error) error {
	d := w.delivery
	return a.withClaim(ctx, w, func(outcome dedup.Outcome, attempt Attempt, lane checkpoint.Lane) error {
		if outcome == dedup.Claimed {
			// After a fault the source cuts its spans differently, so the lane may stand in the middle of this one.
			events, stored := d.Batch.Events, lane.Checkpoint.Position
			w.attempt = attempt
			w.todo = events[sort.Search(len(events), func(i int) bool { return events[i].Position.After(stored) }):]
			if err := w.handleWholeTransaction(handle); err != nil {
				return err
			}
			lane.Checkpoint = d.Batch.End
			if step := d.Batch.Tag.step; step != nil {
				lane.Plan, lane.Revision = step.plan, lane.Revision+1
			} else {
				lane.Applied += int64(w.changes())
			}
			began := time.Now()
			if err := attempt.Commit(ctx, lane); err != nil {
				return fmt.Errorf("commit lane %d: %w", d.Lane, err)
			}
			w.commitTime = time.Since(began)
			a.noteCommit(&d.Batch)
		}
		var reached time.Time
		if n := len(w.todo); n > 0 && w.todo[0].Walk == nil {
			reached = w.todo[n-1].Time
		}
		a.health.Applied(time.Now(), d.Lane, lane, reached)
		return nil
	})
}

// handle is the router's handler. It projects the events that the claim found to be new, in the claim's attempt.
func (a *applier) handle(msg *message.Message) error {
	ctx := msg.Context()
	w, _ := ctx.Value(workKey{}).(*work)
	for i := range w.todo {
		e := &w.todo[i]
		if e.Walk != nil && e.Walk.Mode == WalkVerify {
			break // a verify only reports what is wrong with a document
		}
		if e.Defect != nil && (e.Defect.Cause != recovery.BadEvent || !a.stream.parks()) {
			return e.fault()
		}
	}
	tag, began := w.delivery.Batch.Tag, time.Now()
	var err error
	if whole, ok := w.attempt.(PartialProjector); ok && w.multiBatch {
		err = a.projectPartOfTransaction(ctx, w, whole)
	} else {
		err = a.project(ctx, w.attempt, w.todo)
	}
	if err != nil {
		return err
	}
	w.projected = true
	if tag.step == nil {
		return notifyComparisons(ctx, w.attempt, a.stream.targets, tag.revision.Comparing, w.todo)
	}
	notify(tag.step.timed, time.Since(began))
	if tag.step.do != nil {
		return tag.step.do(ctx, w.attempt)
	}
	return nil
}

func (a *applier) project(ctx context.Context, attempt Attempt, events []Event) error {
	events = withoutDeferred(a.stream.targets, events)
	if len(events) == 0 {
		return nil
	}
	if err := attempt.Project(ctx, events); err != nil {
		return recovery.Classify(err, recovery.ProjectorFailed)
	}
	return nil
}

// withoutDeferred removes the events that all their targets skip because a copy will deliver their documents.
func withoutDeferred(targets plan.Targets, events []Event) []Event {
	if !slices.ContainsFunc(events, func(e Event) bool { return len(e.Except) > 0 }) {
		return events
	}
	receivers := map[string]int{} // the number of targets of each collection
	return slices.DeleteFunc(slices.Clone(events), func(e Event) bool {
		if len(e.Except) > 0 && receivers[e.Match] == 0 {
			receivers[e.Match] = len(targets.Selecting(e.Match))
		}
		return len(e.Except) > 0 && len(e.Except) == receivers[e.Match]
	})
}

// notifyComparisons tells each walk that compares about the changes that were just applied to its target.
func notifyComparisons(ctx context.Context, attempt Attempt, targets plan.Targets, walks []plan.Walk, events []Event) error {
	for _, walk := range walks {
		target := targets.Find(walk.Target)
		var changes []*Event
		for i := range events {
			if e := &events[i]; e.Op.OnDocument() && target.Selects(e.Match) {
				changes = append(changes, e)
			}
		}
		// These documents are now newer than the walk's chunks, so the sink must not report them or sweep them away.
		if walker, ok := attempt.(Walker); ok && len(changes) > 0 {
			// Met makes the walk discard its findings about these documents, which are now out of date.
			if err := walker.Met(ctx, publicWalk(&walk), changes); err != nil {
				return err
			}
		}
	}
	return nil
}

// failed shows a batch's fault in the health report until a later session has got past that batch.
func (a *applier) failed(batch lanes.Batch[Event, batchPlan], err error) {
	if batch.Tag.step != nil {
		a.health.KeepFaultUntil(checkpoint.Position{}, batch.Tag.revision.Number+1) // a step is retried at another position
	} else {
		a.health.KeepFaultUntil(batch.End.Position, 0)
	}
	a.health.LaneFailed(sinkFault(err))
}

// traceAttempt tells the hooks that an attempt begins, and returns the function that tells them its result.
func (a *applier) traceAttempt(ctx context.Context, w *work) (_ context.Context, ended func(error)) {
	if a.stream.hooks.Attempt == nil {
		return ctx, func(error) {}
	}
	batch := &w.delivery.Batch
	ctx, report := a.stream.hooks.Attempt(ctx, w.delivery.Lane, len(batch.Events))
	return ctx, func(err error) {
		result := hooks.AttemptResult{Duplicates: len(batch.Events) - len(w.todo), Committed: w.projected, CommitTime: w.commitTime}
		switch {
		case errors.Is(err, lanes.ErrTransactionCut):
			result = hooks.AttemptResult{}
		case err != nil:
			result = hooks.AttemptResult{Failure: failureOf(sinkFault(err))}
		case batch.Tag.step == nil:
			result.Applied = w.changes()
		case len(w.todo) > 0 && w.todo[0].Walk != nil && w.todo[0].Walk.Mode != WalkVerify:
			result.Copied = len(w.todo)
		}
		report(result)
	}
}

// findBadEvent finds the event for which the sink has rejected a whole batch, so that an operator can fix or skip it.
// It tries parts of the batch, and rolls every trial back.
func (a *applier) findBadEvent(ctx context.Context, w *work, rejection *recovery.Fault) error {
	if w.projected {
		return rejection // the commit was rejected, and no trial gets that far
	}
	if w.multiBatch {
		return a.retryTransactionOneByOne(w, rejection)
	}
	i, found, err := bisect.First(w.todo, func(events []Event) (rejected, err error) {
		err = a.withClaim(ctx, w, func(_ dedup.Outcome, attempt Attempt, _ checkpoint.Lane) error {
			return a.project(ctx, attempt, events)
		})
		if faultWithCause(err, recovery.BadEvent) != nil {
			return err, nil
		}
		return nil, err
	})
	switch {
	case err != nil:
		return err
	case i < 0: // the rejection did not happen again, so it came from a race, and the batch is retried
		return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: rejection.Err}
	}
	return badEventFault(&w.todo[i], faultWithCause(found, recovery.BadEvent))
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
