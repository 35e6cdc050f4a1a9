package table

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const renewIncarnation = `update tidemark.tables set incarnation = $2 where name = ` + parentName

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
	tables, err := m.ensureTables(ctx, s, true) // read them again, so that the reading is not older than the stamp
	if err != nil {
		return shape, err
	}
	shape.Occupied, err = m.hasRows(ctx, s)
	if err != nil {
		return shape, err
	}
	past, incarnation, err := m.readHistory(ctx, s)
	if err != nil {
		return shape, err
	}
	needed, err := m.diff(ctx, s, tables, past)
	if err == nil && needed.damaged && !alter {
		// However the user fixes the column, it must be filled again. A new incarnation tells that even to a stream
		// that has no description of the table.
		err = s.Exec(ctx, m.Relations[0].statement(renewIncarnation, wire.Text("altered "+stamp.digest)))
	}
	if err := cmp.Or(err, needed.fault(alter)); err != nil {
		return shape, err
	}
	records, err := m.planCleanup(ctx, s, cleanupInput{tables: tables, past: past, former: needed.former, repairs: alter && !m.NoCopy, occupied: shape.Occupied})
	if err != nil {
		return shape, err
	}
	if err := m.alter(ctx, s, needed.additions, records); err != nil {
		return shape, err
	}
	if len(needed.additions) > 0 {
		return m.Fit(ctx, s, alter) // the catalog has changed
	}

	var limits [][]mapper.Limit
	for _, t := range tables {
		limits = append(limits, t.limits)
		if fault := t.policies.missing; fault != nil && shape.Warning == "" {
			shape.Warning = fmt.Sprintf("%s. %s", fault.Err, fault.Remedy)
		}
	}
	m.Mapping.SetLimits(limits)
	layout := m.newLayout(stamp, tables)
	m.layout.Store(layout)
	shape.Incarnation, shape.Advice = incarnation, strings.Join(needed.advice, " ")
	shape.Inherited = shape.Occupied && m.inherited.Load()
	shape.OneLane = layout.oneLane // lanes that pass unique values or references to each other would deadlock, or reject good rows
	return shape, nil
}

func (m *Mirror) hasRows(ctx context.Context, s *wire.Session) (bool, error) {
	var conditions []string
	for _, name := range m.tableNames {
		conditions = append(conditions, "exists (select from "+name+")")
	}
	rows, err := s.Query(ctx, "select where "+strings.Join(conditions, " or "))
	return len(rows) > 0, err
}
