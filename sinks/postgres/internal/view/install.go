package view

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has the part of a fill that is the same for a new table, for one in use, and for one that is about to be swapped in.

// listUnanalyzed returns those of the tables that have no statistics yet, and that the user may analyze.
const listUnanalyzed = `select name from unnest($1) name join pg_class on oid = to_regclass(name) where reltuples <= 0 and pg_has_role(relowner, 'usage')`

// beforeAltering comes before a table gets a trigger or an index. On an input, that could deadlock with the sink's own build
// of an index.
func (f *fill) beforeAltering(table pgx.Identifier) error {
	if _, isInput := f.plan.inputs[table.Sanitize()]; isInput && !f.PauseIndexBuilds() {
		return errBuildingIndex
	}
	return nil
}

// install makes all that keeps the view, and gives it its rows. at is where its table is now, and isNew says that this is empty.
func (f *fill) install(ctx context.Context, at pgx.Identifier, isNew bool) error {
	if err := f.createFunctions(ctx); err != nil {
		return err
	}
	for _, in := range f.plan.Inputs {
		statements, err := f.watch(ctx, in.Table, in.Table, capturedColumns(in), inputTriggers(f.plan.key(), in.Table, f.view.Full))
		if err == nil && len(statements) > 0 {
			err = f.beforeAltering(in.Table)
		}
		if err == nil {
			err = f.Session.Exec(ctx, statements...)
		}
		if err != nil {
			return err
		}
	}
	if err := f.prepareInputs(ctx); err != nil {
		return err
	}
	if err := f.Session.Exec(ctx, clearMarksOf(f.plan.key())...); err != nil {
		return err
	}
	for _, h := range f.plan.Hidden {
		if err := f.fillHidden(ctx, hidden(h), h.Indexes); err != nil {
			return err
		}
	}
	if err := f.fillVisible(ctx, at, f.plan.Fill, isNew); err != nil {
		return err
	}
	return f.watchOwn(ctx, at, f.plan.table)
}

// prepareInputs gives the inputs their indexes and statistics, which the whole query needs too.
func (f *fill) prepareInputs(ctx context.Context) error {
	for _, in := range f.plan.Inputs {
		if err := f.ensureIndexes(ctx, in.Table, in.Table, in.Indexes); err != nil {
			return err
		}
	}
	tables, err := f.Session.Query(ctx, listUnanalyzed, wire.Texts(slices.Collect(maps.Keys(f.plan.inputs))))
	for _, name := range tables.Strings() {
		f.Session.RunWithNext(analysis(name))
	}
	return err
}

func analysis(table string) string { return "analyze (skip_locked) " + table }

func (f *fill) fillVisible(ctx context.Context, at pgx.Identifier, query string, isNew bool) error {
	r := relation{at, f.plan.Columns, query}
	statements := []wire.Statement{r.sync()}
	if isNew {
		statements = append([]wire.Statement{r.insert()}, createKey(f.Session, at, f.view.spec.Key)...)
	}
	if err := f.plan.exec(ctx, f.Session, statements...); err != nil {
		return err
	}
	if isNew { // the package index adds those of a table that is in use
		if err := f.createListedIndexes(ctx, at); err != nil {
			return err
		}
	}
	if err := f.ensureIndexes(ctx, at, f.plan.table, f.plan.Indexes); err != nil {
		return err
	}
	return f.Session.Exec(ctx, wire.SQL(analysis(at.Sanitize())))
}

func (f *fill) fillHidden(ctx context.Context, r relation, indexes []viewplan.Index) error {
	name := r.name.Sanitize()
	layout, err := readLayout(ctx, f.Session, r.name)
	if err != nil {
		return err
	}
	statements := []wire.Statement{r.sync()}
	if layout == "" || f.stored == nil || f.stored.Layouts[name] != layout {
		statements = slices.Concat([]wire.Statement{wire.SQL("drop table if exists " + name)}, createTable(r.name, r.columns), []wire.Statement{r.insert()})
	}
	if err := f.plan.exec(ctx, f.Session, statements...); err != nil {
		return err
	}
	if err := f.ensureIndexes(ctx, r.name, r.name, indexes); err != nil {
		return err
	}
	f.Session.RunWithNext(analysis(name))
	f.next.Objects = append(f.next.Objects, object{Kind: kindTable, Name: name, Table: name})
	return f.watchOwn(ctx, r.name, r.name)
}

// watchOwn records the view's table or a hidden one, so that it is noticed if that is truncated, altered or dropped.
func (f *fill) watchOwn(ctx context.Context, at, name pgx.Identifier) (err error) {
	f.next.Layouts[name.Sanitize()], err = readLayout(ctx, f.Session, at)
	if err != nil {
		return err
	}
	statements, err := f.watch(ctx, at, name, nil, []trigger{truncateTrigger(f.plan.key())})
	if err != nil {
		return err
	}
	return f.Session.Exec(ctx, statements...)
}
