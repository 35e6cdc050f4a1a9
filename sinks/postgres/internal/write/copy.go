package write

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// minCopyRows is the number of rows from which COPY's speed makes up for its savepoint and its round trips.
	minCopyRows = 100

	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00" // signature, flags, no extension
	copyTrailer = "\xff\xff"
)

// tryCopy writes new documents with COPY, which takes Postgres about half as long as an upsert, but fails if a row
// exists. If it returns false, it has written nothing. A COPY is one statement, so it is not used while those are limited.
func (w *Writer) tryCopy(ctx context.Context, events []*pipeline.Event) (copied bool, err error) {
	mayExist := func(e *pipeline.Event) bool {
		_, partly := w.Repairs[e]
		return partly || (e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy)
	}
	if len(events) < minCopyRows || !w.Layout.Copyable || w.session.MaxRows > 0 || slices.ContainsFunc(events, mayExist) {
		return false, nil
	}
	rejection, err := w.session.Try(wire.IsUniqueViolation, func() error { return w.inBuffers(ctx, events, w.copyBuffer) })
	return rejection == nil, err
}

// copyBuffer streams the parents' rows while it encodes them. The children's rows wait in the buffer.
func (w *Writer) copyBuffer(ctx context.Context, buf *Buffer, events []*pipeline.Event) ([]*pipeline.Event, error) {
	buf.waiting = w.session.Heartbeat
	stream := &rowStream{writer: w, buf: buf, events: events}
	err := w.copyRows(ctx, 0, stream)
	stream.stop()
	if err != nil || stream.rejection != nil {
		return nil, cmp.Or(err, stream.rejection)
	}
	statements := append(w.marks(buf), w.childDeletes(buf)...) // a child may still have rows of an earlier parent with the same id
	if buf.gone.Len() > 0 {
		statements = append(statements, wire.SQL(w.Layout.Tables[0].Delete, buf.gone.Param()))
	}
	err = w.mirror.WriteError(w.session.Exec(ctx, statements...))
	for i, rows := range buf.Rows {
		if err == nil && i > 0 && rows.Count > 0 {
			err = w.copyRows(ctx, i, bytes.NewReader(rows.Data))
		}
	}
	return stream.events, err
}

func (w *Writer) copyRows(ctx context.Context, relation int, rows io.Reader) error {
	data := io.MultiReader(strings.NewReader(copyHeader), rows, strings.NewReader(copyTrailer))
	return w.mirror.WriteError(w.session.CopyFrom(ctx, w.Layout.Tables[relation].Copy, data))
}

// rowStream encodes events as the driver reads their parents' rows, until the children's rows fill the buffer.
type rowStream struct {
	writer    *Writer
	buf       *Buffer
	events    []*pipeline.Event
	rejection error
	unread    []byte
	// The driver reads in a goroutine, and does not wait for that goroutine if the connection breaks.
	reading sync.Mutex
	stopped bool
}

func (s *rowStream) Read(into []byte) (n int, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	parent := &s.buf.Rows[0]
	for n < len(into) {
		if len(s.unread) == 0 {
			*parent = mapper.Rows{Data: parent.Data[:0]}
			if s.stopped || s.rejection != nil || len(s.events) == 0 || s.buf.Full() {
				return n, io.EOF
			}
			s.rejection = s.writer.encode(s.buf, s.events[0])
			s.events, s.unread = s.events[1:], parent.Data
		}
		copied := copy(into[n:], s.unread)
		n, s.unread = n+copied, s.unread[copied:]
	}
	s.writer.session.Heartbeat.Beat()
	return n, nil
}

func (s *rowStream) stop() {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.stopped, s.unread = true, nil
}
