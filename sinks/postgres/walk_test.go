package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestWalk(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"finds each kind of damage, and repairs only that": damageIsFoundAndRepaired,
		"skips the documents that changes have met":        changesOverruleTheWalk,
		"sweeps in pages while the stream runs":            sweepIsPaged,
		"names duplicates and unfit documents":             duplicatesAndUnfit,
		"takes unique values from stale rows":              staleRowsAreEvicted,
		"takes no unique value from a correct row":         correctRowsAreNotEvicted,
		"compares in a table's own types":                  ownTypesCompareEqual,
		"recognizes rows by each kind of id":               idKindsAreSwept,
		"recognizes an id that has a scale":                scaledIDsAreKept,
		"deletes the records of old walks":                 walksAreCleared,
		"says which extra rows it cannot delete":           referencedExtraRowStopsTheRepair,
	})
}

func (r *harness) wantFindings(f pipeline.Findings, want string) {
	r.Helper()
	var parts []string
	for i, keys := range []pipeline.Keys{f.Missing, f.Extra, f.Different, f.Duplicate, f.Unfit} {
		if keys.Count != int64(len(keys.First)) {
			r.Fatalf("the findings count %d of %q", keys.Count, keys.First)
		}
		if keys.Count > 0 {
			parts = append(parts, []string{"missing ", "extra ", "different ", "duplicate ", "unfit "}[i]+strings.Join(keys.First, " "))
		}
	}
	if got := strings.Join(parts, "; "); got != want {
		r.Fatalf("the findings are %q, want %q", got, want)
	}
}

func damageIsFoundAndRepaired(r *harness) {
	r.start(halting, mirror(orders))
	documents := many(9, func(i int) pipeline.Event { return insert(i, "n", i, "draft", i >= 7, "items", bson.A{"a", "b"}) })
	r.span(documents...)
	wantOrders, wantItems := r.value(allOrders), r.value(allItems)
	r.sql(`delete from orders where id = 1; update orders set n = null where id = 2; update items set sku = 'x' where (parent_id, position) = (3, 1);
delete from items where (parent_id, position) = (4, 0); insert into items values (5, 2, 'c'), (5, -1, 'c'), (8, 0, 'draft'), (20, 0, 'orphan'), (21, 0, 'a');
insert into orders values (7, 7), (21, 21);
create table touched (what text);
create function touch() returns trigger language plpgsql as $$ declare j jsonb := to_jsonb(coalesce(new, old)); begin
    insert into touched values (concat_ws('.', j->'id', j->'parent_id', j->'position')); return coalesce(new, old);
end $$;
create trigger touch before insert or update or delete on orders for each row execute function touch();
create trigger touch before insert or update or delete on items for each row execute function touch()`)
	const damage, touched = "missing 1; extra 20 21 7 8; different 2 3 4 5", `select distinct what collate "C" from touched order by 1`
	found := r.compare(pipeline.WalkVerify, documents...)
	r.wantFindings(found, damage)
	r.want(touched, "")
	if found.Checked != 9 || found.Target != "orders" {
		r.Fatalf("the findings are %+v", found)
	}
	r.wantFindings(r.compare(pipeline.WalkRepair, documents...), damage)
	r.want(allOrders, wantOrders)
	r.want(allItems, wantItems)
	r.want(touched, "1 2 20.0 21 21.0 3.1 4.0 5.-1 5.2 7 8.0")
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")
}

func changesOverruleTheWalk(r *harness) {
	r.start(halting, mirror(orders))
	for mode, want := range map[pipeline.WalkMode]string{pipeline.WalkVerify: "", pipeline.WalkRepair: "missing 2; extra 4"} {
		r.sql(`truncate orders; insert into orders values (4, 0), (5, 5)`)
		walk := r.beginWalk("orders", mode)
		r.span(replace(1, "n", 10), insert(3, "n", 3), remove(5)) // newer than the chunk, as a late lookup is
		r.span(chunkOf(walk, insert(1, "n", 1), insert(2, "n", 2), insert(5, "n", 5))...)
		r.span(replace(2, "n", 20))
		if !r.sweep(walk) {
			r.Fatal("a small table took more than one sweep")
		}
		r.span(insert(4, "n", 4))
		r.wantFindings(r.finish(walk), want)
		r.want(allOrders, "1=10 2=20 3=3 4=4")
		r.want(`select count(*) from tidemark.met`, "0")
	}
}

func sweepIsPaged(r *harness) {
	r.start(halting, mirror(orders))
	r.sql(`insert into orders select 2 * i, 0 from generate_series(1, 12000) i; insert into items select 1e6, i, 'orphan' from generate_series(0, 5000) i`)
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	r.span(chunkOf(walk, insert(10000, "n", 0), insert(10002, "n", 0))...) // on both sides of a page's end
	r.sweep(walk)
	r.want(`select count(*) from orders`, "7001")
	r.span(insert(1, "n", 1), insert(20001, "n", 2), replace(20002, "n", 3))
	found := r.finish(walk)
	r.want(allOrders, "1=1 10000=0 10002=0 20001=2 20002=3")
	r.want(allItems, "")
	r.want(`select count(*) from tidemark.met`, "0")
	if found.Extra.Count != 11998 || len(found.Extra.First) != 1000 {
		r.Fatalf("it counts %d extra rows and names %d", found.Extra.Count, len(found.Extra.First))
	}
}

func duplicatesAndUnfit(r *harness) {
	r.sql(`create table orders (id bigint primary key, n numeric(3), email text check (email <> 'no'))`)
	r.start(halting, mirror(orders))
	r.span(insert(1, "n", 1), insert(2, "n", 2), insert(3, "n", 3))
	second := insert(bson.M{"shard": "b"}) // a source names it by its whole document key
	second.Document, second.Defect = nil, &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("two shards hold its _id")}
	documents := []pipeline.Event{
		insert(1, "n", 1), second, insert(2, "n", 2.5), insert("x"), insert(3, "n", 1000), insert(4, "email", "no"), insert(5, "n", 5),
	}
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), `missing 4 5; duplicate {"shard":"b"}; unfit x 2 3`)
	r.wantFault(r.trySpan(chunkOf(r.beginWalk("orders", pipeline.WalkRepair), documents...)...), recovery.BadEvent, "_id 2")

	r.start(parking, mirror(orders))
	r.wantFindings(r.compare(pipeline.WalkVerify, documents...), `missing 4 5; duplicate {"shard":"b"}; unfit x 2 3`)
	r.wantParked("")
	r.wantFindings(r.compare(pipeline.WalkRepair, documents...), `missing 5; duplicate {"shard":"b"}; unfit x 2 3 4`)
	r.want(allOrders, "1=1 2=2 3=3 5=5")
	r.wantParked(`{"shard":"b"} 2 x 3 4`)
	r.compare(pipeline.WalkRepair, insert(2, "n", 2), insert(3, "n", 3))
	r.wantParked(`{"shard":"b"} x 4`)
}

func staleRowsAreEvicted(r *harness) {
	r.start(halting, mirror(orders))
	r.sql(`create unique index on orders (lower(email)) where email <> ''; create unique index on items (sku);
insert into orders (id, email) values (1, 'a'), (2, 'b'), (3, 'c'), (8, 'X'), (9, 'y'), (7, '');
insert into items values (1, 0, 'kept'), (2, 0, 'kept too'), (7, 0, 'sku')`)
	r.start(halting, mirror(orders))
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	r.span(insert(6, "email", "y")) // from the stream, and 9 is gone
	r.span(chunkOf(walk, insert(1, "email", "b", "items", bson.A{"kept"}), insert(2, "email", "a", "items", bson.A{"kept too"}),
		insert(4, "email", "c"), insert(5, "email", "x", "items", bson.A{"sku"}))...)
	r.span(chunkOf(walk, insert(3, "email", "d"))...)
	r.wantFindings(r.finish(walk), "missing 4 5; extra 7 8 9; different 1 2 3")
	r.want(allOrders, "1=b 2=a 3=d 4=c 5=x 6=y")
	r.want(allItems, "1.0=kept 2.0=kept too 5.0=sku")
}

func correctRowsAreNotEvicted(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer, email text unique); insert into orders values (1, null, 'a'), (2, null, 'b')`)
	r.start(halting, mirror(orders))
	refused := func(events ...pipeline.Event) {
		r.Helper()
		r.wantFault(r.trySpan(events...), recovery.BadEvent, "orders_email_key")
	}
	refused(insert(3, "email", "a"))
	r.beginWalk("orders", pipeline.WalkVerify)
	refused(insert(3, "email", "a"))
	walk := r.beginWalk("orders", pipeline.WalkRepair)
	r.span(chunkOf(walk, insert(1, "email", "a"))...)
	refused(insert(3, "email", "a"))
	refused(insert(3, "email", "c"), insert(4, "email", "c"))
}

func ownTypesCompareEqual(r *harness) {
	r.sql(`create domain short as varchar(9); create domain shorter as short check (value <> '');
create table orders (serial serial primary key, id shorter unique, doc json, n bigint, price numeric(6, 2), tags varchar[], sizes bigint[], own text default 'own')`)
	r.start(halting, mirror(mapping.Spec{Columns: []mapping.Column{
		{Name: "doc", Path: ".", Type: "jsonb"}, {Name: "n", Type: "integer"}, {Name: "price", Type: "numeric", Round: true},
		{Name: "tags", Type: "text[]"}, {Name: "sizes", Type: "integer[]"},
	}}))
	documents := many(200, func(i int) pipeline.Event {
		return insert(i, "n", i, "price", 1.125, "tags", bson.A{"a"}, "sizes", bson.A{i})
	})
	r.span(documents...)
	r.sql(`update orders set n = 1e15 where id = '7'; update orders set doc = '{}' where id = '8'; update orders set own = 'changed'`)
	r.wantFindings(r.compare(pipeline.WalkRepair, documents[1:]...), "extra 0; different 7 8")
	r.want(`select count(*) from orders where n::text = id and own = 'changed'`, "199")
}

func idKindsAreSwept(r *harness) {
	long := strings.Repeat("é", 1000)
	for kind, id := range map[mapping.IDKind]func(byte) any{
		mapping.IDAny:      func(n byte) any { return bson.M{"a": n} },
		mapping.IDObjectID: func(n byte) any { return bson.ObjectID{n, 0xab} },
		mapping.IDString:   func(n byte) any { return []string{"", long + "a", long + "b"}[n] },
		mapping.IDBigint:   func(n byte) any { return float64(n) - 1 },
		mapping.IDUUID:     func(n byte) any { return bson.Binary{Subtype: 4, Data: append(make([]byte, 15), 0xa0+n)} },
	} {
		r.sql(`drop table if exists orders`)
		r.start(halting, mirror(mapping.Spec{ID: kind}))
		r.span(insert(id(0)), insert(id(1)), insert(id(2)))
		found := r.compare(pipeline.WalkRepair, insert(id(0)), insert(id(1)))
		if found.Extra.Count != 1 || found.Missing.Count+found.Different.Count != 0 {
			r.Fatalf("with id %s the findings are %+v", kind, found)
		}
		r.want(`select count(*) from orders`, "2")
	}
}

func scaledIDsAreKept(r *harness) {
	r.sql(`create table orders (id numeric(20, 2) primary key, doc jsonb); insert into orders values (1.5)`)
	r.start(halting, mirror(mapping.Spec{ID: mapping.IDBigint}))
	r.span(insert(1), insert(10), insert(20))
	r.wantFindings(r.compare(pipeline.WalkRepair, insert(1), insert(10)), "extra 1.5 20")
	r.want(`select id from orders order by id`, "1.00 10.00")
}

func walksAreCleared(r *harness) {
	r.start(halting, mirror(orders))
	first := r.beginWalk("orders", pipeline.WalkVerify)
	r.span(chunkOf(first, many(6000, func(i int) pipeline.Event { return insert(i) })...)...)
	for range 7 {
		r.wantFindings(r.compare(pipeline.WalkVerify, insert(1)), "missing 1")
	}
	r.want(`select count(*) from tidemark.met union all select count(*) from tidemark.walks`, "0 5")
	if _, ended, err := r.sink.Findings(r.Context(), "s", first); ended || err != nil {
		r.Fatalf("an abandoned walk has findings (%v)", err)
	}
	r.wantFault(r.trySpan(chunkOf(first, insert(1))...), recovery.SinkFailed, "no record")
}

func referencedExtraRowStopsTheRepair(r *harness) {
	r.start(parking, mirror(orders))
	for _, when := range []string{"", "deferrable initially deferred"} {
		r.sql(fmt.Sprintf(`drop table if exists notes; create table notes (id bigint references orders %s);
insert into orders values (1) on conflict do nothing; insert into notes values (1)`, when))
		walk := r.beginWalk("orders", pipeline.WalkRepair)
		r.wantFault(r.attempt(func(ctx context.Context, a fullAttempt) error {
			_, err := a.Sweep(ctx, walk)
			return err
		}), recovery.SinkRefused, "notes_id_fkey")
	}
}
