package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// session reads one cursor. It queues the reader's spans in the lanes, and lets the walker take steps between them.
type session struct {
	stream   *stream
	health   *health.Tracker
	loader   *ledgerLoader
	warnings *warningCollector
	ledger   checkpoint.Ledger   // as it was when the cursor was opened
	goal     checkpoint.Position // where a Once run ends
	reader   Reader
	queue    *dispatcher
	walker   *walker

	// reached is the reader's last position. Steps can take the dispatcher's position past it.
	reached checkpoint.Position
	// inTransaction says that the last span ended inside a source transaction.
	inTransaction bool
	// invalidating is where the holder keeps the drop or rename that has ended a session.
	invalidating *Event
	// countsMovedAt is the revision that the last step of moveCountsIfDue stores.
	countsMovedAt int64
}

// run reads until something ends the session, and returns when no attempt is running any more.
func (s *session) run() error {
	err := s.readLoop(s.queue.lanes.Reading())

	// The spans that were read are valid, and after lost history they cannot be read again. So the lanes apply them,
	// and also wait for a BUSY lane, unless the next session can read those spans again.
	fault, isFault := errors.AsType[*recovery.Fault](err)
	waitIfBusy := !isFault || s.stream.actionFor(fault) != recovery.Retry
	unfinished := s.queue.lanes.Finish(waitIfBusy)
	if unfinished == nil || (errors.Is(unfinished, lanes.ErrAbandoned) && !waitIfBusy) {
		return err
	}
	return unfinished
}

func (s *session) readLoop(ctx context.Context) error {
	if err := s.walker.stopViews(ctx); err != nil {
		return sourceFault(err)
	}
	if err := s.walker.dropParkedFirst(ctx); err != nil {
		return sourceFault(err)
	}
	for {
		err := s.advance(ctx)
		if err == nil {
			err = s.walker.advanceViews(ctx)
		}
		if err == nil {
			err = s.moveCountsIfDue(ctx)
		}
		if err == nil {
			err = s.warnings.auditIfDue(ctx)
		}
		p, sent, request := s.queue.plan, s.queue.sent.Position, s.stream.request
		switch {
		case err != nil:
			return sourceFault(err)
		case len(s.ledger) != s.loader.lanesFor(p) && !s.ledger.Furthest().After(sent):
			return ErrReopen // all lanes will end at the same position, so the next load can change their number
		case request != nil && p.Served(request.ID):
			return s.walker.settleAtEnd(ctx)
		case s.stream.settings.Once && !s.goal.After(sent) && !s.stream.hasWorkForOnce(p) && !p.Unsettled:
			return s.walker.settleAtEnd(ctx)
		case s.walker.blocked != nil && s.stream.endsWhenDone():
			return sourceFault(s.walker.blocked)
		case s.loader.inbox.due(p) != nil, s.loader.destinations.reload.Load():
			return ErrReopen // the next load takes the request or examines the destinations
		}
	}
}

// advance takes a step of a first copy. If there is none, it reads up to the end of a source transaction, and then
// lets the walks take their steps.
func (s *session) advance(ctx context.Context) error {
	stepped, err := s.walker.advanceFirstCopy(ctx)
	if stepped || err != nil {
		return err
	}
	for {
		if err := s.readSpan(ctx); err != nil {
			return err
		}
		if !s.inTransaction { // nothing may come between the spans of one transaction
			return s.walker.advance(ctx, s.loader.behind)
		}
	}
}

// readSpan reads the next span and queues it.
func (s *session) readSpan(ctx context.Context) error {
	span, err := s.stream.history.sizer.nextSpan(ctx, s.reader)
	if err != nil {
		return err
	}
	if err := s.checkOrder(span); err != nil {
		return err
	}
	s.stream.history.opened = true
	if err := s.noteLate(span); err != nil {
		return err
	}
	n, warning := len(span.Events), cmp.Or(s.walker.warning(), s.walker.settling.deadline.warning(), span.Warning)
	isNew := s.health.Received(time.Now(), health.Span{
		End: span.Checkpoint.Position, HasEvents: n > 0, CaughtUp: span.CaughtUp, Warning: warning, CopyBlocked: s.walker.blocked,
	})
	if isNew {
		s.stream.log.Warn(warning)
	}
	if span.CaughtUp {
		s.loader.behind = false
	} else if n > 0 {
		s.loader.behind = plan.Behind(s.loader.behind, time.Since(span.Events[n-1].Time))
	}

	advances := span.Checkpoint.Position.After(s.reached)
	if s.inTransaction && (isBarrier(span) || (!advances && !span.Partial)) {
		// The transaction has ended with the last span. An empty one tells the attempt to commit.
		s.inTransaction = false
		if err := s.queue.put(ctx, s.queue.sent.Position, Span{Checkpoint: s.queue.sent}); err != nil {
			return err
		}
	}
	if !advances {
		return nil
	}
	if span.Partial && !s.inTransaction && len(s.ledger) > 1 {
		noteSplitTransaction(s.stream, span.Checkpoint.Time)
	}
	s.inTransaction = span.Partial && !isBarrier(span)
	return s.queueSpan(ctx, span)
}

// isBarrier reports whether a span holds a drop or a rename, which affects the documents of all lanes.
func isBarrier(span Span) bool { return len(span.Events) == 1 && !span.Events[0].Op.OnDocument() }

// checkOrder rejects a span that is out of order, because a lane would mistake a late event for one that it has
// applied already.
func (s *session) checkOrder(span Span) error {
	last := s.reached
	if len(span.Events) > 0 {
		last = s.queue.sent.Position
	}
	for i := range span.Events {
		event := &span.Events[i]
		if !event.Position.After(last) || (!event.Op.OnDocument() && len(span.Events) > 1) {
			return fmt.Errorf("the source delivered %s out of order", event)
		}
		last = event.Position
	}
	if last.After(span.Checkpoint.Position) {
		return fmt.Errorf("the source's checkpoint went back from %s to %s", redact.Position(last), redact.Position(span.Checkpoint.Position))
	}
	return nil
}

// queueSpan queues a span, without the events that a policy or an operator has waived.
func (s *session) queueSpan(ctx context.Context, span Span) error {
	waived, from := s.ledger.Waived(), s.queue.sent
	after := from.Position
	s.reached = span.Checkpoint.Position
	span.Checkpoint.Waived = waivedAfter(waived, s.reached)
	if !s.reached.After(after) { // steps have used up this position
		span.Checkpoint.Position = after.Next()
	}
	s.queue.sent = span.Checkpoint
	if isBarrier(span) {
		return s.queueBarrier(ctx, after, span, waived)
	}
	if len(waived) > 0 {
		span.Events = slices.DeleteFunc(span.Events, func(e Event) bool { return slices.Contains(waived, e.Position) })
	}
	s.walker.allowWaiting(span.Events)
	s.stream.enterInLogs(span.Events, s.queue.plan.Logs.RepeatsThrough)
	err := s.walker.deferToCopies(ctx, span.Events)
	if err == nil {
		err = s.loader.origins.admitChanges(ctx, s.queue.plan, span.Events)
	}
	if errors.Is(err, ErrReopen) {
		return err
	}
	if err != nil {
		s.health.KeepFaultUntil(s.reached, 0)
		return err
	}
	s.queue.maxEvents = s.stream.history.sizer.maxSpanEvents()
	return s.putInLogOrder(ctx, from, span)
}

// queueBarrier queues a drop or a rename. If that has a Defect which is not waived, it ends the session instead.
func (s *session) queueBarrier(ctx context.Context, after checkpoint.Position, span Span, waived []checkpoint.Position) error {
	event := &span.Events[0]
	switch isWaived := slices.Contains(waived, event.Position); {
	case event.Defect != nil && !isWaived:
		*s.invalidating = *event
		return event.fault()
	case event.Defect != nil && !slices.Contains(waived, secondWaiver(event.Position)):
		event.Defect, event.KeepData = nil, !slices.ContainsFunc(s.stream.targetsOfBarrier(event), s.queue.plan.Rebuilding)
	case isWaived:
		span.Events = nil // The sink has rejected the event, and an operator has skipped it.
	}
	if err := s.loader.origins.followBarrier(ctx, event); err != nil {
		return err
	}
	walksChanged := s.walker.followRename(event)
	repairsAdded := s.loader.origins.repairAfter(s.queue.plan, event)
	// The event must not commit before the new plan, and a session can change the plan only in a ledger of one lane.
	switch {
	case !walksChanged && !repairsAdded:
		return s.queue.lanes.PutBarrier(ctx, s.queue.batchOf(after, span))
	case len(s.ledger) == 1:
		s.walker.noteLinkedWalks()
		return s.queue.putStep(ctx, after, span, &step{})
	case walksChanged:
		s.loader.behind = false // the next session then has one lane
	default:
		s.loader.barrier = new(*event)
	}
	return ErrReopen
}

// dispatcher queues a session's spans and its walks' steps in the lanes, in one order.
type dispatcher struct {
	lanes *lanes.Lanes[Event, batchPlan]
	// These three are what the ledger will hold once everything that is queued has been applied. They run ahead of
	// the sink, so after any error they are discarded with the session.
	sent     checkpoint.Checkpoint
	plan     *plan.Plan
	revision *plan.Revision
	// maxEvents keeps the lanes from joining spans that were made small. It is 0 for no limit.
	maxEvents int
}

// batchPlan is the tag of a batch. It has the plan under which the batch was queued, and the batch's step, if any.
type batchPlan struct {
	revision *plan.Revision
	step     *step
}

// step makes a batch store a new plan. Only a ledger of one lane takes steps, so that a step commits after everything
// before it and no lane stays under the old plan.
type step struct {
	plan json.RawMessage
	// do, if set, runs in the attempt after the batch's events are projected.
	do func(context.Context, Attempt) error
	// rejected, if set, is called if do fails with a BadEvent. The step then commits only its plan, which rejected may replace.
	rejected func(*recovery.Fault)
	// timed, if set, is told how long projecting the events took.
	timed func(time.Duration)
	// retries has the entries that do retries, as they were parked.
	retries []Parked
	// movedCounts are the lane's counts that the plan now includes.
	movedCounts checkpoint.Counts
}

func (d *dispatcher) batchOf(after checkpoint.Position, span Span) lanes.Batch[Event, batchPlan] {
	return lanes.Batch[Event, batchPlan]{
		After: after, End: span.Checkpoint, Events: span.Events, Bytes: span.Bytes, Partial: span.Partial, MaxEvents: d.maxEvents,
		Backlog: isBacklog(span), Tag: batchPlan{revision: d.revision},
	}
}

// put queues a span that begins after a position.
func (d *dispatcher) put(ctx context.Context, after checkpoint.Position, span Span) error {
	return d.lanes.Put(ctx, d.batchOf(after, span))
}

// putStep is put for a span that also stores the plan as it is now.
func (d *dispatcher) putStep(ctx context.Context, after checkpoint.Position, span Span, s *step) error {
	s.plan = d.plan.Encode()
	batch := d.batchOf(after, span)
	batch.Tag.step = s
	d.revision = d.plan.NewRevision(d.revision.Number+1, s.plan)
	return d.lanes.PutStep(ctx, batch)
}

// step queues a step with a chunk, which may be empty. The chunk's events get the next positions of the stream.
func (d *dispatcher) step(ctx context.Context, chunk Chunk, s *step) error {
	after := d.sent.Position
	for i := range chunk.Events {
		d.sent.Position = d.sent.Position.Next()
		chunk.Events[i].Position = d.sent.Position
	}
	d.sent.Position = d.sent.Position.Next()
	return d.putStep(ctx, after, Span{Events: chunk.Events, Bytes: chunk.Bytes, Checkpoint: d.sent}, s)
}

// stepAndWait queues a step without events, and returns when that and everything before it has committed.
func (d *dispatcher) stepAndWait(ctx context.Context, do func(context.Context, Attempt) error) error {
	if err := d.step(ctx, Chunk{}, &step{do: do}); err != nil {
		return err
	}
	return d.lanes.Drain(ctx)
}
