package write

import (
	"cmp"
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// minCopyRows is the number of rows from which COPY's speed makes up for its savepoint and its round trips.
	minCopyRows = 100
	// minUnguardedCopyRows applies instead if the COPY needs neither. It then also saves the time to plan an upsert.
	minUnguardedCopyRows = 4

	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00" // signature, flags, no extension
	copyTrailer = "\xff\xff"
)

// tryCopy writes new documents with COPY, which takes Postgres about half as long as an upsert, but fails if a row
// exists. If it returns false, it has written nothing. A COPY is one statement, so it is not used while those are limited.
// Under Call.InsertsAreNew, an existing row is an error, which may not show until the session next waits.
func (w *Writer) tryCopy(ctx context.Context, events []*pipeline.Event) (copied bool, err error) {
	mayExist := func(e *pipeline.Event) bool {
		_, partly := w.Repairs[e]
		return partly || (e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy)
	}
	unguarded, minRows := w.call.InsertsAreNew && !w.queued, minCopyRows
	if unguarded {
		minRows = minUnguardedCopyRows
	}
	if len(events) < minRows || !w.Layout.Copyable || w.session.MaxRows > 0 || slices.ContainsFunc(events, mayExist) {
		return false, nil
	}
	if unguarded {
		return true, w.inBuffers(ctx, events, w.copyBuffer)
	}
	rejection, err := w.session.Try(wire.IsUniqueViolation, func() error { return w.inBuffers(ctx, events, w.copyBuffer) })
	return rejection == nil, err
}

// copyBuffer sends the parents' rows while it encodes them, until the children's rows fill the buffer. Then it sends those.
func (w *Writer) copyBuffer(ctx context.Context, buf *Buffer, events []*pipeline.Event) ([]*pipeline.Event, error) {
	buf.waiting = w.session.Heartbeat
	var rejection error
	err := w.copyRows(ctx, 0, func(write func([]byte) error) {
		for done := false; !done; {
			rejection = w.encode(buf, events[0])
			events = events[1:]
			done = rejection != nil || len(events) == 0 || buf.Full()
			if parent := &buf.Rows[0]; done || len(parent.Data) >= wire.FlushBytes {
				if err := write(parent.Data); err != nil {
					return
				}
				*parent = mapper.Rows{Data: parent.Data[:0]}
			}
		}
	})
	if err != nil || rejection != nil {
		return nil, cmp.Or(err, rejection)
	}
	statements := append(w.marks(buf), w.childDeletes(buf)...) // a child may still have rows of an earlier parent with the same id
	if buf.gone.Len() > 0 {
		statements = append(statements, wire.SQL(w.Layout.Tables[0].Delete, buf.gone.Param()))
	}
	err = w.session.Send(ctx, false, w.mirror.WriteError, statements...)
	for i, rows := range buf.Rows {
		if err == nil && i > 0 && rows.Count > 0 {
			err = w.copyRows(ctx, i, func(write func([]byte) error) { _ = write(rows.Data) })
		}
	}
	return events, err
}

// copyRows sends a COPY of the rows that produce writes. It returns any error of write.
func (w *Writer) copyRows(ctx context.Context, relation int, produce func(write func([]byte) error)) error {
	return w.session.SendCopy(ctx, w.mirror.WriteError, w.Layout.Tables[relation].Copy, func(write func([]byte) error) {
		_ = write([]byte(copyHeader))
		produce(write)
		_ = write([]byte(copyTrailer))
	})
}
