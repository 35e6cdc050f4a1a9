package scenarios

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestTableAlteredByHandIsRepairedOrRefused(t *testing.T) {
	shared, rs := newEnv(t)
	setUp := func(t *testing.T) *env {
		e := envOn(t, rs, shared.pg)
		e.resetPostgres()
		e.config.Start = ""
		return e
	}
	runScenarios(t, setUp,
		narrowedColumnHalts,
		damagedTableIsRebuiltWhileRunning,
		onlyDamageIsRebuiltAtTheNextRun,
		printedSQLRestoresAChangedColumn,
		secondSourceForATableIsRefused,
		newStreamRemovesRowsOfDeletedDocuments,
		rowKeptByATriggerIsNotCalledRepaired,
		newMaskLeavesNoClearValue,
		newMaskUnderANewStreamNameLeavesNoClearValue,
	)
}

func narrowedColumnHalts(e *env) {
	e.mapOrdersAs("columns: {total: numeric}")
	e.insertInto("orders", bson.M{"_id": 1, "total": 1.5})
	p := e.start()
	e.awaitTrue(`select count(*) = 1 from orders`)
	e.sql(`alter table orders alter total type integer`)
	e.insertInto("orders", bson.M{"_id": 2, "total": 2.5})
	e.awaitExit(p, 4)
	e.wantRows(`select id, total from orders`, "(1,2)")

	e.runPrintedSQL(p.Output())
	e.runOnce()
	e.wantRows(`select id, total from orders`, "(1,1.5) (2,2.5)")
}

func damagedTableIsRebuiltWhileRunning(e *env) {
	e.insertRange(e.orders, 0, 20)
	p := e.start()
	e.awaitMirror(e.orders, "orders")
	for i, damage := range []string{
		`truncate orders`, `drop table orders; create table orders (id text primary key, doc jsonb)`, `alter table orders alter doc type jsonb using null`,
	} {
		e.sql(damage)
		if i > 0 { // An idle stream must notice the first damage.
			e.insertOrder(100 + i)
		}
		e.awaitMirror(e.orders, "orders")
	}
	e.stop(p)
	e.wantText(p.Output(), "public.orders was truncated", "was dropped and made again")
}

func onlyDamageIsRebuiltAtTheNextRun(e *env) {
	e.mapOrdersAs("columns: {n: integer}, children: {lines: {path: items}, unused: {}}")
	e.insertInto("orders", bson.M{"_id": 1, "n": 7, "items": bson.A{1, 2}})
	e.runOnce()
	for _, upkeep := range []string{`vacuum full orders, lines, unused`, `cluster orders using orders_pkey`, `create index on orders (n)`, `alter table orders add note text`} {
		e.sql(upkeep)
	}
	e.runOnce()
	if e.status().Copied != 1 {
		e.t.Fatalf("the status is %+v, want no second copy", e.status())
	}
	for _, damage := range []string{`truncate lines`, `alter table orders drop n, add n integer`} {
		e.sql(damage)
		e.runOnce()
		e.wantRows(`select n, position from orders join lines on id = parent_id`, "(7,0) (7,1)")
	}
}

func printedSQLRestoresAChangedColumn(e *env) {
	e.mapOrdersAs("columns: {total: double, code: text}")
	e.insertInto("orders", bson.M{"_id": 1, "total": 19.99, "code": "7"})
	e.runOnce()
	e.mapOrdersAs("columns: {total: numeric, code: integer}")
	out := e.tidemark(4, "rebuild")
	e.runPrintedSQL(out)
	e.wantRows(`select total, code from orders`, "(19.99,)")
	e.wantText(out, "needs numeric (the SQL below keeps its values)", "needs integer (the SQL below empties the column")
	e.tidemark(0, "rebuild")
	e.wantRows(`select total, code from orders`, "(19.99,7)")

	e.sql(`alter table orders drop total`)
	e.runPrintedSQL(e.tidemark(4, "run", "--once"))
	e.runOnce()
	e.wantRows(`select total, code from orders`, "(19.99,7)")
}

func secondSourceForATableIsRefused(e *env) {
	e.insertRange(e.orders, 0, 3)
	e.insertInto("returns", bson.M{"_id": 1, "other": true})
	e.runOnce()
	e.config.Name = "renamed"
	e.runOnce()

	e.config.Name, e.config.Tables = "second", map[string]string{"orders": "returns"}
	e.wantText(e.tidemark(3, "check"), "the stream renamed/readmodel fills the table public.orders")
	e.tidemark(2, "rebuild")
	out := e.tidemark(2, "run", "--once")
	e.wantText(out, e.db.Name()+".orders", "a table of its own")
	e.wantMirror(e.orders, "orders")

	e.runAdvised(out, "forget --stream renamed/readmodel")
	e.runAdvised(out, "forget --stream shop/readmodel")
	e.tidemark(0, "rebuild")
	e.wantMirror(e.db.Collection("returns"), "orders")
}

func newStreamRemovesRowsOfDeletedDocuments(e *env) {
	e.insertRange(e.orders, 0, 4)
	e.runOnce()
	e.remove(e.orders, 0)
	e.sql(`delete from tidemark.streams`)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	e.remove(e.orders, 1)
	e.config.Name = "renamed"
	e.runOnce()
	e.wantMirror(e.orders, "orders")

	e.sql(`create table own (id text primary key); insert into own values ('mine')`)
	e.config.Name, e.config.Tables = "beginner", map[string]string{"own": "orders"}
	e.runPrintedSQL(e.tidemark(2, "run", "--once")) // This start has reserved the table, and written nothing.
	e.runOnce()
	e.wantRows(`select id from own`, "(2) (3) (mine)")
}

func rowKeptByATriggerIsNotCalledRepaired(e *env) {
	e.insertRange(e.orders, 0, 2)
	e.runOnce()
	e.sql(`insert into orders values ('8', '{}'), ('9', '{}');
create function keep() returns trigger language plpgsql as $$ begin return null; end $$;
create trigger keep_nine before delete on orders for each row when (old.id = '9') execute function keep()`)
	e.wantText(e.tidemark(3, "verify", "--repair"), "1 row repaired")
	e.wantText(e.tidemark(0, "check"), "the trigger keep_nine")
	e.wantRows(`select id from orders`, "(0) (1) (9)")
}

// wantNowhereInPostgres searches every table of the database.
func (e *env) wantNowhereInPostgres(value string) {
	e.t.Helper()
	e.wantRows(`select tablename from pg_tables where schemaname in ('public', 'tidemark')
and strpos(query_to_xml(format('select r::text from %I.%I r', schemaname, tablename), false, false, '')::text, '`+value+`') > 0`, "")
}

func newMaskLeavesNoClearValue(e *env) {
	const email = "ada@example.com"
	e.config.OnBadEvent = "park"
	e.config.Tables = map[string]string{"orders": "orders", "typed": "orders"}
	e.config.Mappings = map[string]string{"typed": "columns: {n: integer, email: text}"}
	e.insertInto("orders", bson.M{"_id": 1, "n": 1, "email": email}, bson.M{"_id": 2, "n": 2, "email": email})
	e.runOnce()
	e.update(e.orders, 2, bson.M{"$set": bson.M{"n": 2.5}})
	e.runOnce()

	const masked = "columns: {n: integer, email: {type: text, mask: unkeyed_sha256}}"
	e.config.Mappings = map[string]string{"orders": masked, "typed": masked}
	e.tidemark(0, "rebuild")
	e.wantNowhereInPostgres(email)
	e.wantRows(`select id, n, length(email) from typed`, "(1,1,64) (2,2,)")
}

func newMaskUnderANewStreamNameLeavesNoClearValue(e *env) {
	const email = "ada@example.com"
	e.mapOrdersAs("columns: {email: text}")
	e.insertInto("orders", bson.M{"_id": 1, "email": email}, bson.M{"_id": 2, "email": email})
	e.runOnce()
	e.remove(e.orders, 2)
	e.config.Name = "renamed"
	e.mapOrdersAs("columns: {email: {type: text, mask: unkeyed_sha256}}")
	e.runAdvised(e.tidemark(4, "run", "--once"), "rebuild")
	e.wantNowhereInPostgres(email)
}
