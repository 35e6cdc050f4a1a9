package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const closeTimeout = time.Second // a cursor that is not closed times out on its server

// session is the life of one cursor: from reading the ledger to the end of the last attempt.
type session struct {
	*term
	ledger checkpoint.Ledger // as it was when the cursor opened
	reader Reader
	lanes  *lanes
	// plan and sent are what the ledger will hold once all that was handed to the lanes is applied.
	plan *plan
	sent checkpoint.Checkpoint
	// reached is the reader's last position. Steps can take sent past it.
	reached checkpoint.Position
	// inTransaction says that the last span ended inside a transaction of the source.
	inTransaction bool
	walks         walker
}

// session opens the source from the ledger and applies its spans until something ends that.
// No attempt is in flight when it returns. It returns nil only when a Once run or a request is done.
func (t *term) session(ctx context.Context) error {
	t.audited = time.Time{}
	ledger, fresh, err := t.load(ctx)
	if err != nil {
		return err
	}
	t.hadCheckpoint.Store(true)
	p := planOf(ledger)
	t.health.sessionBegan(ledger, len(p.Walks) > 0)
	if err := t.auditIfDue(ctx); err != nil {
		return err
	}
	t.showWarnings()
	reader, err := t.open(ctx, ledger.Mark())
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		reader.Close(ctx)
	}()

	s := &session{term: t, ledger: ledger, reader: reader, plan: p, sent: ledger.Mark(), reached: ledger.Mark().Position}
	if err := s.walks.prepare(ctx, s, fresh); err != nil {
		return sourceFault(err)
	}
	s.lanes, err = startLanes(ctx, t, ledger, s.rules(ledger[0].Revision, ledger[0].Plan))
	if err != nil {
		return err
	}
	err = s.dispatch(s.lanes.reading)

	// What has been read is good, and after lost history it cannot be read again. So the lanes finish
	// it, and wait for a held claim unless the next session could do that as well.
	fault, isFault := errors.AsType[*recovery.Fault](err)
	patient := !isFault || recovery.Decide(fault, t.Policy) != recovery.Retry
	unfinished := s.lanes.finish(patient)
	if unfinished == nil || (errors.Is(unfinished, errAbandoned) && !patient) {
		return err
	}
	return unfinished
}

// open returns a reader whose request has been checked against a second reading of the ledger.
func (t *term) open(ctx context.Context, mark checkpoint.Checkpoint) (Reader, error) {
	facts, err := t.feed.Inspect(ctx, mark)
	if err != nil {
		return nil, sourceFault(err)
	}
	intent, err := recovery.Resume(mark, facts)
	if err != nil {
		return nil, err
	}
	reader, err := t.feed.Reader(intent)
	if err != nil {
		return nil, sourceFault(err)
	}
	again, err := t.read(ctx)
	if err == nil {
		err = recovery.Check(reader.Opening(), again.Ledger)
	}
	if err != nil {
		reader.Close(ctx)
		return nil, err
	}
	if t.goal.IsZero() {
		t.goal = facts.Head
	}
	t.log.Debug("opening the source", "method", intent.Method, "position", abridged(mark.Position))
	return reader, nil
}

// dispatch hands the reader's spans to the lanes.
func (s *session) dispatch(ctx context.Context) error {
	if err := s.walks.dropFirst(ctx); err != nil {
		return sourceFault(err)
	}
	for {
		span, err := s.reader.Next(ctx)
		if err == nil {
			err = s.inOrder(span)
		}
		if err != nil {
			return sourceFault(err)
		}
		s.opened, span.Warning = true, cmp.Or(s.walks.warning(), span.Warning)
		if warning := s.health.received(span); warning != "" {
			s.log.Warn(warning)
		}
		s.notePace(span)
		if err := s.forward(ctx, span); err != nil {
			return sourceFault(err)
		}
		if s.inTransaction {
			continue // nothing may come between its pieces
		}
		err = s.walks.advance(ctx)
		if err == nil {
			err = s.auditIfDue(ctx)
		}
		switch {
		case err != nil:
			return sourceFault(err)
		case len(s.ledger) != s.lanesFor(s.plan) && !s.ledger.Furthest().After(s.sent.Position):
			return ErrReopen // every lane will stand at one position, so the next session can reshape them
		case s.request != nil && s.plan.served(s.request.ID):
			return nil
		case s.Once && !s.goal.After(s.sent.Position) && !s.plan.fills():
			return nil
		case s.due(s.plan) != nil, s.reload.Load():
			return ErrReopen // requests are taken, and destinations compared, as the ledger is loaded
		}
	}
}

// inOrder guards the lanes, which would take an event that comes late for one that they have applied.
func (s *session) inOrder(span Span) error {
	last := s.reached
	if len(span.Events) > 0 {
		last = s.sent.Position
	}
	for i := range span.Events {
		event := &span.Events[i]
		if !event.Position.After(last) || (!event.Op.OnDocument() && len(span.Events) > 1) {
			return fmt.Errorf("the source gave %s out of order", event)
		}
		last = event.Position
	}
	if last.After(span.Checkpoint.Position) {
		return fmt.Errorf("the source's checkpoint went back from %s to %s", abridged(last), abridged(span.Checkpoint.Position))
	}
	return nil
}

// forward hands a span to the lanes, if it brings the stream further or ends a transaction.
func (s *session) forward(ctx context.Context, span Span) error {
	advances := span.Checkpoint.Position.After(s.reached)
	barrier := len(span.Events) == 1 && !span.Events[0].Op.OnDocument()
	if s.inTransaction && (barrier || (!advances && !span.Partial)) {
		s.inTransaction = false
		if err := s.lanes.put(ctx, s.sent.Position, Span{Checkpoint: s.sent}); err != nil {
			return err
		}
	}
	if !advances {
		return nil
	}
	if span.Partial && !s.inTransaction && len(s.ledger) > 1 {
		s.noteSplit(span.Checkpoint.Time)
	}
	s.inTransaction = span.Partial && !barrier
	return s.send(ctx, span)
}

func (s *session) send(ctx context.Context, span Span) error {
	waived := s.ledger.Waived()
	span.Checkpoint.Waived = nil
	for _, p := range waived {
		if p.After(span.Checkpoint.Position) {
			span.Checkpoint.Waived = append(span.Checkpoint.Waived, p)
		}
	}
	after := s.sent.Position
	s.reached = span.Checkpoint.Position
	if !s.reached.After(after) {
		span.Checkpoint.Position = after.Next()
	}
	s.sent = span.Checkpoint

	if len(span.Events) == 1 && !span.Events[0].Op.OnDocument() {
		event := &span.Events[0]
		if event.Defect != nil && !slices.Contains(waived, event.Position) {
			s.invalidating = *event
			return event.fault()
		}
		event.Defect = nil
		if s.walks.followRename(event) {
			return s.putRename(ctx, after, span)
		}
		return s.lanes.putBarrier(ctx, after, span)
	}
	if len(waived) > 0 {
		span.Events = slices.DeleteFunc(span.Events, func(e Event) bool { return slices.Contains(waived, e.Position) })
	}
	if err := s.walks.leaveToCopies(ctx, span.Events); err != nil {
		s.health.owe(s.reached, 0)
		return err
	}
	return s.lanes.put(ctx, after, span)
}

func sourceFault(err error) error {
	if errors.Is(err, ErrReopen) {
		return ErrReopen
	}
	return recovery.Classify(err, recovery.SourceFailed)
}
