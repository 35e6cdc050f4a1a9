package pipeline

import (
	"cmp"
	"context"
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
	// invalidating is the drop or rename that has ended the session, if one has.
	invalidating *Event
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
	if err := s.walker.dropParkedFirst(ctx); err != nil {
		return sourceFault(err)
	}
	for {
		if err := s.readSpan(ctx); err != nil {
			return sourceFault(err)
		}
		if s.inTransaction {
			continue // nothing may come between the spans of one transaction
		}
		err := s.walker.advance(ctx, s.loader.behind)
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
			return nil
		case s.stream.settings.Once && !s.goal.After(sent) && !p.Copying():
			return nil
		case s.loader.reloadIsDue(p):
			return ErrReopen
		}
	}
}

// readSpan reads the next span and queues it.
func (s *session) readSpan(ctx context.Context) error {
	span, err := s.reader.Next(ctx)
	if err != nil {
		return err
	}
	if err := s.checkOrder(span); err != nil {
		return err
	}
	s.stream.history.opened = true
	n, warning := len(span.Events), cmp.Or(s.walker.warning(), span.Warning)
	isNew := s.health.Received(time.Now(), health.Span{End: span.Checkpoint.Position, HasEvents: n > 0, CaughtUp: span.CaughtUp, Warning: warning})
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
	waived, after := s.ledger.Waived(), s.queue.sent.Position
	s.reached = span.Checkpoint.Position
	span.Checkpoint.Waived = nil
	for _, p := range waived {
		if p.After(s.reached) {
			span.Checkpoint.Waived = append(span.Checkpoint.Waived, p)
		}
	}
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
	if err := s.walker.deferToCopies(ctx, span.Events); err != nil {
		s.health.KeepFaultUntil(s.reached, 0)
		return err
	}
	return s.queue.put(ctx, after, span)
}

// queueBarrier queues a drop or a rename. If that has a Defect which is not waived, it ends the session instead.
func (s *session) queueBarrier(ctx context.Context, after checkpoint.Position, span Span, waived []checkpoint.Position) error {
	event := &span.Events[0]
	switch isWaived := slices.Contains(waived, event.Position); {
	case event.Defect != nil && !isWaived:
		s.invalidating = event
		return event.fault()
	case event.Defect != nil:
		event.Defect, event.KeepData = nil, !slices.ContainsFunc(s.stream.targetsOfBarrier(event), s.queue.plan.Rebuilding)
	case isWaived:
		span.Events = nil // The sink has rejected the event, and an operator has skipped it.
	}
	planChanged := s.walker.followRename(event)
	if !planChanged {
		return s.queue.lanes.PutBarrier(ctx, s.queue.batchOf(after, span))
	}
	// The rename must commit together with the new plan, and a plan can change only in a ledger of one lane.
	if len(s.ledger) > 1 {
		s.loader.behind = false
		return ErrReopen
	}
	return s.queue.putStep(ctx, after, span, &step{})
}
