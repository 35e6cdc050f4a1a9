package compare

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// Sweep does about a page of the work that follows the last chunk, and reports whether the walk has ended. It passes over
// each of the mirror's tables, and then over the keys that were met. If the stream writes a row meanwhile, its own span
// records the row as met, wherever the sweep has got to.
func (w *Walk) Sweep(ctx context.Context) (ended bool, err error) {
	return w.sweepUntil(ctx, func(*write.Writer) bool { return w.record.Ended() })
}

// RemoveExtra is Sweep without the pass over the keys, so that the walk can still record verdicts afterwards.
func (w *Walk) RemoveExtra(ctx context.Context) (done bool, err error) {
	return w.sweepUntil(ctx, func(writer *write.Writer) bool {
		return !w.record.Comparing() || w.record.Swept >= len(writer.Layout.Tables)
	})
}

func (w *Walk) sweepUntil(ctx context.Context, done func(*write.Writer) bool) (bool, error) {
	w.call.Sweeping = true
	writer, err := w.call.Writer(ctx, w.mirror)
	var cleanup table.Cleanup
	if err == nil && w.repairs && w.record.Comparing() && w.walk.Origins.IsZero() && !w.walk.Row.Only {
		cleanup, err = w.mirror.ReadCleanup(ctx, w.session)
	}
	for more := false; err == nil && !more && !done(writer); {
		if w.record.Comparing() {
			more, err = w.sweepPage(ctx, writer, cleanup)
		} else {
			more, err = w.record.SumPage(ctx)
		}
	}
	if err != nil {
		return false, err
	}
	return done(writer), w.record.Save(ctx)
}

// sweepPage finds the extra rows in one page of a table, and reports whether the attempt should end with it. It also
// empties what an earlier mapping has left in that page.
func (w *Walk) sweepPage(ctx context.Context, writer *write.Writer, cleanup table.Cleanup) (full bool, err error) {
	record := w.record
	if record.Swept >= len(writer.Layout.Tables) {
		record.BeginSumming()
		return false, cleanup.Finish(ctx)
	}
	if record.Swept == 0 && record.Place == nil { // former children come first, since their rows may refer to the parent's
		if more, err := cleanup.EmptyChildren(ctx); more || err != nil {
			return more, err
		}
	}
	t := writer.Layout.Tables[record.Swept]
	page := t.Page(record.Place, w.walk.Origins)
	if w.walk.Row.Only {
		page = w.mirror.RowPage(t, w.walk.Row.ID)
	}
	rows, err := w.session.QueryByIndex(ctx, page.Query)
	if err != nil {
		return false, wire.InternalFault("read the table "+t.Name.String(), err)
	}
	full = len(rows) == ledger.PageRows
	ids := slices.Compact(rows.Strings())
	extra, err := ledger.Unmet(ctx, record, ids, ledger.RowKey, true)
	if err == nil {
		extra, err = writer.WithoutMarked(ctx, extra)
	}
	if err != nil {
		return false, err
	}
	if n := w.session.Rows(len(extra)); w.repairs && n < len(extra) { // the page ends with the last row that can be deleted
		extra, ids, full = extra[:n], ids[:slices.Index(ids, extra[n-1])+1], true
	}
	if err := cleanup.EmptyColumns(ctx, t, ids); err != nil {
		return false, err
	}
	switch {
	case full:
		record.Place = page.PlaceAfter(ids[len(ids)-1])
	case page.NextOrigin != nil:
		record.Place, full = page.NextOrigin, len(ids) > 0 // the last pages of many origins must not add up in one attempt
	default:
		record.Swept, record.Place = record.Swept+1, nil
	}
	if len(extra) == 0 {
		return full, nil
	}
	w.call.Events += len(extra)
	if err := record.RecordExtra(ctx, extra); err != nil || !w.repairs {
		return full, err
	}
	return full, w.deleteExtra(ctx, writer, t, extra)
}

// deleteExtra deletes the rows with these ids, which the sweep has found in t, and records those that remain.
func (w *Walk) deleteExtra(ctx context.Context, writer *write.Writer, t *table.Table, ids []string) error {
	left, waiting, err := writer.DeleteOrWait(ctx, w.walk, ids)
	if err == nil && len(left) > 0 {
		err = writer.Delete(ctx, left)
	}
	if err == nil {
		err = w.session.Exec(ctx, wire.SQL("set constraints all immediate"))
	}
	if err == nil && !w.call.Queue.MayWait { // a removal that may wait needs the keys to stay immediate
		err = w.session.Exec(ctx, wire.SQL("set constraints all deferred"))
	}
	if wire.IsBadEvent(err) && w.walk.Row.Only {
		return pipeline.Permanent(err)
	}
	if wire.IsBadEvent(err) {
		return write.RemovalRefused(t.Name, err)
	}
	if err != nil || !writer.Layout.MayIgnoreWrites() {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return waiting[id] })
	var exists []string
	for _, t := range writer.Layout.Tables {
		exists = append(exists, fmt.Sprintf("exists (select from %s t where %s offset 0)", t.Name, t.IDIs("t", "d.id")))
	}
	rows, err := w.session.Query(ctx, "select d.id from unnest($1) d (id) where "+strings.Join(exists, " or "), wire.Texts(ids))
	if err != nil {
		return wire.InternalFault("look for rows that were kept", err)
	}
	kept, err := writer.WithoutMarked(ctx, rows.Strings())
	if err != nil {
		return err
	}
	return w.record.RecordKept(ctx, kept)
}
