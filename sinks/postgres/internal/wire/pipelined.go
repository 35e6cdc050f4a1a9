package wire

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// This file sends statements without waiting for their results. The server runs them while the next ones are encoded, and
// they share one round trip with the statements of the call that next waits.
//
// The driver's own pipeline cannot contain a COPY. So the messages are put into the driver's write buffer directly, and a
// pipeline with no statements flushes that buffer. It reads replies while a write blocks, which prevents a deadlock.

const (
	// StatementBytes is how many bytes of rows go into one upsert. Postgres parses all of a statement's rows before it
	// stores any. It is a quarter faster if they fit into its processor's cache, and it can start on one statement while
	// the next is encoded.
	StatementBytes = 256 << 10
	// FlushBytes is how many bytes of statements and rows share one write to the socket.
	FlushBytes = 64 << 10
	// messageBytes is about what a statement takes besides its SQL and its parameters.
	messageBytes = 64
)

// pipelined holds the statements that were sent and whose results have not been read.
type pipelined struct {
	// ctx is the context of the last call that has sent something.
	ctx context.Context
	// lock keeps the connection busy, so that nothing else uses it and the pool does not lend it again. It is nil if
	// nothing has been sent.
	lock *pgconn.Pipeline
	// wrappers has, for each statement, the function that adds context to its error.
	wrappers []func(error) error
	// failure is the first error, and failedDepth is how many of the open savepoints the failed statement came after.
	failure     error
	failedDepth int
	// savepoints has, for each savepoint that Try has opened since the last wait, the number of statements before it.
	savepoints []int
	unflushed  int
	// parsed and oids describe the last statement. Postgres keeps the unnamed statement, and its plan, until the next is parsed.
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
	p, frontend := &s.sent, s.pg.Frontend()
	if p.lock == nil {
		if !s.Usable() {
			s.fail(wrap(errUnusable))
			return p.failure
		}
		p.lock = s.pg.StartPipeline(context.Background())
	}
	p.ctx = ctx
	for _, st := range s.afterPending(statements) {
		values, oids, formats := st.encode()
		if st.SQL != p.parsed || !slices.Equal(oids, p.oids) {
			frontend.SendParse(&pgproto3.Parse{Query: st.SQL, ParameterOIDs: oids})
			p.parsed, p.oids, p.unflushed = st.SQL, oids, p.unflushed+len(st.SQL)
		}
		frontend.SendBind(&pgproto3.Bind{ParameterFormatCodes: formats, Parameters: values})
		frontend.SendDescribe(&pgproto3.Describe{ObjectType: 'P'})
		frontend.SendExecute(&pgproto3.Execute{})
		p.wrappers, p.unflushed = append(p.wrappers, wrap), p.unflushed+messageBytes
		for _, value := range values {
			p.unflushed += len(value)
		}
	}
	if flush || p.unflushed >= FlushBytes {
		s.flush(ctx)
	}
	return p.failure
}

// SendCopy is Send for a COPY FROM STDIN command. It calls produce, which must pass all the data to write, and must not use
// the session otherwise. write returns an error only if the connection has failed.
func (s *Session) SendCopy(ctx context.Context, wrap func(error) error, command string, produce func(write func([]byte) error)) error {
	if err := s.Send(ctx, false, wrap, SQL(command)); err != nil {
		return err
	}
	p := &s.sent
	produce(func(data []byte) error {
		for ; len(data) > 0 && p.failure == nil; data = data[min(len(data), FlushBytes):] {
			part := data[:min(len(data), FlushBytes)]
			s.pg.Frontend().Send(&pgproto3.CopyData{Data: part})
			p.unflushed += len(part)
			if p.unflushed >= FlushBytes {
				s.flush(ctx)
			}
		}
		return p.failure
	})
	if p.failure == nil {
		s.pg.Frontend().Send(&pgproto3.CopyDone{})
	}
	return p.failure
}

// flush writes the buffer to the socket. After a failure the connection is closed.
func (s *Session) flush(ctx context.Context) {
	p := &s.sent
	s.Heartbeat.Beat()
	defer s.Heartbeat.RequestSent().RequestAnswered()
	_ = p.lock.Close() // it has no statements, so this only unlocks the connection
	flusher := s.pg.StartPipeline(ctx)
	if err := flusher.Flush(); err != nil {
		s.abandon()
		s.fail(p.wrappers[len(p.wrappers)-1](err))
		return
	}
	_ = flusher.Close()
	p.lock, p.unflushed = s.pg.StartPipeline(context.Background()), 0
}

// fail records a failure that is not due to any one statement.
func (s *Session) fail(err error) { s.sent = pipelined{failure: err} }

// abandon closes a connection that has replies which nobody will read. The driver does that itself unless a call's context
// has ended before the call.
func (s *Session) abandon() {
	if !s.pg.IsClosed() {
		_ = s.pg.Conn().Close()
		_ = s.pg.Close(context.Background()) // it cannot block, now that the socket is closed
	}
}

// exchange runs the statements after those that were sent, and reads all the results. It calls caughtUp, if that is not
// nil, once the earlier statements have succeeded. failedAt is the index of the statement that failed, and is negative if
// that was an earlier one.
func (s *Session) exchange(ctx context.Context, statements []Statement, caughtUp func()) (failedAt int, err error) {
	if s.sent.lock != nil {
		if caughtUp != nil {
			s.pg.Frontend().Send(&pgproto3.Flush{}) // otherwise the server keeps all its replies until the end
		}
		s.flush(ctx)
	}
	earlier := s.sent
	if earlier.failure != nil {
		return -1, earlier.failure
	}
	s.sent = pipelined{}
	if earlier.lock != nil {
		_ = earlier.lock.Close()
	} else if caughtUp != nil {
		caughtUp()
	}
	var batch pgconn.Batch
	for _, st := range statements {
		values, oids, formats := st.encode()
		batch.ExecParams(st.SQL, values, oids, formats, st.resultFormats)
	}
	replies, results := s.pg.ExecBatch(ctx, &batch), make([]Result, len(statements))
	at := -len(earlier.wrappers)
	for ; replies.NextResult(); at++ {
		result := replies.ResultReader().Read()
		if result.Err != nil {
			break
		}
		if at >= 0 {
			results[at] = result.Rows
			continue
		}
		s.Heartbeat.Beat()
		if at == -1 && caughtUp != nil {
			caughtUp()
		}
	}
	err = replies.Close()
	if err == nil {
		for i, st := range statements {
			st.deliver(results[i])
		}
		return 0, nil
	}
	if earlier.lock != nil && Code(err) == "" {
		s.abandon()
	}
	if at >= 0 {
		return at, err
	}
	index := len(earlier.wrappers) + at
	s.sent.failure, s.sent.failedDepth = earlier.wrappers[index](explainLostSavepoint(err)), s.savepoints
	for _, before := range earlier.savepoints {
		if before > index {
			s.sent.failedDepth--
		}
	}
	return -1, s.sent.failure
}

// Wait reads the results of everything that Send has sent, and returns the first failure.
func (s *Session) Wait() error {
	if s.sent.lock == nil {
		return s.sent.failure
	}
	defer s.Heartbeat.RequestSent().RequestAnswered()
	_, err := s.exchange(s.sent.ctx, nil, nil)
	return err
}

// Finish ends a write that returned err: it waits for what the write has sent, and makes the session ready for the next
// write. If a sent statement has failed, Finish returns that failure instead of err. The failure is the cause, and err
// may describe the unrelated call that came across it.
func (s *Session) Finish(err error) error {
	if failure := s.Wait(); failure != nil {
		err = failure
	}
	s.sent = pipelined{}
	return err
}
