package postgres

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

// Some methods of Tx return before the server has sent its whole reply. The types in this file count each later wait as a
// request. That is how a projector that waits on a silent connection is told from one that is busy with its own work.

type countedRows struct {
	pgx.Rows
	counter *heartbeat.Counter
}

func (r countedRows) Next() bool {
	defer r.counter.RequestSent().RequestAnswered()
	return r.Rows.Next()
}

func (r countedRows) Close() {
	defer r.counter.RequestSent().RequestAnswered()
	r.Rows.Close()
}

type countedRow struct {
	pgx.Row
	counter *heartbeat.Counter
}

func (r countedRow) Scan(dest ...any) error {
	defer r.counter.RequestSent().RequestAnswered()
	return r.Row.Scan(dest...)
}

type countedBatch struct {
	pgx.BatchResults
	counter *heartbeat.Counter
}

func (b countedBatch) Exec() (pgconn.CommandTag, error) {
	defer b.counter.RequestSent().RequestAnswered()
	return b.BatchResults.Exec()
}

func (b countedBatch) Query() (pgx.Rows, error) {
	defer b.counter.RequestSent().RequestAnswered()
	rows, err := b.BatchResults.Query()
	return countedRows{rows, b.counter}, err
}

func (b countedBatch) QueryRow() pgx.Row {
	defer b.counter.RequestSent().RequestAnswered()
	return countedRow{b.BatchResults.QueryRow(), b.counter}
}

func (b countedBatch) Close() error {
	defer b.counter.RequestSent().RequestAnswered()
	return b.BatchResults.Close()
}

// countedSource counts each row of a COPY, during which the server waits for a projector that may be slow.
type countedSource struct {
	pgx.CopyFromSource
	counter *heartbeat.Counter
}

func (s countedSource) Next() bool {
	defer s.counter.RequestSent().RequestAnswered()
	return s.CopyFromSource.Next()
}
