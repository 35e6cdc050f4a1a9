package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file makes each batch take effect exactly once. claim locks the lane and has package dedup decide whether
// the batch is CLAIMED, APPLIED or BUSY. commit stores the events' effects together with the lane's new checkpoint, and
// that is what moves the mark, which is the checkpoint of the slowest lane. Between the two, the batch goes through the
// users' middleware (apply_middleware.go) to the projectors.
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
	laneKeys     map[string]string // see plan.Logs
	waived       []checkpoint.Position
	// committed has each lane as it was last read or committed, or nil after an error. A lane uses only its own entry.
	committed []*checkpoint.Lane
	// projections has, for each lane, the one that is in the middleware now.
	projections []atomic.Pointer[projection]
	receivers   []receiverCache // by lane
}

// work is the state of one try to apply a delivery.
type work struct {
	delivery *lanes.Delivery[Event, batchPlan]
	// next is the users' middleware around the handler, and messages are those that it has been given.
	next     message.HandlerFunc
	messages []*message.Message
	// attempt is nil unless the lane is locked, and lane is what the sink stores for it.
	attempt Attempt
	lane    checkpoint.Lane
	// assumed is set if the attempt has not read the lane, and relies on the sink to check that it is this row.
	assumed *dedup.Row
	// todo has the batch's events that the lane has not applied before.
	todo []Event
	// multiBatch says that the attempt applies a source transaction of several batches. The delivery then has the
	// latest batch, and earlier counts the events of those before it.
	multiBatch bool
	earlier    int
	projected  bool // the sink has accepted the events in todo
	commitTime time.Duration
	// committedEarly counts the events that an IncrementalProjector has committed.
	committedEarly int
	// receivers is the lane's cache. earlierCounts has the targets' shares of the events that earlier counts.
	receivers     *receiverCache
	earlierCounts checkpoint.Counts
	// parked counts the committed events that were parked. It is negative after a retry has applied some.
	parked checkpoint.Count
	// mustReload says that a commit has an unknown outcome, or that the ledger has changed unexpectedly.
	mustReload bool
}

// canRepeat reports whether the batch can be projected again in a new attempt. Otherwise only a new session can do that.
func (w *work) canRepeat() bool { return !w.delivery.Continued() && !w.mustReload }

// rollback ends the attempt, if there is one. It undoes nothing that has committed.
func (w *work) rollback(ctx context.Context) {
	if w.attempt != nil {
		w.attempt.Rollback(ctx)
		w.attempt = nil
	}
}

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
	for _, lane := range a.health.Ledger() { // the session has just read it
		a.committed = append(a.committed, &lane)
	}
	a.projections = make([]atomic.Pointer[projection], a.lanes)
	a.receivers = slices.Repeat([]receiverCache{{targets: a.stream.targets}}, a.lanes)
	return lanes.Start(ctx, alive, lanes.Config[Event, batchPlan]{
		Lanes: a.lanes, MaxBytes: a.stream.queueBytes, Scale: a.batchScale, Logger: a.stream.log, Handler: a.handle, Failed: a.failed,
		Middleware: append([]message.HandlerMiddleware{a.middleware}, a.stream.settings.Middleware...),
		LaneOf:     a.stream.laneChooser(a.laneKeys, a.lanes),
		MayHalt:    func(e Event) bool { return e.Defect != nil },
	})
}

// middleware is the router's outermost. It lets a message be acknowledged only when the ledger has reached the end of
// its batch.
func (a *applier) middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (_ []*message.Message, err error) {
		d := lanes.DeliveryOf[Event, batchPlan](msg)
		w := &work{delivery: d, next: next, receivers: &a.receivers[d.Lane]}
		ctx, ended := a.traceAttempt(msg.Context(), w)
		ctx = heartbeat.With(ctx, a.health.AttemptBegan(time.Now(), d.Lane))
		// This error remains if the handler never returns, as with runtime.Goexit, which the router does not handle.
		err = projectorFault(errProjectorExited)
		defer func() {
			if value := recover(); value != nil {
				err = projectorFault(a.notePanic("the sink", value))
			}
			a.health.AttemptEnded(time.Now(), d.Lane, err)
			ended(err)
			d.Err = err
			for _, m := range append(w.messages, msg) {
				if err == nil {
					m.Ack()
				} else {
					m.Nack()
				}
			}
		}()
		result := a.applyAssumingFirst(ctx, w)
		if rejection := faultWithCause(result, recovery.BadEvent); rejection != nil && rejection.Event.IsZero() {
			result = a.findBadEvent(ctx, w, rejection)
		}
		return nil, withDocument(result, w.todo)
	}
}

// claim locks the delivery's lane, and returns CLAIMED or APPLIED. If the lane is BUSY it returns the sink's
// *dedup.BusyError, so that the batch is not acknowledged. The caller must call w.rollback, whatever the result.
func (a *applier) claim(ctx context.Context, w *work) (dedup.Outcome, error) {
	lane, batch := w.delivery.Lane, &w.delivery.Batch
	attempt, row, lockErr := a.begin(ctx, w)
	if lockErr == nil {
		w.attempt = attempt
	}
	claim := dedup.Claim{
		Epoch: a.lease.Epoch(), Of: a.lanes, After: batch.After, End: batch.End.Position, Waived: a.waived,
		Revision: batch.Tag.revision.Number, Exact: batch.Tag.step != nil,
	}
	outcome, err := claim.Decide(row, lockErr)
	switch {
	case err != nil:
		return "", fmt.Errorf("claim lane %d: %w", lane, err)
	case outcome == dedup.Busy:
		return "", lockErr
	case !batch.Tag.revision.Matches(row.Lane):
		return "", fmt.Errorf("claim lane %d: %w, and has continued under another plan", lane, dedup.ErrRewound)
	}
	if w.assumed == nil {
		a.health.Claimed(lane)
	}
	// After a fault the source cuts its spans differently, so the lane may stand in the middle of this one.
	events, stored := batch.Events, row.Lane.Checkpoint.Position
	w.lane, w.projected = row.Lane, false
	w.todo = events[sort.Search(len(events), func(i int) bool { return events[i].Position.After(stored) }):]
	return outcome, nil
}

// claimAgain ends the attempt, and begins another for the same batch.
func (a *applier) claimAgain(ctx context.Context, w *work) error {
	w.rollback(ctx)
	before := w.lane.Checkpoint.Position
	_, err := a.claim(ctx, w)
	if err == nil && w.lane.Checkpoint.Position != before {
		w.mustReload = true
		err = fmt.Errorf("claim lane %d: %w, or another attempt has moved it", w.delivery.Lane, dedup.ErrRewound)
	}
	if err != nil {
		w.rollback(ctx)
	}
	return err
}

// apply claims the lane, projects the events that are not applied yet, and commits them.
func (a *applier) apply(ctx context.Context, w *work) error {
	defer w.rollback(ctx)
	outcome, err := a.claim(ctx, w)
	if err != nil {
		return err
	}
	if outcome == dedup.Applied {
		a.health.Applied(time.Now(), w.delivery.Lane, w.lane, time.Time{})
		return nil
	}
	err = w.handleWholeTransaction(func() error {
		return a.runMiddleware(ctx, w, a.newMessage(w, kindOf(w.todo), len(w.todo)), func(projecting context.Context) error {
			return a.projectBatch(ctx, projecting, w)
		})
	})
	if err == nil {
		defer a.encodeAhead(ctx, w)()
		err = a.commit(ctx, w, w.delivery.Batch.End)
	}
	if err == nil {
		a.noteCommit(&w.delivery.Batch)
	}
	return err
}

// commit commits the effects of the events in todo with the lane's new checkpoint. This is the only place where a
// stream's own progress moves a lane, and so the mark.
func (a *applier) commit(ctx context.Context, w *work, at checkpoint.Checkpoint) error {
	if err := a.recordLogs(ctx, w); err != nil {
		return err
	}
	d, lane := w.delivery, w.lane
	lane.Checkpoint = at
	if step := d.Batch.Tag.step; step != nil {
		lane.Plan, lane.Revision = step.plan, lane.Revision+1
	} else {
		lane.Applied += int64(w.changes())
	}
	began := time.Now()
	lane, err := a.commitCounted(ctx, w, lane)
	if err != nil {
		return fmt.Errorf("commit lane %d: %w", d.Lane, err)
	}
	w.lane, w.commitTime = lane, time.Since(began)
	var reached time.Time
	if n := len(w.todo); n > 0 {
		a.stream.history.sizer.noteCommit()
		if w.todo[0].Walk == nil {
			reached = w.todo[n-1].Time
		}
	}
	a.health.Applied(time.Now(), d.Lane, lane, reached)
	return nil
}

// projectBatch projects the events that the claim found to be new, in the claim's attempt. ctx has passed through the
// middleware, and attemptCtx has not.
func (a *applier) projectBatch(attemptCtx, ctx context.Context, w *work) error {
	for i := range w.todo {
		e := &w.todo[i]
		if e.Walk != nil && e.Walk.Mode == WalkVerify {
			break // a verify only reports what is wrong with a document
		}
		if e.Defect != nil && (e.Defect.Cause != recovery.BadEvent || !a.stream.parks()) {
			return e.fault()
		}
	}
	if err := a.checkLogs(ctx, w); err != nil {
		return err
	}
	tag, began := w.delivery.Batch.Tag, time.Now()
	whole, takesParts := w.attempt.(PartialProjector)
	incremental, isIncremental := w.attempt.(IncrementalProjector)
	var err error
	switch {
	case takesParts && w.multiBatch:
		err = a.projectPartOfTransaction(ctx, w, whole)
		if err == nil && w.delivery.Batch.Partial { // the commit records only the last batch
			err = a.recordLogs(ctx, w)
		}
	case isIncremental && tag.step == nil && len(tag.revision.Comparing) == 0:
		err = a.project(ctx, w.todo, func(ctx context.Context, events []Event) error {
			return incremental.ProjectIncrementally(ctx, events, a.commitThrough(attemptCtx, w))
		})
	default:
		err = a.project(ctx, w.todo, w.attempt.Project)
	}
	if err != nil {
		return err
	}
	w.projected = true
	if tag.step == nil {
		return notifyComparisons(ctx, w.attempt, a.stream.targets, tag.revision.Comparing, w.todo)
	}
	if w.assumed == nil {
		notify(tag.step.timed, time.Since(began))
	}
	if tag.step.do == nil {
		return nil
	}
	err = tag.step.do(ctx, w.attempt)
	if rejection := faultWithCause(err, recovery.BadEvent); rejection != nil && tag.step.rejected != nil {
		tag.step.rejected(rejection)
		return a.claimAgain(attemptCtx, w)
	}
	return err
}

func (a *applier) project(ctx context.Context, events []Event, sink func(context.Context, []Event) error) error {
	events = withoutDeferred(a.stream.targets, events)
	if len(events) == 0 {
		return nil
	}
	if err := sink(ctx, events); err != nil {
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
		return len(e.Except) > 0 && len(e.Except) == receivers[e.Match] && len(e.Staged) == 0
	})
}

// notifyComparisons tells each walk that compares about the changes that were just applied to its target.
func notifyComparisons(ctx context.Context, attempt Attempt, targets plan.Targets, walks []plan.Walk, events []Event) error {
	for _, walk := range walks {
		target := targets.Find(walk.Target)
		var changes []*Event
		for i := range events {
			if e := &events[i]; e.Op.OnDocument() && walk.Covers(target, e.Match) && (!hasOrigins(target) || e.For(target.Name)) {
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

// failed shows a batch's fault in the health report until a later session has got past it, and shrinks the next batches
// if that may help.
func (a *applier) failed(batch lanes.Batch[Event, batchPlan], err error) {
	if len(batch.Events) > 0 && smallerBatchMayPass(err) {
		a.stream.history.sizer.noteFailure(err)
	}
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
		result.Applied = max(0, result.Applied+w.committedEarly-int(w.parked.Applied))
		result.Copied = max(0, result.Copied-int(w.parked.Copied))
		result.Parked = max(0, int(w.parked.Applied+w.parked.Copied))
		report(result)
	}
}
