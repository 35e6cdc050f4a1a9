package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

// param is a value in binary form or, without an OID, as text of whatever type its place has.
type param struct {
	oid   uint32
	value []byte
}

func text(s string) param    { return param{pgtype.TextOID, []byte(s)} }
func bytea(b []byte) param   { return param{pgtype.ByteaOID, b} }
func untyped(b []byte) param { return param{value: b} }
func boolean(b bool) param   { return untyped(strconv.AppendBool(nil, b)) }
func bigint(n int64) param {
	return param{pgtype.Int8OID, binary.BigEndian.AppendUint64(nil, uint64(n))}
}

type statement struct {
	sql    string
	params []param
}

func sql(query string, params ...param) statement { return statement{query, params} }

func (st statement) wireParams() (values [][]byte, oids []uint32, formats []int16) {
	values, oids, formats = make([][]byte, len(st.params)), make([]uint32, len(st.params)), make([]int16, len(st.params))
	for i, p := range st.params {
		values[i], oids[i] = p.value, p.oid
		if p.oid != 0 {
			formats[i] = pgx.BinaryFormatCode
		}
	}
	return values, oids, formats
}

// result holds a statement's rows, as text.
type result [][][]byte

func isTrue(value []byte) bool { return string(value) == "t" }

// integer reads what Postgres has written of an integer, which cannot fail.
func integer(value []byte) int64 {
	n, _ := strconv.ParseInt(string(value), 10, 64)
	return n
}

// session sends our own statements, many to a round trip, and leaves nothing in the server's session.
type session struct {
	wire  *pgconn.PgConn
	pulse *heartbeat.Counter
	// due are commands that go with the next statement, so that a savepoint costs no round trip.
	due    []string
	depth  int
	flight flight
}

func newSession(ctx context.Context, conn *pgx.Conn) *session {
	return &session{wire: conn.PgConn(), pulse: heartbeat.From(ctx)}
}

// withDue takes the commands that are due, and returns them before the statements.
func (s *session) withDue(statements []statement) []statement {
	all := make([]statement, 0, len(s.due)+len(statements))
	for _, command := range s.due {
		all = append(all, sql(command))
	}
	s.due = nil
	return append(all, statements...)
}

// run sends what is due and then the statements. Outside a transaction they make one.
func (s *session) run(ctx context.Context, statements ...statement) ([]result, error) {
	if err := s.collect(); err != nil {
		return nil, err
	}
	all := s.withDue(statements)
	if len(all) == 0 {
		return nil, nil
	}
	var batch pgconn.Batch
	for _, st := range all {
		values, oids, formats := st.wireParams()
		batch.ExecParams(st.sql, values, oids, formats, nil)
	}
	s.pulse.Beat()
	defer s.pulse.RequestSent().RequestAnswered()
	replies, err := s.wire.ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return nil, unlessLeft(err)
	}
	results := make([]result, len(statements))
	for i := range results {
		results[i] = replies[len(all)-len(statements)+i].Rows
	}
	return results, nil
}

func (s *session) exec(ctx context.Context, statements ...statement) error {
	_, err := s.run(ctx, statements...)
	return err
}

func (s *session) query(ctx context.Context, query string, params ...param) (result, error) {
	results, err := s.run(ctx, statement{query, params})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// byIndex runs a query of one page. With stale statistics the planner could choose to read and sort all
// that remains, for every page.
func (s *session) byIndex(ctx context.Context, query string, params ...param) (result, error) {
	const set = `select set_config('enable_sort', $1, true), set_config('enable_seqscan', $1, true), set_config('enable_bitmapscan', $1, true)`
	results, err := s.run(ctx, sql(set, text("off")), statement{query, params}, sql(set, param{oid: pgtype.TextOID})) // NULL resets
	if err != nil {
		return nil, err
	}
	return results[1], nil
}

func (s *session) copyFrom(ctx context.Context, command string, data io.Reader) error {
	if err := s.collect(); err != nil {
		return err
	}
	commands := strings.Join(append(s.due, command), ";")
	s.due = nil
	s.pulse.Beat()
	defer s.pulse.RequestSent().RequestAnswered()
	_, err := s.wire.CopyFrom(ctx, data, commands)
	return unlessLeft(err)
}

// unlessLeft knows a savepoint that has gone for what it means.
func unlessLeft(err error) error {
	if code, _ := sqlState(err); code == codeNoSavepoint {
		return errLeftTransaction
	}
	return err
}

// try runs write in a savepoint. If refuses accepts its error, it is undone and that is the refusal.
func (s *session) try(refuses func(error) bool, write func() error) (refusal, err error) {
	if err := s.collect(); err != nil {
		return nil, err
	}
	s.depth++
	defer func() { s.depth-- }()
	name := "tidemark_" + strconv.Itoa(s.depth)
	s.due = append(s.due, "savepoint "+name)
	refusal = s.whole(write)
	if refusal != nil {
		if s.wire.IsClosed() || s.wire.IsBusy() || !refuses(refusal) {
			return nil, refusal
		}
		s.due = append(s.due, "rollback to "+name)
	}
	s.due = append(s.due, "release "+name)
	return refusal, nil
}

// inspect returns a projector's error, or one for the state in which it has left the transaction.
func (s *session) inspect(err error) error {
	switch {
	case s.wire.IsClosed() || s.wire.IsBusy():
		if err == nil {
			return errors.New("a projector returned with rows or batch results still open, or hid a broken connection")
		}
	case s.wire.TxStatus() == 'I':
		return errLeftTransaction
	case s.wire.TxStatus() == 'E' && err == nil:
		return errors.New("a projector returned no error though one of its statements failed")
	}
	return err
}
