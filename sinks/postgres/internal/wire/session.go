// Package wire is how the Postgres sink talks to the server: statements and their parameters, sessions that send many
// statements in one round trip, and the classes of errors. It knows nothing about the ledger or about mirrors.
package wire

import (
	"context"
	"io"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

// Unprepared makes pgx send a statement in one round trip and keep nothing in the server's session. The sink's own
// statements therefore work through a pooler, whatever mode the pool has.
const Unprepared = pgx.QueryExecModeExec

// Acquire takes a connection from the pool. Its error is a fault, with a remedy if one is known.
func Acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, connectFault(err)
	}
	return conn, nil
}

// Session sends the sink's own statements, many in a round trip, and keeps nothing in the server's session.
type Session struct {
	Conn      *pgxpool.Conn
	Heartbeat *heartbeat.Counter

	pg *pgconn.PgConn
	// pending holds the commands that go with the next statement.
	pending    []string
	savepoints int
	sent       pipelinedBatch
}

// NewSession returns a session that reports its progress to the context's heartbeat.
func NewSession(ctx context.Context, conn *pgxpool.Conn) *Session {
	return &Session{Conn: conn, Heartbeat: heartbeat.From(ctx), pg: conn.Conn().PgConn()}
}

// Connect returns a session on a connection from the pool. The caller must release its Conn.
func Connect(ctx context.Context, pool *pgxpool.Pool) (*Session, error) {
	conn, err := Acquire(ctx, pool)
	if err != nil {
		return nil, err
	}
	return NewSession(ctx, conn), nil
}

// Usable reports whether the connection is open and has no unread results.
func (s *Session) Usable() bool { return !s.pg.IsClosed() && !s.pg.IsBusy() }

// InTransaction reports whether a transaction is open, even one that has failed.
func (s *Session) InTransaction() bool { return s.pg.TxStatus() != 'I' }

// Aborted reports whether a statement of the open transaction has failed.
func (s *Session) Aborted() bool { return s.pg.TxStatus() == 'E' }

// RunWithNext holds a command back until the next statement is sent, so that it costs no round trip.
func (s *Session) RunWithNext(command string) { s.pending = append(s.pending, command) }

// afterPending returns the pending commands followed by the statements, and clears the pending ones.
func (s *Session) afterPending(statements []Statement) []Statement {
	all := make([]Statement, 0, len(s.pending)+len(statements))
	for _, command := range s.pending {
		all = append(all, SQL(command))
	}
	s.pending = nil
	return append(all, statements...)
}

// Run sends the pending commands and the statements in one round trip, and returns a result for each statement.
// Outside a transaction they run as one transaction.
func (s *Session) Run(ctx context.Context, statements ...Statement) ([]Result, error) {
	if err := s.Wait(); err != nil {
		return nil, err
	}
	all := s.afterPending(statements)
	if len(all) == 0 {
		return nil, nil
	}
	var batch pgconn.Batch
	for _, st := range all {
		st.AddTo(&batch)
	}
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	replies, err := s.pg.ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return nil, explainLostSavepoint(err)
	}
	results := make([]Result, len(statements))
	for i := range results {
		results[i] = replies[len(all)-len(statements)+i].Rows
	}
	return results, nil
}

// Exec is Run without the results. With no statements, it sends what is pending and waits for what was sent.
func (s *Session) Exec(ctx context.Context, statements ...Statement) error {
	_, err := s.Run(ctx, statements...)
	return err
}

// Query is Run for one statement.
func (s *Session) Query(ctx context.Context, query string, params ...Param) (Result, error) {
	results, err := s.Run(ctx, SQL(query, params...))
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// QueryByIndex runs a query for one page of a table, and forces it to use an index. With stale statistics, the planner
// could otherwise read and sort all the remaining rows for every page.
func (s *Session) QueryByIndex(ctx context.Context, query string, params ...Param) (Result, error) {
	const set = `select set_config('enable_sort', $1, true), set_config('enable_seqscan', $1, true), set_config('enable_bitmapscan', $1, true)`
	results, err := s.Run(ctx, SQL(set, Text("off")), SQL(query, params...), SQL(set, Param{oid: pgtype.TextOID})) // NULL resets
	if err != nil {
		return nil, err
	}
	return results[1], nil
}

// CopyFrom runs a COPY FROM STDIN command.
func (s *Session) CopyFrom(ctx context.Context, command string, data io.Reader) error {
	if err := s.Wait(); err != nil {
		return err
	}
	commands := strings.Join(append(s.pending, command), ";")
	s.pending = nil
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	_, err := s.pg.CopyFrom(ctx, data, commands)
	return explainLostSavepoint(err)
}

// explainLostSavepoint replaces the error about a missing savepoint with its cause.
func explainLostSavepoint(err error) error {
	if Code(err) == codeNoSavepoint {
		return ErrTransactionEnded
	}
	return err
}

// Try runs write in a savepoint. If write fails with an error for which rejects returns true, Try rolls back to the
// savepoint and returns that error as the rejection. Any other error is returned as err.
func (s *Session) Try(rejects func(error) bool, write func() error) (rejection, err error) {
	if err := s.Wait(); err != nil {
		return nil, err
	}
	s.savepoints++
	defer func() { s.savepoints-- }()
	name := "tidemark_" + strconv.Itoa(s.savepoints)
	s.RunWithNext("savepoint " + name)
	rejection = s.Finish(write())
	if rejection != nil {
		if !s.Usable() || !rejects(rejection) {
			return nil, rejection
		}
		s.RunWithNext("rollback to " + name)
	}
	s.RunWithNext("release " + name)
	return rejection, nil
}
