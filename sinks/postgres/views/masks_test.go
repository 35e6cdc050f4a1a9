package views_test

import (
	"context"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

// startWithNotes starts a process whose orders have a note in the clear.
func (r *rig) startWithNotes(declared ...postgres.Projector) {
	r.Helper()
	r.orders.Columns = append(r.orders.Columns, mapping.Column{Name: "note", Type: mapping.TypeText})
	r.start(declared...)
	r.span(putOrder(1, "ann", 10, 1))
}

// maskNotes starts a process that masks the note, and rebuilds the orders.
func (r *rig) maskNotes(declared ...postgres.Projector) {
	r.Helper()
	r.orders.Columns[3].Mask = mapping.MaskUnkeyedSHA256
	r.must(r.tryStart(declared...))
	walk := pipeline.Walk{ID: "1", Target: "orders", Mode: pipeline.WalkRepair, Rebuild: true}
	r.must(r.attempt(func(ctx context.Context, a viewAttempt) error { return a.BeginWalk(ctx, walk) }))
	copied := putOrder(1, "ann", 10, 1)
	copied.Op, copied.Walk = pipeline.OpCopy, &walk
	r.span(copied)
	r.must(r.attempt(func(ctx context.Context, a viewAttempt) error {
		_, err := a.Sweep(ctx, walk)
		return err
	}))
}

// tablesWithNotes lists the tables that have a note in the clear.
const tablesWithNotes = `select oid::regclass from pg_class where relkind = 'r' and relpersistence = 'p'
	and case when relkind = 'r' and relpersistence = 'p' and oid >= 16384
	         then query_to_xml('table ' || oid::regclass, true, false, '')::text like '%>secret<%' end`

func TestAViewKeepsNoValueFromBeforeAMask(t *testing.T) {
	const notesSQL = "select note, sum(total) as total from orders group by note"
	runRigs(t, map[string]func(*rig){
		"while it is kept": func(r *rig) {
			declared := []postgres.Projector{
				sqlView("notes", notesSQL), sqlView("hourly", "select note from notes", views.FullRefresh()),
				sqlView("failing", "select note, 1 / (64 - length(note)) as n from orders", views.FullRefresh()),
			}
			r.startWithNotes(declared...)
			r.must(r.sink.RefreshView(r.Context(), "hourly", 0))
			r.must(r.sink.RefreshView(r.Context(), "failing", 0))
			r.maskNotes(declared...)
			r.want(tablesWithNotes, "(failing) (hourly)")
			for _, name := range []string{"notes", "hourly", "failing"} {
				if r.damage(name) == "" {
					r.Fatalf("%s would not be filled again", name)
				}
				r.fill(name)
			}
			r.want(tablesWithNotes, "")
			r.wantKept("hourly", "select note from orders")
		},
		"in what a reader keeps from being dropped or swapped in": func(r *rig) {
			r.startWithNotes(sqlView("replaced", notesSQL), sqlView("stopped", notesSQL), sqlView("wider", "select note from orders"))
			reader, err := r.admin.Begin(r.Context())
			r.must(err)
			defer func() { _ = reader.Rollback(r.Context()) }()
			_, err = reader.Exec(r.Context(), "select from orders, wider; lock "+r.hiddenTables()+" in access share mode")
			r.must(err)
			declared := []postgres.Projector{sqlView("replaced", notesSQL+" having count(*) > 0"), sqlView("wider", "select note, total from orders")}
			r.must(r.tryStart(declared...))
			r.must(r.stop("stopped"))
			r.sql("drop table stopped")
			r.fill("replaced")
			stage := func() {
				if obstacle, err := r.tryFill("wider"); obstacle == "" || err != nil {
					r.Fatalf("the swap has not waited for the reader (%v)", err)
				}
			}
			stage()
			r.maskNotes(declared...)
			stage()
			r.want(tablesWithNotes, "")
		},
	})
}

// hiddenTables returns their names, with commas between them.
func (r *rig) hiddenTables() (names string) {
	r.Helper()
	r.must(r.admin.QueryRow(r.Context(), "select string_agg(oid::regclass::text, ', ') from pg_class where "+isHidden).Scan(&names))
	return names
}
