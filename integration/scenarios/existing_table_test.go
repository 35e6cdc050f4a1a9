package scenarios

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestExistingTables(t *testing.T) {
	e, _ := newEnv(t)
	e.runExistingTablePage()
	e.resetPostgres()
	e.moveTenantsRowsOnSeveralLanes()
}

// runExistingTablePage runs the manual's example, and then moves its documents to other partitions and drops an old one.
func (e *env) runExistingTablePage() {
	const page = "docs/existing-tables.md"
	e.sql(e.codeBlocks(page, "sql")[0])
	for line := range strings.Lines(e.codeBlocks(page, "json")[0]) {
		var document bson.D
		e.must(bson.UnmarshalExtJSON([]byte(line), false, &document))
		e.insertInto("orders", document)
	}
	enter, _ := e.shellFor(page)
	for line := range strings.Lines(e.codeBlocks(page, "sh")[0]) {
		e.awaitExit(enter(line), 0)
	}
	const rows = `select string_agg(format(E'%s|%s|%s|%s|%s|%s|%s|%s\n', pk, order_id, status, client, items, weight, seen_at, note), '' order by pk) from orders`
	want := e.codeBlocks(page, "text")[0]
	wantValue(e, rows, want)

	e.update(e.orders, 7, bson.M{"$set": bson.M{"placedAt": "2026-02-20T12:00:00Z"}})
	e.update(e.orders, 8, bson.M{"$set": bson.M{"placedAt": "2026-01-20T12:00:00Z"}})
	e.awaitExit(enter("bin/tidemark run --once"), 0)
	wantValue(e, rows, want)
	e.sql(`drop table orders_2026_01`)
	e.wantText(e.awaitExit(enter("bin/tidemark run --once"), 0), "no longer has the partition public.orders_2026_01")
	wantValue(e, `select string_agg(order_id::text, ' ') from orders`, "7")
}

// Two tenants have the same _ids, and each document has one row while its date changes.
func (e *env) moveTenantsRowsOnSeveralLanes() {
	e.sql(`create table visits (tenant text, id bigint, day date, primary key (tenant, id, day)) partition by list (tenant);
create table visits_a partition of visits for values in ('a');
create table visits_b partition of visits default partition by range (day);
create table visits_old partition of visits_b for values from (minvalue) to ('2026-02-01');
create table visits_new partition of visits_b default`)
	e.config.Start, e.config.Lanes = "", 4
	e.config.Tables = map[string]string{"visits": `/^visits_(\w)$/`}
	e.config.Mappings = map[string]string{"visits": "origin: tenant, id: bigint, columns: {day: date}"}
	setDay := func(day string) {
		for _, name := range []string{"visits_a", "visits_b"} {
			_, err := e.db.Collection(name).UpdateMany(e.t.Context(), bson.M{}, bson.M{"$set": bson.M{"day": day}})
			e.must(err)
		}
	}
	e.insertRange(e.db.Collection("visits_a"), 0, 20)
	e.insertRange(e.db.Collection("visits_b"), 0, 20)
	setDay("2026-01-15")
	e.runOnce()
	setDay("2026-02-15")
	e.runOnce()
	const placed = `select string_agg(place, ' ' order by place) from (select concat(tableoid::regclass, ':', day, ':', count(*)) from visits group by tableoid, day) p (place)`
	const want = "visits_a:2026-02-15:20 visits_new:2026-02-15:20"
	wantValue(e, placed, want)
	e.sql(`insert into visits values ('b', 3, '2026-01-15')`)
	e.wantText(e.tidemark(3, "verify"), "b/3")
	e.tidemark(0, "verify", "--repair")
	wantValue(e, placed, want)
}
