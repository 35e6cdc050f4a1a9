package views_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewcompile"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

func TestReplacingAView(t *testing.T) {
	const topSQL = "select max(total) from revenue"
	runRigs(t, map[string]func(*rig){
		"with the same columns, under a reader": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL), sqlView("top", topSQL))
			r.stock()
			before := r.rows("select xmin from revenue where country = 'SE'")
			reader, err := r.admin.Begin(r.Context())
			r.must(err)
			defer func() { _ = reader.Rollback(r.Context()) }()
			_, err = reader.Exec(r.Context(), "select from revenue, top, orders, customers")
			r.must(err)
			changed := strings.Replace(revenueSQL, "sum(o.total)", "sum(o.total * (3 - c.rate))", 1)
			r.must(r.tryStart(sqlView("revenue", changed), sqlView("top", topSQL)))
			r.fill("revenue")
			r.want("select xmin from revenue where country = 'SE'", before)
			r.wantKept("top", "select 60")
			r.span(putOrder(4, "ann", 1, 1))
			r.wantKept("revenue", changed)

			r.must(r.stop("revenue"))
			r.span(putOrder(5, "ann", 1, 1))
			r.must(reader.Rollback(r.Context()))
			r.start() // it removes what the reader was in the way of
			r.want(viewObjects, "(0)")
			r.want("table top", "(62)")
			r.start(sqlView("revenue", revenueSQL))
			r.wantKept("revenue", revenueSQL)
		},
		"with other columns": func(r *rig) {
			r.start(sqlView("shop.revenue", revenueSQL), sqlView("top", "select max(total) from shop.revenue"))
			r.stock()
			r.sql("grant select on shop.revenue to public; create view mine as select country from shop.revenue")
			reader, err := r.admin.BeginTx(r.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			r.must(err)
			defer func() { _ = reader.Rollback(r.Context()) }()
			_, err = reader.Exec(r.Context(), "select 1")
			r.must(err)
			changed := strings.Replace(revenueSQL, "count(*) as orders", "max(o.items) as items", 1)
			r.must(r.tryStart(sqlView("top", "select max(items) from shop.revenue"), sqlView("shop.revenue", changed, views.Index("total"))))
			for i := range 3 {
				if obstacle, err := r.tryFill("shop.revenue"); obstacle == "" || err != nil {
					r.Fatalf("the swap has not waited for an older snapshot (%v)", err)
				}
				r.span(putOrder(4, "ann", i, 4+i))
				r.want("table shop.revenue", r.rows(revenueSQL))
			}
			r.must(reader.Rollback(r.Context()))
			r.fill("shop.revenue")
			r.wantKept("shop.revenue", changed)
			r.fill("top")
			r.span(putOrder(4, "bob", 1, 9))
			r.wantKept("shop.revenue", changed)
			r.wantKept("top", "select 9")
			r.want("select count(*), has_table_privilege('public', 'shop.revenue', 'select') from mine", "(2,t)")
			r.want("select count(*) from pg_indexes where tablename = 'revenue' and indexdef like '%(total)'", "(1)")
			r.must(r.stop("shop.revenue"))
			r.want(viewObjects, "(0)")
		},
		"by a full one": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL))
			r.start(sqlView("revenue", revenueSQL, views.FullRefresh()))
			r.stock()
			r.must(r.sink.RefreshView(r.Context(), "revenue", 0))
			r.wantKept("revenue", revenueSQL)
			r.want(viewObjects, "(5)") // two triggers mark each input, and one is on the view
		},
	})
}

func TestAViewIsCompiledAndIndexedOnce(t *testing.T) {
	runRigs(t, map[string]func(*rig){
		"over restarts": func(r *rig) {
			compilations := 0
			declared := func(indexes ...mapping.Index) postgres.Projector {
				return postgres.ViewProjector(viewplan.Spec{
					Definition: viewplan.Definition{Name: pgx.Identifier{"revenue"}, SQL: revenueSQL}, Indexes: indexes,
					Compile: func(ctx context.Context, conn *pgx.Conn, view viewplan.Definition) (*viewplan.Plan, error) {
						compilations++
						return viewcompile.Compile(ctx, conn, view)
					},
				})
			}
			r.orders.Indexes = []mapping.Index{{"customer", "total"}}
			r.start(declared())
			r.start(declared(mapping.Index{"total"}))
			for _, target := range r.sink.IndexedTargets() {
				r.must(r.sink.BuildIndexes(r.Context(), target, slog.New(slog.DiscardHandler)))
			}
			r.want(`select tablename, substring(indexdef from '\((.*)\)') from pg_indexes where tablename in ('orders', 'customers') or indexdef like '%(total)'`,
				`(customers,id) (orders,"customer, total") (orders,id) (revenue,total)`)
			if compilations != 1 || r.damage("revenue") != "" {
				r.Fatalf("the view was compiled %d times, and has the damage %q", compilations, r.damage("revenue"))
			}
		},
	})
}

func TestViewsThatAreRefused(t *testing.T) {
	runRigs(t, map[string]func(*rig){
		"for what they read or are called": func(r *rig) {
			r.sql("create table theirs (n integer)")
			for text, declared := range map[string][]postgres.Projector{
				"this sink does not fill":     {sqlView("a", "select n from theirs")},
				"tidemark has not made it":    {sqlView("theirs", revenueSQL)},
				"has that name too":           {sqlView("orders", revenueSQL)},
				"also filled by orders":       {sqlView("public.orders", revenueSQL)},
				"by way of a, b":              {sqlView("a", "table b"), sqlView("b", "table public.a")},
				"the view b: Postgres reject": {sqlView("a", "table b"), sqlView("b", "select a from orders")},
				`an index names "totl"`:       {sqlView("a", revenueSQL, views.Index("totl"))},
			} {
				r.wantFault(r.tryStart(declared...), recovery.Misconfigured, text)
			}
			r.start(sqlView("a", revenueSQL), sqlView("b", "table a"))
			r.wantFault(r.tryStart(sqlView("a", "table b"), sqlView("b", "table a")), recovery.Misconfigured, "by way of a, b")
		},
		"to a second stream": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL))
			second := r.other("t", "t")
			r.wantFault(second.tryStart(sqlView("revenue", revenueSQL)), recovery.Misconfigured, "the stream s keeps the view")
			r.release()
			r.wantFault(second.tryStart(sqlView("revenue", pricesSQL)), recovery.Misconfigured, "the stream s keeps the view", "`tidemark forget --stream s --postgres ")
			r.must(pipeline.Forget(r.Context(), "s", nil, postgres.New(r.pool), func([]pipeline.Status) error { return nil }))
			second.start(sqlView("revenue", revenueSQL))
			second.stock()
			second.wantKept("revenue", revenueSQL)
		},
		"to a user who lacks a privilege": func(r *rig) {
			config := r.pool.Config()
			role := "limited_" + strings.ToLower(rand.Text())
			r.sql(fmt.Sprintf("create role %s; revoke temporary on database %s from public", role, config.ConnConfig.Database))
			defer r.sql(fmt.Sprintf("grant temporary on database %s to public", config.ConnConfig.Database))
			config.ConnConfig.User = role
			r.pool = r.connect(config.Copy())
			r.newSink()
			r.sql(r.sink.Script())
			r.sql("alter role " + role + " login password '" + config.ConnConfig.Password + "'")
			for _, text := range []string{"grant temporary", "grant trigger", "grant trigger", "create index"} {
				fault := r.fault(r.tryStart(sqlView("revenue", revenueSQL)), recovery.SinkRefused, text)
				r.runRemedy(fault)
			}
			r.start(sqlView("revenue", revenueSQL))
			r.stock()
			r.wantKept("revenue", revenueSQL)
		},
		"when they are removed with clear values": func(r *rig) {
			r.orders.Columns = append(r.orders.Columns, mapping.Column{Name: "note", Type: mapping.TypeText})
			r.start(sqlView("notes", "select note from orders"))
			r.stock()
			r.must(r.stop("notes"))
			r.orders.Columns[3].Mask = mapping.MaskUnkeyedSHA256
			r.runRemedy(r.fault(r.tryStart(), recovery.MappingChanged, "clear values may be left in"))
			r.start()
		},
	})
}

func TestCheckOfViewsLeavesNothingBehind(t *testing.T) {
	runRigs(t, map[string]func(*rig){
		"on an empty database": func(r *rig) {
			r.newSink(sqlView("top", "select * from shop.revenue order by total limit 1", views.FullRefresh()), sqlView("shop.revenue", revenueSQL),
				sqlView("pairs", "select o.id, c.country from orders o join customers c on o.total > c.rate"))
			var checkup pipeline.Checkup
			r.sink.Check(r.Context(), &checkup)
			report := fmt.Sprintf("%+v", checkup)
			for _, text := range []string{"the view top has a full refresh", "the view shop.revenue is kept incrementally", "can cost a whole pass of the view pairs"} {
				if !strings.Contains(report, text) {
					r.Fatalf("%q is missing from %s", text, report)
				}
			}
			r.want("select nspname from pg_namespace where nspname in ('shop', 'tidemark') union select tablename from pg_tables where schemaname = 'public'", "")
		},
	})
}
