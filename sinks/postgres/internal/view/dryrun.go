package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/index"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// PlanFit implements pipeline.Planner for a view. Like Fit, it compiles a new query in a transaction that it rolls back.
func (set *Set) PlanFit(ctx context.Context, s *wire.Session, v *View) (plan pipeline.FitPlan, err error) {
	plan.Shape.OneLane = !v.Full
	r, err := set.fitAll(ctx, s)
	if fault, ok := errors.AsType[*recovery.Fault](wire.WithRemedy(err)); ok && fault.Cause == recovery.SinkRefused {
		plan.Notes = []string{"The view was not checked, because compiling a query needs a user who may create tables: " + fault.Err.Error()}
		return plan, nil
	}
	if err != nil {
		return plan, err
	}
	c, err := r.of(v)
	if err != nil {
		return plan, err
	}
	plan.Shape.Reads, plan.Settings = c.reads, describeSettings(v.Mapping, v.Full, c.Columns)
	stored := r.store.of(v)
	if stored != nil {
		earlier, err := stored.plan(ctx, s)
		if err != nil {
			return plan, err
		}
		plan.Stored = describeSettings(stored.Mapping, stored.Full, earlier.Columns)
	}
	if !stored.hasDefinition(v) || !stored.kept {
		if err := r.planInputs(ctx, c, &plan); err != nil {
			return plan, err
		}
	}
	err = v.planTable(ctx, s, c, stored, &plan)
	return plan, err
}

func describeSettings(mapping string, full bool, columns []viewplan.Column) settings.Description {
	d := settings.Description{"the definition (sql, key or refresh)": settings.Digest(mapping), "refresh": "incremental"}
	if full {
		d["refresh"] = "full"
	}
	for _, c := range columns {
		d[mapper.ColumnSetting("", c.Name)] = c.Type
	}
	return d
}

// planInputs adds what a fill does to the tables that the view reads.
func (r *resolution) planInputs(ctx context.Context, c *compiled, plan *pipeline.FitPlan) error {
	var names []string
	for _, in := range c.Inputs {
		names = append(names, strings.Join(in.Table, "."))
		for _, i := range in.Indexes {
			wanted := wantedIndex{i, in.Table}
			found, err := wanted.find(ctx, r.session)
			if err != nil {
				return err
			}
			if found == "" && !r.tables[in.Table.Sanitize()].hasOwnIndex(wanted) {
				plan.SQL = append(plan.SQL, wanted.creation()+";")
			}
		}
	}
	plan.Notes = append(plan.Notes, fmt.Sprintf("The view is kept by triggers on %s, and by functions and any hidden tables in the schema tidemark.", namelist.Join(names)))
	return nil
}

// hasOwnIndex reports whether the key of a mirror's table, or an index that its mapping lists, will serve as the index. The
// table may be nil.
func (t *inputTable) hasOwnIndex(wanted wantedIndex) bool {
	return t != nil && (wanted.isServedBy(t.relation.ColumnNames[:t.relation.Keys]) ||
		slices.ContainsFunc(t.indexes, func(listed mapper.Index) bool { return !listed.Inverted && wanted.isServedBy(listed.Columns) }))
}

// isServedBy reports whether a B-tree on these columns finds rows as the wanted index would.
func (w wantedIndex) isServedBy(columns []string) bool {
	return len(w.Columns) > 0 && slices.Equal(columns[:min(len(columns), len(w.Columns))], w.Columns)
}

// planTable adds the statements that make the view's own table, or else those that build the listed indexes that it lacks.
func (v *View) planTable(ctx context.Context, s *wire.Session, c *compiled, stored *record, plan *pipeline.FitPlan) error {
	layout, err := readLayout(ctx, s, c.table)
	if err != nil {
		return err
	}
	listed := v.listedIndexes(c, c.table)
	if stored.fits(v.shape(c), layout) {
		statements, notes, err := listed.PlanBuild(ctx, s)
		plan.SQL, plan.Notes = append(plan.SQL, statements...), append(plan.Notes, notes...)
		return err
	}
	if layout != "" {
		plan.Notes = append(plan.Notes, "Its new table is made and filled in another schema, and then takes the place of the old one.")
	}
	for _, statement := range slices.Concat(createTable(c.table, c.Columns), createKey(s, c.table, v.spec.Key)) {
		plan.SQL = append(plan.SQL, statement.SQL+";")
	}
	for _, i := range listed.Indexes {
		plan.SQL = append(plan.SQL, listed.Creation(i))
	}
	for _, i := range c.Indexes {
		wanted := wantedIndex{i, c.table}
		serves := func(own index.Index) bool { return own.Method == index.BTree && wanted.isServedBy(own.Columns) }
		if !wanted.isServedBy(v.spec.Key) && !slices.ContainsFunc(listed.Indexes, serves) {
			plan.SQL = append(plan.SQL, wanted.creation()+";")
		}
	}
	return nil
}

// PlanStop returns the statements with which Stop would drop what keeps a view that is no longer declared. There are none
// if no such view is kept.
func (set *Set) PlanStop(ctx context.Context, s *wire.Session, target string) (statements []string, err error) {
	st, err := readStore(ctx, s)
	if err != nil || st.kept(target) == nil {
		return nil, err
	}
	for _, kind := range []string{kindTrigger, kindIndex, kindTable, kindFunction} {
		for _, o := range st.kept(target).Objects {
			isShared := slices.ContainsFunc(st.records, func(r *record) bool { return set.Find(r.Target) != nil && slices.Contains(r.Objects, o) })
			isOwn := o.Kind != kindIndex || strings.Contains(o.Name, indexInfix) // the upkeep may use an index of the user's
			if o.Kind == kind && isOwn && !isShared {
				statements = append(statements, o.removal()+";")
			}
		}
	}
	return statements, nil
}
