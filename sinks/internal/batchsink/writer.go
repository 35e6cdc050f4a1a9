package batchsink

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// A call that fails is made again at once, a few times, because ending the attempt would repeat a whole chunk of a
// copy. A longer outage ends the attempt, so that the stream reports it.
const (
	quickRetries   = 3
	firstRetryWait = 20 * time.Millisecond
	quickRetryTime = 4 * time.Second
)

// writer writes events in order, in batches.
type writer[T any] struct {
	lease  *lease[T]
	ledger batchledger.Attempt
	report *pipeline.ParkReport // that of the attempt which has the ledger
	park   bool

	// pending has the events that are encoded and not written yet, with the number and the size of their items.
	pending      []encodedEvent[T]
	items, bytes int

	// held has the queues that have entries. In a retry, retried has the entry of each event.
	held    map[batchledger.Queue]bool
	retried map[*pipeline.Event]*pipeline.Parked

	// commit and commitDue are set if the attempt may commit before its end.
	commit    pipeline.CommitThrough
	commitDue <-chan time.Time
	// done is the last event that was written or parked, or nil if there has been none since the last commit.
	done *pipeline.Event
}

type encodedEvent[T any] struct {
	event   *pipeline.Event
	items   []T
	skipped bool
}

func (w *writer[T]) writeAll(ctx context.Context, events []pipeline.Event) error {
	if err := w.findHeld(ctx, events); err != nil {
		return err
	}
	for i := range events {
		if err := w.add(ctx, &events[i]); err != nil {
			return err
		}
	}
	return w.flush(ctx)
}

func (w *writer[T]) add(ctx context.Context, e *pipeline.Event) error {
	encoded, encodeErr := w.encode(ctx, e)
	if encodeErr != nil || w.items+len(encoded.Items) > w.lease.sink.config.BatchSize || w.bytes >= maxBatchBytes {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	w.pending = append(w.pending, encodedEvent[T]{e, encoded.Items, encoded.Skipped})
	if encodeErr != nil {
		return w.parkOrFail(ctx, e, encodeErr)
	}
	w.items, w.bytes = w.items+len(encoded.Items), w.bytes+encoded.Bytes
	return nil
}

func (w *writer[T]) encode(ctx context.Context, e *pipeline.Event) (Encoded[T], error) {
	if e.Defect != nil {
		return Encoded[T]{}, e.Defect
	}
	defer heartbeat.From(ctx).Beat()
	if err := w.checkWritable(e); err != nil {
		return Encoded[T]{}, err
	}
	return w.lease.encoder.Encode(ctx, e)
}

// flush writes the pending events.
func (w *writer[T]) flush(ctx context.Context) error {
	for len(w.pending) > 0 {
		waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstRetryWait), backoff.WithMaxElapsedTime(quickRetryTime))
		err := backoff.Retry(func() error {
			err := w.writeBatch(ctx)
			if _, failed := errors.AsType[failedCallError](err); !failed {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(backoff.WithMaxRetries(waits, quickRetries), ctx))
		if err != nil {
			return err
		}
	}
	w.items, w.bytes = 0, 0
	return nil
}

// writeBatch writes as many pending events as one call may have. A destination does not say which item it rejected,
// so after a rejection each event is written again alone, which repeats those that the destination did take.
func (w *writer[T]) writeBatch(ctx context.Context) error {
	sink := w.lease.sink
	n, room := 1, sink.limit.Apply(sink.config.BatchSize)-len(w.pending[0].items)
	for ; n < len(w.pending) && len(w.pending[n].items) <= room; n++ {
		room -= len(w.pending[n].items)
	}
	return bisect.Search[encodedEvent[T]]{
		Try: func(events []encodedEvent[T]) (rejection, err error) {
			if w.anyWaits(events) {
				return errWaits, nil
			}
			err = w.send(ctx, events)
			if bad := decoding.AsBadEvent(err); bad != nil {
				return bad.Err, nil
			}
			return nil, err
		},
		Reject: func(e encodedEvent[T], rejection error) error {
			return w.parkOrFail(ctx, e.event, decoding.BadEvent(e.event, rejection))
		},
	}.OneByOne(w.pending[:n])
}

// send writes the first pending events, and then removes the parked entries that they supersede.
func (w *writer[T]) send(ctx context.Context, events []encodedEvent[T]) error {
	var items []T
	var superseding []*pipeline.Event
	for _, e := range events {
		items = append(items, e.items...)
		if !e.skipped && parking.Supersedes(e.event) {
			superseding = append(superseding, e.event)
		}
	}
	if err := w.write(ctx, items); err != nil {
		return err
	}
	heartbeat.From(ctx).Beat()
	if err := w.ledger.Supersede(ctx, superseding); err != nil {
		return err
	}
	if err := w.removeRetried(ctx, events); err != nil {
		return err
	}
	w.finish(len(events))
	return nil
}

// write gives items to the destination, if there are any.
func (w *writer[T]) write(ctx context.Context, items []T) error {
	if len(items) == 0 {
		return nil
	}
	if err := w.lease.checkHeld(ctx); err != nil {
		return err
	}
	sink := w.lease.sink
	if err := w.call(ctx, items); err != nil {
		sink.limit.Restart()
		sink.failedWrites.Add(1)
		return err
	}
	sink.limit.Count(len(items))
	return nil
}

// parkOrFail parks the first pending event, e, if err makes it a bad event and parking is allowed. Otherwise it
// returns err.
func (w *writer[T]) parkOrFail(ctx context.Context, e *pipeline.Event, err error) error {
	bad := decoding.AsBadEvent(err)
	switch {
	case bad == nil, !w.park && !w.waits(e), !parking.CanPark(e):
		return err
	case w.parksWhole(e):
		err = w.parkWhole(ctx, e, bad)
	default:
		err = w.parkByReference(ctx, e, bad)
	}
	if err != nil {
		return err
	}
	w.report.Add(w.lease.sink.target(e.Match), e)
	w.finish(1)
	return nil
}

func (w *writer[T]) parkByReference(ctx context.Context, e *pipeline.Event, bad error) error {
	if encode := w.lease.encoder.BeforeParking; encode != nil {
		owed, err := encode(ctx, e)
		if err == nil {
			err = w.write(ctx, owed.Items)
		}
		if err != nil && decoding.AsBadEvent(err) == nil { // If that is bad too, the destination can never take it.
			return err
		}
	}
	return w.ledger.Park(ctx, w.lease.sink.target(e.Match), e, bad)
}

// finish records that the first n pending events are done.
func (w *writer[T]) finish(n int) { w.done, w.pending = w.pending[n-1].event, w.pending[n:] }

// commitDone commits the events that are done, and goes on in a new attempt of the ledger.
func (w *writer[T]) commitDone() error {
	last := w.done
	if last == nil {
		return nil
	}
	w.done = nil
	next, err := w.commit(last)
	if err != nil {
		return err
	}
	continued := next.(*attempt[T]) // The same lease has begun it.
	w.ledger, w.report = continued.Attempt, &continued.report
	return nil
}
