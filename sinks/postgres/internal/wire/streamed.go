package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// The driver builds each message in memory, so a parameter is copied at least twice on its way to the socket. For the
// rows of a very large document that is too much. This file sends such a statement without the driver's help, and writes
// its parameters straight from where the rows are.

const (
	// MaxCopiedBytes is the size above which a statement's data should be streamed.
	MaxCopiedBytes    = 2 * MaxParamBytes
	streamBufferBytes = 64 << 10
)

// streamedValue is a parameter's value that is produced while it is sent.
type streamedValue struct {
	size  int
	write func(*bufio.Writer)
}

// StreamedArray returns a parameter that is an array of count elements. Each time that its statement is sent, write must
// write them as fields, with size bytes in all. The parameters of a statement are written in order. A statement with such
// a parameter must run inside a transaction.
func StreamedArray(arrayOID, elementOID uint32, count, size int, write func(*bufio.Writer)) Param {
	header := NewArray(arrayOID, elementOID, 0)
	header.count = count
	return Param{oid: arrayOID, streamed: &streamedValue{size: ArrayHeaderBytes + size, write: func(w *bufio.Writer) {
		_, _ = w.Write(header.Param().value) // the writer keeps its first error for Flush
		write(w)
	}}}
}

// Byteas returns a parameter of the type bytea[], which is streamed if it is large.
func Byteas(values [][]byte) Param {
	size := 0
	for _, value := range values {
		size += LengthBytes + len(value)
	}
	if size <= MaxCopiedBytes {
		return arrayOf(NewByteaArray(), values, (*Array).AddBytes)
	}
	return StreamedArray(pgtype.ByteaArrayOID, pgtype.ByteaOID, len(values), size, func(w *bufio.Writer) {
		for _, value := range values {
			writeLength(w, len(value))
			_, _ = w.Write(value)
		}
	})
}

func (st Statement) isStreamed() bool {
	return slices.ContainsFunc(st.Params, func(p Param) bool { return p.streamed != nil })
}

// sendStreamed is Send for statements of which some are streamed. It waits for their results.
func (s *Session) sendStreamed(ctx context.Context, wrap func(error) error, statements []Statement) error {
	if err := s.Wait(); err != nil {
		return err
	}
	if err := s.Exec(ctx, statements...); err != nil {
		s.sent.failure, s.sent.failedDepth = wrap(err), s.savepoints
	}
	return s.sent.failure
}

// streamEach is RoundTrip for statements of which some are streamed. Each has a round trip of its own, because nothing
// reads the server's replies while a statement is written.
func (s *Session) streamEach(ctx context.Context, statements []Statement) (failedAt int, err error) {
	results := make([]Result, len(statements))
	for i, st := range statements {
		results[i], err = s.stream(ctx, st)
		if err != nil {
			return i, err
		}
		s.Heartbeat.Beat()
	}
	for i, st := range statements {
		st.deliver(results[i])
	}
	return 0, nil
}

func (s *Session) stream(ctx context.Context, st Statement) (rows Result, rejection error) {
	socket := s.pg.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	err := st.writeTo(bufio.NewWriterSize(socket, streamBufferBytes))
	for err == nil {
		var message pgproto3.BackendMessage
		message, err = s.pg.ReceiveMessage(ctx)
		switch message := message.(type) {
		case *pgproto3.DataRow:
			row := make(Row, len(message.Values))
			for i, value := range message.Values {
				row[i] = bytes.Clone(value)
			}
			rows = append(rows, row)
		case *pgproto3.ErrorResponse:
			rejection = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return rows, rejection
		}
	}
	// The connection is in the middle of a message or of a reply, so it cannot be used again.
	_ = socket.Close()
	_ = s.pg.Close(ctx)
	return nil, cmp.Or(ctx.Err(), err)
}

// writeTo writes the messages Parse, Bind, Execute and Sync of the extended query protocol.
func (st Statement) writeTo(w *bufio.Writer) error {
	_, oids, formats := st.encode()
	parse, err := (&pgproto3.Parse{Query: st.SQL, ParameterOIDs: oids}).Encode(nil)
	if err != nil {
		return err
	}
	// Bind has the names of the portal and the statement, which are empty, then the parameters' formats, the parameters,
	// and the results' formats.
	head := binary.BigEndian.AppendUint16(appendFormats([]byte{0, 0}, formats), uint16(len(st.Params)))
	tail := appendFormats(nil, st.resultFormats)
	size := LengthBytes + len(head) + len(tail)
	for _, p := range st.Params {
		size += LengthBytes + len(p.value)
		if p.streamed != nil {
			size += p.streamed.size
		}
	}
	_, _ = w.Write(append(parse, 'B')) // the writer keeps its first error for Flush
	writeLength(w, size)
	_, _ = w.Write(head)
	for _, p := range st.Params {
		switch {
		case p.streamed != nil:
			writeLength(w, p.streamed.size)
			p.streamed.write(w)
		case p.value == nil:
			writeLength(w, -1)
		default:
			writeLength(w, len(p.value))
			_, _ = w.Write(p.value)
		}
	}
	tail, _ = (&pgproto3.Execute{}).Encode(tail) // only a message that is too long cannot be encoded
	tail, _ = (&pgproto3.Sync{}).Encode(tail)
	_, _ = w.Write(tail)
	return w.Flush()
}

func appendFormats(dst []byte, formats []int16) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(formats)))
	for _, format := range formats {
		dst = binary.BigEndian.AppendUint16(dst, uint16(format))
	}
	return dst
}

func writeLength(w *bufio.Writer, length int) {
	_, _ = w.Write(binary.BigEndian.AppendUint32(w.AvailableBuffer(), uint32(length)))
}
