package scenarios

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

const (
	clearCard = "4111-1111-1111-1111"
	// inspectedTables has a filter, a mask, children of children, soft deletes and tenants.
	inspectedTables = `
		mask_key: pepper-pepper-pepper-pepper-pepper
		tables:
		  orders:
		    id: bigint
		    where: {status: {$ne: draft}}
		    columns: {n: integer, email: text, card: {type: text, mask: sha256}}
		    children:
		      items:
		        path: items
		        columns: {sku: text}
		        children: {discounts: {path: discounts, columns: {code: text}}}
		  people: {id: objectid, deletes: soft, columns: {name: text}}
		  tenants: {from: /^t_(.*)$/, origin: tenant, columns: {n: integer}}`
)

func (e *env) useInspectedTables(onBadEvent string) {
	e.config.PostgresURL, e.config.Start = "", ""
	e.config.Extra = fmt.Sprintf("  readmodel:\n    on_bad_event: %s\n    postgres:\n      url: %q%s\n",
		onBadEvent, e.pg.URL(), strings.ReplaceAll(inspectedTables, "\t\t", "      "))
}

// wantViewRefused runs a command on a file that also has a view. No stream runs with it, because compiling a view takes seconds.
func (e *env) wantViewRefused(args ...string) {
	e.t.Helper()
	e.wantText(e.tidemarkWithFile(e.configText()+"      views: {total: {sql: select count(*) as n from people}}\n", 2, args...), "total is a view")
}

func inspectedOrder(id int) bson.M {
	return bson.M{"_id": id, "n": id, "email": fmt.Sprint("user", id), "card": clearCard,
		"items": bson.A{bson.M{"sku": "a", "discounts": bson.A{bson.M{"code": "x"}}}, bson.M{"sku": "b"}}}
}

func TestVerifyExplainsAndRepairsOneRow(t *testing.T) {
	e, _ := newEnv(t)
	e.useInspectedTables("halt")
	e.wantViewRefused("verify", "readmodel.total", "--id", "1")
	for id := 1; id <= 8; id++ {
		e.insertInto("orders", inspectedOrder(id))
	}
	ann, bob := bson.NewObjectID(), bson.NewObjectID()
	e.insertInto("orders", bson.M{"_id": 9, "status": "draft"})
	e.insertInto("people", bson.M{"_id": ann, "name": "Ann"}, bson.M{"_id": bob, "name": "Bob"})
	e.insertInto("t_a/b", bson.M{"_id": "7", "n": 1}, bson.M{"_id": 7, "n": 2})
	e.insertInto("t_c", bson.M{"_id": 7, "n": 3})
	e.runOnce()
	row := func(code int, table, id string, flags ...string) string {
		t.Helper()
		return e.tidemark(code, append([]string{"verify", "readmodel." + table, "--id", id}, flags...)...)
	}

	// No process runs, so the command first applies these changes.
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 100}})
	_, err := e.db.Collection("people").DeleteOne(t.Context(), bson.M{"_id": bob})
	e.must(err)
	e.wantText(row(0, "orders", "1"), "id 1: equal to the source")
	e.wantText(row(0, "orders", "9"), "filtered out")
	e.wantText(row(0, "orders", "99"), "absent on both sides")
	e.wantText(row(0, "people", fmt.Sprintf("ObjectId(%q)", bob.Hex())), "its row is marked")
	e.wantText(row(2, "orders", "one"), "expected a whole number")
	e.wantText(row(2, "tenants", "7"), "--origin")
	e.wantText(row(2, "tenants", "nobody/7"), `the origin "nobody"`)
	e.wantText(e.tidemark(2, "verify", "readmodel", "--id", "1"), "SINK.TABLE")
	e.wantText(e.tidemark(2, "verify", "readmodel.order"), "its targets are")

	e.sql(`update orders set n = 777, card = '` + clearCard + `' where id = 2;
		update items set sku = 'wrong' where parent_id = 2 and position = 0; delete from items where parent_id = 2 and position = 1;
		insert into discounts (parent_id, parent_position, position, code) values (2, 0, 5, 'stray');
		delete from discounts where parent_id = 3; delete from items where parent_id = 3; delete from orders where id = 3;
		update orders set n = null where id = 4; insert into orders (id) values (9), (50);
		insert into people (id) values ('stray'); update tenants set n = 0`)
	differences := []string{
		"column n: the table has '777', and the source gives '2'", "column card: the table has a value that is not shown",
		"items at position 0, column sku: the table has 'wrong', and the source gives 'a'", "items at position 1: the row is missing",
		"discounts at parent_position 0, position 5: the row is extra",
	}
	whole, one, asJSON := e.tidemark(3, "verify", "readmodel.orders"), row(3, "orders", "2"), row(3, "orders", "2", "--json")
	e.wantText(whole, append(differences, "id 4: column n: the table has NULL, and the source gives '4'", "1 missing: 3")...)
	e.wantText(one, differences...)
	e.wantText(asJSON, `"stored": "777"`, `"masked": true`)
	if all := whole + one + asJSON; strings.Contains(all, clearCard) || strings.Contains(all, "people") {
		t.Errorf("the output has a masked value, or another table:\n%s", all)
	}
	e.wantText(e.runAdvised(one, "verify .* --repair"), "repaired")
	e.wantText(row(3, "orders", "9"), "extra: the document is filtered out")
	e.wantText(row(0, "people", "stray", "--repair"), "extra: the row has no document", "repaired")
	e.wantText(row(0, "tenants", `"7"`, "--origin", "a/b", "--repair"), `id a~1b/"7"`, "the source gives '1'")
	e.wantText(row(3, "tenants", "a~1b/7"), "the source gives '2'")
	wantValue(e, `select string_agg(n::text, ' ' order by tenant, id collate "C") from tenants`, "1 0 0")

	// A running process does the work, while the row is rewritten all the time.
	e.sql(`create unique index on orders (email); create table notes (id bigint references orders); insert into notes values (50);
		update orders set email = 'other' where id = 5; update orders set email = 'user5' where id = 6`)
	run := e.start()
	stop := e.repeat(0, func(ctx context.Context, round int) {
		_, _ = e.orders.UpdateByID(ctx, 7, bson.M{"$set": bson.M{"n": round % 2}}) // a failed write only makes the row quieter
	})
	e.wantText(row(0, "orders", "7"), "equal to the source")
	stop()
	e.wantText(row(0, "orders", "3", "--repair"), "missing: the document has no row", "repaired")
	// Neither of these may halt the stream, or take another row out of the way.
	e.wantText(row(3, "orders", "5", "--repair"), "still wrong")
	e.wantText(row(3, "orders", "50", "--repair"), "still wrong")
	e.wantText(e.tidemark(3, "verify", "readmodel.orders"), "2 extra: 50, 9", "3 different: 4, 5, 6")
	if log := e.stop(run); strings.Contains(log, "user5") {
		t.Errorf("the log has a row's value:\n%s", log)
	}

	e.useInspectedTables("park")
	e.update(e.orders, 8, bson.M{"$set": bson.M{"n": "eight"}})
	e.wantText(row(3, "orders", "8"), "unfit", `field "n"`, "parked as event")
	wantRowReadByIndex(e, func() { row(0, "orders", "2") })
}

// wantRowReadByIndex checks that verify reads only a few of the many documents and rows of orders.
func wantRowReadByIndex(e *env, verify func()) {
	const many = 4000 // a process that takes the lease samples about 1,000 documents for its audit
	e.insertRange(e.orders, 1000, 1000+many)
	e.runOnce()
	e.sql(`analyze orders`)
	read := func() (documents, rows int64) {
		// A backend reports what it has read when it ends.
		integration.Eventually(e.t, "tidemark's backends to end", func() error {
			if n := queryValue[int](e, `select count(*) from pg_stat_activity where application_name like 'tidemark%'`); n > 0 {
				return fmt.Errorf("%d are left", n)
			}
			return nil
		})
		return e.adminCommand(bson.D{{Key: "serverStatus", Value: 1}}).Lookup("metrics", "document", "returned").AsInt64(),
			queryValue[int64](e, `select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 'orders'`)
	}
	documentsBefore, rowsBefore := read()
	verify()
	documents, rows := read()
	if documents-documentsBefore > many/2 || rows-rowsBefore > many/2 {
		e.t.Errorf("one row's verify has read %d documents and %d rows", documents-documentsBefore, rows-rowsBefore)
	}
}

func TestTailAndVerifyOneRowOfAHistory(t *testing.T) {
	e, _ := newEnv(t)
	e.enableImages()
	e.config.Documents, e.config.Lanes = "images", 4
	e.mapOrdersAs(`id: document_key, history: versions, columns: {n: integer}`)
	e.runOnce()
	tail := e.startTail("readmodel.versions", "--limit", "2")
	e.insertInto("orders", bson.M{"_id": 1, "n": 1})
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 2}})
	e.wantText(e.awaitExit(tail, 0), `"op":"insert","changed_at"`, `"op":"update","changed_at"`)

	verify := []string{"verify", "readmodel.versions", "--id", `{"_id": 1}`}
	e.wantText(e.tidemark(0, verify...), "equal to the source")
	e.sql(`update versions set n = 7 where version = 2`)
	e.wantText(e.tidemark(0, append(verify, "--repair")...), "column n: the table has '7', and the source gives '2'", "repaired")
	wantValue(e, `select string_agg(n::text, ' ' order by version) from versions`, "1 7 2")
}
