package batchsink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// This file parks events whole, for a projector that must see every change. The later changes to the same document, or
// the later events of the same aggregate in an event log or an outbox, wait behind a parked one.

var errWaits = errors.New("an earlier event of its queue is parked")

func (w *writer[T]) parksWhole(e *pipeline.Event) bool {
	chosen := w.lease.encoder.ParksWhole
	return len(e.Logs) > 0 || (chosen != nil && e.Defect == nil && e.Op.OnDocument() && chosen(e))
}

func logDefect(e *pipeline.Event) error {
	if len(e.Logs) == 0 {
		return nil
	}
	return e.Logs[0].Defect
}

// findHeld gives the events their aggregates, and asks the ledger which of their queues have entries. A retry has asked
// which entries are due.
func (w *writer[T]) findHeld(ctx context.Context, events []pipeline.Event) (err error) {
	var whole []*pipeline.Event
	for i := range events {
		e := &events[i]
		if !w.parksWhole(e) {
			continue
		}
		if aggregateOf := w.lease.encoder.Aggregate; aggregateOf != nil && w.retried == nil {
			e.Aggregate = aggregateOf(e)
		}
		whole = append(whole, e)
	}
	w.held = map[batchledger.Queue]bool{}
	if len(whole) > 0 && w.retried == nil {
		w.held, err = w.ledger.Held(ctx, whole)
	}
	return err
}

func (w *writer[T]) waits(e *pipeline.Event) bool {
	return len(w.held) > 0 && w.parksWhole(e) && w.held[batchledger.QueueOf(e)]
}

// checkWritable returns the fault of an event that must be parked without being written, or nil.
func (w *writer[T]) checkWritable(e *pipeline.Event) error {
	switch {
	case logDefect(e) != nil:
		return decoding.BadEvent(e, logDefect(e))
	case w.waits(e):
		return decoding.BadEvent(e, errWaits)
	}
	return nil
}

// anyWaits reports whether a rejection has held the queue of one of the events since they were encoded.
func (w *writer[T]) anyWaits(events []encodedEvent[T]) bool {
	return slices.ContainsFunc(events, func(e encodedEvent[T]) bool { return w.waits(e.event) })
}

// parkWhole parks a bad or a waiting event, unless it is parked already, and holds its queue.
func (w *writer[T]) parkWhole(ctx context.Context, e *pipeline.Event, bad error) error {
	target := w.lease.sink.target(e.Match)
	onlyWaits := w.waits(e) && logDefect(e) == nil
	w.held[batchledger.QueueOf(e)] = true
	entry := w.retried[e]
	switch isRetry := entry != nil && entry.Whole; {
	case isRetry && onlyWaits:
		return nil
	case isRetry:
		return w.ledger.SetReason(ctx, entry.Number, bad)
	case onlyWaits:
		return w.storeWhole(ctx, target, e, parking.WhyWaiting(e, target))
	}
	return w.storeWhole(ctx, target, e, parking.Reason(bad))
}

func (w *writer[T]) storeWhole(ctx context.Context, target string, e *pipeline.Event, reason string) error {
	storable := w.lease.encoder.Storable
	if storable == nil {
		return w.ledger.ParkWhole(ctx, target, e, reason)
	}
	stored, err := storable(e)
	if err != nil {
		fault := decoding.BadEvent(e, fmt.Errorf("%s; it cannot be parked, because %w", reason, err))
		fault.Remedy = "Fix the cause and run again, or skip the event with pipeline.Skip"
		return fault
	}
	return w.ledger.ParkWhole(ctx, target, stored, reason)
}

// retry writes the events of those entries that are due.
func (w *writer[T]) retry(ctx context.Context, entries []pipeline.Parked) error {
	due, err := w.ledger.Retryable(ctx, entries)
	if err != nil {
		return err
	}
	events := make([]pipeline.Event, len(due))
	w.retried = map[*pipeline.Event]*pipeline.Parked{}
	for i, entry := range due {
		events[i] = parking.Retried(*entry)
		w.retried[&events[i]] = entry
	}
	return w.writeAll(ctx, events)
}

// removeRetried removes the entries of those written events that were parked whole. The others are superseded.
func (w *writer[T]) removeRetried(ctx context.Context, written []encodedEvent[T]) error {
	var numbers []int64
	for _, e := range written {
		entry := w.retried[e.event]
		if entry == nil {
			continue
		}
		if entry.Whole {
			numbers = append(numbers, entry.Number)
		}
		if entry.Whole || !e.skipped {
			w.report.Retried = append(w.report.Retried, entry.Number)
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	return w.ledger.Drop(ctx, numbers)
}
