package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file takes the steps of Prepare and Fit without their writes, for the command plan.

// plannedIncarnation stands for the random incarnation that a mirror gets when one of its tables is created.
const plannedIncarnation = "not yet created"

// dryReading is what the catalog and the ledger say about a mirror whose tables, or whose ledger, may not exist yet.
type dryReading struct {
	tables    []*storedTable
	hasLedger bool
	records   storedRecords
}

func (m *Mirror) readWithoutPreparing(ctx context.Context, s *wire.Session) (*dryReading, error) {
	version, err := ledger.Version(ctx, s)
	if err != nil {
		return nil, err
	}
	r := &dryReading{hasLedger: version >= ledger.TargetsVersion}
	r.tables, err = m.inspect(ctx, s, true)
	if err != nil || !r.hasLedger {
		return r, err
	}
	r.records, err = m.readRecords(ctx, s)
	r.records.noteParsed(r.tables)
	return r, err
}

func (r *dryReading) existing() []*storedTable {
	return slices.DeleteFunc(slices.Clone(r.tables), func(t *storedTable) bool { return !t.exists })
}

// PlanFit implements pipeline.Planner for the mirror's tables, without their indexes.
func (m *Mirror) PlanFit(ctx context.Context, s *wire.Session, alter bool) (plan pipeline.FitPlan, err error) {
	r, err := m.readWithoutPreparing(ctx, s)
	if err != nil {
		return plan, err
	}
	plan.Stored, plan.Settings = m.compareSettings(r)
	plan.Shape.Incarnation = r.records.incarnation
	existing := r.existing()
	if len(existing) < len(r.tables) {
		plan.Shape.Incarnation = plannedIncarnation
		plan.SQL, err = planCreation(ctx, s, r.tables)
		if err != nil {
			return plan, err
		}
	}
	for _, t := range existing {
		if err := t.check(); err != nil {
			return plan, err
		}
		rows, err := s.Query(ctx, "select from "+t.relation.Name.String()+" limit 1")
		if err != nil {
			return plan, err
		}
		plan.Shape.Occupied = plan.Shape.Occupied || len(rows) > 0
	}
	needed, err := m.diff(ctx, s, existing, r.records.filled)
	if err != nil {
		return plan, err
	}
	if alter {
		plan.SQL = append(plan.SQL, needed.additions...)
	}
	plan.Shape.Advice = strings.Join(needed.advice, " ")
	if err := needed.fault(alter); err != nil {
		return plan, err
	}
	if err := m.checkDefaults(ctx, s, r.tables); err != nil {
		return plan, err
	}
	if r.hasLedger {
		in := cleanupInput{tables: r.tables, stored: r.records, former: needed.former, repairs: alter && !m.NoCopy, occupied: plan.Shape.Occupied}
		if _, err := m.planCleanup(ctx, s, in); err != nil {
			return plan, err
		}
	}
	layout := m.newLayout(nil, r.tables)
	plan.Shape.Inherited = plan.Shape.Occupied && m.inherited.Load()
	plan.Shape.OneLane, plan.Shape.Linked, plan.Shape.RefersTo = layout.oneLane, layout.Linked, layout.refersTo
	return plan, nil
}

// planCreation returns the statements that creation would run.
func planCreation(ctx context.Context, s *wire.Session, tables []*storedTable) (statements []string, err error) {
	for _, t := range tables {
		if t.exists {
			continue
		}
		if schema := t.relation.Name.Schema(); schema != "" {
			missing, err := s.Query(ctx, `select where to_regnamespace($1) is null`, wire.Text(wire.Quote(schema)))
			if err != nil {
				return nil, err
			}
			if len(missing) > 0 {
				statements = append(statements, fmt.Sprintf("create schema %s;", wire.Quote(schema)))
			}
		}
		statements = append(statements, t.relation.createTable())
	}
	return statements, nil
}

// compareSettings returns the stored description of the mapping, and the mirror's. Earlier releases have recorded only which
// columns were filled. For their tables, both descriptions list just the names of the parent's columns.
func (m *Mirror) compareSettings(r *dryReading) (stored, own settings.Description) {
	if r.records.mapping.Settings != nil || r.records.filled == nil {
		return r.records.mapping.Settings, m.Mapping.Settings()
	}
	filled := r.records.filled[""]
	if r.records.mapping.Format > 0 {
		filled = r.records.mapping.Mapped[""]
	}
	describe := func(columns []string) settings.Description {
		d := settings.Description{}
		for _, name := range columns {
			d[mapper.ColumnSetting("", name)] = ""
		}
		return d
	}
	return describe(filled), describe(m.Relations[0].ColumnNames)
}
