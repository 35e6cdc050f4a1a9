package postgres_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestTablePartitionedByValue(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"has one row for each document":          documentMovesBetweenPartitions,
		"parks a row that no partition takes":    rowWithoutPartitionIsParked,
		"lets rows exchange a unique value":      partitionedRowsExchangeValues,
		"may lose old partitions without repair": partitionsAreRetired,
		"may be the child of a child":            nestedChildIsPartitioned,
		"keeps deleted rows, and has a history":  partitionedTableKeepsThePast,
	})
}

var (
	datedColumns = []mapping.Column{{Name: "at", Type: mapping.TypeTimestamptz}, {Name: "n", Type: mapping.TypeInteger}}
	dated        = mapping.Spec{ID: mapping.IDBigint, Columns: datedColumns}
)

func month(n time.Month) time.Time { return time.Date(2026, n, 15, 0, 0, 0, 0, time.UTC) }

// byMonth returns SQL that creates a table with partitions for January and February. February is partitioned by n.
func byMonth(name, columns string) string {
	return fmt.Sprintf(`create table %[1]s (at timestamptz, n integer, %[2]s) partition by range (at);
create table %[1]s_1 partition of %[1]s for values from ('2026-01-01') to ('2026-02-01');
create table %[1]s_2 partition of %[1]s for values from ('2026-02-01') to ('2026-03-01') partition by list (n);
create table %[1]s_2a partition of %[1]s_2 for values in (1); create table %[1]s_2b partition of %[1]s_2 default;`, name, columns)
}

func documentMovesBetweenPartitions(r *harness) {
	spec := dated
	spec.Children = []mapping.Child{{Table: "items", Columns: datedColumns}}
	document := func(id int, at time.Month, n int) pipeline.Event {
		return insert(id, "at", month(at), "n", n, "items", bson.A{bson.M{"at": month(at), "n": n}})
	}
	for _, keys := range [][2]string{
		{"primary key (id, at, n)", "primary key (parent_id, position, at, n)"},
		{"primary key (at, n, id)", "own text, primary key (parent_id, position, at, n)"},
	} {
		r.sql(`drop table if exists orders, items;` + byMonth("orders", "id bigint, own serial, "+keys[0]) +
			byMonth("items", "parent_id bigint, position integer, "+keys[1]))
		r.start(halting, mirror(spec))
		shape := r.fit("orders", false)
		if shape.OneLane || (shape.Warning == "") != strings.HasPrefix(keys[0], "primary key (id") {
			r.Fatalf("with %s, the shape is %+v", keys[0], shape)
		}
		r.span(many(150, func(i int) pipeline.Event { return document(i, time.January, 1) })...)
		documents := many(150, func(i int) pipeline.Event { return document(i, time.February, 1) })
		r.span(chunkOf(r.beginWalk("orders", pipeline.WalkCopy), documents...)...) // a copy into a filled table
		documents[1], documents[2] = document(1, time.January, 1), document(2, time.February, 2)
		r.span(documents[1], documents[2], remove(149)) // one statement has all of this
		documents = documents[:149]
		const placed = `select tableoid::regclass || ':' || count(*) from %s group by tableoid order by 1`
		wantPlaced := func() {
			r.Helper()
			r.want(fmt.Sprintf(placed, "orders"), "orders_1:1 orders_2a:147 orders_2b:1")
			r.want(fmt.Sprintf(placed, "items"), "items_1:1 items_2a:147 items_2b:1")
			r.want(`select count(*) from orders where own <> id + 1`, "0")
		}
		wantPlaced()
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "")

		r.sql(`insert into orders (id, at, n) values (1, '2026-02-15', 1), (3, '2026-01-15', 1), (5, '2026-01-15', 1), (200, '2026-01-15', 1), (200, '2026-02-15', 1);
insert into items (parent_id, position, at, n) values (4, 0, '2026-01-15', 1), (1, 0, '2026-02-15', 1)`)
		r.span(documents[5])
		r.wantFindings(r.compare(pipeline.WalkVerify, documents...), "extra 200; different 1 3 4")
		r.wantFindings(r.compare(pipeline.WalkRepair, documents...), "extra 200; different 1 3 4")
		wantPlaced()
		if shape.Warning != "" {
			r.runRemedy(&recovery.Fault{Remedy: shape.Warning})
			if warning := r.fit("orders", false).Warning; warning != "" {
				r.Fatal(warning)
			}
		}
	}
}

func rowWithoutPartitionIsParked(r *harness) {
	r.sql(byMonth("orders", "id bigint")) // with no key at all, the partition key may be NULL
	r.start(halting, mirror(dated))
	r.span(insert(1, "at", month(time.January)))
	documents := []pipeline.Event{replace(1, "at", month(time.March)), insert(2, "at", month(time.February)), insert(3)}
	r.wantFault(r.trySpan(documents...), recovery.BadEvent, "create a partition for the row")
	r.start(parking, mirror(dated))
	r.span(documents...)
	const placed = `select id || ':' || tableoid::regclass from orders order by id`
	r.want(placed, "1:orders_1 2:orders_2b")
	entries := r.wantParked("1 3")
	entries[0].Event, entries[1].Event = documents[0], documents[2]
	r.sql(`create table rest partition of orders default`)
	r.retry(entries...)
	r.wantParked("")
	r.span(replace(3, "n", 1))
	r.want(placed, "1:rest 2:orders_2b 3:rest")
}

func partitionedRowsExchangeValues(r *harness) {
	r.sql(byMonth("orders", "id bigint, own serial, primary key (id, at, n), unique (at, n)"))
	r.start(halting, mirror(dated))
	r.span(insert(1, "at", month(time.January), "n", 1), insert(2, "at", month(time.January), "n", 2))
	r.span(replace(1, "at", month(time.January), "n", 2), replace(2, "at", month(time.January), "n", 1))
	r.want(`select concat(id, n, own) from orders order by id`, "121 212")
}

func partitionsAreRetired(r *harness) {
	r.sql(byMonth("orders", "id bigint"))
	i := r.startInspected(dated)
	r.span(insert(1, "at", month(time.January)), insert(2, "at", month(time.February), "n", 1), insert(3, "at", month(time.February)))
	r.sql(`alter table orders detach partition orders_1; drop table orders_2a;
create table orders_3 partition of orders for values from ('2026-03-01') to ('2026-04-01')`)
	found, err := r.sink.Inspect(r.Context(), "s", i.stored)
	if err != nil || !strings.Contains(found["orders"].Notice, "public.orders_1, public.orders_2a") {
		r.Fatalf("got %+v (%v)", found, err)
	}
	i.wantDamage("")
	r.span(remove(1))
	r.sql(`alter table orders attach partition orders_1 for values from ('2026-01-01') to ('2026-02-01')`)
	i.wantDamage("public.orders_1 was attached again")
	r.sql(`truncate orders_2b`)
	i.wantDamage("public.orders_2b was truncated")
	r.sql(`drop table orders; create table orders (id bigint, at timestamptz, n integer) partition by range (at); create table other partition of orders default`)
	i.wantDamage("were in public.orders_1")
}

func partitionedTableKeepsThePast(r *harness) {
	r.sql(byMonth("orders", "id bigint, host inet, deleted_at timestamptz") +
		byMonth("past", "id bigint, version bigint, op text, changed_at timestamptz, host inet"))
	spec := withPast(dated)
	spec.Columns = append([]mapping.Column{{Name: "host", Type: mapping.TypeText, OnInvalid: mapping.OnInvalidNull}}, datedColumns...)
	r.start(halting, mirror(spec))
	first, moved := insert(1, "at", month(time.January), "n", 1, "host", "none"), insert(1, "at", month(time.February), "n", 2, "host", "::1/128")
	const state = `select concat_ws(',', tableoid::regclass, host, deleted_at is null) from orders`
	r.span(first, changed(first, moved), changed(moved, remove(1)))
	r.want(state, "orders_2b,::1,f")
	r.span(first)
	r.want(state, "orders_1,t")
	r.want(allVersions, "1.1=insert,1 1.2=update,2 1.3=delete,2 1.4=insert,1")
	r.wantFindings(r.compare(pipeline.WalkVerify, first), "")
}

func nestedChildIsPartitioned(r *harness) {
	r.sql(byMonth("lots", `parent_id bigint, parent_position integer, key text, own serial, primary key (parent_id, parent_position, key, at, n)`))
	spec := dated
	spec.Children = []mapping.Child{{Table: "items", Children: []mapping.Child{{Table: "lots", Entries: true, Columns: datedColumns}}}}
	r.start(halting, mirror(spec))
	document := func(at time.Month, keys ...string) pipeline.Event {
		var lots bson.D
		for _, key := range keys {
			lots = append(lots, bson.E{Key: key, Value: bson.M{"at": month(at), "n": 1}})
		}
		return replace(1, "items", bson.A{bson.M{"lots": lots}})
	}
	r.span(document(time.January, "a", "b"))
	moved := document(time.February, "b", "c")
	r.span(moved)
	r.sql(`insert into lots (parent_id, parent_position, key, at, n) values (1, 0, 'b', '2026-01-15', 1)`)
	r.wantFindings(r.compare(pipeline.WalkRepair, moved), "different 1")
	r.want(`select concat_ws(',', key, own, tableoid::regclass) from lots order by key`, "b,2,lots_2a c,3,lots_2a")
}
