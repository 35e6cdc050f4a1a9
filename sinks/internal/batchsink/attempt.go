package batchsink

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// attempt decorates an attempt of the ledger. Project and Retry return only when everything is written, so the
// ledger's Commit never comes before a write.
type attempt[T any] struct {
	batchledger.Attempt
	lease *lease[T]
}

var _ pipeline.Unparker = (*attempt[string])(nil)

func (a *attempt[T]) Project(ctx context.Context, events []pipeline.Event) error {
	return a.write(ctx, events, a.lease.bid.Park)
}

func (a *attempt[T]) Retry(ctx context.Context, entries []pipeline.Parked) error {
	events := make([]pipeline.Event, len(entries))
	for i, entry := range entries {
		events[i] = parking.Retried(entry)
	}
	return a.write(ctx, events, true)
}

func (a *attempt[T]) write(ctx context.Context, events []pipeline.Event, park bool) error {
	b := &batch[T]{lease: a.lease, ledger: a.Attempt, park: park}
	for i := range events {
		if err := b.add(ctx, &events[i]); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// batch collects consecutive events for one call of Write.
type batch[T any] struct {
	lease  *lease[T]
	ledger batchledger.Attempt
	park   bool

	events       []encodedEvent[T]
	topic        string
	items, bytes int
}

type encodedEvent[T any] struct {
	event *pipeline.Event
	items []T
}

func (b *batch[T]) add(ctx context.Context, e *pipeline.Event) error {
	encoded, encodeErr := b.encode(e)
	count := len(encoded.Items)
	otherTopic := count > 0 && b.items > 0 && encoded.Topic != b.topic
	full := b.items+count > b.lease.sink.config.BatchSize || b.bytes >= maxBatchBytes
	if encodeErr != nil || otherTopic || full {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	if encodeErr != nil {
		return b.parkOrFail(ctx, e, encodeErr)
	}
	b.events = append(b.events, encodedEvent[T]{e, encoded.Items})
	if count > 0 {
		b.topic, b.items, b.bytes = encoded.Topic, b.items+count, b.bytes+encoded.Bytes
	}
	return nil
}

func (b *batch[T]) encode(e *pipeline.Event) (Encoded[T], error) {
	if e.Defect != nil {
		return Encoded[T]{}, e.Defect
	}
	return b.lease.encode(e)
}

// flush writes the batch and empties it. A destination does not say which item it rejected, so after a rejection
// each event is written again alone, which repeats those that the destination did take.
func (b *batch[T]) flush(ctx context.Context) error {
	events := b.events
	b.events, b.items, b.bytes = nil, 0, 0
	return bisect.Search[encodedEvent[T]]{
		Try: func(events []encodedEvent[T]) (rejection, err error) {
			err = b.send(ctx, events)
			if bad := decoding.AsBadEvent(err); bad != nil {
				return bad.Err, nil
			}
			return nil, err
		},
		Reject: func(e encodedEvent[T], rejection error) error {
			return b.parkOrFail(ctx, e.event, decoding.BadEvent(e.event, rejection))
		},
	}.OneByOne(events)
}

// send writes the events' items, and then removes the parked entries that the events supersede.
func (b *batch[T]) send(ctx context.Context, events []encodedEvent[T]) error {
	var items []T
	var superseding []*pipeline.Event
	for _, e := range events {
		items = append(items, e.items...)
		if parking.Supersedes(e.event) {
			superseding = append(superseding, e.event)
		}
	}
	if len(items) > 0 {
		if err := b.lease.checkHeld(ctx); err != nil {
			return err
		}
		if err := b.lease.sink.write(ctx, b.lease.bid.Stream, b.topic, items); err != nil {
			return err
		}
	}
	heartbeat.From(ctx).Beat()
	return b.ledger.Supersede(ctx, superseding)
}

// parkOrFail parks the event if err makes it a bad event and parking is allowed. Otherwise it returns err.
func (b *batch[T]) parkOrFail(ctx context.Context, e *pipeline.Event, err error) error {
	bad := decoding.AsBadEvent(err)
	if bad == nil || !b.park || !parking.CanPark(e) {
		return err
	}
	return b.ledger.Park(ctx, b.lease.sink.target(e.Match), e, bad)
}
