package postgres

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
)

const (
	// minCopyRows is where COPY's speed pays for its savepoint and its round trips.
	minCopyRows = 100

	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00" // signature, flags, no extension
	copyTrailer = "\xff\xff"
)

// copies reports whether to try COPY, which takes Postgres about half as long as an upsert but fails if
// a row is in the way.
func (w *writer) copies(events []*pipeline.Event) bool {
	return len(events) >= minCopyRows && w.layout.copyable && !slices.ContainsFunc(events, func(e *pipeline.Event) bool {
		_, partly := w.mends[e]
		return partly || (e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy)
	})
}

// copyPiece streams the parents' rows while it encodes them. The children's wait in the piece.
func (w *writer) copyPiece(ctx context.Context, p *piece, events []*pipeline.Event) ([]*pipeline.Event, error) {
	stream := &rowStream{writer: w, piece: p, events: events}
	err := w.copyRows(ctx, 0, stream)
	stream.stop()
	if err != nil || stream.refusal != nil {
		return nil, cmp.Or(err, stream.refusal)
	}
	statements := w.clearChildren(p) // rows may have outlived an earlier parent
	if p.gone.length > 0 {
		statements = append(statements, sql(w.layout.tables[0].remove, p.gone.param()))
	}
	err = w.m.failed(w.exec(ctx, statements...))
	for i, rows := range p.rows {
		if err == nil && i > 0 && rows.Count > 0 {
			err = w.copyRows(ctx, i, bytes.NewReader(rows.Data))
		}
	}
	return stream.events, err
}

func (w *writer) copyRows(ctx context.Context, relation int, rows io.Reader) error {
	data := io.MultiReader(strings.NewReader(copyHeader), rows, strings.NewReader(copyTrailer))
	return w.m.failed(w.copyFrom(ctx, w.layout.tables[relation].copy, data))
}

// rowStream encodes events as their parents' rows are read, until the children's fill the piece.
type rowStream struct {
	writer  *writer
	piece   *piece
	events  []*pipeline.Event
	refusal error
	unread  []byte
	// The driver reads in a goroutine, which it does not wait for if the connection breaks.
	reading sync.Mutex
	stopped bool
}

func (s *rowStream) Read(buffer []byte) (n int, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	parent := &s.piece.rows[0]
	for n < len(buffer) {
		if len(s.unread) == 0 {
			*parent = (mapper.Rows{Data: parent.Data[:0]})
			if s.stopped || s.refusal != nil || len(s.events) == 0 || s.piece.full() {
				return n, io.EOF
			}
			s.refusal = s.writer.encode(s.piece, s.events[0])
			s.events, s.unread = s.events[1:], parent.Data
		}
		copied := copy(buffer[n:], s.unread)
		n, s.unread = n+copied, s.unread[copied:]
	}
	s.writer.pulse.Beat()
	return n, nil
}

func (s *rowStream) stop() {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.stopped = true
}
