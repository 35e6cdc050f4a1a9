package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

// Tx is the transaction in which a span's checkpoint will commit. Its methods are those of pgx.Tx,
// and it fits the interface that sqlc generates. It has no Commit or Rollback: return nil or an
// error. It is not for concurrent use, and panics if it is used after the span's projectors return.
type Tx struct{ scope *scope }

type scope struct {
	conn  *pgx.Conn
	pulse *heartbeat.Counter
	ended atomic.Bool
}

// send guards the connection, which goes on to hold other transactions, and records a request on it.
func (tx Tx) send() *heartbeat.Counter {
	if tx.scope == nil || tx.scope.ended.Load() {
		panic("postgres.Tx was used outside the projector that it was passed to")
	}
	return tx.scope.pulse.RequestSent()
}

// Exec runs a statement.
func (tx Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	defer tx.send().RequestAnswered()
	return tx.scope.conn.Exec(ctx, sql, args...)
}

// Query runs a query. Close its rows before the next statement.
func (tx Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	defer tx.send().RequestAnswered()
	return tx.scope.conn.Query(ctx, sql, args...)
}

// QueryRow runs a query for one row.
func (tx Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	defer tx.send().RequestAnswered()
	return tx.scope.conn.QueryRow(ctx, sql, args...)
}

// SendBatch sends many statements in one round trip. Close its results before the next statement.
func (tx Tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	defer tx.send().RequestAnswered()
	return tx.scope.conn.SendBatch(ctx, batch)
}

// CopyFrom inserts rows with COPY.
func (tx Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	defer tx.send().RequestAnswered()
	return tx.scope.conn.CopyFrom(ctx, table, columns, rows)
}
