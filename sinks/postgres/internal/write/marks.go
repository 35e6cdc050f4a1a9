package write

import (
	"context"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A mirror that keeps the past marks a document as deleted, and leaves its rows as they are. So a mark, unlike a delete, does
// not make the document's earlier changes needless, and it never cascades.

// remove records that the document which was added last must lose its rows, or be marked, because of an event.
func (buf *Buffer) remove(e *pipeline.Event) {
	if buf.mirror.KeepsPast() {
		buf.marked.Add(buf.ID, e.Time.Truncate(time.Millisecond).UnixMicro())
	} else {
		buf.gone.Add(buf.ID)
	}
}

// KeepsChildren reports whether the document that was added last is to be marked, and so keeps the children that it has.
func (buf *Buffer) KeepsChildren() bool { return buf.mirror.KeepsPast() && buf.Added(0) == 0 }

// marks returns the statement that marks the buffer's deleted documents, if there are any. It must come before the writes,
// so that a value of a unique key on the live rows is free before another row takes it.
func (w *Writer) marks(buf *Buffer) []wire.Statement {
	if buf.marked.ids.Len() == 0 {
		return nil
	}
	return []wire.Statement{wire.SQL(w.Layout.Tables[0].Mark, buf.marked.Params()...)}
}

// marksAny reports whether one of the events marks its document. Such events cannot be folded to their last states.
func marksAny(m *table.Mirror, events []*pipeline.Event) bool {
	return m.Mapping.SoftDeletes() && slices.ContainsFunc(events, m.IsSoftDelete)
}

// markLastAdded makes the row that was added last a marked one.
func (buf *Buffer) markLastAdded(at time.Time) {
	row := slices.Clone(buf.AddedRows(0).Data)
	buf.Rows[0].Data = buf.mirror.AppendMarkedRow(buf.Rows[0].Data[:len(buf.from[0].Data)], row, at)
}

// keepLastState comes after a change has been written. If that is a soft delete, a write of the same document that waits
// for other rows has the state that the row must keep. It returns that write as a marked one, and otherwise nil.
func (q *Queue) keepLastState(written *Change) *Change {
	if !written.gone || !written.mirror.Mapping.SoftDeletes() {
		return nil
	}
	waiting := q.waiting[written.document()]
	if waiting == nil || waiting.gone || !dependsOnOthers(waiting.rejection) {
		return nil
	}
	if waiting.marked {
		return waiting
	}
	marked := *waiting // Call.Try may restore the original
	marked.marked, marked.markedAt, marked.earlier = true, written.event.Time, nil
	return &marked
}

// isMarked reports whether a change has the last state of a deleted document. If the rows that it needs never come, it is
// dropped and is no bad event, because the document may have been deleted together with them.
func isMarked(c *Change) bool { return c.marked }

// MarkOrigin marks all the documents of one origin as deleted at the given time.
func (c *Call) MarkOrigin(ctx context.Context, m *table.Mirror, origin string, at time.Time) error {
	w, err := c.Writer(ctx, m)
	if err != nil {
		return err
	}
	for place := []byte(nil); ; {
		page := w.Layout.Tables[0].Page(place, pipeline.NewOriginSet(origin))
		rows, err := w.session.QueryByIndex(ctx, page.Query)
		if err != nil || len(rows) == 0 {
			return wire.InternalFault("find the documents of a dropped collection in "+m.Name().String(), err)
		}
		ids := slices.Compact(rows.Strings())
		for part := range slices.Chunk(ids, w.session.Rows(ledger.PageRows)) {
			if err := w.markAt(ctx, part, at.Truncate(time.Millisecond)); err != nil {
				return m.WriteError(err)
			}
		}
		place = page.PlaceAfter(ids[len(ids)-1])
	}
}

// markNow is Delete for a mirror that keeps the past. The time of the documents' deletes is not known, so they get the present.
func (w *Writer) markNow(ctx context.Context, ids []string) error {
	return w.markAt(ctx, ids, time.Now())
}

func (w *Writer) markAt(ctx context.Context, ids []string, at time.Time) error {
	times := slices.Repeat([]int64{at.UnixMicro()}, len(ids))
	statements := []wire.Statement{wire.SQL(w.Layout.Tables[0].Mark, wire.Texts(ids), wire.Bigints(times))}
	for _, child := range slices.Backward(w.Layout.Tables[1:]) {
		statements = append(statements, wire.SQL(w.Layout.DeleteOrphans(child), wire.Texts(ids)))
	}
	return w.session.Exec(ctx, statements...)
}

// markBlocker is the eviction of a stale row from a table with soft deletes, and reports whether it frees the change. A mark
// is enough if the unique key covers only live rows. A row that is already marked keeps its values.
func (o *orderedWriter) markBlocker(ctx context.Context, c *Change, walk *ledger.Walk, h blocker) (bool, error) {
	w := o.writerOf(c.mirror)
	live, err := w.WithoutMarked(ctx, []string{h.id})
	if err != nil || len(live) == 0 {
		return false, err
	}
	rejection, err := o.session.Try(isRollBack, func() error {
		if err := w.markNow(ctx, live); err != nil {
			return w.mirror.WriteError(err)
		}
		blockers, err := o.blockers(ctx, c)
		if err == nil && slices.Contains(blockers, h) {
			return errRollBack
		}
		return err
	})
	switch {
	case err != nil:
		return false, err
	case rejection != nil:
		return o.releaseBlocker(ctx, c, h)
	}
	return true, walk.Evict(ctx, h.id)
}

// WithoutMarked returns those of the ids whose documents are not marked as deleted.
func (w *Writer) WithoutMarked(ctx context.Context, ids []string) ([]string, error) {
	if !w.mirror.KeepsPast() || len(ids) == 0 {
		return ids, nil
	}
	marked := map[string]bool{}
	err := w.session.Exec(ctx, wire.SQL(w.Layout.Tables[0].Marked, wire.Texts(ids)).Each(func(row wire.Row) { marked[string(row[0])] = true }))
	live := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return marked[id] })
	return live, wire.InternalFault("find the deleted documents of "+w.mirror.Name().String(), err)
}
