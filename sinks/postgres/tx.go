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
type Tx struct{ scope *txScope }

// txScope ends with the call on the attempt, so that a Tx that a projector has kept stops working.
type txScope struct {
	conn      *pgx.Conn
	heartbeat *heartbeat.Counter
	ended     atomic.Bool
}

// startRequest records a request. It panics once the scope has ended, because the connection goes on to serve other transactions.
func (tx Tx) startRequest() *heartbeat.Counter {
	if tx.scope == nil || tx.scope.ended.Load() {
		panic("postgres.Tx was used outside the projector that it was passed to")
	}
	return tx.scope.heartbeat.RequestSent()
}

// Exec runs a statement.
func (tx Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.Exec(ctx, sql, args...)
}

// Query runs a query. Close its rows before the next statement.
func (tx Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.Query(ctx, sql, args...)
}

// QueryRow runs a query for one row.
func (tx Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.QueryRow(ctx, sql, args...)
}

// SendBatch sends many statements in one round trip. Close its results before the next statement.
func (tx Tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.SendBatch(ctx, batch)
}

// CopyFrom inserts rows with COPY.
func (tx Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.CopyFrom(ctx, table, columns, rows)
}
