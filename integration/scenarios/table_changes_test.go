package scenarios

import (
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestTablesThatPeopleChange(t *testing.T) {
	base, rs := newWorld(t)
	for name, scenario := range map[string]func(*world){
		"a column is narrowed under a running stream":    aNarrowedColumnHalts,
		"a table is damaged under a running stream":      aDamagedTableIsRebuiltLive,
		"a table is damaged or vacuumed between runs":    onlyDamageIsRebuiltAtTheNextRun,
		"a column's type changes, or it is dropped":      thePrintedSQLLeadsToRightValues,
		"two streams fill one table":                     aSecondSourceIsRefused,
		"a stream is renamed, or its checkpoint deleted": aSuccessorRemovesDeletedDocuments,
		"a policy or a trigger keeps a deleted row":      aKeptRowIsNotCalledRepaired,
		"a table gains a mask":                           aNewMaskLeavesNoClearValue,
		"a table gains a mask under a new stream name":   aNewStreamCannotHideClearValues,
	} {
		t.Run(name, func(t *testing.T) {
			w := worldOn(t, rs, base.pg)
			w.sql(`drop schema if exists public, tidemark cascade; create schema public`)
			w.file.Start = ""
			scenario(w)
		})
	}
}

var printedSQL = regexp.MustCompile(`(?m)^(?:[^t]|tidemark).*Run: (.*;)`)

// runPrintedSQL runs the SQL in a command's last message, which is not a line of its log.
func (w *world) runPrintedSQL(output string) {
	w.t.Helper()
	found := printedSQL.FindAllStringSubmatch(output, -1)
	if len(found) == 0 {
		w.t.Fatalf("there is no SQL in:\n%s", output)
	}
	w.sql(found[len(found)-1][1])
}

func (w *world) mapOrdersAs(keys string) { w.file.Mappings = map[string]string{"orders": keys} }

func aNarrowedColumnHalts(w *world) {
	w.mapOrdersAs("columns: {total: numeric}")
	w.put("orders", bson.M{"_id": 1, "total": 1.5})
	p := w.start()
	w.awaitTrue(`select count(*) = 1 from orders`)
	w.sql(`alter table orders alter total type integer`)
	w.put("orders", bson.M{"_id": 2, "total": 2.5})
	w.wantExit(p, p.Wait(), 4)
	w.wantRows(`select id, total from orders`, "(1,2)")

	w.runPrintedSQL(p.Output())
	w.once()
	w.wantRows(`select id, total from orders`, "(1,1.5) (2,2.5)")
}

func aDamagedTableIsRebuiltLive(w *world) {
	w.insert(w.orders, 0, 20)
	p := w.start()
	w.awaitMirror(w.orders, "orders")
	for i, damage := range []string{
		`truncate orders`, `drop table orders; create table orders (id text primary key, doc jsonb)`, `alter table orders alter doc type jsonb using null`,
	} {
		w.sql(damage)
		if i > 0 { // the first is noticed by an idle stream
			w.insertOne(100 + i)
		}
		w.awaitMirror(w.orders, "orders")
	}
	w.stop(p)
	w.wantText(p.Output(), "public.orders was truncated", "was dropped and made again")
}

func onlyDamageIsRebuiltAtTheNextRun(w *world) {
	w.mapOrdersAs("columns: {n: integer}, children: {lines: {path: items}, unused: {}}")
	w.put("orders", bson.M{"_id": 1, "n": 7, "items": bson.A{1, 2}})
	w.once()
	for _, upkeep := range []string{`vacuum full orders, lines, unused`, `cluster orders using orders_pkey`, `create index on orders (n)`, `alter table orders add note text`} {
		w.sql(upkeep)
	}
	w.once()
	if w.status().Copied != 1 {
		w.t.Fatalf("the status is %+v, want no second copy", w.status())
	}
	for _, damage := range []string{`truncate lines`, `alter table orders drop n, add n integer`} {
		w.sql(damage)
		w.once()
		w.wantRows(`select n, position from orders join lines on id = parent_id`, "(7,0) (7,1)")
	}
}

func thePrintedSQLLeadsToRightValues(w *world) {
	w.mapOrdersAs("columns: {total: double, code: text}")
	w.put("orders", bson.M{"_id": 1, "total": 19.99, "code": "7"})
	w.once()
	w.mapOrdersAs("columns: {total: numeric, code: integer}")
	out := w.tidemark(4, "rebuild")
	w.runPrintedSQL(out)
	w.wantRows(`select total, code from orders`, "(19.99,)")
	w.wantText(out, "needs numeric (the SQL below keeps its values)", "needs integer (the SQL below empties the column")
	w.tidemark(0, "rebuild")
	w.wantRows(`select total, code from orders`, "(19.99,7)")

	w.sql(`alter table orders drop total`)
	w.runPrintedSQL(w.tidemark(4, "run", "--once"))
	w.once()
	w.wantRows(`select total, code from orders`, "(19.99,7)")
}

func aSecondSourceIsRefused(w *world) {
	w.insert(w.orders, 0, 3)
	w.put("returns", bson.M{"_id": 1, "other": true})
	w.once()
	w.file.Name = "renamed"
	w.once()

	w.file.Name, w.file.Tables = "second", map[string]string{"orders": "returns"}
	w.wantText(w.tidemark(3, "check"), "the stream renamed/readmodel fills the table public.orders")
	w.tidemark(2, "rebuild")
	out := w.tidemark(2, "run", "--once")
	w.wantText(out, w.db.Name()+".orders", "a table of its own")
	w.wantMirror(w.orders, "orders")

	w.runPrintedSQL(out)
	w.tidemark(0, "rebuild")
	w.wantMirror(w.db.Collection("returns"), "orders")
}

func aSuccessorRemovesDeletedDocuments(w *world) {
	w.insert(w.orders, 0, 4)
	w.once()
	w.remove(w.orders, 0)
	w.sql(`delete from tidemark.streams`)
	w.once()
	w.wantMirror(w.orders, "orders")
	w.remove(w.orders, 1)
	w.file.Name = "renamed"
	w.once()
	w.wantMirror(w.orders, "orders")

	w.sql(`create table own (id text primary key); insert into own values ('mine')`)
	w.file.Name, w.file.Tables = "beginner", map[string]string{"own": "orders"}
	w.runPrintedSQL(w.tidemark(2, "run", "--once")) // this start has reserved the table, and written nothing
	w.once()
	w.wantRows(`select id from own`, "(2) (3) (mine)")
}

func aKeptRowIsNotCalledRepaired(w *world) {
	w.insert(w.orders, 0, 2)
	w.once()
	w.sql(`insert into orders values ('8', '{}'), ('9', '{}');
create function keep() returns trigger language plpgsql as $$ begin return null; end $$;
create trigger keep_nine before delete on orders for each row when (old.id = '9') execute function keep()`)
	w.wantText(w.tidemark(3, "verify", "--repair"), "1 rows repaired")
	w.wantText(w.tidemark(0, "check"), "the trigger keep_nine")
	w.wantRows(`select id from orders`, "(0) (1) (9)")
}

// wantNowhereInPostgres searches every table of the database.
func (w *world) wantNowhereInPostgres(value string) {
	w.t.Helper()
	w.wantRows(`select tablename from pg_tables where schemaname in ('public', 'tidemark')
and strpos(query_to_xml(format('select r::text from %I.%I r', schemaname, tablename), false, false, '')::text, '`+value+`') > 0`, "")
}

func aNewMaskLeavesNoClearValue(w *world) {
	const email = "ada@example.com"
	w.file.OnBadEvent = "park"
	w.file.Tables = map[string]string{"orders": "orders", "typed": "orders"}
	w.file.Mappings = map[string]string{"typed": "columns: {n: integer, email: text}"}
	w.put("orders", bson.M{"_id": 1, "n": 1, "email": email}, bson.M{"_id": 2, "n": 2, "email": email})
	w.once()
	w.update(w.orders, 2, bson.M{"$set": bson.M{"n": 2.5}})
	w.once()

	const masked = "columns: {n: integer, email: {type: text, mask: unkeyed_sha256}}"
	w.file.Mappings = map[string]string{"orders": masked, "typed": masked}
	w.tidemark(0, "rebuild")
	w.wantNowhereInPostgres(email)
	w.wantRows(`select id, n, length(email) from typed`, "(1,1,64) (2,2,)")
}

func aNewStreamCannotHideClearValues(w *world) {
	const email = "ada@example.com"
	w.mapOrdersAs("columns: {email: text}")
	w.put("orders", bson.M{"_id": 1, "email": email}, bson.M{"_id": 2, "email": email})
	w.once()
	w.remove(w.orders, 2)
	w.file.Name = "renamed"
	w.mapOrdersAs("columns: {email: {type: text, mask: unkeyed_sha256}}")
	w.obey(w.tidemark(4, "run", "--once"), "rebuild")
	w.wantNowhereInPostgres(email)
}

func (w *logWorld) refillsATruncatedTableFromOneSource() {
	w.create(w.topic(), 2)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.produce(w.topic(), 1, change("insert", 2, 0))
	w.once()
	w.sql(`vacuum full orders`)
	w.once()
	w.sql(`truncate orders`)
	w.wantText(w.tidemark(0, "run", "--once"), "was truncated")
	w.wantRows("orders", "1=0 2=0")

	returns := w.bridge.topic("returns")
	w.create(returns, 1)
	w.produce(returns, 0, strings.Replace(change("insert", 3, 0), "orders", "returns", 1))
	w.file.Tables = map[string]string{"orders": "returns"}
	w.wantText(w.tidemark(2, "run", "--once"), "fills the table", "`tidemark rebuild")
	w.tidemark(0, "rebuild")
	w.once()
	w.wantRows("orders", "3=0")
}
