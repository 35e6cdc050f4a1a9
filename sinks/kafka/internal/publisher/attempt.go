package publisher

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Attempt is one transaction. It buffers its records, so that the transaction is open only while they are sent.
// Its methods that publish or park must be called from within Do.
type Attempt struct {
	p *Publisher
	// steps are the calls of Do so far, which are repeated if the attempt starts over.
	steps []func(context.Context) error
	// projected lists the events that the projectors have been given. A batch's tag is an index into it.
	projected []projectedEvent
	// rejected holds the reason for each event whose record a broker has rejected.
	rejected map[eventID]*recovery.Fault
	// suspected holds the events whose records get a batch each, since a broker has rejected one of them.
	suspected map[eventID]bool
	// refreshed holds the topics whose settings have been read again during the attempt.
	refreshed map[string]bool
	// report says what the steps have parked and retried.
	report pipeline.ParkReport
	// emit stages a record of the last event in projected. It is made once for each step, and not for each event.
	emit  func(format.Record) error
	ended bool
}

type projectedEvent struct {
	event   *pipeline.Event
	canPark bool
}

// eventID identifies an event within an attempt. The position is not enough, since a chunk's events may share one.
type eventID struct {
	position   checkpoint.Position
	match, key string
}

func idOf(e *pipeline.Event) eventID { return eventID{e.Position, e.Match, e.Key} }

// Begin starts an attempt, and returns the lane as it was last committed.
func (p *Publisher) Begin(lane int) (*Attempt, dedup.Row, error) {
	if p.lease.Trust.Ended() {
		return nil, dedup.Row{}, dedup.ErrDeposed
	}
	if !p.writing.TryLock() {
		return nil, dedup.Row{}, errAttemptOpen
	}
	if !p.ready() {
		p.writing.Unlock()
		return nil, dedup.Row{}, errNotFenced
	}
	if lane != 0 || p.state.Lane == nil {
		p.writing.Unlock()
		return nil, dedup.Row{}, dedup.ErrRewound
	}
	if time.Since(p.topicsSince) > topicsMaxAge {
		p.forgetTopics()
	}
	p.fitRequests()
	// No read is needed: if another process has written the ledger since, this producer cannot commit.
	a := &Attempt{p: p, rejected: map[eventID]*recovery.Fault{}, suspected: map[eventID]bool{}, refreshed: map[string]bool{}}
	return a, dedup.Row{Epoch: p.state.Epoch, Lane: *p.state.Lane}, nil
}

// Do runs a step of the attempt. If a broker rejects a batch, the transaction is lost. To park an event or to send
// smaller batches, Do then runs all of the attempt's steps again in a new transaction.
func (a *Attempt) Do(ctx context.Context, step func(context.Context) error) error {
	a.emit = func(r format.Record) error { return a.stage(ctx, a.projected[len(a.projected)-1].event, r) }
	a.steps = append(a.steps, step)
	for todo := a.steps[len(a.steps)-1:]; len(todo) > 0; {
		if err := a.loadParked(ctx); err != nil {
			return err
		}
		switch err := todo[0](ctx); {
		case err == nil:
			todo = todo[1:]
		case !errors.Is(err, errStartOver):
			return err
		default:
			a.p.rollback(ctx)
			if err := a.p.fence(ctx); err != nil {
				return a.p.classify(ctx, err)
			}
			todo, a.projected, a.report = a.steps, nil, pipeline.ParkReport{}
		}
	}
	return nil
}

// Commit commits the attempt's records with the lane that report returns, and with the gap unless that is nil.
// Both functions are called again if the attempt starts over.
func (a *Attempt) Commit(ctx context.Context, report func(pipeline.ParkReport) checkpoint.Lane, gap func(checkpoint.Lane) *checkpoint.Gap) error {
	err := a.Do(ctx, func(ctx context.Context) error {
		next, lane := a.p.state, report(a.report)
		next.Lane, next.Parked = &lane, a.p.parked.Count()
		next.AddGap(gap(lane))
		err := a.p.checkLease(ctx)
		if err == nil {
			err = a.p.commit(ctx, next)
		}
		return a.classify(ctx, err)
	})
	if err == nil {
		a.Rollback(ctx)
	}
	return err
}

// Rollback ends the attempt, and discards what it has not committed. It may be called more than once.
func (a *Attempt) Rollback(ctx context.Context) {
	if !a.ended {
		a.ended = true
		a.p.rollback(ctx)
		a.p.writing.Unlock()
	}
}

// FlushIfFull sends what is buffered if the buffer has reached its limit.
func (a *Attempt) FlushIfFull(ctx context.Context) error {
	if a.p.buffer.Bytes() < maxBuffered {
		return nil
	}
	err := a.p.checkLease(ctx)
	if err == nil {
		err = a.p.Flush(ctx)
	}
	return a.classify(ctx, err)
}
