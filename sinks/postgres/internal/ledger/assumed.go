package ledger

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// checkLane locks the lane if it is free and exactly as given, and if the stream has no parked event. Otherwise it divides by
// zero, and Postgres skips everything that has been sent after it, including the commit.
const checkLane = `
select 1 / count(*) from (
    select set_config('application_name', $5, true) from tidemark.lanes
    where stream = $1 and lane = $2 and epoch = $3 and state::text = $4 and not exists (select from tidemark.parked where stream = $1)
    for update skip locked) locked`

// MayAssume reports whether BeginAssuming is likely to succeed for a lane that is as the caller has last committed it.
func (l *Lease) MayAssume() bool { return !l.anyParked.Load() }

// BeginAssuming is Begin without a round trip. Postgres locks the lane before it runs the transaction's first statement. If it
// cannot, or if the lane is not this row, the session's next wait returns pipeline.ErrAssumptionFailed.
func (l *Lease) BeginAssuming(ctx context.Context, lane int, row dedup.Row) (*Tx, error) {
	state, reference, err := l.encodeLane(row.Lane)
	if err != nil {
		return nil, err
	}
	tx, err := l.newTx(ctx, lane)
	if err != nil {
		return nil, err
	}
	check := wire.SQL(checkLane, wire.Text(tx.Stream), tx.lane, wire.Bigint(int64(row.Epoch)), wire.Text(string(state)), wire.Text(l.tag()))
	if err := tx.Session.Send(ctx, false, assumptionError, wire.SQL(beginTransaction), check); err != nil {
		tx.end(ctx, err)
		return nil, err
	}
	tx.found, tx.foundPlan = row.Lane, reference
	tx.watchdog = l.watch(ctx, tx.conn, wire.SQL(noteLaneHolder, wire.Text(tx.Stream), tx.lane))
	return tx, nil
}

// assumptionError takes any refusal by the server for a failed assumption, since Begin then finds and explains its cause.
func assumptionError(err error) error {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" {
		return pipeline.ErrAssumptionFailed
	}
	return err
}
