// Package wire is how the Postgres sink talks to the server: statements and their parameters, sessions that send many
// statements in one round trip, and the classes of errors. It knows nothing about the ledger or about mirrors.
package wire

import (
	"context"
	"errors"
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

const releaseSavepoint = "release "

var errUnusable = errors.New("the connection is closed, or has results that were not read")

// Session sends the sink's own statements, many in a round trip, and keeps nothing in the server's session.
type Session struct {
	Conn      *pgxpool.Conn
	Heartbeat *heartbeat.Counter
	// MaxRows is how many rows of the user's tables one statement may write or compare. Zero means any number.
	MaxRows int

	pg *pgconn.PgConn
	// pending holds the commands that go with the next statement.
	pending    []string
	savepoints int
	// undo holds the functions that OnRollback was given inside the open savepoints.
	undo []func()
	sent pipelined
}

// NewSession returns a session that reports its progress to the context's heartbeat.
func NewSession(ctx context.Context, conn *pgxpool.Conn) *Session {
	return &Session{Conn: conn, Heartbeat: heartbeat.From(ctx), pg: conn.Conn().PgConn()}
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

// Exec runs the pending commands and the statements, if there are any, and waits for them and for what was sent before. That
// takes one round trip. Outside a transaction they run as one transaction.
func (s *Session) Exec(ctx context.Context, statements ...Statement) error {
	if s.sent.failure != nil || len(s.pending)+len(statements) == 0 {
		return s.Wait()
	}
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	_, err := s.RoundTrip(ctx, s.afterPending(statements)...)
	return explainLostSavepoint(err)
}

// Settle is Exec with no statements, except that it takes no round trip only to release savepoints. Those commands stay pending.
func (s *Session) Settle(ctx context.Context) error {
	if slices.ContainsFunc(s.pending, func(command string) bool { return !strings.HasPrefix(command, releaseSavepoint) }) {
		return s.Exec(ctx)
	}
	return s.Wait()
}

// RoundTrip is Exec without the pending commands, and does not count as progress. After a failure it returns the index of the
// statement that failed, which is negative if that was sent before.
func (s *Session) RoundTrip(ctx context.Context, statements ...Statement) (failedAt int, err error) {
	if !slices.ContainsFunc(statements, Statement.isStreamed) {
		return s.exchange(ctx, statements, nil)
	}
	if err := s.Wait(); err != nil {
		return -1, err
	}
	return s.streamEach(ctx, statements)
}

// Conclude is RoundTrip with the pending commands, for the statements that end a transaction. None may be streamed. It calls
// begin when the server begins them, which is once what was sent before has succeeded.
func (s *Session) Conclude(ctx context.Context, begin func(), statements ...Statement) (failedAt int, err error) {
	pending := len(s.pending)
	failedAt, err = s.exchange(ctx, s.afterPending(statements), begin)
	return failedAt - pending, explainLostSavepoint(err)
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

func explainLostSavepoint(err error) error {
	if Code(err) == codeNoSavepoint {
		return ErrTransactionEnded
	}
	return err
}

// OnRollback has Try call undo if it rolls back to a savepoint that is open now. Later functions are called first.
func (s *Session) OnRollback(undo func()) {
	if s.savepoints > 0 {
		s.undo = append(s.undo, undo)
	}
}

// Try runs write in a savepoint. If write fails with an error for which rejects returns true, Try rolls back to the
// savepoint and returns that error as the rejection. Any other error is returned as err.
func (s *Session) Try(rejects func(error) bool, write func() error) (rejection, err error) {
	if s.sent.failure != nil {
		return nil, s.sent.failure
	}
	s.sent.savepoints = append(s.sent.savepoints, len(s.sent.wrappers))
	s.savepoints++
	defer func() { s.savepoints-- }()
	name := "tidemark_" + strconv.Itoa(s.savepoints)
	s.RunWithNext("savepoint " + name)
	outer := len(s.undo)
	rejection = write()
	if failure := s.Wait(); failure != nil && s.sent.failedDepth < s.savepoints { // the statement came before the savepoint
		s.pending = nil
		return nil, failure
	}
	rejection = s.Finish(rejection)
	if rejection != nil {
		if !s.Usable() || !rejects(rejection) {
			return nil, rejection
		}
		s.RunWithNext("rollback to " + name)
		for len(s.undo) > outer {
			s.undo[len(s.undo)-1]()
			s.undo = s.undo[:len(s.undo)-1]
		}
	}
	s.RunWithNext(releaseSavepoint + name)
	return rejection, nil
}
