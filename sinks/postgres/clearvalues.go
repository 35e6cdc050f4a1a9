package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file deals with the clear values that a table may still hold after its mapping has gained a mask.

const (
	// A reason may quote a value that has since been masked. The walk gives each document that is still bad a new one.
	forgetReasons = `update tidemark.parked set reason = 'it was parked before its table was rebuilt' where stream = $1 and target = $2`
	parkedAmong   = `select distinct key from tidemark.parked where stream = $1 and key = any($2) and target = $3`
)

// blank returns the least that the column can hold, as SQL.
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
			sets = append(sets, quote(name)+" = "+column.blank())
			conditions = append(conditions, fmt.Sprintf("%s::text is distinct from %s", quote(name), column.blank()))
		}
	}
	return strings.Join(sets, ", "), strings.Join(conditions, " or ")
}

// exposure is a place that may hold a masked value in the clear.
type exposure struct {
	// search is a query for a value in it. what names it, and removal is SQL that has the effect.
	search, what, removal, effect string
}

// refuseClearValues returns a fault if any of the former columns and child tables holds a value. With unmasked, it
// does so for the masked columns too, since all that they hold is from before the mask.
func (m *mirror) refuseClearValues(ctx context.Context, s *session, former history, unmasked, noCopy bool) error {
	if len(former) == 0 && !unmasked {
		return nil
	}
	columns, err := m.inspectColumns(ctx, s)
	if err != nil {
		return err
	}
	var whys, removals []string
	for _, e := range m.exposures(columns, former, unmasked) {
		results, err := s.run(ctx, sql(limitLocks), sql(e.search+" limit 1"))
		if err != nil {
			return err
		}
		if len(results[1]) > 0 {
			whys, removals = append(whys, fmt.Sprintf("%s (the SQL below %s)", e.what, e.effect)), append(removals, e.removal)
		}
	}
	if len(whys) == 0 {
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
		Err: fmt.Errorf("the mapping of %s has a mask, and clear values may be left in %s", m.name(), strings.Join(whys, ", and in ")),
	}
}

func (m *mirror) exposures(columns []map[string]storedColumn, former history, unmasked bool) (all []exposure) {
	masked := m.mapping.MaskedColumns()
	for i, r := range m.relations {
		for _, name := range former[historyKey(i, r)] {
			if column, exists := columns[i][name]; exists {
				all = append(all, exposure{
					search: fmt.Sprintf("select from %s where %s is not null", r.name, quote(name)), removal: r.dropColumn(name),
					what: fmt.Sprintf("the column %s of %s, which is no longer mapped", quote(name), r.name), effect: "drops it" + column.obstacles(),
				})
			}
		}
		for _, name := range masked[i] {
			if set, filled := blanking([]string{name}, columns[i]); unmasked && set != "" {
				all = append(all, exposure{
					search: fmt.Sprintf("select from %s where %s", r.name, filled), removal: fmt.Sprintf("update %s set %s;", r.name, set),
					what: fmt.Sprintf("the column %s of %s, which was filled without the mask", quote(name), r.name), effect: "empties it",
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

// refills reports whether the walk may be the first to write a table's rows by a new mapping.
func refills(walk pipeline.Walk) bool { return walk.Rebuild || !walk.Mode.Compares() }

// beginMaskedWalk is called as a walk of a mirror begins. Only a repair comes to every row. Any other, such as the
// replay of a log that has lost its beginning, must not follow a new mask while the tables have earlier values.
func (w *work) beginMaskedWalk(ctx context.Context, m *mirror, walk pipeline.Walk) error {
	if !refills(walk) || len(m.mapping.MaskedPaths()) == 0 {
		return nil
	}
	if err := w.exec(ctx, sql(forgetReasons, w.stream, text(m.target))); err != nil || walk.Mode.Compares() {
		return ownFault("begin a walk", err)
	}
	owed, err := w.owed(ctx, m)
	if err != nil {
		return err
	}
	if err := m.refuseClearValues(ctx, w.session, owed.Unmapped, owed.Unmasked, true); err != nil {
		return ownFault("begin a walk", err)
	}
	return w.forgetLeftovers(ctx, m, owed)
}

// blankParked empties the masked columns in the rows of those of the events' documents that are parked. A parked
// document keeps its row, and in this walk that row may be from before the mask.
func (w *work) blankParked(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	t := w.sink.targets[walk.Target]
	if !w.attempt.anyParked || !refills(walk) || t == nil || t.mirror == nil || len(t.mirror.mapping.MaskedPaths()) == 0 {
		return nil
	}
	ids, err := w.parkedRows(ctx, t.mirror, events)
	if err != nil || len(ids) == 0 {
		return err
	}
	found, err := w.layoutOf(ctx, t.mirror)
	if err != nil {
		return err
	}
	columns, err := t.mirror.inspectColumns(ctx, w.session)
	if err != nil {
		return ownFault("read the columns of "+t.mirror.name().String(), err)
	}
	for i, names := range t.mirror.mapping.MaskedColumns() {
		set, filled := blanking(names, columns[i])
		if set == "" {
			continue
		}
		table := found.tables[i]
		err := w.exec(ctx, sql(fmt.Sprintf("update %s set %s where %s = any((select $1)::%s[]) and (%s)", table.name, set, table.id, table.idType, filled), texts(ids)))
		if isBad(err) { // no event is to blame
			return &recovery.Fault{
				Cause: recovery.SinkRefused, Err: fmt.Errorf("empty the masked columns of %s for a parked document: %w", table.name, err),
				Remedy: "Let those columns be NULL, or correct the document, and the rebuild goes on by itself",
			}
		}
		if err != nil {
			return t.mirror.failed(err)
		}
	}
	return nil
}

// parkedRows returns the ids of the rows whose documents have one of the events and a parked one.
func (w *work) parkedRows(ctx context.Context, m *mirror, events []*pipeline.Event) (ids []string, err error) {
	events = slices.DeleteFunc(slices.Clone(events), func(e *pipeline.Event) bool { return !e.Op.OnDocument() })
	keys, byKey := newTexts(), make(map[string]*pipeline.Event, len(events))
	for _, e := range events {
		keys.addText(e.Key)
		byKey[e.Key] = e
	}
	rows, err := w.query(ctx, parkedAmong, w.stream, keys.param(), text(m.target))
	for _, row := range rows {
		if id, ok := m.rowID(byKey[string(row[0])]); ok {
			ids = append(ids, id)
		}
	}
	return ids, ownFault("look for parked events", err)
}

// emptyingFault explains a failure to empty what is no longer mapped. removal is the SQL that drops it.
func emptyingFault(err error, what, removal string) error {
	if code, _ := sqlState(err); !isBad(err) && code != codeNoPrivilege {
		return ownFault("empty "+what, err)
	}
	return &recovery.Fault{
		Cause: recovery.SinkRefused, Err: fmt.Errorf("empty %s, which is no longer mapped: %w", what, err),
		Remedy: "Rename it to keep its values, or drop it with this SQL, and the rebuild goes on by itself. Run: " + removal,
	}
}
