package views_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

func TestAViewIsNeverSilentlyWrong(t *testing.T) {
	runRigs(t, map[string]func(*rig){
		"after anything that bypasses the upkeep": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL))
			const role = "writer"
			r.sql("drop role if exists " + role + "; create role " + role + "; grant update on orders to " + role)
			for i, script := range []string{
				"begin; set local role " + role + "; update orders set total = 7; commit",
				"begin; set local session_replication_role = replica; update orders set total = 8; commit",
				"truncate customers",
				"alter table orders disable trigger user; update orders set total = 9; alter table orders enable trigger user",
				"alter table orders disable trigger user",
				"alter table orders alter total type bigint using total + 1",
				"truncate revenue",
				"drop table revenue",
				"alter table revenue drop column total",
				"do $$ begin execute 'truncate ' || " + firstHidden + "; end $$",
				"do $$ begin execute 'drop table ' || " + firstHidden + "; end $$",
				"do $$ begin execute 'drop function tidemark.' || (select proname from pg_proc where proname like 'view%upkeep'); end $$",
				"do $$ begin execute 'drop index ' || (select relname from pg_class where relname like 'orders%tidemark_view%'); end $$",
			} {
				r.stock()
				r.wantKept("revenue", revenueSQL)
				r.sql(script)
				r.span(putOrder(10+i, "bob", 1, 1)) // the stream goes on
				if r.damage("revenue") == "" {
					r.Fatalf("no damage is reported after: %s", script)
				}
				r.fill("revenue")
				r.wantKept("revenue", revenueSQL)
			}
		},
		"after a write with a snapshot from before the fill": func(r *rig) {
			r.start()
			r.stock()
			writer, err := r.admin.BeginTx(r.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			r.must(err)
			defer func() { _ = writer.Rollback(r.Context()) }()
			_, err = writer.Exec(r.Context(), "select 1")
			r.must(err)
			r.start(sqlView("revenue", revenueSQL))
			_, err = writer.Exec(r.Context(), "update orders set total = 1")
			r.must(cmp.Or(err, writer.Commit(r.Context())))
			if !r.behind("revenue") {
				r.Fatal("the write has not marked the view")
			}
		},
		"with partitions": func(r *rig) {
			r.sql(`create table orders (id text primary key, customer text, total bigint, items bigint) partition by list (id);
				create table first partition of orders for values in ('1'); create table rest partition of orders default`)
			r.start(sqlView("revenue", revenueSQL))
			r.stock()
			r.wantKept("revenue", revenueSQL)
			for _, script := range []string{"update rest set total = 5", "drop table first"} {
				r.sql(script)
				if r.damage("revenue") == "" {
					r.Fatalf("no damage is reported after: %s", script)
				}
				r.fill("revenue")
				r.span(putOrder(2, "bob", 3, 1))
				r.wantKept("revenue", revenueSQL)
			}
		},
		"with a cascade and the user's triggers": func(r *rig) {
			r.start()
			r.sql(`alter table orders add foreign key (customer) references customers on delete cascade;
				create function double() returns trigger language plpgsql as 'begin update orders set total = total * 2; return null; end';
				create trigger double after update on customers for each row execute function double()`)
			r.start(sqlView("revenue", revenueSQL))
			r.stock()
			gone := putCustomer("ann", "", 0)
			gone.Op, gone.Document = pipeline.OpDelete, nil
			r.span(putCustomer("bob", "DK", 1), gone)
			r.wantKept("revenue", "select 'DK', 1, 60")
			r.sql(`drop trigger double on customers;
				create constraint trigger double after update on customers initially deferred for each row execute function double()`)
			r.span(putCustomer("bob", "FI", 1))
			if !r.behind("revenue") {
				r.Fatal("a write during the commit has not marked the view")
			}
			r.fill("revenue")
			r.wantKept("revenue", "select 'FI', 1, 120")
		},
		"when two partitions add the two sides of a join at once": func(r *rig) {
			orders, customers := r.other("s/0", "s"), r.other("s/1", "s")
			orders.start(sqlView("prices", pricesSQL))
			customers.start(sqlView("prices", pricesSQL))
			second := make(chan error, 1)
			r.must(orders.attempt(func(ctx context.Context, a viewAttempt) error {
				if err := a.Project(ctx, []pipeline.Event{putOrder(1, "ann", 10, 1)}); err != nil {
					return err
				}
				go func() { second <- customers.trySpan(putCustomer("ann", "NO", 1)) }()
				const waiting = "select 1 from pg_locks l join pg_database d on d.oid = l.database where not granted and datname = current_database()"
				for len(second) == 0 && r.rows(waiting) == "" {
					time.Sleep(10 * time.Millisecond)
				}
				return nil
			}))
			r.must(<-second)
			orders.wantKept("prices", pricesSQL)
		},
		"in a process that does not declare it": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL))
			r.start()
			r.stock()
			r.wantKept("revenue", revenueSQL)
			if shape, err := r.sink.Fit(r.Context(), "orders", false); err != nil || shape.OneLane {
				r.Fatalf("the view's triggers count as the user's: %+v, %v", shape, err)
			}
		},
		"when an input's column is dropped under an old plan": func(r *rig) {
			r.start(sqlView("sums", "select sum(items) from orders"))
			r.orders.Columns = r.orders.Columns[:2]
			r.sql("alter table orders drop column items")
			r.must(r.tryStart(sqlView("sums", "select sum(total) from orders")))
			r.stock()
			r.fill("sums")
			r.wantKept("sums", "select 60")
		},
		"when an input gains a column": func(r *rig) {
			declared := sqlView("large", "select * from orders where total > 10")
			r.start(declared, sqlView("revenue", revenueSQL))
			r.orders.Columns = append(r.orders.Columns, mapping.Column{Name: "note", Type: mapping.TypeText})
			r.must(r.tryStart(declared, sqlView("revenue", revenueSQL)))
			r.stock()
			r.want("table revenue", r.rows(revenueSQL))
			r.fill("large")
			r.wantKept("large", "select * from orders where total > 10")
		},
		"under a statement_timeout": func(r *rig) {
			r.sql(`create function slow(n bigint) returns bigint immutable language plpgsql as 'begin perform pg_sleep(1.2); return n; end'`)
			r.start(sqlView("slowly", "select slow(total) from orders"))
			config := r.pool.Config()
			config.ConnConfig.RuntimeParams["statement_timeout"] = "1s"
			r.pool = r.connect(config)
			for deadline := time.Now().Add(time.Minute); ; { // under load, any other statement may time out
				err := r.tryStart(sqlView("slowly", "select slow(total) from orders"))
				if err == nil {
					err = r.trySpan(putOrder(1, "ann", 10, 1))
				}
				if err == nil {
					break
				}
				if time.Now().After(deadline) {
					r.Fatal(err)
				}
			}
			r.want("table slowly", "(10)")
		},
	})
}

// Each partition writes one side of the join, through connections that PgBouncer passes around.
func TestPartitionsTakeTurnsBehindPgBouncer(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	base := newRig(t, pg.Pool())
	config, err := pgxpool.ParseConfig(pg.PgBouncer())
	base.must(err)
	base.pool = base.connect(config)
	orders, customers := base.other("s/0", "s"), base.other("s/1", "s")
	orders.start(sqlView("revenue", revenueSQL))
	customers.start(sqlView("revenue", revenueSQL))
	var writers errgroup.Group
	for r, event := range map[*rig]func(int) pipeline.Event{
		orders:    func(i int) pipeline.Event { return putOrder(i%7, fmt.Sprint(i%2), i, 1) },
		customers: func(i int) pipeline.Event { return putCustomer(fmt.Sprint(i%2), fmt.Sprint(i%5), 1) },
	} {
		writers.Go(func() error {
			for i := range 40 {
				if err := r.trySpan(event(i)); err != nil {
					return err
				}
				var same bool
				check := fmt.Sprintf("select (%s) = (%s)", rowsOf("table revenue"), rowsOf(revenueSQL))
				if err := r.admin.QueryRow(t.Context(), check).Scan(&same); err != nil || !same {
					return fmt.Errorf("the view differs from its query after %d spans (%w)", i, err)
				}
			}
			return nil
		})
	}
	base.must(writers.Wait())
	orders.wantKept("revenue", revenueSQL)
}

func TestAFullViewWritesOnlyWhatDiffers(t *testing.T) {
	const topSQL = "select to_json(customer) as who, total from orders order by total desc, id limit 3"
	runRigs(t, map[string]func(*rig){
		"after a change, and not too often": func(r *rig) {
			declared := []postgres.Projector{sqlView("top", topSQL, views.FullRefresh()), sqlView("sums", "select sum(total) from top")}
			r.start(declared...)
			r.stock()
			for i := range 5 {
				r.span(putOrder(4, "bob", 26+i, 1))
			}
			r.want("select count(*) from tidemark.view_marks", "(1)")
			r.must(r.sink.RefreshView(r.Context(), "top", time.Hour))
			r.want("table top", "")
			r.start(declared...) // that it is due outlasts the process
			r.must(r.sink.RefreshView(r.Context(), "top", 0))
			r.wantKept("top", topSQL)
			r.wantKept("sums", "select 80")
			before := r.rows("select xmin, ctid from top where total = 30")
			r.span(putOrder(2, "ann", 21, 1))
			r.must(r.sink.RefreshView(r.Context(), "top", 0))
			r.want("select xmin, ctid from top where total = 30", before)
			r.wantKept("sums", "select 81")
			if r.behind("top") {
				r.Fatal("the view is behind after its refresh")
			}
		},
		"and misses no change that commits meanwhile": func(r *rig) {
			r.start(sqlView("top", topSQL, views.FullRefresh()))
			r.stock()
			r.must(r.attempt(func(ctx context.Context, a viewAttempt) error {
				if err := a.Project(ctx, []pipeline.Event{putOrder(4, "bob", 99, 1)}); err != nil {
					return err
				}
				return r.sink.RefreshView(ctx, "top", 0)
			}))
			r.must(r.sink.RefreshView(r.Context(), "top", 0))
			r.wantKept("top", topSQL)
		},
	})
}

func TestVerifyAndRepairOfAView(t *testing.T) {
	summary := func(f pipeline.Findings) string {
		return fmt.Sprint(f.Checked, f.Missing, f.Extra, f.Different, f.Unrepaired.Count)
	}
	finds := func(r *rig, name, query, want string) {
		r.Helper()
		for _, mode := range []pipeline.WalkMode{pipeline.WalkVerify, pipeline.WalkRepair} {
			if got := summary(r.compare(name, mode)); !strings.HasPrefix(got, want) {
				r.Fatalf("a %s finds %s, want %s", mode, got, want)
			}
		}
		r.wantKept(name, query)
		if got := summary(r.compare(name, pipeline.WalkVerify)); !strings.HasSuffix(got, " {0 []} {0 []} {0 []} 0") {
			r.Fatalf("after the repair, a verify finds %s", got)
		}
	}
	runRigs(t, map[string]func(*rig){
		"by its key, with the hidden tables": func(r *rig) {
			r.start(sqlView("revenue", revenueSQL))
			r.stock()
			r.sql("update revenue set total = 0 where country = 'NO'; update revenue set country = null where country = 'SE'")
			finds(r, "revenue", revenueSQL, "2 {1 [SE]} {1 [NULL]} {1 [NO]} 0")
			r.sql(`do $$ begin execute 'delete from ' || ` + firstHidden + `; end $$`)
			finds(r, "revenue", revenueSQL, "2 {0 []} {0 []} {1 [the hidden table tidemark.")
		},
		"as multisets": func(r *rig) {
			const query = "select to_json(items > 0) as some from orders"
			r.start(sqlView("flags", query, views.FullRefresh()))
			r.stock()
			finds(r, "flags", query, "3 {0 []} {0 []} {0 []} 0")
			r.sql("insert into flags select * from flags limit 2")
			finds(r, "flags", query, "3 {0 []} {2 [(true)]} {0 []} 0")
		},
	})
}
