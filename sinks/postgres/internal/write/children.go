package write

import (
	"bytes"
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file makes the statements for the rows of child tables.

// planChildren records what must happen to the stored children of the document that was added last.
func (w *Writer) planChildren(buf *Buffer, e *pipeline.Event) {
	if buf.KeepsChildren() {
		return
	}
	places, partly := w.Repairs[e]
	for _, child := range w.Layout.ChildrenInnerFirst {
		if partly || w.Layout.Tables[child].KeepsRows() {
			buf.extents[child].Add(buf.ID, buf.AddedRows(child))
		}
	}
	if partly {
		buf.keepOnly(places)
	} else if len(buf.Rows) > 1 {
		buf.replacedChildren.Add(buf.ID)
	}
}

// clearChildren returns childDeletes, unless it must heed the session's limit, which it need not if whole is set. It then
// runs the deletes itself, and finishes each table before the next, since one child may refer to another.
func (w *Writer) clearChildren(ctx context.Context, buf *Buffer, whole bool) ([]wire.Statement, error) {
	if whole || w.session.MaxRows == 0 {
		return w.childDeletes(buf), nil
	}
	for _, i := range w.Layout.ChildrenInnerFirst {
		if err := w.clearChildInPages(ctx, buf, i); err != nil {
			return nil, w.mirror.WriteError(err)
		}
	}
	return nil, nil
}

// childDeletes returns the deletes that must come before writeChildren.
func (w *Writer) childDeletes(buf *Buffer) (statements []wire.Statement) {
	for _, i := range w.Layout.ChildrenInnerFirst {
		statements = append(statements, w.deletesOf(buf, i)...)
	}
	return statements
}

// deletesOf returns the deletes for the table with that index. If the user has attached nothing to a child, it loses all
// of a document's rows, which is fastest. Any other child loses only the rows whose element or entry is gone.
func (w *Writer) deletesOf(buf *Buffer, i int) (statements []wire.Statement) {
	child := w.Layout.Tables[i]
	if buf.extents[i].Len() > 0 {
		ids, extents := buf.extents[i].Params()
		statements = append(statements, wire.SQL(child.Trim, ids, extents))
	}
	if child.KeepsRows() {
		return statements
	}
	if buf.replacedChildren.Len() > 0 {
		statements = append(statements, wire.SQL(child.Delete, buf.replacedChildren.Param()))
	}
	switch stale := buf.stale[i]; {
	case stale.ids.Len() == 0:
	case child.Relation.HasSimplePlaces():
		statements = append(statements, wire.SQL(child.DeleteAt, stale.Params()...))
	default:
		statements = append(statements, wire.SQL(child.Delete, stale.ids.Param()))
	}
	return statements
}

// writeChildren returns the statements that write the children's rows. Unless whole is set, it heeds the session's limit.
func (w *Writer) writeChildren(buf *Buffer, whole bool) (statements []wire.Statement) {
	for i, child := range w.Layout.Tables {
		if i == 0 || buf.Rows[i].Count == 0 {
			continue
		}
		query := child.Insert
		if child.KeepsRows() {
			query = child.Upsert
		}
		n := buf.Rows[i].Count
		if !whole && w.mayDivide(child) {
			n = w.session.Rows(n)
		}
		statements = append(statements, child.Relation.Statements(query, buf.Rows[i], n)...)
	}
	return statements
}

// mayDivide reports whether one document's rows in a child must and can be divided among several statements. They
// cannot be if they may refer to each other.
func (w *Writer) mayDivide(child *table.Table) bool {
	return w.session.MaxRows > 0 && !child.RefersToItself
}

// clearChildInPages deletes what deletesOf would, in several statements.
func (w *Writer) clearChildInPages(ctx context.Context, buf *Buffer, i int) error {
	child := w.Layout.Tables[i]
	ids, extents := buf.extents[i].Params()
	err := w.deleteInPages(ctx, child, ids, extents)
	if err == nil && !child.KeepsRows() {
		err = w.deleteAllInPages(ctx, i, buf.replacedChildren.Param())
	}
	if err == nil && !child.KeepsRows() && !child.Relation.HasSimplePlaces() {
		err = w.deleteAllInPages(ctx, i, buf.stale[i].ids.Param())
	}
	if err != nil {
		return err
	}
	return w.session.Exec(ctx, w.deletesOf(buf, i)...)
}

// deleteAllInPages is deleteInPages for all the rows that have these ids, in the table with that index.
func (w *Writer) deleteAllInPages(ctx context.Context, i int, ids wire.Param) error {
	_, none := w.mirror.NewExtents(i).Params()
	return w.deleteInPages(ctx, w.Layout.Tables[i], ids, none)
}

// deleteInPages deletes the rows that child.SurplusPage finds, until they fit in one statement. It does nothing
// unless the rows may be divided.
func (w *Writer) deleteInPages(ctx context.Context, child *table.Table, ids, extents wire.Param) error {
	if !w.mayDivide(child) {
		return nil
	}
	size := w.session.MaxRows
	for previous := (wire.Row{}); ; {
		page, err := w.session.Query(ctx, child.SurplusPage, ids, extents, wire.Bigint(int64(size+1)))
		if err != nil || len(page) <= size || slices.EqualFunc(page[0], previous, bytes.Equal) { // a trigger may keep rows
			return err
		}
		previous, page = page[0], page[:size]
		columns := make([]wire.Param, len(previous))
		for i := range columns {
			values := wire.NewTextArray()
			for _, row := range page {
				values.AddBytes(row[i])
			}
			columns[i] = values.Param()
		}
		if err := w.session.Exec(ctx, wire.SQL(child.DeleteAt, columns...)); err != nil {
			return err
		}
	}
}
