package kafka

import (
	"context"
	"errors"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxBuffered bounds a span's records in memory, most of them compressed. A span can make any amount:
// its updates to one document share that document, and their records do not.
const maxBuffered = 32 << 20

// errStartOver says that a broker has refused an event which may be parked.
var errStartOver = errors.New("the attempt must start over without a refused event")

// attempt buffers a span's records, so that the transaction is open only while they are sent.
type attempt struct {
	lease  *lease
	writer *writer
	// steps are the calls so far, which are made again when the attempt starts over.
	steps   []func(context.Context) error
	offered []offered // a batch's tag is an index into them
	// refused holds why a broker did not take an event's record.
	refused map[subject]*recovery.Fault
	// described holds the topics whose settings have been asked for during the attempt.
	described map[string]bool
	ended     bool
}

// offered is an event that the projectors have had.
type offered struct {
	event    *pipeline.Event
	parkable bool
}

// subject tells apart the events of one attempt. A chunk's may share a position.
type subject struct {
	position   checkpoint.Position
	match, key string
}

func subjectOf(e *pipeline.Event) subject { return subject{e.Position, e.Match, e.Key} }

func (l *lease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	if l.deposed.Load() {
		return nil, dedup.Row{}, dedup.ErrDeposed
	}
	if !l.writing.TryLock() {
		return nil, dedup.Row{}, errOwnAttempt
	}
	w := l.writer
	if !w.sound() {
		l.writing.Unlock()
		return nil, dedup.Row{}, errUnfenced
	}
	if lane != 0 || w.state.Lane == nil {
		l.writing.Unlock()
		return nil, dedup.Row{}, dedup.ErrRewound
	}
	if time.Since(w.topicsSince) > topicsMaxAge {
		w.forgetTopics()
	}
	w.comparisons.settle(*w.state.Lane)
	// No read is needed: if anybody else has written the ledger since, this producer cannot commit.
	a := &attempt{lease: l, writer: w, refused: map[subject]*recovery.Fault{}, described: map[string]bool{}}
	return a, dedup.Row{Epoch: w.state.Epoch, Lane: *w.state.Lane}, nil
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.do(ctx, func(ctx context.Context) error {
		if len(events) > 0 && events[0].Walk != nil && events[0].Walk.Mode.Compares() {
			return a.compareChunk(ctx, *events[0].Walk, events)
		}
		alive := heartbeat.From(ctx)
		for i := range events {
			if events[i].Op == pipeline.OpRename {
				a.noteChange(&events[i])
			}
			if err := a.apply(ctx, &events[i]); err != nil {
				return err
			}
			alive.Beat()
		}
		return nil
	})
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	err := a.do(ctx, func(ctx context.Context) error {
		next := a.writer.state
		next.Lane, next.Parked = &lane, a.writer.lot.tally()
		next.addGap(a.writer.comparisons.committing(lane))
		err := a.lease.stillHeld(ctx)
		if err == nil {
			err = a.writer.commit(ctx, next, nil)
		}
		return a.explain(ctx, err)
	})
	if err == nil {
		a.Rollback(ctx)
	}
	return err
}

func (a *attempt) Rollback(ctx context.Context) {
	if !a.ended {
		a.ended = true
		a.writer.rollback(ctx)
		a.lease.writing.Unlock()
	}
}

// do takes a step. A broker's refusal ends the transaction, so to park its event the attempt takes all
// of its steps again in a new one.
func (a *attempt) do(ctx context.Context, step func(context.Context) error) error {
	a.steps = append(a.steps, step)
	for todo := a.steps[len(a.steps)-1:]; len(todo) > 0; {
		if err := a.lease.openLot(ctx); err != nil {
			return err
		}
		switch err := todo[0](ctx); {
		case err == nil:
			todo = todo[1:]
		case !errors.Is(err, errStartOver):
			return err
		default:
			a.writer.rollback(ctx)
			if err := a.lease.fence(ctx); err != nil {
				return a.lease.explain(ctx, err)
			}
			todo, a.offered = a.steps, nil
		}
	}
	return nil
}

// relieve sends what is buffered, if that is much.
func (a *attempt) relieve(ctx context.Context) error {
	if a.writer.buffer.Bytes() < maxBuffered {
		return nil
	}
	err := a.lease.stillHeld(ctx)
	if err == nil {
		err = a.writer.flush(ctx)
	}
	return a.explain(ctx, err)
}

// explain names the event whose record a broker will never take. That is known only for a record
// alone in its batch; a larger batch is cut anew, to the topic's limit as it then is.
func (a *attempt) explain(ctx context.Context, err error) error {
	refused, ok := errors.AsType[*kafkawire.Error](err)
	if !ok || refused.Batch == nil || refused.Batch.Count != 1 || refused.Batch.Tag == noEvent {
		return a.lease.explain(ctx, err)
	}
	var bad *recovery.Fault
	culprit := a.offered[refused.Batch.Tag]
	switch refused.Code {
	case kafkago.MessageSizeTooLarge:
		bad = badRecord(culprit.event, err, raiseLimit(refused.Name))
	case kafkago.RecordListTooLarge:
		bad = badRecord(culprit.event, err, "Raise segment.bytes of the topic "+refused.Name)
	default:
		return a.lease.explain(ctx, err)
	}
	if !culprit.parkable {
		return bad
	}
	a.refused[subjectOf(culprit.event)] = bad
	return errStartOver
}
