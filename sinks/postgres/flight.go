package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// flight holds the statements that were sent and whose outcome has not been read. The server runs them
// while the next are made, and all of them share one round trip.
type flight struct {
	pipeline *pgconn.Pipeline
	blames   []func(error) error // for each statement
	failure  error
}

// send sends what is due and then the statements, and does not wait. If one fails, the server skips all
// after it, and the session's next call that waits returns what blame makes of the error.
func (s *session) send(ctx context.Context, blame func(error) error, statements ...statement) error {
	if len(statements) == 0 || s.flight.failure != nil {
		return s.flight.failure
	}
	if s.flight.pipeline == nil {
		s.flight.pipeline = s.wire.StartPipeline(ctx)
	}
	var parsed string // Postgres keeps the unnamed statement, and its plan, until the next is parsed
	var parsedOIDs []uint32
	for _, st := range s.withDue(statements) {
		values, oids, formats := st.wireParams()
		if st.sql == parsed && slices.Equal(oids, parsedOIDs) {
			s.flight.pipeline.SendQueryPrepared("", values, formats, nil)
		} else {
			s.flight.pipeline.SendQueryParams(st.sql, values, oids, formats, nil)
		}
		parsed, parsedOIDs = st.sql, oids
		s.flight.blames = append(s.flight.blames, blame)
	}
	s.pulse.Beat()
	defer s.pulse.RequestSent().RequestAnswered()
	if err := s.flight.pipeline.Flush(); err != nil {
		s.flight = flight{failure: blame(err)}
	}
	return s.flight.failure
}

// collect waits for all that was sent, and returns the first failure.
func (s *session) collect() error {
	p := s.flight
	if p.pipeline == nil {
		return p.failure
	}
	s.flight = flight{}
	defer s.pulse.RequestSent().RequestAnswered()
	err := p.pipeline.Sync()
	blame := p.blames[0]
	for i := 0; err == nil && i < len(p.blames); i++ {
		blame, err = p.blames[i], p.skipResult()
		s.pulse.Beat()
	}
	s.flight.failure = blame(unlessLeft(cmp.Or(err, p.pipeline.Close())))
	return s.flight.failure
}

// whole runs write, and waits for all that it has sent. A failure of that is the cause of whatever
// write met later, and is returned as it is, not as the call that came upon it would explain it.
func (s *session) whole(write func() error) error {
	err := write()
	err = cmp.Or(s.collect(), err)
	s.flight = flight{}
	return err
}

func (p flight) skipResult() error {
	result, err := p.pipeline.GetResults()
	if err != nil {
		return err
	}
	rows, ok := result.(*pgconn.ResultReader)
	if !ok {
		return errors.New("a statement got no reply")
	}
	_, err = rows.Close()
	return err
}
