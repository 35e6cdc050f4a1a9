package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var (
	ownName     = fmt.Sprintf(qualifiedName, "$1")
	readHistory = `select incarnation, mapped from tidemark.tables where name = ` + ownName
	keepHistory = `insert into tidemark.tables (name, mapped) values (` + ownName + `, $2::json)
on conflict (name) do update set mapped = excluded.mapped`
)

// Fit implements pipeline.Fitter. For a Mirror it checks that the tables have the mapped columns, in
// types that hold their values. With alter it adds those that are missing, and lets a doc that is no
// longer mapped be NULL. It never drops a column or changes a type: a column of another type is a fault
// whose Remedy is the SQL, and then nothing is altered. Of Go projectors' tables it knows nothing.
func (s *Sink) Fit(ctx context.Context, target string, alter bool) (pipeline.Shape, error) {
	t, err := s.target(target)
	if err != nil || t.mirror == nil {
		return pipeline.Shape{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	conn, err := acquire(ctx, s.pool)
	if err != nil {
		return pipeline.Shape{}, err
	}
	defer conn.Release()
	shape, err := t.mirror.fit(ctx, newSession(ctx, conn.Conn()), alter, s.fills)
	if err != nil {
		return pipeline.Shape{}, ledgerFault(fmt.Errorf("fit the table %s: %w", t.mirror.name(), err))
	}
	return shape, nil
}

// history holds the columns that mappings have filled and that still exist, by table. The parent's are
// under "".
type history map[string][]string

func parseHistory(stored []byte) (past history, err error) {
	if err := json.Unmarshal(stored, &past); err != nil {
		return nil, fmt.Errorf("%w: tidemark.tables: %w", checkpoint.ErrFormat, err)
	}
	return past, nil
}

func historyKey(i int, r relation) string {
	if i == 0 {
		return ""
	}
	return r.name.String()
}

// fit's inUse holds the tables that are not to be dropped, whatever has filled them before.
func (m *mirror) fit(ctx context.Context, s *session, alter bool, inUse map[string]bool) (shape pipeline.Shape, err error) {
	if _, err := m.prepare(ctx, s); err != nil {
		return shape, err
	}
	stamp, err := m.readStamp(ctx, s)
	if err != nil {
		return shape, err
	}
	tables, err := m.prepare(ctx, s) // again, so that it is not older than the stamp
	if err != nil {
		return shape, err
	}
	columns, err := m.inspectColumns(ctx, s)
	if err != nil {
		return shape, err
	}
	var past history
	if shape, past, err = m.readShape(ctx, s); err != nil {
		return shape, err
	}
	var needed changes
	now := history{}
	for i, r := range m.relations {
		key := historyKey(i, r)
		now[key] = slices.Concat(r.columnNames(), needed.compare(r, columns[i], past[key]))
	}
	if err := needed.refusal(alter); err != nil {
		return shape, err
	}
	if err := needed.formerChildren(ctx, s, past, now, inUse); err != nil {
		return shape, err
	}
	shape.Advice = strings.Join(needed.advice, " ")
	if err := m.alter(ctx, s, needed.additions, past, now); err != nil {
		return shape, err
	}
	if len(needed.additions) > 0 {
		return m.fit(ctx, s, alter, inUse) // the catalog has changed
	}
	found := m.newLayout(tables, columns)
	found.stamp = stamp
	if err := m.readLimits(ctx, s); err != nil {
		return shape, err
	}
	if err := m.readDependencies(ctx, s, found, inUse); err != nil {
		return shape, err
	}
	m.layout.Store(found)
	shape.OneLane = found.oneLane // lanes that hand values to each other would deadlock, or refuse good rows
	return shape, nil
}

func (m *mirror) inspectColumns(ctx context.Context, s *session) (columns []map[string]storedColumn, err error) {
	var statements []statement
	for _, r := range m.relations {
		statements = append(statements, sql(inspectColumns, text(r.name.String())))
	}
	results, err := s.run(ctx, statements...)
	for _, rows := range results {
		columns = append(columns, readColumns(rows))
	}
	return columns, err
}

func (m *mirror) readShape(ctx context.Context, s *session) (shape pipeline.Shape, past history, err error) {
	var occupied []string
	for _, r := range m.relations {
		occupied = append(occupied, fmt.Sprintf("exists (select from %s)", r.name))
	}
	results, err := s.run(ctx, sql("select "+strings.Join(occupied, " or ")), sql(readHistory, text(m.name().String())))
	if err != nil {
		return shape, nil, err
	}
	shape.Occupied = isTrue(results[0][0][0])
	for _, row := range results[1] {
		shape.Incarnation = string(row[0])
		past, err = parseHistory(row[1])
	}
	return shape, past, err
}

// formerChildren advises dropping the tables that were children, and keeps them in the history until they are.
func (c *changes) formerChildren(ctx context.Context, s *session, past, now history, inUse map[string]bool) error {
	for _, name := range slices.Sorted(maps.Keys(past)) {
		if now[name] != nil || inUse[name] {
			continue
		}
		rows, err := s.query(ctx, `select to_regclass($1) is not null`, text(name))
		if err != nil {
			return err
		}
		if isTrue(rows[0][0]) {
			now[name], c.advice = past[name], append(c.advice, "drop table "+name+";")
		}
	}
	return nil
}

// alter makes the additions and stores the history, all or nothing.
func (m *mirror) alter(ctx context.Context, s *session, additions []string, past, now history) error {
	if len(additions) == 0 && maps.EqualFunc(past, now, slices.Equal) {
		return nil
	}
	mapped, err := json.Marshal(now)
	if err != nil {
		return err
	}
	statements := []statement{sql(limitLocks), sql(keepHistory, text(m.name().String()), param{pgtype.TextOID, mapped})}
	for _, addition := range additions {
		statements = append(statements, sql(addition))
	}
	return alterFault(s.exec(ctx, statements...), m.name(), additions)
}
