package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestOrigins(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"keep equal ids apart, in as few statements as one collection": equalIDsAreKeptApart,
		"are parked apart":                        equalIDsAreParkedApart,
		"keep the parked versions of a history":   parkedVersionsOutlastARepair,
		"are verified and repaired alone":         oneOriginIsRepaired,
		"are removed alone, in pages":             oneOriginIsRemoved,
		"lose only their own waiting changes":     waitingChangesOfOneOrigin,
		"stay apart when their rows are spilled":  spilledRowsKeepTheirOrigin,
		"hold up only their own cascades":         parkedChangeStopsItsOwnCascade,
		"reach nested children and entries":       nestedChildrenHaveTheOrigin,
		"are added to a table by the advised SQL": keysAreReplaced,
	})
}

// escapedTenant has the characters that are escaped in the text of an id.
const escapedTenant = "b/~1"

func tenantsOf(collection string) postgres.Collections {
	return postgres.Collections{Patterns: []*regexp.Regexp{regexp.MustCompile("^" + collection + "_(.+)$")}}
}

// tenantOrders is the mapping orders with an origin, and with names that need quotes.
func tenantOrders() postgres.Projector {
	spec := orders
	spec.Origin, spec.IDColumn = "Tenant", "order"
	return postgres.MirrorMany(tenantsOf("orders"), pgx.Identifier{"orders"}, postgres.Mapped(spec))
}

const (
	allTenantOrders = `select "Tenant" || ':' || "order" || '=' || coalesce(n::text, email, '') from orders order by "Tenant" collate "C", "order"`
	allTenantItems  = `select "Tenant" || ':' || parent_id || '=' || sku from items order by "Tenant" collate "C", parent_id, position`
)

// ofTenant moves events to a tenant's collection.
func ofTenant(tenant string, events ...pipeline.Event) []pipeline.Event {
	events = slices.Clone(events)
	for i := range events {
		events[i].Match += "_" + tenant
		events[i].Namespace.Collection = events[i].Match
	}
	return events
}

func ofTenants(tenants []string, events ...pipeline.Event) (all []pipeline.Event) {
	for _, tenant := range tenants {
		all = append(all, ofTenant(tenant, events...)...)
	}
	return all
}

func (r *harness) beginOriginRepair(origins ...string) pipeline.Walk {
	r.Helper()
	return r.begin(pipeline.Walk{ID: rand.Text(), Target: "orders", Mode: pipeline.WalkRepair, Origins: pipeline.NewOriginSet(origins...)})
}

func (r *harness) wantParkedIn(want string) {
	r.Helper()
	var got []string
	for _, entry := range r.parked() {
		got = append(got, entry.Event.Match+":"+entry.Event.Key)
	}
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		r.Fatalf("parked are %q, want %q", got, want)
	}
}

func (r *harness) wantOrigins(want ...string) {
	r.Helper()
	got, err := r.sink.Origins(r.Context(), "orders")
	if err != nil || !slices.Equal(got, want) {
		r.Fatalf("the origins are %q (%v), want %q", got, err, want)
	}
}

func equalIDsAreKeptApart(r *harness) {
	r.start(halting, tenantOrders())
	r.want(`select pg_get_constraintdef(oid) from pg_constraint where contype = 'p' and conrelid in ('orders'::regclass, 'items'::regclass) order by 1`,
		`PRIMARY KEY ("Tenant", "order") PRIMARY KEY ("Tenant", parent_id, "position")`)
	var tenants []string
	for i := range 200 {
		tenants = append(tenants, fmt.Sprint("t", i))
	}
	// cmin numbers the statements of a transaction. The first span is written by COPY, and the second by upserts.
	const statements = `select count(*) || '/' || count(distinct cmin::text) from orders union all select count(*) || '/' || count(distinct cmin::text) from items`
	r.span(ofTenants(tenants, insert(1, "items", bson.A{"a"}), insert(2, "items", bson.A{"a"}))...)
	r.want(statements, "400/1 400/1")
	r.span(ofTenants(tenants, remove(1), replace(2, "items", bson.A{"b", "c"}))...)
	r.want(statements, "200/1 400/1")

	r.sql(`truncate orders, items`)
	r.span(ofTenants([]string{"a", escapedTenant, "c"}, insert(1, "n", 1, "items", bson.A{"x"}))...)
	r.span(slices.Concat(ofTenant("a", replace(1, "n", 2, "items", bson.A{"y"})), ofTenant(escapedTenant, remove(1), insert(2, "n", 3)))...)
	r.want(allTenantOrders, "a:1=2 b/~1:2=3 c:1=1")
	r.want(allTenantItems, "a:1=y c:1=x")
	r.wantOrigins("a", escapedTenant, "c")
}

func equalIDsAreParkedApart(r *harness) {
	for _, attached := range []string{"", "alter table orders add note text"} { // with the second, changes are written in order
		r.start(parking, tenantOrders())
		r.sql(`truncate orders, tidemark.parked;` + attached)
		r.span(slices.Concat(ofTenant("a", insert(1, "n", 1)), ofTenant("b", insert(1, "n", 2)), ofTenants([]string{"a", "c"}, replace(1, "n", 0.5)))...)
		r.want(allTenantOrders, "a:1=1 b:1=2")
		r.wantParkedIn("orders_a:1 orders_c:1")
		r.span(ofTenants([]string{"b", "c"}, replace(1, "n", 3))...)
		r.wantParkedIn("orders_a:1")
		entry := r.parked()[0]
		entry.Event = ofTenant("a", replace(1, "n", 4))[0]
		r.retry(entry)
		r.want(allTenantOrders, "a:1=4 b:1=3 c:1=3")
		r.wantParkedIn("")
	}
}

func parkedVersionsOutlastARepair(r *harness) {
	spec := maskedOrders()
	spec.Origin = "tenant"
	r.start(parking, postgres.MirrorMany(tenantsOf("orders"), pgx.Identifier{"orders"}, postgres.Mapped(spec)))
	states := many(3, func(i int) pipeline.Event { return insert(1, "n", bson.A{0, 1.5, 2}[i], "email", clearEmail) })
	r.span(ofTenants([]string{"a", "b"}, states[0], changed(states[0], states[1]), changed(states[1], states[2]))...)
	for _, target := range []string{"orders", "past"} {
		walk := r.begin(pipeline.Walk{ID: rand.Text(), Target: target, Mode: pipeline.WalkRepair, Origins: pipeline.NewOriginSet("a")})
		r.span(chunkOf(walk, ofTenant("a", states[2])...)...)
		r.finish(walk)
	}
	r.wantParkedIn("orders_a:1 orders_a:1 orders_b:1 orders_b:1")
	r.want(`select format('%s.%s=%s', tenant, version, n) from past order by 1`, "a.1=0 b.1=0")
	r.wantNoClearEmail()
}

func oneOriginIsRepaired(r *harness) {
	r.start(parking, tenantOrders())
	r.sql(`alter table orders add unique (email)`)
	documents := []pipeline.Event{insert(1, "n", 1, "items", bson.A{"x"}), insert(2, "n", 2)}
	all := []string{"a", escapedTenant, "c"}
	r.span(ofTenants(all, documents...)...)
	r.sql(`update items set sku = 'y'; delete from orders where "order" = 2;
insert into orders select "Tenant", 3, 3, "Tenant" from orders; insert into items select "Tenant", 4, 0, 'orphan' from items`)

	walk := r.beginWalk("orders", pipeline.WalkVerify)
	r.span(chunkOf(walk, ofTenants([]string{"a", "c"}, append(documents, insert("x"))...)...)...)
	r.wantFindings(r.finish(walk), "missing a/2 c/2; extra a/3 a/4 b~1~01/1 b~1~01/3 b~1~01/4 c/3 c/4; different a/1 c/1; unfit a/x c/x")

	// A stale row gives up its unique value, unless its origin is not being repaired, so that nothing would restore it.
	walk = r.beginOriginRepair(escapedTenant)
	r.span(chunkOf(walk, ofTenant(escapedTenant, documents[0], insert(2, "email", escapedTenant), insert(5, "email", "a"))...)...)
	r.wantFindings(r.finish(walk), "missing b~1~01/2; extra b~1~01/3 b~1~01/4; different b~1~01/1; unfit b~1~01/5")
	r.want(allTenantOrders, "a:1=1 a:3=3 b/~1:1=1 b/~1:2=b/~1 c:1=1 c:3=3")
	r.want(allTenantItems, "a:1=y a:4=orphan b/~1:1=x c:1=y c:4=orphan")
	r.want(`select count(*) from tidemark.met`, "0")
}

func oneOriginIsRemoved(r *harness) {
	r.start(parking, tenantOrders())
	all := []string{"a", escapedTenant, "c", "d"}
	r.span(ofTenants(all, insert(1, "n", 1, "items", bson.A{"x"}), insert(2, "n", 0.5))...)
	r.sql(`insert into orders select 'b/~1', i, 0 from generate_series(2, 5100) i; insert into items values ('b/~1', 5050, 0, 'x'), ('d', 9, 0, 'orphan')`)
	walk := r.beginOriginRepair(escapedTenant, "bb", "d")
	r.wantParkedIn("orders_a:2 orders_c:2")
	r.sweep(walk)
	r.want(`select count(*) from orders`, "103")
	r.span(ofTenant(escapedTenant, insert(1, "n", 7), replace(5099, "n", 8))...) // the collection has been created again
	r.finish(walk)
	r.want(allTenantOrders, "a:1=1 b/~1:1=7 b/~1:5099=8 c:1=1")
	r.want(allTenantItems, "a:1=x c:1=x")

	// Statements that are cancelled for their size get smaller, also for the children of one document.
	r.sql(`insert into orders select 'c', i, 0 from generate_series(2, 90) i; insert into items select 'c', 2, i, 'x' from generate_series(0, 90) i`)
	r.cancelAbove(40, "orders", "items")
	walk = r.beginOriginRepair("c")
	r.untilItFits(func(ctx context.Context, a fullAttempt) (err error) {
		for done := false; !done && err == nil; {
			done, err = a.Sweep(ctx, walk)
		}
		return err
	})
	r.finish(walk)
	r.wantOrigins("a", escapedTenant)
}

func waitingChangesOfOneOrigin(r *harness) {
	r.start(halting, tenantOrders())
	r.sql(`alter table orders add foreign key ("Tenant", n) references orders`)
	all := []string{"a", escapedTenant, "c"}
	// So many changes are staged in temporary tables.
	chain := many(100, func(i int) pipeline.Event { return insert(i+1, "n", i, "items", bson.A{"x"}) })
	r.span(mayWait(ofTenants([]string{"a", escapedTenant, "c", "d"}, chain...)...)...)
	r.wantOrigins("a", escapedTenant, "c", "d")
	r.finish(r.beginOriginRepair("d"))
	r.wantOrigins(all...)
	r.span(mayWait(ofTenants(all[:2], insert(0))...)...)
	r.settle(noneFinal)
	const counts = `select "Tenant" || '=' || count(*) from (select "Tenant" from orders union all select "Tenant" from items) r group by "Tenant" order by 1`
	r.want(counts, "a=201 b/~1=201")
	r.want(`select count(*) from tidemark.waiting`, "100")

	// The rows of a removed origin wait for each other, and then go together.
	r.span(mayWait(ofTenant("c", insert(0))...)...)
	r.settle(allFinal)
	walk := r.beginOriginRepair(escapedTenant)
	r.must(r.tryRemoveExtra(walk))
	r.settle(allFinal)
	r.finish(walk)
	r.want(counts, "a=201 c=201")
}

// The rows that wait for the end of the transaction are more than the sink keeps in memory.
func spilledRowsKeepTheirOrigin(r *harness) {
	r.start(halting, tenantOrders())
	r.sql(`alter table orders add foreign key ("Tenant", n) references orders`)
	both := []string{"a", escapedTenant}
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error {
		for i := range 5 {
			events := ofTenants(both, insert(i, "n", 100, "email", strings.Repeat("x", 1<<20)))
			if err := a.(pipeline.PartialProjector).ProjectPartial(ctx, events); err != nil {
				return err
			}
		}
		return a.Project(ctx, ofTenants(both, insert(100)))
	}))
	r.want(`select "Tenant" || '=' || count(*) from orders where length(email) = 1 << 20 group by "Tenant" order by 1`, "a=5 b/~1=5")
}

func parkedChangeStopsItsOwnCascade(r *harness) {
	r.start(parking, tenantOrders())
	r.sql(`alter table orders add foreign key ("Tenant", n) references orders on delete cascade`)
	both := []string{"a", "b"}
	r.span(ofTenants(both, insert(1), insert(2, "n", 1))...)
	r.span(ofTenant("a", replace(2, "n", 0.5))...)
	r.span(ofTenant("b", remove(1))...)
	r.span(ofTenant("a", remove(1))...)
	r.want(allTenantOrders, "a:1= a:2=1")
	r.wantParkedIn("orders_a:1 orders_a:2")
}

func nestedChildrenHaveTheOrigin(r *harness) {
	spec := mapping.Spec{Origin: "tenant", ID: mapping.IDBigint, Children: []mapping.Child{
		{Table: "lists", Entries: true, Children: []mapping.Child{{Table: "items", Path: "."}}},
	}}
	r.start(halting, postgres.MirrorMany(tenantsOf("orders"), pgx.Identifier{"orders"}, postgres.Mapped(spec)))
	// A column of the user's makes the rows be updated in place, and trimmed.
	r.sql(`alter table items add note text, add foreign key (tenant, parent_id, parent_key) references lists`)
	const items = `select tenant || ':' || parent_key || position || '=' || doc from items order by tenant, parent_key, position`
	document := insert(1, "lists", bson.M{"x": bson.A{1, 2}})
	r.span(ofTenants([]string{"a", escapedTenant, "c"}, document)...)
	r.span(ofTenant(escapedTenant, replace(1, "lists", bson.M{"x": bson.A{3}}))...)
	r.want(items, "a:x0=1 a:x1=2 b/~1:x0=3 c:x0=1 c:x1=2")
	walk := r.beginOriginRepair("a", escapedTenant)
	r.span(chunkOf(walk, ofTenant(escapedTenant, document)...)...)
	r.wantFindings(r.finish(walk), "extra a/1; different b~1~01/1")
	r.want(items, "b/~1:x0=1 b/~1:x1=2 c:x0=1 c:x1=2")
}

// runKeyRemedies runs the SQL of each refusal until the tables are accepted, and returns the refusals' text.
func (r *harness) runKeyRemedies(p postgres.Projector) (text string) {
	r.Helper()
	r.release()
	for range 3 {
		err := r.prepare(p)
		if err == nil {
			r.start(halting, p)
			return text
		}
		fault := r.fault(err, recovery.Misconfigured)
		text += fault.Error()
		_, statements, _ := strings.Cut(strings.TrimSuffix(fault.Remedy, ", or name another table"), "Run: ")
		r.sql(statements)
	}
	r.Fatalf("the tables are still refused after: %s", text)
	return text
}

func keysAreReplaced(r *harness) {
	wantIn := func(text string, parts ...string) {
		r.Helper()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				r.Fatalf("%q is missing from: %s", part, text)
			}
		}
	}
	r.start(halting, mirror(orders))
	r.span(insert(1, "n", 1, "items", bson.A{"x"}))
	r.sql(`alter table items add foreign key (parent_id) references orders; create unique index on orders (id)`)

	spec := orders
	spec.Origin = "tenant"
	wantIn(r.runKeyRemedies(postgres.MirrorMany(tenantsOf("orders"), pgx.Identifier{"orders"}, postgres.Mapped(spec))),
		`has no column "tenant" for the origin`, "drops the foreign keys")
	r.want(`select tenant || ':' || id from orders union all select tenant || ':' || parent_id from items`, ":1 :1")
	r.wantFindings(r.compare(pipeline.WalkRepair, ofTenants([]string{"a", "b"}, insert(1, "n", 1, "items", bson.A{"x"}))...), "missing a/1 b/1; extra /1")
	r.want(`select tenant || ':' || id from orders union all select tenant || ':' || parent_id from items order by 1`, "a:1 a:1 b:1 b:1")

	wantIn(r.runKeyRemedies(mirror(orders)), `its primary key has the column "tenant"`, "id_column or origin")
	r.span(insert(2, "n", 2, "items", bson.A{"y"}))
	r.want(allOrders, "1=1 2=2")

	spec = orders
	spec.IDColumn = "order_id"
	wantIn(r.runKeyRemedies(mirror(spec)), `its primary key has the column "id"`, "deletes all of its rows")
	r.span(insert(3, "n", 3), insert(4, "n", 4), remove(4))
	r.want(`select order_id from orders`, "3")

	r.sql(`drop table orders, items; create table orders ("order" bigint, n integer, email text, primary key ("order", n)) partition by list (n);
create table ones partition of orders for values in (1); create table others partition of orders default`)
	r.runKeyRemedies(tenantOrders())
	r.span(ofTenants([]string{"a", "b", "c"}, insert(1, "n", 1))...)
	r.span(append(ofTenant("a", replace(1, "n", 2)), ofTenant("c", remove(1))...)...)
	r.want(allTenantOrders, "a:1=2 b:1=1")
}
