package table

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

var (
	// unmappedTable returns a table's qualified name, if the table exists and none of the names in $2 refers to it.
	unmappedTable = `select ` + parentName + `
where to_regclass($1) is not null and not exists (select from unnest($2) name where to_regclass(name) = to_regclass($1))`
	renewIncarnation = `update tidemark.tables set incarnation = $2 where name = ` + parentName
)

// Fit checks that the tables have the mapped columns, and reads the layout by which attempts then write them. If alter
// is set, it adds the columns that are missing.
func (m *Mirror) Fit(ctx context.Context, s *wire.Session, alter bool) (shape pipeline.Shape, err error) {
	if err := m.Prepare(ctx, s); err != nil {
		return shape, err
	}
	stamp, err := m.readStamp(ctx, s)
	if err != nil {
		return shape, err
	}
	tables, err := m.ensureTables(ctx, s) // read them again, so that the reading is not older than the stamp
	if err != nil {
		return shape, err
	}
	columns, err := m.inspectColumns(ctx, s)
	if err != nil {
		return shape, err
	}
	shape, past, err := m.readShape(ctx, s)
	if err != nil {
		return shape, err
	}
	needed, former := m.compareColumns(columns, past)
	if needed.damaged && !alter {
		// However the user fixes the column, it must be filled again. A new incarnation tells that even to a stream
		// that has no description of the table.
		if err := s.Exec(ctx, wire.SQL(renewIncarnation, wire.Text(m.Name().String()), wire.Text("altered "+stamp.digest))); err != nil {
			return shape, err
		}
	}
	if err := needed.fault(alter); err != nil {
		return shape, err
	}
	if err := m.addFormerChildren(ctx, s, &needed, past, former); err != nil {
		return shape, err
	}
	shape.Inherited = shape.Occupied && m.set.isInherited(m)
	shape.Advice = strings.Join(needed.advice, " ")
	in := cleanupInput{former: former, repairs: alter && !m.NoCopy, occupied: shape.Occupied}
	records, err := m.recordMapping(ctx, s, past, in)
	if err != nil {
		return shape, err
	}
	if err := m.alter(ctx, s, needed.additions, records); err != nil {
		return shape, err
	}
	if len(needed.additions) > 0 {
		return m.Fit(ctx, s, alter) // the catalog has changed
	}
	found := m.newLayout(stamp, tables, columns)
	if err := m.readLimits(ctx, s); err != nil {
		return shape, err
	}
	if err := m.readDependents(ctx, s, found); err != nil {
		return shape, err
	}
	shape.Warning, err = m.readPolicies(ctx, s, found)
	if err != nil {
		return shape, err
	}
	m.layout.Store(found)
	shape.OneLane = found.oneLane // lanes that pass unique values or references to each other would deadlock, or reject good rows
	return shape, nil
}

// readShape returns whether the tables have rows, their incarnation, and the history of their columns.
func (m *Mirror) readShape(ctx context.Context, s *wire.Session) (shape pipeline.Shape, past columnSet, err error) {
	var occupied []string
	for _, r := range m.Relations {
		occupied = append(occupied, fmt.Sprintf("exists (select from %s)", r.Name))
	}
	results, err := s.Run(ctx, wire.SQL("select "+strings.Join(occupied, " or ")), wire.SQL(readHistory, wire.Text(m.Name().String())))
	if err != nil {
		return shape, nil, err
	}
	shape.Occupied = wire.IsTrue(results[0][0][0])
	for _, row := range results[1] {
		shape.Incarnation = string(row[0])
		past, err = parseHistory(row[1])
	}
	return shape, past, err
}

// compareColumns returns what the tables need, and their former columns: those that were filled and are no longer mapped.
func (m *Mirror) compareColumns(columns []map[string]storedColumn, past columnSet) (needed schemaDiff, former columnSet) {
	former = columnSet{}
	for i, r := range m.Relations {
		key := historyKey(r)
		if names := needed.compare(r, columns[i], past[key]); len(names) > 0 {
			former[key] = names
		}
	}
	return needed, former
}

// addFormerChildren adds to former the tables that were children, still exist, and are filled by nothing else. It also
// adds the advice to drop them.
func (m *Mirror) addFormerChildren(ctx context.Context, s *wire.Session, needed *schemaDiff, past, former columnSet) error {
	for _, name := range m.formerTables(past) {
		rows, err := s.Query(ctx, unmappedTable, wire.Text(name), wire.Texts(m.set.names))
		if err != nil {
			return err
		}
		if len(rows) > 0 && !m.set.isFilledByOthers(string(rows[0][0])) {
			former[name], needed.advice = past[name], append(needed.advice, "drop table "+name+";")
		}
	}
	return nil
}

// recordMapping returns the statements that bring the history and the mapping record up to date.
func (m *Mirror) recordMapping(ctx context.Context, s *wire.Session, past columnSet, in cleanupInput) (records []wire.Statement, err error) {
	stored, next, empty, err := m.planCleanup(ctx, s, in)
	if err != nil {
		return nil, err
	}
	now := m.mappedColumns()
	for key, names := range in.former.except(empty) {
		now[key] = append(now[key], names...)
	}
	if !maps.EqualFunc(past, now, slices.Equal) {
		records = append(records, m.storeHistory(now))
	}
	if stored.encode() != next.encode() {
		records = append(records, m.storeMappingRecord(next))
	}
	return records, nil
}
