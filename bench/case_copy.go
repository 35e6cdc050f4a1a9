package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// copyFactor makes a copy last seconds, so that the process's start is a small part of it.
const copyFactor = 4

var copyCase = benchCase{
	name: "copy", rounds: speedRounds, measure: measureCopy,
	about: func(events int) string {
		return fmt.Sprintf("the initial copy of %d documents of about 470 bytes, beside a bare COPY of ready-made rows", copyFactor*events)
	},
}

var copyGoal = atLeast(1)

func measureCopy(ctx context.Context, r *round) ([]figure, error) {
	count := copyFactor * r.events
	if err := r.beginCopy(ctx, count, 0); err != nil {
		return nil, err
	}
	if err := r.exec(ctx, createBaseline); err != nil {
		return nil, err
	}
	rows, err := readyMadeCopy(count)
	if err != nil {
		return nil, err
	}
	var used usage
	var baseline time.Duration
	if err := r.inTurn(func() (err error) {
		used, err = r.timeCopy(ctx, count)
		return err
	}, func() (err error) {
		baseline, err = r.timeBareCopy(ctx, rows)
		return err
	}); err != nil {
		return nil, err
	}
	return speedFigures(count, used, "bare COPY", baseline, copyGoal), r.check(ctx, mirrorTable, baselineTable)
}

// beginCopy inserts orders, and makes the mirror table of a stream that has yet to start.
func (r *round) beginCopy(ctx context.Context, count, noteBytes int) error {
	if err := r.insertOrders(ctx, count, noteBytes); err != nil {
		return err
	}
	if err := r.configure("copy", mirrorSink); err != nil {
		return err
	}
	_, err := r.Tidemark(ctx, "migrate")
	return err
}

// copy is timeCopy for a run that must leave the mirror table equal to the collection.
func (r *round) copy(ctx context.Context, count int) (usage, error) {
	used, err := r.timeCopy(ctx, count)
	if err != nil {
		return usage{}, err
	}
	return used, r.check(ctx, mirrorTable)
}

// timeCopy measures a stream's first run, which must copy exactly so many documents.
func (r *round) timeCopy(ctx context.Context, count int) (usage, error) {
	used, err := r.apply(ctx, 0)
	if err != nil {
		return usage{}, err
	}
	status, err := r.Status(ctx)
	if err != nil {
		return usage{}, err
	}
	if status.Copied != int64(count) {
		return usage{}, fmt.Errorf("tidemark copied %d documents of %d", status.Copied, count)
	}
	return used, nil
}

// readyMadeCopy returns the orders' rows in COPY's binary format.
func readyMadeCopy(count int) ([]byte, error) {
	const header, fields, jsonbVersion, trailer = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00", 2, 1, 0xffff
	out := []byte(header)
	for n := range count {
		row, err := readyMadeRow(n, 0)
		if err != nil {
			return nil, err
		}
		out = binary.BigEndian.AppendUint16(out, fields)
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(row.ID))), row.ID...)
		out = append(append(binary.BigEndian.AppendUint32(out, uint32(1+len(row.Doc))), jsonbVersion), row.Doc...)
	}
	return binary.BigEndian.AppendUint16(out, trailer), nil
}

// timeBareCopy sends all the rows in one statement, on a connection that is open already.
func (r *round) timeBareCopy(ctx context.Context, rows []byte) (time.Duration, error) {
	conn, err := pgx.ConnectConfig(ctx, r.Postgres.Config().ConnConfig)
	if err != nil {
		return 0, fmt.Errorf("connect the baseline: %w", err)
	}
	defer conn.Close(ctx) //nolint:errcheck // all its work is committed and checked
	if err := r.settle(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	_, err = conn.PgConn().CopyFrom(ctx, bytes.NewReader(rows), "copy "+baselineTable+" (id, doc) from stdin (format binary)")
	took := time.Since(began)
	if err != nil {
		return 0, fmt.Errorf("run the baseline: %w", err)
	}
	return took, nil
}
