package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var (
	ownName     = fmt.Sprintf(qualifiedName, "$1")
	readHistory = `select incarnation, mapped from tidemark.tables where name = ` + ownName
	keepHistory = `insert into tidemark.tables (name, mapped) values (` + ownName + `, $2::json)
on conflict (name) do update set mapped = excluded.mapped`
	// The qualified name of a table, if it exists and none of the names in $2 leads to it.
	unmappedTable = `select ` + ownName + `
where to_regclass($1) is not null and not exists (select from unnest($2) name where to_regclass(name) = to_regclass($1))`
	renewIncarnation = `update tidemark.tables set incarnation = $2 where name = ` + ownName
)

// Fit implements pipeline.Fitter. For a Mirror it checks that the tables have the mapped columns, in
// types that hold their values. With alter it adds those that are missing, and lets a doc that is no
// longer mapped be NULL. It never drops a column or changes a type: a column of another type is a fault
// whose Remedy is the SQL, and then nothing is altered. So is a column that may hold the clear values of a
// mask, unless the rebuild that follows will empty it. Of Go projectors' tables it knows nothing.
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
	shape, err := t.mirror.fit(ctx, newSession(ctx, conn.Conn()), alter, s)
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

func (m *mirror) readHistory(ctx context.Context, s *session) (history, error) {
	rows, err := s.query(ctx, readHistory, text(m.name().String()))
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return parseHistory(rows[0][1])
}

func (m *mirror) storeHistory(h history) statement {
	mapped, _ := json.Marshal(h) // none of its types can fail
	return sql(keepHistory, text(m.name().String()), text(string(mapped)))
}

func (m *mirror) fit(ctx context.Context, s *session, alter bool, sink *Sink) (shape pipeline.Shape, err error) {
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
	shape, past, err = m.readShape(ctx, s)
	if err != nil {
		return shape, err
	}
	needed, former := m.compareColumns(columns, past)
	if needed.spoilt && !alter {
		// However the column is put right, it must be filled again, even by a stream that has no description of it.
		if err := s.exec(ctx, sql(renewIncarnation, text(m.name().String()), text("altered "+stamp.digest))); err != nil {
			return shape, err
		}
	}
	if err := needed.refusal(alter); err != nil {
		return shape, err
	}
	if err := needed.formerChildren(ctx, s, sink, m.formerTables(past), past, former); err != nil {
		return shape, err
	}
	shape.Inherited = shape.Occupied && sink.reserved.inherits(m)
	shape.Advice = strings.Join(needed.advice, " ")
	at := settling{former: former, repairs: alter && !sink.targets[m.target].noCopy, occupied: shape.Occupied}
	records, err := m.recordMapping(ctx, s, sink, past, at)
	if err != nil {
		return shape, err
	}
	if err := m.alter(ctx, s, needed.additions, records); err != nil {
		return shape, err
	}
	if len(needed.additions) > 0 {
		return m.fit(ctx, s, alter, sink) // the catalog has changed
	}
	found := m.newLayout(tables, columns)
	found.stamp = stamp
	if err := m.readLimits(ctx, s); err != nil {
		return shape, err
	}
	if err := m.readDependencies(ctx, s, found, sink.fills); err != nil {
		return shape, err
	}
	shape.Warning, err = m.readPolicies(ctx, s, found)
	if err != nil {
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

// compareColumns returns what the tables need, and their columns that were filled and are no longer mapped.
func (m *mirror) compareColumns(columns []map[string]storedColumn, past history) (needed changes, former history) {
	former = history{}
	for i, r := range m.relations {
		key := historyKey(i, r)
		if names := needed.compare(r, columns[i], past[key]); len(names) > 0 {
			former[key] = names
		}
	}
	return needed, former
}

// formerChildren adds to former those of the tables that were children, still exist, and are filled by nothing else.
// It advises dropping them.
func (c *changes) formerChildren(ctx context.Context, s *session, sink *Sink, tables []string, past, former history) error {
	for _, name := range tables {
		rows, err := s.query(ctx, unmappedTable, text(name), texts(slices.Collect(maps.Keys(sink.fills))))
		if err != nil {
			return err
		}
		if len(rows) > 0 && !sink.reserved.filledByOthers(string(rows[0][0])) {
			former[name], c.advice = past[name], append(c.advice, "drop table "+name+";")
		}
	}
	return nil
}

// recordMapping returns the statements that bring the history and the leftovers up to date, if they are not.
func (m *mirror) recordMapping(ctx context.Context, s *session, sink *Sink, past history, at settling) (records []statement, err error) {
	stored, next, empty, err := m.settleLeftovers(ctx, s, sink, at)
	if err != nil {
		return nil, err
	}
	now := m.mappedColumns()
	for key, names := range at.former.except(empty) {
		now[key] = append(now[key], names...)
	}
	if !maps.EqualFunc(past, now, slices.Equal) {
		records = append(records, m.storeHistory(now))
	}
	if stored.encode() != next.encode() {
		records = append(records, m.storeLeftovers(next))
	}
	return records, nil
}

// alter makes the additions and stores the records, all or nothing.
func (m *mirror) alter(ctx context.Context, s *session, additions []string, records []statement) error {
	if len(additions) == 0 && len(records) == 0 {
		return nil
	}
	statements := append([]statement{sql(limitLocks)}, records...)
	for _, addition := range additions {
		statements = append(statements, sql(addition))
	}
	return alterFault(s.exec(ctx, statements...), m.name(), additions)
}
