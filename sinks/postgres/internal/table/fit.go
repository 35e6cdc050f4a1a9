package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const renewIncarnation = `update tidemark.tables set incarnation = $2 where name = ` + parentName

// fitSlowlyFor is how long FitMany goes on with mirrors that need round trips of their own.
const fitSlowlyFor = 2 * time.Second

// Fit checks that the tables have the mapped columns, and reads the layout by which attempts then write them. If alter
// is set, it adds the columns that are missing.
func (m *Mirror) Fit(ctx context.Context, s *wire.Session, alter bool) (pipeline.Shape, error) {
	if err := m.set.Prepare(ctx, s, []*Mirror{m}); err != nil {
		return pipeline.Shape{}, err
	}
	readings, err := m.set.read(ctx, s, []*Mirror{m})
	if err != nil {
		return pipeline.Shape{}, err
	}
	shape, unstored, err := m.fit(ctx, s, readings[0], alter)
	if err != nil {
		return shape, err
	}
	return shape, m.alter(ctx, s, nil, unstored)
}

// FitMany is Fit for the first of the mirrors, and for as many of the next as it can fit together with it. alter has an entry
// for each. It returns their shapes, and any error is about the mirror after those. Mirrors that need no alteration share
// their round trips, unless they have masks, keep the past, or have defaults that only Postgres can check.
func (set *Set) FitMany(ctx context.Context, s *wire.Session, mirrors []*Mirror, alter []bool) (shapes []pipeline.Shape, err error) {
	mirrors = mirrors[:FirstWithin(mirrors, MaxReadTogether)]
	readings, err := set.read(ctx, s, mirrors)
	if err != nil && !s.Usable() {
		return nil, err
	}
	if err != nil { // A table is missing, locked or forbidden. Each is now fitted by itself, which creates it or names it.
		readings = nil
	}
	var records []wire.Statement
	for began := time.Now(); len(shapes) < len(mirrors) && time.Since(began) < fitSlowlyFor; {
		i := len(shapes)
		var shape pipeline.Shape
		var unstored []wire.Statement
		if readings == nil {
			shape, err = mirrors[i].Fit(ctx, s, alter[i])
		} else {
			shape, unstored, err = mirrors[i].fit(ctx, s, readings[i], alter[i])
		}
		if err != nil {
			break
		}
		shapes, records = append(shapes, shape), append(records, unstored...)
	}
	if storeErr := storeRecords(ctx, s, records); storeErr != nil {
		return nil, cmp.Or(err, storeErr)
	}
	return shapes, err
}

// storeRecords runs the statements that fit has returned, as one transaction. They have the same SQL, so Send parses it once.
func storeRecords(ctx context.Context, s *wire.Session, records []wire.Statement) error {
	if len(records) == 0 {
		return nil
	}
	s.RunWithNext(limitLocks)
	return s.Finish(s.Send(ctx, false, func(err error) error { return err }, records...))
}

// reading is what Fit must know about a mirror's tables.
type reading struct {
	stamp    *catalogStamp
	tables   []*storedTable
	records  storedRecords
	occupied bool
}

// read reads the tables of the mirrors, which must exist. It takes one round trip if they are all ordinary. With several
// mirrors, it fails soon if one of the tables is locked.
func (set *Set) read(ctx context.Context, s *wire.Session, mirrors []*Mirror) ([]*reading, error) {
	readings := make([]*reading, len(mirrors))
	var queries []wire.Statement
	var tables []*storedTable
	var searches []string
	for i, m := range mirrors {
		r := &reading{stamp: new(catalogStamp), tables: m.storedTables()}
		readings[i], tables, searches = r, append(tables, r.tables...), append(searches, m.hasRowsSQL())
		queries = append(queries, m.readStamp(r.stamp), r.records.read(m))
	}
	statements := wire.Merge(append(queries, readBasics(tables, true)...))
	if len(mirrors) > 1 {
		statements = append(statements, wire.SQL(LimitLocksBriefly), wire.SQL(wire.WithoutJIT))
	}
	search := wire.SQL("select " + strings.Join(searches, ", ")).Each(func(row wire.Row) {
		for i, r := range readings {
			r.occupied = wire.IsTrue(row[i])
		}
	})
	if err := s.Exec(ctx, append(statements, search)...); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(tables, func(t *storedTable) bool { return !t.exists }) {
		return nil, errors.New("a table was created while it was being read")
	}
	return readings, set.readRest(ctx, s, tables, true)
}

// fit is Fit for tables that have been read. The caller must run the statements that it returns, which store the mirror's records.
func (m *Mirror) fit(ctx context.Context, s *wire.Session, r *reading, alter bool) (shape pipeline.Shape, unstored []wire.Statement, err error) {
	stamp, tables, past := r.stamp, r.tables, r.records.filled
	if err := cmp.Or(checkTables(tables), r.records.unreadable); err != nil {
		return shape, nil, err
	}
	shape.Occupied = r.occupied
	r.records.noteParsed(tables)
	needed, err := m.diff(ctx, s, tables, past)
	if err == nil && needed.damaged && !alter {
		// However the user fixes the column, it must be filled again. A new incarnation tells that even to a stream
		// that has no description of the table.
		err = s.Exec(ctx, m.Relations[0].statement(renewIncarnation, wire.Text("altered "+stamp.digest)))
	}
	if err := cmp.Or(err, needed.fault(alter)); err != nil {
		return shape, nil, err
	}
	if err := m.checkDefaults(ctx, s, tables); err != nil {
		return shape, nil, err
	}
	in := cleanupInput{tables: tables, stored: r.records, former: needed.former, repairs: alter && !m.NoCopy, occupied: shape.Occupied}
	records, err := m.planCleanup(ctx, s, in)
	if err != nil {
		return shape, nil, err
	}
	if len(needed.additions) > 0 || m.KeepsPast() { // fitPast reads the records
		if err := m.alter(ctx, s, needed.additions, records); err != nil {
			return shape, nil, err
		}
		records = nil
	}
	if len(needed.additions) > 0 {
		shape, err = m.Fit(ctx, s, alter) // the catalog has changed
		return shape, nil, err
	}

	var limits [][]mapper.Limit
	for _, t := range tables {
		limits = append(limits, t.limits())
		if fault := t.policies.missing; fault != nil && shape.Warning == "" {
			shape.Warning = fmt.Sprintf("%s. %s", fault.Err, fault.Remedy)
		}
		for _, w := range t.warnings(past[t.relation.recordKey]) {
			shape.Warning = cmp.Or(shape.Warning, w.problem+". "+w.remedy)
		}
	}
	m.Mapping.SetLimits(limits)
	layout := m.newLayout(stamp, tables)
	if err := m.fitPast(ctx, s, layout, shape.Occupied); err != nil {
		return shape, nil, err
	}
	m.layout.Store(layout)
	shape.Incarnation, shape.Advice = r.records.incarnation, strings.Join(needed.advice, " ")
	shape.Inherited = shape.Occupied && m.inherited.Load()
	shape.OneLane = layout.oneLane // lanes that pass unique values or references to each other would deadlock, or reject good rows
	shape.Linked, shape.RefersTo = layout.Linked, layout.refersTo
	shape.Referenced = slices.ContainsFunc(layout.Tables, func(t *Table) bool { return t.Referenced })
	return shape, records, nil
}

// hasRowsSQL returns the condition that one of the mirror's tables has a row.
func (m *Mirror) hasRowsSQL() string {
	var conditions []string
	for _, name := range m.tableNames {
		conditions = append(conditions, "exists (select from "+name+")")
	}
	return strings.Join(conditions, " or ")
}
