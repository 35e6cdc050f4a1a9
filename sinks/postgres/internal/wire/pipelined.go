package wire

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// pipelinedBatch holds the statements that were sent and whose results have not been read. The server runs them while
// the next ones are encoded, and they all share one round trip.
type pipelinedBatch struct {
	conn *pgconn.Pipeline
	// wrappers has, for each statement, the function that adds context to its error.
	wrappers []func(error) error
	failure  error
}

// Send sends the pending commands and the statements, and does not wait for their results. If one fails, the server
// skips the rest, and the session's next call that waits returns the error as wrap has wrapped it.
func (s *Session) Send(ctx context.Context, wrap func(error) error, statements ...Statement) error {
	if len(statements) == 0 || s.sent.failure != nil {
		return s.sent.failure
	}
	if s.sent.conn == nil {
		s.sent.conn = s.pg.StartPipeline(ctx)
	}
	var parsed string // Postgres keeps the unnamed statement, and its plan, until the next is parsed
	var parsedOIDs []uint32
	for _, st := range s.afterPending(statements) {
		values, oids, formats := st.encode()
		if st.SQL == parsed && slices.Equal(oids, parsedOIDs) {
			s.sent.conn.SendQueryPrepared("", values, formats, nil)
		} else {
			s.sent.conn.SendQueryParams(st.SQL, values, oids, formats, nil)
		}
		parsed, parsedOIDs = st.SQL, oids
		s.sent.wrappers = append(s.sent.wrappers, wrap)
	}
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
