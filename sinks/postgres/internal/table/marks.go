package table

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A table with soft deletes and a history never lose a document's rows. They mark the document as deleted instead: the
// first by setting deleted_at, and the second by adding a version whose op is delete. This file has the statements for soft
// deletes, and versions.go those for a history.

const (
	// givenMarks turns the parameters of Table.Mark into rows, and markTime is the time of such a row.
	givenMarks = "unnest((select $1), (select $2)) d (id, at)"
	markTime   = "timestamptz 'epoch' + d.at * interval '1 microsecond'"
	deleteOp   = "'" + string(pipeline.OpDelete) + "'"
	copyOp     = "'" + string(pipeline.OpCopy) + "'"
)

// KeepsPast reports whether the mirror marks deleted documents, and keeps their rows.
func (m *Mirror) KeepsPast() bool { return m.Mapping.SoftDeletes() || m.Mapping.IsHistory() }

// IsSoftDelete reports whether an event marks its document's row in a table with soft deletes.
func (m *Mirror) IsSoftDelete(e *pipeline.Event) bool {
	if !m.Mapping.SoftDeletes() {
		return false
	}
	state := StateAfter(e)
	return e.Op == pipeline.OpDelete || (state != nil && !m.Mapping.Matches(state))
}

// AppendMarkedRow appends an encoded row of the parent table, with the values that a mark at the given time leaves in it.
func (m *Mirror) AppendMarkedRow(dst, row []byte, at time.Time) []byte {
	const microsBefore2000 = 946_684_800_000_000 // Postgres counts from that year
	values := map[string][]byte{
		markTime: binary.BigEndian.AppendUint64(nil, uint64(at.Truncate(time.Millisecond).UnixMicro()-microsBefore2000)),
		deleteOp: []byte(pipeline.OpDelete),
	}
	dst, row = append(dst, row[:wire.CountBytes]...), row[wire.CountBytes:]
	for _, c := range m.Relations[0].Columns {
		var field []byte
		field, row = wire.CutField(row)
		if value := values[markedValue(c)]; value != nil {
			field = appendField(nil, string(value))
		}
		dst = append(dst, field...)
	}
	return dst
}

// ChangeOf returns what the meta columns say about an event.
func ChangeOf(e *pipeline.Event) mapper.Change {
	op := e.Op
	if op == pipeline.OpMoved { // the document still exists, with another shard key
		op = pipeline.OpUpdate
	}
	return mapper.Change{Op: string(op), Time: e.Time, Database: e.Namespace.Database, Collection: e.Namespace.Collection}
}

// sameValue returns the condition that the stored row t has a value in a column, which is compared as the type as. A meta
// column says how its row was written, which a document cannot tell. So it is wrong only if it has never been filled.
func sameValue(c mapper.SQLColumn, as, value string) string {
	if c.Meta != "" && c.Meta != mapper.MetaDeleted {
		return "t." + wire.Quote(c.Name) + " is not null"
	}
	return fmt.Sprintf("t.%s::%s is not distinct from %s::%[2]s", wire.Quote(c.Name), as, value)
}

// markedValue returns the SQL for the value that a column gets from a mark, or "" if it keeps its value.
func markedValue(c mapper.SQLColumn) string {
	switch c.Meta {
	case mapper.MetaDeleted, mapping.MetaTime:
		return markTime
	case mapping.MetaOp:
		return deleteOp
	}
	return ""
}

// addMarks adds the statements of a mirror that keeps the past, and replaces those that must pass over marked documents.
func (l *Layout) addMarks() {
	switch parent := l.Tables[0]; {
	case l.Mirror.Mapping.IsHistory():
		parent.addVersions()
	case l.Mirror.Mapping.SoftDeletes():
		parent.addSoftDeletes()
	}
}

func (t *Table) addSoftDeletes() {
	var sets []string
	for i, c := range t.Relation.Columns {
		if value := markedValue(c); value != "" {
			sets = append(sets, t.QuotedColumns[i]+" = "+value)
		}
	}
	own, live := t.IDIs("t", "d.id"), "t."+mapper.DeletedAtColumn+" is null"
	// COALESCE hides the condition from the planner. It would expect few live rows, and go through all the ids for each.
	t.Mark = fmt.Sprintf("update %s t set %s from %s where %s and coalesce(%s, false)", t.Name, strings.Join(sets, ", "), givenMarks, own, live)
	t.findByLiveness(fmt.Sprintf("select %s from %s t where %s limit 1", live, t.Name, own))
}

// findByLiveness sets Marked and Surplus. isLive is a query for whether the document with the id d.id is live. It returns no
// row if the table does not have the document.
func (t *Table) findByLiveness(isLive string) {
	t.Marked = fmt.Sprintf("select d.id from unnest($1) d (id) where not (%s)", isLive)
	t.Surplus = fmt.Sprintf("select d.id::text, 0, true from unnest($1, $2) d (id, n) where (%s)", isLive)
}

// DeleteOrphans returns a statement that takes ids, and deletes a child's rows for those of them that have no parent row.
func (l *Layout) DeleteOrphans(child *Table) string {
	parent := l.Tables[0]
	return fmt.Sprintf("%s and not exists (select from %s p where %s offset 0)", child.Delete, parent.Name, parent.IDIs("p", child.IDValue("t")))
}
