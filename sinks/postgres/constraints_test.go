package postgres_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestRowsThatDependOnEachOther(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"exchange values of any key":                          valuesAreExchanged,
		"are unchanged if they cannot exchange values":        failedExchangeLeavesNoTrace,
		"exchange values although another row is a duplicate": exchangeBesideADuplicate,
		"keep the user's data in a repair":                    repairKeepsOwnData,
		"are not rewritten if their element is unchanged":     unchangedChildrenStay,
		"cascade if the source has dangling references":       danglingRowsCascade,
		"do not cascade to a row with a parked change":        parkedRowsAreSpared,
		"do not cascade from a moved element":                 childCascadeWaits,
		"are named when a deferred key rejects one":           deferredRejectionIsNamed,
		"are seen by a trigger in the source's order":         triggerReadsAPlainTable,
		"need a single lane":                                  dependentTablesHaveOneLane,
	})
}

// byID is orders without its filter and its child.
var byID = mapping.Spec{ID: mapping.IDBigint, Columns: orders.Columns}

const pinOrders = `create table pins (id bigint references orders on delete cascade); insert into pins select id from orders`

func valuesAreExchanged(r *harness) {
	for _, c := range []struct {
		kind        mapping.Type
		column, key string
		a, b        any
		pins        bool
	}{
		{"text", "text", "(v)", "a", "b", true},
		{"text", "text not null check (v like '%@x')", "(lower(v)) where v <> ''", "a@x", "b@x", true},
		{"text", "varchar(8) not null", "(v) include (note)", "aaaaaaaa", "bbbbbbbb", true},
		{"text", "text", "(coalesce(v, ''))", "a", "b", true},
		{"integer", "integer not null check (v > 0)", "(tenant, v)", 1, 2, true},
		{"integer", "integer not null check (v < 3)", "(v)", 1, 2, true},
		{"integer", "integer not null check (v in (1, 2))", "(v)", 1, 2, false}, // no temporary value passes
		{"date", "date not null", "(v)", "2026-01-01", "2026-01-02", true},
		{"timestamptz", "timestamptz not null", "(v)", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z", true},
		{"uuid", "uuid not null", "(v)", "00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002", true},
		{"jsonb", "jsonb not null, made text generated always as (v->>'k') stored", "(made)", bson.M{"k": 1}, bson.M{"k": 2}, true},
	} {
		r.sql(fmt.Sprintf(`drop table if exists orders, pins;
create table orders (id bigint primary key, tenant integer not null default 1, v %s, note text); create unique index on orders %s`, c.column, c.key))
		projector := mirror(mapping.Spec{ID: mapping.IDBigint, Columns: []mapping.Column{{Name: "v", Type: c.kind}}})
		r.start(halting, projector)
		r.span(insert(1, "v", c.a), insert(2, "v", c.b))
		want := r.value(`select v from orders order by id desc`)
		r.sql(`update orders set note = 'n' || id;` + pinOrders)
		if !c.pins {
			r.sql(`alter table pins drop constraint pins_id_fkey, add foreign key (id) references orders`)
		}
		r.start(halting, projector)
		if err := r.trySpan(replace(1, "v", c.b), replace(2, "v", c.a)); err != nil {
			r.Fatalf("%s: %v", c.column, err)
		}
		r.want(`select v from orders order by id`, want)
		r.want(`select note from orders join pins using (id) order by id`, "n1 n2")
	}
}

func failedExchangeLeavesNoTrace(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer not null unique check (n in (1, 2)), email text unique, note text);
insert into orders values (1, 1, 'a', 'n1'), (2, 2, 'b', 'n2');` + pinOrders)
	const rows, unchanged = `select concat(n, email, note) from orders join pins using (id) order by id`, "1an1 2bn2"
	swap := []pipeline.Event{replace(1, "n", 2, "email", "b"), replace(2, "n", 1, "email", "a")}
	r.start(halting, mirror(byID))
	r.wantFault(r.trySpan(swap...), recovery.BadEvent, "_id 1 ", "violates unique constraint")
	r.start(parking, mirror(byID))
	r.span(swap...)
	r.wantParked("1 2")
	r.want(rows, unchanged)

	r.sql(`alter table orders drop constraint orders_n_key, add unique (n) deferrable`)
	r.start(halting, mirror(byID))
	r.span(swap...)
	r.wantParked("")
	r.want(rows, "2bn1 1an2")
}

func exchangeBesideADuplicate(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text unique);
insert into orders (id, email) values (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');` + pinOrders)
	events := []pipeline.Event{replace(1, "email", "b"), replace(3, "email", "d"), insert(5, "email", "d"), replace(2, "email", "a")}
	r.start(halting, mirror(byID))
	r.wantFault(r.trySpan(events...), recovery.BadEvent, "_id 3 ")
	r.start(parking, mirror(byID))
	r.span(events...)
	r.wantParked("3 5")
	r.want(allOrders, "1=b 2=a 3=c 4=d")
}

func repairKeepsOwnData(r *harness) {
	for _, column := range []string{"unique", "not null unique"} {
		r.sql(fmt.Sprintf(`drop table if exists orders, items, pins;
create table orders (id bigint primary key, n integer, email text %s, note text);
create table items (parent_id bigint, position integer, sku text %[1]s, note text, primary key (parent_id, position));
insert into orders select i, null, 'e' || i, 'n' || i from generate_series(1, 5) i;
insert into items select i, 0, 's' || i, 'i' || i from generate_series(1, 5) i;`, column) + pinOrders)
		r.start(halting, mirror(orders))
		like := func(id, other int) pipeline.Event {
			return insert(id, "email", fmt.Sprint("e", other), "items", bson.A{fmt.Sprint("s", other)})
		}
		walk := r.beginWalk("orders", pipeline.WalkRepair)
		r.span(chunkOf(walk, like(1, 2), like(2, 1), like(3, 4))...) // one exchange within the chunk, and one across two
		r.span(chunkOf(walk, like(4, 3), like(6, 5))...)
		r.wantFindings(r.finish(walk), "missing 6; extra 5; different 1 2 3 4")
		r.want(`select concat(email, o.note, sku, i.note) from orders o join items i on parent_id = id order by id`, "e2n1s2i1 e1n2s1i2 e4n3s4i3 e3n4s3i4 e5s5")
		r.want(`select id from pins order by id`, "1 2 3 4")
	}
}

func unchangedChildrenStay(r *harness) {
	r.sql(`create table items (parent_id bigint, position integer, sku numeric, note text, primary key (parent_id, position))`)
	prices := mapping.Spec{ID: mapping.IDBigint, Columns: orders.Columns, Children: []mapping.Child{
		{Table: "items", Columns: []mapping.Column{{Name: "sku", Path: ".", Type: mapping.TypeNumeric}}},
	}}
	r.start(halting, mirror(prices))
	documents := many(150, func(i int) pipeline.Event { return insert(i, "items", bson.A{"1.0", nil, "3", "4"}) })
	r.span(documents...)
	r.sql(`update items set note = 'n' || position; create table versions as select parent_id, position, xmin::text as version from items`)
	const rows = `select concat(sku, note, case when version <> items.xmin::text then '*' end) from items join versions using (parent_id, position)
where parent_id = 1 order by position`

	r.span(replace(1, "n", 7, "items", bson.A{"1.0", nil, "3", "4"}))
	r.want(rows, "1.0n0 n1 3n2 4n3")
	r.sql(`delete from orders`) // so that a COPY of the parents succeeds
	r.span(documents...)
	r.want(rows, "1.0n0 n1 3n2 4n3")
	r.span(replace(1, "items", bson.A{"1.00", nil, "3"}))
	r.want(rows, "1.00n0* n1 3n2")
	r.compare(pipeline.WalkRepair, insert(1, "items", bson.A{"1.00", "2"}))
	r.want(rows, "1.00n0* 2n1*")
}

const cascadingOrders = `create table orders (id bigint primary key, n integer references orders on delete cascade, email text check (email <> 'bad'));
insert into orders values (1, null), (2, null), (3, 1), (4, 3)`

func danglingRowsCascade(r *harness) {
	r.sql(cascadingOrders)
	r.start(halting, mirror(byID))
	r.span(remove(1))
	r.want(allOrders, "2=")
}

func parkedRowsAreSpared(r *harness) {
	r.sql(cascadingOrders)
	r.start(parking, mirror(byID))
	badMove := replace(3, "n", 2, "email", "bad")
	for _, span := range [][]pipeline.Event{{badMove, remove(1)}, {remove(1)}} {
		r.span(span...)
		r.want(allOrders, "1= 2= 3=1 4=3")
	}
	entries := r.wantParked("3 1")
	entries[0].Event, entries[1].Event = replace(3, "n", 2), remove(1)
	r.retry(entries...)
	r.wantParked("")
	r.want(allOrders, "2= 3=2 4=3")
}

// Order 2 refers to an element of order 1, and a lookup shows that element as gone before order 2 drops the reference.
func childCascadeWaits(r *harness) {
	r.sql(`create table items (parent_id bigint, position integer, sku text unique, primary key (parent_id, position));
create table orders (id bigint primary key, n integer, email text references items (sku) on delete cascade, note text);
insert into items values (1, 0, 'a'), (1, 1, 'b'); insert into orders values (1, null, null, 'n1'), (2, null, 'b', 'n2')`)
	r.start(halting, mirror(orders))
	r.span(replace(1, "items", bson.A{"a"}), replace(2, "email", "a"))
	r.want(`select concat(email, note) from orders order by id`, "n1 an2")
	r.want(allItems, "1.0=a")
	r.span(remove("not a bigint")) // no row can have this id, so there is nothing to cascade from
	r.want(allItems, "1.0=a")
}

func deferredRejectionIsNamed(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders initially deferred, email text)`)
	r.start(halting, mirror(byID))
	events := []pipeline.Event{insert(1, "n", 2), insert(3, "n", 9), insert(2, "n", 1)}
	events[1].Position = at("bad").Position
	if fault := r.fault(r.trySpan(events...), recovery.BadEvent, "_id 3 ", "orders_n_fkey"); fault.Event.IsZero() {
		r.Fatal("the fault has no position")
	}
}

func triggerReadsAPlainTable(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text, rate integer);
create function stamp() returns trigger language plpgsql as $$ begin new.rate = (select n from rates); return new; end $$;
create trigger stamp before insert on orders for each row execute function stamp()`)
	r.start(halting, mirror(byID), postgres.Mirror("rates", pgx.Identifier{"rates"}, postgres.Mapped(byID)))
	rate := func(n int) pipeline.Event {
		e := replace(1, "n", n)
		e.Match = "rates"
		return e
	}
	r.span(rate(10), insert(1), rate(15), rate(20), insert(2), rate(30))
	r.span(insert(3), rate(40))
	r.want(`select rate from orders order by id`, "10 20 30")

	// A table that no trigger reads is folded: its row is written before all of the others.
	r.sql(`create or replace function stamp() returns trigger language plpgsql as $$ begin return new; end $$`)
	r.start(halting, postgres.Mirror("rates", pgx.Identifier{"rates"}, postgres.Mapped(byID)), mirror(byID))
	r.span(insert(4), rate(50), insert(5), rate(60))
	r.want(`select n from rates where cmin::text::integer < all(select cmin::text::integer from orders where id >= 4)`, "60")
}

func dependentTablesHaveOneLane(r *harness) {
	for change, oneLane := range map[string]bool{
		`alter table orders add note text, add seen timestamptz default now()`:                                           false,
		`alter table items add foreign key (parent_id) references orders on delete cascade`:                              false,
		`create table pins (id bigint references orders)`:                                                                false,
		`alter table orders add foreign key (n) references orders`:                                                       true,
		`create trigger quiet before update on items for each row execute function suppress_redundant_updates_trigger()`: true,
	} {
		r.sql(`drop table if exists orders, items, pins`)
		r.start(halting, mirror(orders))
		r.sql(change)
		if got := r.fit("orders", false).OneLane; got != oneLane {
			r.Errorf("after %s, OneLane is %t", change, got)
		}
	}
}
