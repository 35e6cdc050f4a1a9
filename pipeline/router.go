package pipeline

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// newRouter returns a router with a handler for each lane, behind the claim middleware.
func newRouter(t *term, l *lanes, waived []checkpoint.Position) (*message.Router, error) {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return nil, fmt.Errorf("make the router: %w", err)
	}
	c := claims{term: t, lanes: l, of: len(l.queues), waived: waived}
	router.AddMiddleware(c.middleware)
	for lane := range l.queues {
		name := "lane " + strconv.Itoa(lane)
		router.AddConsumerHandler(name, name, subscriber{lanes: l, health: t.health, lane: lane}, project)
	}
	return router, nil
}

// project is the handler: it applies what the claim left to do, in the claim's transaction.
func project(msg *message.Message) error {
	d := deliveryOf(msg)
	for i := range d.todo {
		if walk := d.todo[i].Walk; walk != nil && walk.Mode == WalkVerify {
			break // a verify only reports what is wrong with a document
		}
		if defect := d.todo[i].Defect; defect != nil && (defect.Cause != recovery.BadEvent || !d.parks) {
			return d.todo[i].fault()
		}
	}
	ctx, s, began := msg.Context(), d.part.step, time.Now()
	if err := d.project(ctx); err != nil {
		return err
	}
	d.projected = true
	if s == nil {
		return tellWalks(ctx, d.attempt, d.part.under.comparing, d.todo)
	}
	if s.timed != nil {
		s.timed(time.Since(began))
	}
	if s.do != nil {
		return s.do(ctx, d.attempt)
	}
	return nil
}

// tellWalks gives each walk that compares the changes that were just applied to its target.
func tellWalks(ctx context.Context, attempt Attempt, walks []targetWalk, events []Event) error {
	for _, w := range walks {
		var met []*Event
		for i := range events {
			if e := &events[i]; e.Op.OnDocument() && w.target.selects(e.Match) {
				met = append(met, e)
			}
		}
		if walker, ok := attempt.(Walker); ok && len(met) > 0 {
			if err := walker.Met(ctx, w.Walk, met); err != nil {
				return err
			}
		}
	}
	return nil
}

func projectEvents(ctx context.Context, attempt Attempt, events []Event) error {
	events = withoutLeft(events)
	if len(events) == 0 {
		return nil
	}
	if err := attempt.Project(ctx, events); err != nil {
		return recovery.Classify(err, recovery.ProjectorFailed)
	}
	return nil
}

// withoutLeft returns the events that are not left to copies.
func withoutLeft(events []Event) []Event {
	left := func(e Event) bool { return e.left }
	if slices.ContainsFunc(events, left) {
		return slices.DeleteFunc(slices.Clone(events), left)
	}
	return events
}

// claims is the middleware that makes a message take effect once.
type claims struct {
	*term
	lanes  *lanes
	of     int
	waived []checkpoint.Position
}

// middleware lets a message be acknowledged only when the ledger holds its end.
func (c claims) middleware(handler message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (_ []*message.Message, err error) {
		d := deliveryOf(msg)
		ctx, ended := c.hooks.attempt(msg.Context(), d)
		msg.SetContext(heartbeat.With(ctx, c.health.attemptBegan(d.lane)))
		// Stands if the handler never returns, as with runtime.Goexit, which the router does not survive.
		err = &recovery.Fault{Cause: recovery.ProjectorFailed, Err: errors.New("the projector ended its goroutine")}
		defer func() {
			if value := recover(); value != nil {
				c.log.Error("the projector panicked", "panic", value, "stack", string(debug.Stack()))
				err = &recovery.Fault{Cause: recovery.ProjectorFailed, Err: fmt.Errorf("the projector panicked: %v", value)}
			}
			c.health.attemptEnded(d.lane, err)
			ended(err)
			d.err = err
			if err != nil {
				msg.Nack()
			}
		}()
		result := c.apply(msg, handler)
		if fault, ok := errors.AsType[*recovery.Fault](result); ok && fault.Cause == recovery.BadEvent && fault.Event.IsZero() {
			result = c.findCulprit(msg.Context(), d, fault)
		}
		return nil, blameDocument(result, d.todo)
	}
}

func (c claims) apply(msg *message.Message, handler message.HandlerFunc) error {
	ctx, d := msg.Context(), deliveryOf(msg)
	return c.withClaim(ctx, d, func(outcome dedup.Outcome, attempt Attempt, lane checkpoint.Lane) error {
		if outcome == dedup.Claimed {
			// After a fault spans are cut differently, so the lane may stand inside this one.
			events, stored := d.part.events, lane.Checkpoint.Position
			d.attempt = attempt
			d.parks = c.Policy.OnBadEvent == recovery.Park
			d.todo = events[sort.Search(len(events), func(i int) bool { return events[i].Position.After(stored) }):]
			if err := c.handlePieces(msg, handler); err != nil {
				return err
			}
			lane.Checkpoint = d.part.end
			if s := d.part.step; s != nil {
				lane.Plan, lane.Revision = s.plan, lane.Revision+1
			} else {
				lane.Applied += int64(d.changes())
			}
			began := time.Now()
			if err := attempt.Commit(ctx, lane); err != nil {
				return fmt.Errorf("commit lane %d: %w", d.lane, err)
			}
			d.commitTime = time.Since(began)
			c.noteCommit(d)
		}
		c.health.applied(d.lane, lane, d.todo)
		return nil
	})
}

// withClaim calls work with the lane locked, if the delivery's part is CLAIMED or APPLIED. What work
// does not commit is rolled back.
func (c claims) withClaim(ctx context.Context, d *delivery, work func(dedup.Outcome, Attempt, checkpoint.Lane) error) error {
	attempt, row, lockErr := c.held.Begin(ctx, d.lane)
	if lockErr == nil {
		defer attempt.Rollback(ctx)
	}
	claim := dedup.Claim{
		Epoch: c.held.Epoch(), Of: c.of, After: d.part.after, End: d.part.end.Position, Waived: c.waived,
		Revision: d.part.under.revision, Exact: d.part.step != nil,
	}
	outcome, err := claim.Decide(row, lockErr)
	switch {
	case err != nil:
		return fmt.Errorf("claim lane %d: %w", d.lane, err)
	case outcome == dedup.Busy:
		return lockErr
	case !d.part.under.govern(row.Lane):
		return fmt.Errorf("claim lane %d: %w, and has gone on under another plan", d.lane, dedup.ErrRewound)
	}
	c.health.claimed(d.lane)
	return work(outcome, attempt, row.Lane)
}
