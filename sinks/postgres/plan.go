package postgres

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

var (
	_ pipeline.Planner     = (*Sink)(nil)
	_ pipeline.WalkPlanner = (*Sink)(nil)
)

// PlanPrepare implements pipeline.Planner.
func (s *Sink) PlanPrepare(ctx context.Context, _ string) (steps []string, err error) {
	err = s.withSession(ctx, func(session *wire.Session) error {
		version, err := ledger.Version(ctx, session)
		switch {
		case err != nil:
		case version == 0:
			steps = []string{"The schema tidemark is created for the ledger."}
		case version < migrations.Latest():
			steps = []string{fmt.Sprintf("The schema tidemark is upgraded from version %d to %d.", version, migrations.Latest())}
		}
		return err
	})
	return steps, err
}

// PlanFit implements pipeline.Planner. It does not look at the tables of Go projectors, and does not check the user's
// privileges, so that a user who may only read can call it.
func (s *Sink) PlanFit(ctx context.Context, target string, alter bool) (plan pipeline.FitPlan, err error) {
	err = s.withSession(ctx, func(session *wire.Session) (err error) {
		if v := s.views.Find(target); v != nil {
			plan, err = s.views.PlanFit(ctx, session, v)
		} else if m := s.tables.ByTarget(target); m != nil {
			plan, err = planMirror(ctx, session, m, alter)
		} else if s.targets[target] == nil {
			plan.SQL, err = s.views.PlanStop(ctx, session, target)
		}
		return err
	})
	return plan, err
}

func planMirror(ctx context.Context, session *wire.Session, m *table.Mirror, alter bool) (pipeline.FitPlan, error) {
	plan, err := m.PlanFit(ctx, session, alter)
	if err != nil {
		return plan, wire.Wrap("fit the table "+m.Name().String(), err)
	}
	for _, t := range indexedTables(m) {
		statements, notes, err := t.PlanBuild(ctx, session)
		if err != nil {
			return plan, err
		}
		plan.SQL, plan.Notes = append(plan.SQL, statements...), append(plan.Notes, notes...)
	}
	return plan, nil
}

// PlanWalk implements pipeline.WalkPlanner for a Mirror. It finds the values that a column's type rejects, but not those that
// a constraint or a trigger would, since only a write can show that.
func (s *Sink) PlanWalk(ctx context.Context, _ string, walk pipeline.Walk, sample []pipeline.Event) (plan pipeline.WalkPlan, err error) {
	m := s.tables.ByTarget(walk.Target)
	if m == nil {
		return plan, pipeline.ErrNotPlanned
	}
	err = s.withSession(ctx, func(session *wire.Session) (err error) {
		plan, err = compare.PlanWalk(ctx, session, m, walk, sample)
		return err // the pool closes a connection that an error has left in a transaction
	})
	return plan, err
}
