package watermill

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// These bound one call of Publish, and so memory, and what a deposed holder can still send. A larger
// message goes alone, or last.
const (
	maxBatch      = 100
	maxBatchBytes = 1 << 20
)

// attempt publishes inside an attempt of the ledger, whose Commit it leaves as it is. Its methods return
// only once all is published, so no commit can come before a message.
type attempt struct {
	pipeline.Attempt
	lot   parking.Lot
	lease *lease
}

var _ pipeline.Unparker = (*attempt)(nil)

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.publish(ctx, events, a.lease.bid.Park)
}

func (a *attempt) Retry(ctx context.Context, entries []pipeline.Parked) error {
	events := make([]pipeline.Event, len(entries))
	for i, entry := range entries {
		events[i] = format.Retried(entry)
	}
	return a.publish(ctx, events, true)
}

func (a *attempt) Drop(ctx context.Context, numbers []int64) error { return a.lot.Drop(ctx, numbers) }

func (a *attempt) publish(ctx context.Context, events []pipeline.Event, park bool) error {
	b := &batch{attempt: a, park: park}
	for i := range events {
		if err := b.add(ctx, &events[i]); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// batch gathers consecutive events whose letters have one topic.
type batch struct {
	*attempt
	park    bool
	events  []*pipeline.Event
	letters []letter
	bytes   int
}

func (b *batch) add(ctx context.Context, e *pipeline.Event) error {
	var letters []letter
	var refusal error
	if e.Defect != nil {
		refusal = e.Defect
	} else {
		letters, refusal = b.lease.encode(e)
	}
	elsewhere := len(letters) > 0 && len(b.letters) > 0 && letters[0].topic != b.letters[0].topic
	if refusal != nil || elsewhere || len(b.letters)+len(letters) > maxBatch || b.bytes >= maxBatchBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	if refusal != nil {
		return b.refuse(ctx, e, refusal)
	}
	b.events, b.letters = append(b.events, e), append(b.letters, letters...)
	for _, l := range letters {
		b.bytes += len(l.message.Payload)
	}
	return nil
}

func (b *batch) flush(ctx context.Context) error {
	events, letters := b.events, b.letters
	b.events, b.letters, b.bytes = nil, nil, 0
	err := b.send(ctx, events, letters)
	if decoding.AsBadEvent(err) == nil {
		return err
	}
	if len(events) == 1 {
		return b.blame(ctx, events[0], err)
	}
	// A publisher does not say which message it refused, so those before that one are repeated.
	for _, e := range events {
		own := slices.DeleteFunc(slices.Clone(letters), func(l letter) bool { return l.event != e })
		if err := b.blame(ctx, e, b.send(ctx, []*pipeline.Event{e}, own)); err != nil {
			return err
		}
	}
	return nil
}

// send publishes the letters, and unparks each document of which they say all that a retry would.
func (b *batch) send(ctx context.Context, events []*pipeline.Event, letters []letter) error {
	if len(letters) > 0 {
		if err := b.lease.stillHeld(ctx); err != nil {
			return err
		}
		if err := b.lease.sink.courier.deliver(ctx, b.lease.bid.Stream, letters); err != nil {
			return err
		}
	}
	heartbeat.From(ctx).Beat()
	return b.lot.Clear(ctx, slices.DeleteFunc(slices.Clone(events), func(e *pipeline.Event) bool {
		return e.After() == nil && e.Op != pipeline.OpDelete
	}))
}

// blame deals with the result of sending one event alone.
func (b *batch) blame(ctx context.Context, e *pipeline.Event, err error) error {
	if bad := decoding.AsBadEvent(err); bad != nil {
		return b.refuse(ctx, e, decoding.BadEvent(e, bad.Err))
	}
	return err
}

// refuse parks a bad event, or returns its fault. A drop or a rename has no document by which it could be retried.
func (b *batch) refuse(ctx context.Context, e *pipeline.Event, refusal error) error {
	bad := decoding.AsBadEvent(refusal)
	if bad == nil || !b.park || !e.Op.OnDocument() {
		return refusal
	}
	return b.lot.Keep(ctx, b.lease.sink.config.target(e.Match), e, bad.Err)
}
