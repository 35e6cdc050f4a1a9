package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
)

// BeginWalk implements pipeline.Walker.
func (a *attempt) BeginWalk(ctx context.Context, walk pipeline.Walk) error {
	return a.do(ctx, func(c *call) error {
		t, err := a.sink.target(walk.Target)
		if err != nil {
			return err
		}
		return t.beginWalk(ctx, c, walk)
	})
}

// Met implements pipeline.Walker.
func (a *attempt) Met(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.do(ctx, func(c *call) error {
		if err := c.openComparison(ctx, walk); err != nil {
			return err
		}
		return c.comparison.Met(ctx, events)
	})
}

// Sweep implements pipeline.Walker.
func (a *attempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	err = a.do(ctx, func(c *call) error {
		err := c.openComparison(ctx, walk)
		if err == nil {
			done, err = c.comparison.Sweep(ctx)
		}
		return err
	})
	return done && err == nil, err
}

func (c *call) openComparison(ctx context.Context, walk pipeline.Walk) error {
	t, err := c.sink.target(walk.Target)
	if err == nil {
		c.comparison, err = t.openWalk(ctx, c, walk)
	}
	return err
}

// compareChunk applies a chunk of a walk that compares. In such a chunk, a defective event is the second document with
// the same _id. size is the number of documents in the chunk.
func (c *call) compareChunk(ctx context.Context, walk pipeline.Walk, deliveries, defective []delivery, size int) error {
	if err := c.openComparison(ctx, walk); err != nil {
		return err
	}
	c.write.Comparing, c.write.Park = true, c.write.Park && walk.Mode == pipeline.WalkRepair
	var duplicates []*pipeline.Event
	var entries []ledger.Entry
	for _, d := range defective {
		duplicates, entries = append(duplicates, d.event), append(entries, d.toPark(parking.Reason(d.event.Defect)))
	}
	err := c.comparison.Record(ctx, ledger.Duplicate, duplicates...)
	if err == nil && c.write.Park {
		err = c.ledger.Park(ctx, false, entries...)
	}
	if err == nil {
		err = c.deliver(ctx, deliveries)
	}
	if err != nil {
		return err
	}
	return c.comparison.CountChecked(ctx, size)
}
