package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file applies a transaction of the source that is larger than a span. Its pieces go through one attempt of
// a PartialProjector, and each piece's memory is freed before the next is read.

// errTransactionCut says that the reading ended before a transaction did, so its attempt is rolled back.
var errTransactionCut = errors.New("the source was closed in the middle of a transaction")

// positions is the range (after, through].
type positions struct{ after, through checkpoint.Position }

func (r positions) has(p checkpoint.Position) bool { return p.After(r.after) && !p.After(r.through) }

// handlePieces calls the handler for the delivery's part, and then for the rest of the transaction in which that ends.
func (c claims) handlePieces(msg *message.Message, handler message.HandlerFunc) error {
	d := deliveryOf(msg)
	_, whole := d.attempt.(PartialProjector)
	d.pieces = whole && d.part.partial
	if d.pieces {
		d.suspects = c.suspects
	}
	for {
		if _, err := handler(msg); err != nil {
			return err
		}
		if !d.pieces || !d.part.partial {
			return nil
		}
		next, ok := c.lanes.nextPiece(d.lane, d.part)
		if !ok {
			return errTransactionCut
		}
		d.earlier += len(d.todo)
		d.part, d.todo, d.projected, d.continued = next, next.events, false, true
	}
}

// nextPiece frees a part that is projected, and waits for the one after it. It reports false if none will come.
func (l *lanes) nextPiece(lane int, projected part) (part, bool) {
	l.update(func() { l.free(projected) })
	q := &l.queues[lane]
	for {
		l.mu.Lock()
		if l.failure == nil && len(q.parts) > 0 {
			defer l.mu.Unlock()
			return q.take(), true
		}
		stop := l.failure != nil || l.closing
		l.mu.Unlock()
		if stop {
			return part{}, false
		}
		<-q.wake
	}
}

// project gives the attempt the events that the claim has left to do.
func (d *delivery) project(ctx context.Context) error {
	whole, ok := d.attempt.(PartialProjector)
	if !ok || !d.pieces {
		return projectEvents(ctx, d.attempt, d.todo)
	}
	events := withoutLeft(d.todo)
	if slices.ContainsFunc(events, func(e Event) bool { return d.suspects.has(e.Position) }) {
		if err := projectSingly(ctx, whole, events); err != nil {
			return err
		}
		events = nil
	}
	var err error
	if !d.part.partial {
		err = d.attempt.Project(ctx, events)
	} else if len(events) > 0 {
		err = whole.ProjectPartial(ctx, events)
	}
	if err != nil {
		return recovery.Classify(err, recovery.ProjectorFailed)
	}
	return nil
}

// projectSingly gives events one at a time, so that a refusal names its event.
func projectSingly(ctx context.Context, attempt PartialProjector, events []Event) error {
	for i := range events {
		err := attempt.ProjectPartial(ctx, events[i:i+1])
		if err == nil {
			continue
		}
		fault := recovery.Classify(err, recovery.ProjectorFailed)
		if fault.Cause == recovery.BadEvent && fault.Event.IsZero() {
			return blame(&events[i], fault)
		}
		return fault
	}
	return nil
}

// suspect has a transaction read again, with the events of its refused piece given one at a time. No trial on that
// piece alone would do, since the earlier pieces are gone from memory and may be why it was refused.
func (c claims) suspect(d *delivery, refusal *recovery.Fault) error {
	tried := slices.ContainsFunc(d.todo, func(e Event) bool { return d.suspects.has(e.Position) })
	if tried || len(withoutLeft(d.todo)) == 0 {
		return refusal // the sink has refused the transaction as a whole
	}
	if c.suspects.through.IsZero() || c.suspects.after.After(d.part.after) {
		c.suspects.after = d.part.after
	}
	if d.part.end.Position.After(c.suspects.through) {
		c.suspects.through = d.part.end.Position
	}
	return fmt.Errorf("the sink has refused a part of a large transaction, which is read again to find the event: %w", ErrReopen)
}

// noteCommit notes how a commit of a ledger with one lane has ended.
func (c claims) noteCommit(d *delivery) {
	if c.of > 1 {
		return
	}
	if d.part.partial && !c.splitting {
		c.noteSplit(d.part.end.Time)
	}
	c.splitting = d.part.partial
	if !c.suspects.through.After(d.part.end.Position) {
		c.suspects = positions{}
	}
}

func (s *stream) noteSplit(at checkpoint.Time) {
	s.splits.Add(1)
	s.log.Warn("a large transaction is applied in parts, which readers of the sink can see", "cluster_time", at)
}
