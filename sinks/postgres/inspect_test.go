package postgres_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestInspectTellsDamageFromMaintenance(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"damage is reported once":                       damageIsReportedOnce,
		"maintenance is not damage":                     maintenanceIsNotDamage,
		"an empty table loses nothing":                  anEmptyTableLosesNothing,
		"a restored dump is not damage":                 restoredDumpIsNotDamage,
		"partitions are inspected":                      partitionsAreInspected,
		"a locked table is skipped until the next time": lockedTableIsSkipped,
	})
}

// inspected keeps the description of the target orders, as a stream's ledger does.
type inspected struct {
	db     *harness
	stored map[string]string
}

func (r *harness) startInspected(m mapping.Spec) *inspected {
	r.Helper()
	r.start(halting, mirror(m))
	i := &inspected{r, map[string]string{}}
	i.wantDamage("")
	return i
}

// wantDamage inspects the target, and also checks that a second inspection finds nothing new.
func (i *inspected) wantDamage(want string) {
	i.db.Helper()
	found, err := i.db.sink.Inspect(i.db.Context(), "s", i.stored)
	i.db.must(err)
	got := found["orders"]
	if got.Description == "" || !strings.Contains(got.Damage, want) || (want == "" && got.Damage != "") {
		i.db.Fatalf("got %+v, want the damage %q", got, want)
	}
	i.stored["orders"] = got.Description
	again, err := i.db.sink.Inspect(i.db.Context(), "s", i.stored)
	i.db.must(err)
	if again["orders"] != (pipeline.Destination{Description: got.Description}) {
		i.db.Fatalf("%+v follows %+v", again["orders"], got)
	}
}

func (i *inspected) fill() {
	i.db.Helper()
	i.db.span(replace(1, "n", 1, "email", "a", "items", bson.A{"x"}), replace(2, "n", 2, "email", "b"))
}

// runEach runs the statements, which " | " separates, each in its own transaction.
func (i *inspected) runEach(statements string) {
	i.db.Helper()
	for statement := range strings.SplitSeq(statements, " | ") {
		i.db.sql(statement)
	}
}

func damageIsReportedOnce(r *harness) {
	i := r.startInspected(orders)
	for _, c := range [][2]string{
		{`truncate orders`, "public.orders was truncated"}, // the table was empty when it was last described
		{`truncate items | vacuum analyze items`, "public.items was truncated"},
		{`truncate orders | insert into orders values (9)`, "was truncated"},
		{`truncate orders; insert into orders values (9)`, "was truncated"},
		{`truncate orders | insert into orders values (9) | grant select on orders to public`, "was truncated"},
		{`truncate orders | vacuum full orders`, "was truncated"},
		{`create table copy (like orders including all); insert into copy values (1); drop table orders; alter table copy rename to orders`,
			"public.orders was dropped and made again"},
		{`drop table items`, `"items" was dropped or renamed`},
		{`alter table orders drop n, add n integer`, `"n" of "orders" was replaced`},
		{`alter table orders alter email type text using null | vacuum full orders`, `"email" of "orders" was altered`},
		{`alter table items alter sku type text using null | alter table items alter sku set default ''`, "its rows were rewritten"},
		{`alter table orders alter n type bigint using 0`, `"n" of "orders" was altered`},
		{`alter table orders drop email`, `"email" of "orders" was dropped`},
	} {
		i.fill()
		i.runEach(c[0])
		i.wantDamage(c[1])
		r.start(halting, mirror(orders))
		found, err := r.sink.Inspect(r.Context(), "s", i.stored)
		r.must(err)
		i.stored["orders"] = found["orders"].Description
	}
}

func maintenanceIsNotDamage(r *harness) {
	i := r.startInspected(orders)
	first := i.stored["orders"]
	i.fill()
	i.runEach(`vacuum (freeze, analyze) orders | create index on orders (n) | reindex table orders | alter table orders add note text`)
	i.wantDamage("")
	if i.stored["orders"] != first {
		r.Fatal("the description has changed, which reopens the stream")
	}
	for _, maintenance := range []string{
		`vacuum full orders, items`, `cluster orders using orders_pkey`, `alter table orders add luck float default random()`,
		`alter table orders drop note | vacuum full orders`, `alter table orders alter email type varchar`, `alter table orders alter n set not null`,
		`alter table orders add number serial | vacuum full orders`,
	} {
		i.fill()
		i.runEach(maintenance)
		i.wantDamage("")
	}
}

func anEmptyTableLosesNothing(r *harness) {
	i := r.startInspected(orders)
	r.span(insert(1)) // it has no items
	i.runEach(`vacuum full orders, items | truncate items`)
	i.wantDamage("")

	r.span(remove(1))
	i.wantDamage("")
	r.sql(`vacuum full orders`)
	i.wantDamage("")

	r.start(halting, mirror(orders)) // a new process knows from the description which tables to watch
	i.wantDamage("")
	i.fill()
	r.sql(`truncate items`)
	i.wantDamage("public.items was truncated")

	r.sql(`insert into items values (1, 0, 'from a release that counts nothing')`)
	i.wantDamage("")
	r.sql(`truncate items`)
	i.wantDamage("public.items was truncated")
}

// dumpAndRestore replaces all that the database holds with a dump of it.
func (r *harness) dumpAndRestore(options ...string) {
	r.Helper()
	server, err := servers.Find(r.Context(), "postgres", "")
	r.must(err)
	server, err = filepath.EvalSymlinks(server)
	r.must(err)
	config, file := r.pool.Config().ConnConfig, filepath.Join(r.TempDir(), "dump")
	url, _, _ := strings.Cut(config.ConnString(), "?")
	url = url[:strings.LastIndex(url, "/")+1] + config.Database
	for _, command := range [][]string{
		append([]string{"pg_dump", "--format=custom", "--no-sync", "--file", file}, options...), {"pg_restore", "--clean", "--single-transaction", file},
	} {
		out, err := exec.CommandContext(r.Context(), filepath.Join(filepath.Dir(server), command[0]), append(command[1:], "--dbname", url)...).CombinedOutput()
		if err != nil {
			r.Fatalf("%s: %v\n%s", command[0], err, out)
		}
	}
}

func restoredDumpIsNotDamage(r *harness) {
	r.sql(`create table orders (id bigint primary key, gone text, n integer, email text); alter table orders drop gone`)
	i := r.startInspected(orders)
	r.span(insert(1))
	r.dumpAndRestore()
	i.wantDamage("")
	i.fill()
	r.dumpAndRestore("--exclude-table-data=items")
	i.wantDamage("public.items was truncated, or restored without its rows")
	r.dumpAndRestore("--table=orders") // such a dump may be older than the checkpoint
	i.wantDamage("dropped and made again")
}

func partitionsAreInspected(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text) partition by list (id);
create table one partition of orders for values in (1); create table two partition of orders for values in (2);
create table three partition of orders for values in (3)`)
	i := r.startInspected(orders)
	i.fill()
	i.runEach(`vacuum full orders | drop table three | create table four partition of orders for values in (4)`)
	i.wantDamage("")
	r.sql(`truncate two`)
	i.wantDamage("public.two was truncated")
	r.sql(`alter table orders detach partition one`)
	i.wantDamage("were in public.one")
}

func lockedTableIsSkipped(r *harness) {
	i := r.startInspected(orders)
	i.fill()
	tx, err := r.pool.Begin(r.Context())
	r.must(err)
	defer tx.Rollback(context.WithoutCancel(r.Context())) //nolint:errcheck // it is committed below
	_, err = tx.Exec(r.Context(), `truncate orders`)
	r.must(err)
	if found, err := r.sink.Inspect(r.Context(), "s", i.stored); err != nil || len(found) > 0 {
		r.Fatalf("got %v (%v)", found, err)
	}
	r.must(tx.Commit(r.Context()))
	i.wantDamage("was truncated")
}
