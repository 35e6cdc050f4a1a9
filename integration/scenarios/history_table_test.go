package scenarios

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (e *env) wantGapAbout(text string) {
	e.t.Helper()
	e.wantStatus("a gap about "+text, func(s status) bool {
		return slices.ContainsFunc(s.Gaps, func(g gap) bool { return strings.Contains(g.Effect, text) })
	})
}

// Each update adds one to n, so a history that lists each change once has n = version - 1.
func TestAHistoryListsEachChangeOnceAndRecordsItsGaps(t *testing.T) {
	e, _ := newEnv(t)
	e.enableImages()
	const documents, table = 300, "id: bigint, columns: {n: integer}"
	e.insertRange(e.orders, 0, documents)
	e.config.Start, e.config.Documents, e.config.Lanes = "", "images", 3
	e.mapOrdersAs(table)
	e.runOnce()

	// The history is added to a table that is filled. Its copy is held while documents on both sides of its cursor change.
	e.mapOrdersAs(table + ", history: past")
	e.config.CopyRate = 200
	beforeHistory := e.awaitNextServerSecond().Format(time.RFC3339)
	release := e.holdCopiesAfter(documents + 1)
	run := e.start()
	e.awaitCopied(defaultStream, documents+1)
	e.remove(e.orders, documents-1)
	increment := func(ctx context.Context, round int) {
		_, _ = e.orders.UpdateMany(ctx, bson.M{"_id": bson.M{"$mod": bson.A{50, round % 3}}}, bson.M{"$inc": bson.M{"n": 1}})
	}
	for round := range 6 {
		increment(t.Context(), round)
	}
	stop := e.repeat(20*time.Millisecond, increment)
	run.Kill()
	release()
	e.config.CopyRate = 0
	e.runOnce()
	stop()
	e.tidemark(0, "rebuild", "readmodel.orders")
	e.tidemark(0, "verify")
	e.wantRows(fmt.Sprintf(`select version, op from past where id = %d`, documents-1), "(1,copy) (2,delete)")
	wantValue(e, `select count(*) from past where op <> 'delete' and (n <> version - 1 or (op = 'copy') <> (version = 1))`, 0)
	wantValue(e, `select (select count(*) from past) - (select sum(n + 1) from orders)`, 2)
	e.wantStatus("no gap", func(s status) bool { return len(s.Gaps) == 0 })

	// The changes that come again were listed by one lane during the copy, and by three after it.
	increment(t.Context(), 0)
	e.runOnce()
	e.tidemark(0, "checkpoint", "set", "--yes", "--time", beforeHistory)
	e.config.Lanes = 2
	increment(t.Context(), 1)
	e.runOnce()
	wantValue(e, `select count(*) from past where op <> 'delete' and n <> version - 1`, 0)
	wantValue(e, `select (select count(*) from past) - (select sum(n + 1) from orders)`, 2)

	e.mapOrdersAs(table)
	e.update(e.orders, 10, bson.M{"$set": bson.M{"n": 5}})
	e.update(e.orders, 10, bson.M{"$set": bson.M{"n": 6}})
	e.remove(e.orders, 11)
	e.runOnce()
	e.mapOrdersAs(table + ", history: past")
	e.runOnce()
	e.wantGapAbout("has run without past")
	e.wantRows(`select id, version, op, n from past where id in (10, 11, 12)`, "(10,1,copy,0) (10,2,copy,6) (11,1,copy,0) (11,2,delete,0) (12,1,copy,0)")

	e.sql(`truncate past`)
	e.runOnce()
	e.wantGapAbout("past was truncated")
	wantValue(e, `select count(*) from past`, documents-2)
}

func TestAHistoryRecordsASkipAndLostHistoryAsGaps(t *testing.T) {
	e, rs := newEnv(t, integration.SmallOplog())
	e.enableImages()
	e.config.Start, e.config.Documents = "", "images"
	e.mapOrdersAs("id: bigint, history: past, columns: {n: integer}")
	e.insertRange(e.orders, 0, 1)
	e.runOnce()
	set := func(n any) { e.update(e.orders, 0, bson.M{"$set": bson.M{"n": n}}) }
	set("bad")
	set(1)
	e.wantHalt("bad-event")
	e.tidemark(0, "checkpoint", "skip", "--yes")
	e.runOnce()
	e.wantGapAbout("Skips")

	set(2)
	set(3)
	rs.WrapOplog()
	e.wantHalt("history-lost")
	integration.Eventually(t, "a rebuild", func() error { return e.command("rebuild").Run() }) // the oplog may still be trimmed
	e.wantStatus("a gap for the lost history", func(s status) bool {
		return slices.ContainsFunc(s.Gaps, func(g gap) bool { return g.Cause == "history-lost" })
	})
	e.wantRows(`select version, op, n from past`, "(1,copy,0) (2,update,1) (3,copy,3)")
}

func TestTheManualsHistoryGivesItsRows(t *testing.T) {
	e, _ := newEnv(t)
	e.enableImages()
	file := strings.Replace(e.codeBlocks("docs/history.md", "yaml")[0], "database: shop", "database: "+e.db.Name(), 1)
	// This table's sink reads the same changes with lookups.
	e.config.Name, e.config.Tables = "lookups", map[string]string{"looked_up": "orders"}
	e.config.Mappings = map[string]string{"looked_up": "deletes: soft, columns: {status: text}"}
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.runOnce()

	e.insertInto("orders", bson.M{"_id": 7, "status": "new"})
	e.update(e.orders, 7, bson.M{"$set": bson.M{"status": "paid"}})
	e.remove(e.orders, 7)
	e.tidemarkWithFile(file, 0, "run", "--once")
	e.tidemarkWithFile(file, 0, "verify")
	results := e.codeBlocks("docs/history.md", "text")
	wantValue(e, `select concat_ws('|', id, status, (deleted_at = changed_at)::text) from orders`, strings.TrimSpace(results[0]))
	wantValue(e, `select string_agg(concat_ws('|', id, version, op, status), e'\n' order by version) from order_history`, strings.TrimSpace(results[1]))
	e.runOnce()
	wantValue(e, `select status from looked_up where deleted_at is not null`, "paid")
}

func listsATopicsChangesOnceInAHistory(e *env) {
	withBefore := func(op string, id, n int) string {
		return strings.TrimSuffix(changeRecord(op, id, n), "}") + fmt.Sprintf(`,"before":{"_id":%d,"n":%d}}`, id, n-1)
	}
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), withBefore("update", 1, 1), withBefore("update", 1, 2))
	e.produce(e.ordersTopic(), 1, changeRecord("copy", 2, 0), changeRecord("copy", 2, 0))
	const table, versions = "deletes: soft, columns: {n: text}", `select id, version, op, n from past`
	e.mapOrdersAs(table)
	e.runOnce()
	e.mapOrdersAs(table + ", history: past")
	e.runOnce()
	e.produce(e.ordersTopic(), 0, withBefore("delete", 1, 3))
	e.tidemark(0, "rebuild")
	e.runOnce()
	e.wantRows(versions, "(1,1,insert,0) (1,2,update,1) (1,3,update,2) (1,4,delete,2) (2,1,copy,0)")
	e.wantRows(`select id, n, deleted_at is null from orders`, "(1,2,f) (2,0,t)")

	e.tidemark(0, "checkpoint", "set", "--yes", "--time", "2020-01-01T00:00:00Z")
	e.runOnce()
	e.config.Name += "-renamed"
	e.produce(e.ordersTopic(), 1, withBefore("update", 2, 1))
	e.runOnce()
	e.wantRows(versions, "(1,1,insert,0) (1,2,update,1) (1,3,update,2) (1,4,delete,2) (2,1,copy,0) (2,2,update,1)")

	e.mapOrdersAs("deletes: soft, history: past, columns: {n: {type: text, mask: unkeyed_sha256}}")
	e.tidemark(0, "rebuild")
	wantValue(e, `select count(*) from past where n is null`, 6)
	wantValue(e, `select count(*) from orders where length(n) = 64`, 2)
}
