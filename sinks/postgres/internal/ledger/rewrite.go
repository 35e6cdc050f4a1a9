package ledger

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const replaceLanes = `
with surplus as (delete from tidemark.lanes where stream = $1 and lane >= cardinality($3::text[]))
insert into tidemark.lanes (stream, lane, epoch, state)
select $1, n - 1, $2, state::json from unnest($3::text[]) with ordinality lanes (state, n)
on conflict (stream, lane) do update set state = excluded.state`

var errLedgerMoved = errors.New("the stream has moved since its ledger was read")

// Rewrite replaces all the lanes and records the gap, if there is one. It fails unless the stored lanes are the same as from.
func (l *Lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	states := make([]string, len(to))
	for i, lane := range to {
		state, err := json.Marshal(lane)
		if err != nil {
			return err
		}
		states[i] = string(state)
	}
	rewrite := func(tx pgx.Tx) error {
		// This commit must survive a crash. If a span's commit is lost, the span is read again. But if the stream's
		// starting position is lost, a later one is chosen, and the changes in between are skipped.
		_, err := tx.Exec(ctx, `select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'`, wire.Unprepared)
		if err != nil {
			return err
		}
		stored, err := l.lockAll(ctx, tx)
		if err != nil {
			return err
		}
		if !stored.Same(from) {
			return errLedgerMoved
		}
		_, err = tx.Exec(ctx, replaceLanes, wire.Unprepared, l.bid.Stream, int64(l.epoch), states)
		if err != nil || gap == nil {
			return err
		}
		record, err := json.Marshal(gap)
		if err == nil {
			_, err = tx.Exec(ctx, `insert into tidemark.gaps (stream, gap) values ($1, $2::json)`, wire.Unprepared, l.bid.Stream, string(record))
		}
		return err
	}
	return wire.Use(ctx, l.pool, func(s *wire.Session) error {
		return pgx.BeginTxFunc(ctx, s.Conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, rewrite)
	})
}

// lockAll locks every lane, as an attempt locks one, and returns them.
func (l *Lease) lockAll(ctx context.Context, tx pgx.Tx) (checkpoint.Ledger, error) {
	var ledger checkpoint.Ledger
	for lane := 0; lane == 0 || (len(ledger) > 0 && lane < ledger[0].Of); lane++ {
		var epoch, state []byte
		err := tx.QueryRow(ctx, lockLane, wire.Unprepared, l.bid.Stream, lane, l.tag()).Scan(&epoch, &state, nil, nil)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil, l.whyNotLocked(ctx, tx.Conn(), lane)
		}
		if err != nil {
			return nil, err
		}
		row, err := parseRow(epoch, state)
		if err == nil {
			err = l.epoch.Admit(row.Epoch)
		}
		if err != nil {
			return nil, err
		}
		if state != nil {
			ledger = append(ledger, row.Lane)
		}
	}
	return ledger, nil
}
