// Package wire is how the Postgres sink talks to the server: statements and their parameters, sessions that send many
// statements in one round trip, and the classes of errors. It knows nothing about the ledger or about mirrors.
package wire

import (
	"cmp"
	"context"
	"errors"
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
	// MaxRows is how many rows of the user's tables one statement may write or compare. Zero means any number.
	MaxRows int

	pg *pgconn.PgConn
	// pending holds the commands that go with the next statement.
	pending    []string
	savepoints int
	// undo holds the functions that OnRollback was given inside the open savepoints.
	undo []func()
	sent pipelinedBatch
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
	if slices.ContainsFunc(statements, Statement.isStreamed) {
		return s.streamEach(ctx, statements)
	}
	var batch pgconn.Batch
	for _, st := range statements {
		values, oids, formats := st.encode()
		batch.ExecParams(st.SQL, values, oids, formats, st.resultFormats)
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
	if err := s.Wait(); err != nil {
		return nil, err
	}
	s.savepoints++
	defer func() { s.savepoints-- }()
	name := "tidemark_" + strconv.Itoa(s.savepoints)
	s.RunWithNext("savepoint " + name)
	outer := len(s.undo)
	rejection = s.Finish(write())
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
	s.RunWithNext("release " + name)
	return rejection, nil
}

const (
	// StatementBytes is how many bytes of rows go into one upsert. Postgres parses all of a statement's rows before it
	// stores any. It is a quarter faster if they fit into its processor's cache, and it can start on one statement while
	// the next is encoded.
	StatementBytes = 256 << 10
	// maxUnflushed is how many small statements share one write to the socket.
	maxUnflushed = 256
)

// pipelinedBatch holds the statements that were sent and whose results have not been read. The server runs them while
// the next ones are encoded, and they all share one round trip.
type pipelinedBatch struct {
	conn *pgconn.Pipeline
	// wrappers has, for each statement, the function that adds context to its error.
	wrappers  []func(error) error
	failure   error
	unflushed unflushed
}

// unflushed describes the statements that the driver has not yet written to the socket.
type unflushed struct {
	count, bytes int
	// parsed and oids describe the last one. Postgres keeps the unnamed statement, and its plan, until the next is parsed.
	parsed string
	oids   []uint32
}

// Send sends the pending commands and the statements, and does not wait for their results. If one fails, the server
// skips the rest, and the session's next call that waits returns the error as wrap has wrapped it. Unless flush is set,
// small statements stay in a buffer until it is full or the session waits.
func (s *Session) Send(ctx context.Context, flush bool, wrap func(error) error, statements ...Statement) error {
	if len(statements) == 0 || s.sent.failure != nil {
		return s.sent.failure
	}
	if slices.ContainsFunc(statements, Statement.isStreamed) {
		return s.sendStreamed(ctx, wrap, statements)
	}
	if s.sent.conn == nil {
		s.sent.conn = s.pg.StartPipeline(ctx)
	}
	u := &s.sent.unflushed
	for _, st := range s.afterPending(statements) {
		values, oids, formats := st.encode()
		if st.SQL == u.parsed && slices.Equal(oids, u.oids) {
			s.sent.conn.SendQueryPrepared("", values, formats, nil)
		} else {
			s.sent.conn.SendQueryParams(st.SQL, values, oids, formats, nil)
		}
		u.count, u.parsed, u.oids = u.count+1, st.SQL, oids
		for _, value := range values {
			u.bytes += len(value)
		}
		s.sent.wrappers = append(s.sent.wrappers, wrap)
	}
	if !flush && u.count < maxUnflushed && u.bytes < StatementBytes {
		return nil
	}
	*u = unflushed{}
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	if err := s.sent.conn.Flush(); err != nil {
		s.sent = pipelinedBatch{failure: wrap(err)}
	}
	return s.sent.failure
}

// Wait reads the results of everything that Send has sent, and returns the first failure.
func (s *Session) Wait() error {
	p := s.sent
	if p.conn == nil {
		return p.failure
	}
	s.sent = pipelinedBatch{}
	defer s.Heartbeat.RequestSent().RequestAnswered()
	err := p.conn.Sync()
	wrap := p.wrappers[0]
	for i := 0; err == nil && i < len(p.wrappers); i++ {
		wrap, err = p.wrappers[i], p.skipResult()
		s.Heartbeat.Beat()
	}
	s.sent.failure = wrap(explainLostSavepoint(cmp.Or(err, p.conn.Close())))
	return s.sent.failure
}

// Finish ends a write that returned err: it waits for what the write has sent, and makes the session ready for the next
// write. If a sent statement has failed, Finish returns that failure instead of err. The failure is the cause, and err
// may describe the unrelated call that came across it.
func (s *Session) Finish(err error) error {
	err = cmp.Or(s.Wait(), err)
	s.sent = pipelinedBatch{}
	return err
}

func (p pipelinedBatch) skipResult() error {
	reply, err := p.conn.GetResults()
	if err != nil {
		return err
	}
	rows, ok := reply.(*pgconn.ResultReader)
	if !ok {
		return errors.New("a statement got no reply")
	}
	_, err = rows.Close()
	return err
}
