package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file lets a mirror's changes wait for other rows beyond the end of their attempt. The package write stores and
// applies them.

var _ pipeline.Settler = (*attempt)(nil)

func (a *attempt) RemoveExtra(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	a.queue.MayWait = true
	err = a.do(ctx, func(c *call) error {
		err := c.openComparison(ctx, walk)
		if err == nil {
			err = c.checkKeysAtOnce(ctx)
		}
		if err == nil {
			done, err = c.comparison.RemoveExtra(ctx)
		}
		return err
	})
	return done && err == nil, err
}

func (a *attempt) Settle(ctx context.Context, final int64) (waiting pipeline.Waiting, err error) {
	err = a.do(ctx, func(c *call) error {
		err := c.ledger.LockWaiting(ctx)
		if err == nil {
			waiting, err = c.write.Settle(ctx, final, func() error {
				c.session.RunWithNext(wire.LiftTimeout)
				return c.checkKeysAtOnce(ctx)
			})
		}
		return err
	})
	return waiting, err
}

func (a *attempt) DropWaiting(ctx context.Context, number int64) error {
	return a.do(ctx, func(c *call) error {
		if err := c.ledger.LockWaiting(ctx); err != nil {
			return err
		}
		return c.write.DropWaiting(ctx, number)
	})
}

// checkKeysAtOnce makes the mirrors' deferrable keys immediate, so that a rejection shows which change must wait.
func (c *call) checkKeysAtOnce(ctx context.Context) error {
	command, err := c.immediateKeys(ctx)
	if command != "" {
		c.session.RunWithNext(command)
	}
	return err
}

// prepareWaiting comes before the deliveries are applied. If they may wait, so may earlier changes to their documents,
// and it removes those, except that a soft delete keeps the write before it. A walk that compares removes none: it skips
// the documents that have changed since it began, and a repair has dropped all earlier changes.
func (c *call) prepareWaiting(ctx context.Context, deliveries []delivery) error {
	if len(deliveries) == 0 || (!deliveries[0].event.MayWait && deliveries[0].entry == 0) {
		return nil
	}
	first := deliveries[0].event
	c.write.Queue.MayWait = first.MayWait
	ids, softDeletes := map[string][]string{}, map[string]map[string]*pipeline.Event{}
	for _, d := range deliveries {
		m := c.sink.tables.ByTarget(d.route.name)
		if m == nil || c.comparison != nil || !parking.Supersedes(d.event) {
			continue
		}
		switch id, hasID := m.RowID(d.event); {
		case !hasID:
		case !m.IsSoftDelete(d.event):
			ids[m.Target] = append(ids[m.Target], id)
		case softDeletes[m.Target] == nil:
			softDeletes[m.Target] = map[string]*pipeline.Event{id: d.event}
		case softDeletes[m.Target][id] == nil: // a row keeps the time of its first mark
			softDeletes[m.Target][id] = d.event
		}
	}
	masking, err := c.ledger.SupersedeWaiting(ctx, ids)
	if err != nil {
		return err
	}
	c.noteUnmasked(deliveries, masking)
	for target, deletes := range softDeletes {
		if err := c.ledger.MarkWaiting(ctx, target, deletes); err != nil {
			return err
		}
	}
	if first.MayWait && first.Walk != nil && c.sink.tables.ByTarget(first.Walk.Target) != nil {
		return c.checkKeysAtOnce(ctx) // a chunk may well refer to rows of a later one
	}
	return nil
}
