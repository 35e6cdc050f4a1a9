package pipeline

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// dispatcher queues a session's spans and its walks' steps in the lanes, in one order.
type dispatcher struct {
	lanes *lanes.Lanes[Event, batchPlan]
	// These three are what the ledger will hold once everything that is queued has been applied. They run ahead of
	// the sink, so after any error they are discarded with the session.
	sent     checkpoint.Checkpoint
	plan     *plan.Plan
	revision *plan.Revision
}

// batchPlan is the tag of a batch. It has the plan under which the batch was queued, and the batch's step, if any.
type batchPlan struct {
	revision *plan.Revision
	step     *step
}

// step makes a batch store a new plan. Only a ledger of one lane takes steps, so that a step commits after everything
// before it and no lane stays under the old plan.
type step struct {
	plan json.RawMessage
	// do, if set, runs in the attempt after the batch's events are projected.
	do func(context.Context, Attempt) error
	// timed, if set, is told how long projecting the events took.
	timed func(time.Duration)
}

func (d *dispatcher) batchOf(after checkpoint.Position, span Span) lanes.Batch[Event, batchPlan] {
	return lanes.Batch[Event, batchPlan]{
		After: after, End: span.Checkpoint, Events: span.Events, Bytes: span.Bytes, Partial: span.Partial, Tag: batchPlan{revision: d.revision},
	}
}

// put queues a span that begins after a position.
func (d *dispatcher) put(ctx context.Context, after checkpoint.Position, span Span) error {
	return d.lanes.Put(ctx, d.batchOf(after, span))
}

// putStep is put for a span that also stores the plan as it is now.
func (d *dispatcher) putStep(ctx context.Context, after checkpoint.Position, span Span, s *step) error {
	s.plan = d.plan.Encode()
	batch := d.batchOf(after, span)
	batch.Tag.step = s
	d.revision = d.plan.NewRevision(d.revision.Number+1, s.plan)
	return d.lanes.PutStep(ctx, batch)
}

// step queues a step with a chunk, which may be empty. The chunk's events get the next positions of the stream.
func (d *dispatcher) step(ctx context.Context, chunk Chunk, s *step) error {
	after := d.sent.Position
	for i := range chunk.Events {
		d.sent.Position = d.sent.Position.Next()
		chunk.Events[i].Position = d.sent.Position
	}
	d.sent.Position = d.sent.Position.Next()
	return d.putStep(ctx, after, Span{Events: chunk.Events, Bytes: chunk.Bytes, Checkpoint: d.sent}, s)
}

// stepAndWait queues a step without events, and returns when that and everything before it has committed.
func (d *dispatcher) stepAndWait(ctx context.Context, do func(context.Context, Attempt) error) error {
	if err := d.step(ctx, Chunk{}, &step{do: do}); err != nil {
		return err
	}
	return d.lanes.Drain(ctx)
}
