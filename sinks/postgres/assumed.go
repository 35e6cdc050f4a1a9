package postgres

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// This file applies a span in one round trip. The attempt assumes that its lane is as the stream has left it, and that Postgres
// accepts every row. So it sends the claim, the rows, the lane and the commit without waiting for any reply. If an assumption
// is wrong, a statement fails and Postgres skips the rest. The stream then applies the span in an attempt that assumes nothing.

// upsertInsertsFor is how long attempts allow for existing rows after an insert has met one.
const upsertInsertsFor = time.Minute

var _ interface {
	pipeline.ClaimAssumer
	pipeline.AheadEncoder
} = (*lease)(nil)

// BeginAssuming implements pipeline.ClaimAssumer. It declines if a Go projector might be called, since that must not see events
// which another attempt has applied. It also declines if the writes depend on parked or waiting changes.
func (l *lease) BeginAssuming(ctx context.Context, lane int, row dedup.Row, events []pipeline.Event) (pipeline.Attempt, error) {
	if !l.MayAssume() || (len(events) > 0 && l.sink.tables.HasProjectors) {
		return nil, nil
	}
	for i := range events {
		if events[i].MayWait {
			return nil, nil
		}
	}
	tx, err := l.Lease.BeginAssuming(ctx, lane, row)
	if err != nil {
		return nil, err
	}
	a := l.newAttempt(tx, lane, row)
	a.assumed, a.park = true, false
	return a, nil
}

// deliverAssuming sends the deliveries and the upkeep of the views, and looks for no bad event. Only a table whose changes are
// written in order, or whose values need a check, waits for replies.
func (c *call) deliverAssuming(ctx context.Context, deliveries []delivery) error {
	conflict := c.attempt.lease.insertConflict.Load()
	c.write.InsertsAreNew = conflict == nil || time.Since(*conflict) > upsertInsertsFor
	if err := c.apply(ctx, deliveries, true); err != nil {
		return err
	}
	if c.session.MaxRows > 0 { // the limit on a statement's rows grows by how long the call takes
		return c.checkViews(ctx)
	}
	c.attempt.unfinished = c
	if !c.attempt.keepsViews {
		return nil
	}
	c.attempt.tx.ExpectLongStatements()
	return c.sink.views.KeepOrReject(ctx, c.session)
}

// noteInsertConflict makes the next attempts allow for existing rows, if the error says that an insert has met one.
func (c *call) noteInsertConflict(err error) {
	if c.write.InsertsAreNew && wire.IsUniqueViolation(err) {
		c.attempt.lease.insertConflict.Store(new(time.Now()))
	}
}

// isWrongAssumption reports whether an error only shows that one of the attempt's assumptions was wrong.
func (c *call) isWrongAssumption(err error) bool {
	return errors.Is(err, pipeline.ErrAssumptionFailed) || (c.session.Usable() && wire.IsBadEvent(err))
}

// explainUnfinished returns the error of a commit at which a statement that was sent before it turns out to have failed.
func (a *attempt) explainUnfinished(ctx context.Context, failure error) error {
	if a.unfinished != nil {
		return a.unfinished.fault(ctx, failure)
	}
	return cmp.Or(a.tx.Silenced(), failure)
}

// EncodeAhead implements pipeline.AheadEncoder, for the mirrors that keep only each document's latest state.
func (l *lease) EncodeAhead(ctx context.Context, lane int, events []pipeline.Event) {
	ahead := new(write.Ahead)
	defer l.ahead[lane].Store(ahead)
	defer ahead.Finish()
	for i := 0; i < len(events) && ctx.Err() == nil; i++ {
		for _, r := range l.sink.routesOf(&events[i]) {
			t, isMirror := r.target.(*mirrorTarget)
			if !isMirror || t.mirror.KeepsPast() || events[i].Defect != nil {
				continue
			}
			if hasRoom := ahead.Add(t.mirror, &events[i]); !hasRoom {
				return
			}
		}
	}
}
