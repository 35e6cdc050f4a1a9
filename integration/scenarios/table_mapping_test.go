package scenarios

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestMappedTablesFollowTheirMapping(t *testing.T) {
	shared, rs := newEnv(t)
	setUp := func(t *testing.T) *env { return envOn(t, rs, shared.pg) }
	runScenarios(t, setUp, typedColumnsFollowTheirDocuments, maskedValuesAppearNowhere, badValueNeverBecomesNull)
}

func typedColumnsFollowTheirDocuments(e *env) {
	file := e.postgresConfigText("halt", `
		tables:
		  a"b:
		    from: orders
		    id: bigint
		    json: canonical
		    where: {status: {$ne: draft}, at: {$gte: 1970-01-02}}
		    columns:
		      order: integer
		      total: numeric
		      city: {path: address.city, type: text}
		      customer: {path: customerId, type: id}
		      tags: text[]
		      extra: jsonb
		    children:
		      sales.lines: {path: items, columns: {sku: text, qty: integer}}`)
	at := time.Unix(86400, 0)
	items := bson.A{bson.M{"sku": "a", "qty": 2}, bson.M{"sku": "b"}}
	e.insertInto("orders",
		bson.M{"_id": 1, "at": at, "order": 3, "total": 9.95, "address": bson.M{"city": "Oslo"}, "customerId": bson.ObjectID{11: 1}, "tags": bson.A{"x", "y"}, "items": items},
		bson.M{"_id": 2, "at": at, "status": "draft", "extra": 5, "items": items},
		bson.M{"_id": 3, "at": at.Add(-time.Millisecond)})
	const orders, lines = `select id, "order", total, city, customer, tags, extra->>'$numberInt' from "a""b"`, `select parent_id, position, sku, qty from sales.lines`
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.wantRows(orders, `(1,3,9.95,Oslo,000000000000000000000001,"{x,y}",)`)
	e.wantRows(lines, `(1,0,a,2) (1,1,b,)`)
	e.wantRows(`select pg_typeof(id) as a, pg_typeof("order") as b, pg_typeof(parent_id) as c from "a""b", sales.lines limit 1`, `(bigint,integer,bigint)`)

	e.update(e.orders, 1, bson.M{"$set": bson.M{"status": "draft"}})
	e.update(e.orders, 2, bson.M{"$set": bson.M{"status": "paid"}})
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.wantRows(orders, `(2,,,,,,5)`)
	e.wantRows(lines, `(2,0,a,2) (2,1,b,)`)

	e.update(e.orders, 2, bson.M{"$pop": bson.M{"items": -1}})
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.wantRows(lines, `(2,0,b,)`)

	e.remove(e.orders, 2)
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.wantRows(orders, "")
	e.wantRows(lines, "")
}

func maskedValuesAppearNowhere(e *env) {
	const email = "ada@example.com"
	file := e.postgresConfigText("park", `
		mask_key: ${MASK_KEY}
		tables:
		  people: {columns: {email: {type: text, mask: sha256}, age: integer}}`)
	e.insertInto("people", bson.M{"_id": 1, "email": email, "age": 36}, bson.M{"_id": 2})
	out := e.tidemarkWithFile(file, 0, "run", "--once", "--log-level", "debug")
	e.insertInto("people", bson.M{"_id": 3, "email": email, "age": 36.5}, bson.M{"_id": 4, "email": bson.A{email}, "age": 0.5})
	out += e.tidemarkWithFile(file, 0, "run", "--once", "--log-level", "debug")

	e.wantRows(`select id, email from people`, "(1,"+keyedDigest("pepper", email)+") (2,)")
	out += e.tidemarkWithFile(file, 0, "status", "--json")
	e.wantText(out, `"parked": 2`)
	stored := queryValue[string](e, `select string_agg(query_to_xml(format('select r::text from tidemark.%I r', tablename), false, false, '')::text, '')
		from pg_tables where schemaname = 'tidemark'`)
	e.wantText(stored, "36.5") // This value caused an event to be parked.
	out += stored + e.tidemarkWithFile(file, 0, "dlq", "list", "--json")
	for _, secret := range []string{email, "pepper"} {
		if strings.Contains(out, secret) || strings.Contains(strings.ToLower(out), hex.EncodeToString([]byte(secret))) {
			e.t.Fatalf("%s is in:\n%s", secret, out)
		}
	}
}

func badValueNeverBecomesNull(e *env) {
	const keys, rows = `
		tables:
		  stock: {columns: {qty: integer}}`, `select id, qty from stock`
	halt, park := e.postgresConfigText("halt", keys), e.postgresConfigText("park", keys)
	e.insertInto("stock", bson.M{"_id": 1, "qty": 1}, bson.M{"_id": 2, "qty": "42"}, bson.M{"_id": 3, "qty": 3.0})
	e.tidemarkWithFile(halt, 0, "run", "--once")
	e.wantRows(rows, "(1,1) (2,42) (3,3)")

	e.insertInto("stock", bson.M{"_id": "text", "qty": "many"}, bson.M{"_id": "array", "qty": bson.A{1}}, bson.M{"_id": 4, "qty": 4})
	e.wantText(e.tidemarkWithFile(halt, 4, "run", "--once"), "stock", "text", "qty", "many", "#bad-event")
	e.wantRows(rows, "(1,1) (2,42) (3,3)")

	e.tidemarkWithFile(park, 0, "run", "--once")
	e.wantRows(rows, "(1,1) (2,42) (3,3) (4,4)")
	e.wantText(e.tidemarkWithFile(park, 0, "status", "--json"), `"parked": 2`)
}

func TestTableEmptiedByItsFilterWarnsUntilItHasARow(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.Mappings = "", map[string]string{"orders": "where: {n: 1}"}
	e.insertRange(e.orders, 0, 3)
	p := e.start()
	e.awaitStatus("the warning", func(s status) bool { return strings.Contains(s.Warning, "orders is empty") })
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 1}})
	e.awaitStatus("the warning to go", func(s status) bool { return s.Warning == "" })
	e.wantText(e.stop(p), "orders is empty")
}

func TestTableWithAUniqueColumnUsesOneLane(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lanes, e.config.OnBadEvent, e.config.Mappings = 4, "park", map[string]string{"orders": "columns: {n: integer}"}
	e.sql(`create table orders (id text primary key, n integer unique)`)
	e.wantText(e.tidemark(0, "run", "--once"), "uses only one lane")
	for first := 0; first <= 100; first += 100 {
		_, err := e.orders.DeleteMany(t.Context(), bson.M{})
		e.must(err)
		for n := range 40 {
			e.insertInto("orders", bson.M{"_id": first + n, "n": n})
		}
		e.runOnce()
	}
	e.wantParked()
	wantValue(e, `select count(*) from orders where id::integer = 100 + n`, 40)
	if lanes := e.status().Lanes; lanes > 1 {
		t.Errorf("the stream has %d lanes", lanes)
	}
}
