package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	batchRows = 1000
	// The baseline's table is made from tidemark's own, so that the two cannot differ.
	createBaseline = "create table " + baselineTable + " (like " + mirrorTable + " including all)"
	upsertBaseline = "insert into " + baselineTable + ` (id, doc) select * from unnest($1::text[], $2::jsonb[])
		on conflict (id) do update set doc = excluded.doc`
)

// batch is the parameters of one upsert, in Postgres's binary format.
type batch [][]byte

func encodeBatch(types *pgtype.Map, rows []rig.Row) (batch, error) {
	ids, docs := make([]string, len(rows)), make([][]byte, len(rows))
	for i, row := range rows {
		ids[i], docs[i] = row.ID, row.Doc
	}
	idArray, idErr := types.Encode(pgtype.TextArrayOID, pgx.BinaryFormatCode, ids, nil)
	docArray, docErr := types.Encode(pgtype.JSONBArrayOID, pgx.BinaryFormatCode, docs, nil)
	return batch{idArray, docArray}, errors.Join(idErr, docErr)
}

// upsert commits a batch to the baseline's table, in one round trip.
type upsert func(batch) error

// besideUpserts measures tidemark on a backlog of so many changes, and the baseline's work. Each must leave
// its table equal to the collection.
func (r *round) besideUpserts(ctx context.Context, changes int, work func(upsert) error) (used usage, baseline time.Duration, err error) {
	if err := r.inTurn(func() (err error) {
		used, err = r.apply(ctx, changes)
		return err
	}, func() (err error) {
		baseline, err = r.timeBaseline(ctx, work)
		return err
	}); err != nil {
		return usage{}, 0, err
	}
	return used, baseline, r.check(ctx, mirrorTable, baselineTable)
}

// timeBaseline times work. Unlike tidemark, it is given an open connection and a prepared statement, and
// stores no position.
func (r *round) timeBaseline(ctx context.Context, work func(upsert) error) (time.Duration, error) {
	conn, err := pgx.ConnectConfig(ctx, r.Postgres.Config().ConnConfig)
	if err != nil {
		return 0, fmt.Errorf("connect the baseline: %w", err)
	}
	defer conn.Close(ctx) //nolint:errcheck // all its work is committed and checked
	statement, err := conn.PgConn().Prepare(ctx, "upsert", upsertBaseline, nil)
	if err != nil {
		return 0, fmt.Errorf("prepare the baseline: %w", err)
	}
	if err := r.settle(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	err = work(func(b batch) error {
		_, err := conn.PgConn().ExecPrepared(ctx, statement.Name, b, []int16{pgx.BinaryFormatCode}, nil).Close()
		return err
	})
	took := time.Since(began)
	if err != nil {
		return 0, fmt.Errorf("run the baseline: %w", err)
	}
	return took, nil
}
