package view

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A view that gets other columns or another key needs a new table. One call fills that beside the old one, which is still
// kept. A later call brings it up to date and swaps it in, once no reader has a snapshot in which it is empty.

// stagingOf returns the staging of a view's table, without the SQL that creates it.
func (st Step) stagingOf(r *record) staging.Tables {
	return staging.Tables{
		Definition: staging.Definition{Schema: r.Table[0]}, Group: st.Group, Target: "view " + r.Table.Sanitize(), Pool: st.Set.Pool,
		InSink: func(string) bool { return false },
	}
}

var errInstall = errors.New("the new table could not be brought up to date")

func (f *fill) replace(ctx context.Context) (obstacle string, err error) {
	s, tables := f.Session, f.stagingOf(f.next)
	for _, st := range createTable(f.plan.table[1:], f.plan.Columns) {
		tables.SQL += st.SQL + ";\n"
	}
	staged := tables.NewTable(f.plan.table[1])
	layout, err := readLayout(ctx, s, staged)
	if err != nil {
		return "", err
	}
	if layout == "" || f.stored.Staged != f.stagedID() {
		return "its new table has been filled, and takes the place of the old one next", f.stage(ctx, tables)
	}
	var installErr error
	tables.BeforeLocks = func() error {
		installErr = f.install(ctx, staged, false)
		if installErr != nil {
			return errInstall // the swap would take an error of Postgres for an obstacle
		}
		return nil
	}
	outcome, err := tables.Swap(ctx, s, nil)
	switch {
	case installErr != nil:
		return "", installErr
	case err != nil:
		return "", err
	case outcome.Obstacle != "":
		return fmt.Sprintf("its new table cannot take the place of the old one yet (%s)", outcome.Obstacle), nil
	}
	f.Set.Pool.Reset() // the prepared statements of readers who share the pool have the old columns
	return "", nil
}

// stagedID changes whenever a new table that is waiting must be made again. Its rows may be from before a mask.
func (f *fill) stagedID() string { return digest(fmt.Sprint(f.next.Shape, f.next.KnownMasks)) }

// stage makes and fills the new table.
func (f *fill) stage(ctx context.Context, tables staging.Tables) error {
	if err := f.prepareInputs(ctx); err != nil {
		return err
	}
	if _, err := tables.Begin(ctx, f.Session, pipeline.Walk{Rebuild: true}); err != nil {
		return err
	}
	f.Session.RunWithNext(limitLocks)
	// The plan's hidden tables are made only at the swap, so the rows come from the user's query until then.
	if err := f.fillVisible(ctx, tables.NewTable(f.plan.table[1]), f.plan.Query, true); err != nil {
		return err
	}
	f.stored.Staged = f.stagedID()
	if f.stored.kept { // they must not be taken for leftovers
		f.stored.Objects = append(f.stored.Objects, f.next.Objects...)
	}
	return wire.InternalFault("record the new table of "+f.view.Name, f.Session.Exec(ctx, f.stored.update()))
}
