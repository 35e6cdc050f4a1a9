// Package wire is how the Postgres sink talks to the server: statements and their parameters, sessions that send many
// statements in one round trip, and the classes of errors. It knows nothing about the ledger or about mirrors.
package wire

import (
	"context"
	"io"
	"slices"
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

// Connect returns a session on a connection from the pool. The caller must release its Conn. Its error is a fault, with
// a remedy if one is known.
func Connect(ctx context.Context, pool *pgxpool.Pool) (*Session, error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, connectFault(err)
	}
	return NewSession(ctx, conn), nil
}

// Use runs f on a connection from the pool, and passes its error through WithRemedy.
func Use(ctx context.Context, pool *pgxpool.Pool, f func(*Session) error) error {
	s, err := Connect(ctx, pool)
	if err != nil {
		return err
	}
	defer s.Conn.Release()
	return WithRemedy(f(s))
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

// Exec waits for what was sent, and then runs the pending commands and the statements, if there are any, in one round
// trip. Outside a transaction they run as one transaction.
func (s *Session) Exec(ctx context.Context, statements ...Statement) error {
	if err := s.Wait(); err != nil || len(s.pending)+len(statements) == 0 {
		return err
	}
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	_, err := s.RoundTrip(ctx, s.afterPending(statements)...)
	return explainLostSavepoint(err)
}

// RoundTrip runs only the given statements, and does not count as progress. After a failure it returns the index of the
// statement that failed.
func (s *Session) RoundTrip(ctx context.Context, statements ...Statement) (failedAt int, err error) {
	var batch pgconn.Batch
	for _, st := range statements {
		values, oids, formats := st.encode()
		batch.ExecParams(st.SQL, values, oids, formats, nil)
	}
	results, err := s.pg.ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return len(slices.DeleteFunc(results, func(r *pgconn.Result) bool { return r.Err != nil })), err
	}
	for i, st := range statements {
		if st.read != nil {
			st.read(results[i].Rows)
		}
	}
	return 0, nil
}

// Query runs one statement and returns its rows.
func (s *Session) Query(ctx context.Context, query string, params ...Param) (rows Result, err error) {
	err = s.Exec(ctx, SQL(query, params...).Into(&rows))
	return rows, err
}

// QueryByIndex runs a query for one page of a table, and forces it to use an index. With stale statistics, the planner
// could otherwise read and sort all the remaining rows for every page.
func (s *Session) QueryByIndex(ctx context.Context, query Statement) (rows Result, err error) {
	const set = `select set_config('enable_sort', $1, true), set_config('enable_seqscan', $1, true), set_config('enable_bitmapscan', $1, true)`
	err = s.Exec(ctx, SQL(set, Text("off")), query.Into(&rows), SQL(set, Param{oid: pgtype.TextOID})) // NULL resets
	return rows, err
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
