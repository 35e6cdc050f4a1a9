package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file deals with the clear values that a table may still hold after its mapping has gained a mask.

// blank returns the emptiest value that the column allows, as SQL.
func (s storedColumn) blank() string {
	switch {
	case !s.notNull:
		return "null"
	case s.array:
		return "'{}'"
	case s.scalar == pgtype.JSONBOID || s.scalar == pgtype.JSONOID:
		return "'null'"
	}
	return "''"
}

// blanking returns the SET list that blanks the columns, and the condition under which a row needs that.
func blanking(names []string, columns map[string]storedColumn) (set, filled string) {
	var sets, conditions []string
	for _, name := range names {
		if column, exists := columns[name]; exists {
			sets = append(sets, wire.Quote(name)+" = "+column.blank())
			conditions = append(conditions, fmt.Sprintf("%s::text is distinct from %s", wire.Quote(name), column.blank()))
		}
	}
	return strings.Join(sets, ", "), strings.Join(conditions, " or ")
}

// exposure is a column or a table that may hold the clear values of a masked field.
type exposure struct {
	// what names it, and search is a query for a value in it.
	what, search string
	// removal is SQL that removes the values, and effect says what that SQL does.
	removal, effect string
}

// checkClearValues returns a fault if any of the former columns and child tables holds a value. If unmasked is set, the
// masked columns were filled before the mask, so it searches them too.
func (m *Mirror) checkClearValues(ctx context.Context, s *wire.Session, tables []*storedTable, former columnSet, unmasked, noCopy bool) error {
	var reasons, removals []string
	for _, e := range m.exposures(tables, former, unmasked) {
		s.RunWithNext(limitLocks)
		rows, err := s.Query(ctx, e.search+" limit 1")
		if err != nil {
			return err
		}
		if len(rows) > 0 {
			reasons, removals = append(reasons, fmt.Sprintf("%s (the SQL below %s)", e.what, e.effect)), append(removals, e.removal)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	var otherWays string
	if len(former) > 0 {
		otherWays += "To keep a column or a table that is no longer mapped, rename it. "
	}
	if unmasked && !noCopy {
		otherWays += "To mask the rows in place, run `tidemark rebuild` instead. "
	}
	return &recovery.Fault{
		Cause: recovery.MappingChanged, Remedy: otherWays + "Run: " + strings.Join(removals, " "),
		Err: fmt.Errorf("the mapping of %s has a mask, and clear values may be left in %s", m.Name(), strings.Join(reasons, ", and in ")),
	}
}

func (m *Mirror) exposures(tables []*storedTable, former columnSet, unmasked bool) (all []exposure) {
	masked := m.Mapping.MaskedColumns()
	for i, r := range m.Relations {
		for _, name := range former[r.recordKey] {
			if column, exists := tables[i].columns[name]; exists {
				all = append(all, exposure{
					search: fmt.Sprintf("select from %s where %s is not null", r.Name, wire.Quote(name)), removal: r.dropColumn(name),
					what: fmt.Sprintf("the column %s of %s, which is no longer mapped", wire.Quote(name), r.Name), effect: "drops it" + column.dependentsNote(),
				})
			}
		}
		for _, name := range masked[i] {
			if set, filled := blanking([]string{name}, tables[i].columns); unmasked && set != "" {
				all = append(all, exposure{
					search: fmt.Sprintf("select from %s where %s", r.Name, filled), removal: fmt.Sprintf("update %s set %s;", r.Name, set),
					what: fmt.Sprintf("the column %s of %s, which was filled without the mask", wire.Quote(name), r.Name), effect: "empties it",
				})
			}
		}
	}
	for _, name := range m.formerTables(former) {
		all = append(all, exposure{
			search: "select from " + name, removal: "drop table " + name + ";", what: "the table " + name + ", which is no longer mapped", effect: "drops it",
		})
	}
	return all
}

// MayMask reports whether the mirror has masks, and the walk may be the first to write its rows with them. A new
// mask is always followed by a walk of all origins. A history has lost its clear values before any walk begins.
func (m *Mirror) MayMask(walk pipeline.Walk) bool {
	return (walk.Rebuild || !walk.Mode.Compares()) && walk.Origins.IsZero() && len(m.Mapping.MaskedPaths()) > 0 && !m.Mapping.IsHistory()
}

// BeginWalk makes sure that a walk leaves no clear values behind. Only a repair visits every row. Any other walk, such
// as the replay of a log that has lost its beginning, must not follow a new mask while the tables have earlier values.
func (m *Mirror) BeginWalk(ctx context.Context, tx *ledger.Tx, walk pipeline.Walk) error {
	if !m.MayMask(walk) {
		return nil
	}
	if err := tx.RedactReasons(ctx, m.Target); err != nil || walk.Mode.Compares() {
		return err
	}
	cleanup, err := m.ReadCleanup(ctx, tx.Session)
	if err != nil {
		return err
	}
	tables, err := m.inspect(ctx, tx.Session, true)
	if err == nil {
		err = m.checkClearValues(ctx, tx.Session, tables, cleanup.record.Unmapped, cleanup.record.Unmasked, true)
	}
	if err != nil {
		return wire.InternalFault("begin a walk", err)
	}
	return cleanup.Finish(ctx)
}

// HasUnmaskedRows reports whether rows that were written before one of the masks remain until a repair ends.
func (m *Mirror) HasUnmaskedRows(ctx context.Context, s *wire.Session) (bool, error) {
	cleanup, err := m.ReadCleanup(ctx, s)
	return cleanup.record.Unmasked, err
}

// BlankParked empties the masked columns in the rows of those events' documents that are parked. A parked document keeps
// its row, and that row may have been written before the mask.
func (m *Mirror) BlankParked(ctx context.Context, layouts *Layouts, walk pipeline.Walk, events []*pipeline.Event) error {
	tx := layouts.Tx
	if !tx.AnyParked() || !m.MayMask(walk) {
		return nil
	}
	parked, err := m.ParkedAmong(ctx, tx, events)
	if err != nil {
		return err
	}
	var ids []string
	for _, e := range events {
		if !parking.CanPark(e) || !parked[m.DocumentKey(e)] {
			continue
		}
		if id, ok := m.RowID(e); ok {
			ids = append(ids, id)
		}
	}
	return m.Blank(ctx, layouts, ids)
}

// ParkedAmong returns a set that has those of the events' documents that have a parked entry.
func (m *Mirror) ParkedAmong(ctx context.Context, tx *ledger.Tx, events []*pipeline.Event) (map[DocumentKey]bool, error) {
	var keys []string
	for _, e := range events {
		if parking.CanPark(e) {
			keys = append(keys, e.Key)
		}
	}
	found, err := tx.ParkedAmong(ctx, m.Target, keys)
	parked := make(map[DocumentKey]bool, len(found))
	for _, d := range found {
		parked[m.DocumentKey(&pipeline.Event{Match: d.Collection, Key: d.Key})] = true
	}
	return parked, err
}

// Blank empties the masked columns in the rows with these ids.
func (m *Mirror) Blank(ctx context.Context, layouts *Layouts, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	layout, err := layouts.Of(ctx, m)
	if err != nil {
		return err
	}
	for i, names := range m.Mapping.MaskedColumns() {
		t := layout.Tables[i]
		set, filled := blanking(names, t.stored.columns)
		if set == "" {
			continue
		}
		err := layouts.Tx.Session.Exec(ctx, wire.SQL(fmt.Sprintf("update %s t set %s where %s and (%s)", t.Name, set, t.hasID, filled), wire.Texts(ids)))
		if wire.IsBadEvent(err) { // no event is to blame
			return wire.Refused(fmt.Errorf("empty the masked columns of %s for a parked document: %w", t.Name, err),
				"Let those columns be NULL, or correct the document, and the rebuild goes on by itself")
		}
		if err != nil {
			return m.WriteError(err)
		}
	}
	return nil
}
