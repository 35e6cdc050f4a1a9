package wire

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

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
