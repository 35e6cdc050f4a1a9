package scenarios

import (
	"encoding/json"
	"regexp"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// Two sinks halt at the same events. The command that one sink's message advises must not change the other sink.
func TestAdvisedCommandsWorkAsPrintedAndAffectOnlyTheirSink(t *testing.T) {
	e, _ := newEnv(t)
	const table = "it's $(odd)"
	e.config.Tables, e.config.Mappings = map[string]string{table: "orders"}, map[string]string{table: "columns: {n: integer}"}
	e.config.Extra = "  other:\n    postgres: {url: \"" + e.pg.URL() + "\", tables: {other: {from: orders, columns: {n: integer}}}}\n"
	halts := func(cause string) (runbook string) {
		t.Helper()
		e.tidemark(4, "run", "--once")
		all := e.statuses()
		if all[0].Cause != cause || all[1].Cause != "bad-event" || len(all[1].Gaps) > 0 {
			t.Fatalf("the streams are %+v, want the first halted for %s, and the other where it was", all, cause)
		}
		return all[0].Runbook
	}
	rows := `select coalesce(string_agg(id, ' ' order by id), '') from "it's $(odd)"`
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": 1, "n": "one"}, bson.M{"_id": 2, "n": 2})
	e.runAdvised(halts("bad-event"), "checkpoint skip")

	e.must(e.orders.Drop(t.Context()))
	e.insertRange(e.orders, 3, 4)
	runbook := halts("invalidated")
	wantValue(e, rows, "2")
	e.runAdvised(runbook, "rebuild")
	wantValue(e, rows, "3")

	e.config.Mappings[table] = "columns: {n: integer, m: text}"
	e.runAdvised(halts("mapping-changed"), "rebuild")

	e.awaitNextSecond()
	e.sql(`delete from tidemark.lanes where stream = 'shop/readmodel'`)
	e.remove(e.orders, 3)
	e.insertRange(e.orders, 4, 5)
	halts("unreadable-ledger")
	e.runAdvised(halts("unreadable-ledger"), "rebuild")
	wantValue(e, rows, "4")

	e.sql(`delete from tidemark.lanes where stream = 'shop/readmodel'`)
	e.runAdvised(halts("unreadable-ledger"), "checkpoint set")
	e.insertRange(e.orders, 5, 6)
	halts("")
	wantValue(e, rows, "4 5")

	e.sql(`delete from "it's $(odd)" where id = '4'`)
	e.runAdvised(e.tidemark(3, "verify", "readmodel"), "verify")
	halts("")
	wantValue(e, rows, "4 5")
}

// The tests have no mongosh, so this takes each command's arguments from the message and sends what mongosh would.
func TestAdviceForMongoDBWorksAsPrinted(t *testing.T) {
	t.Parallel()
	dir, rs := t.TempDir(), newMongod(t)
	e := envOn(t, rs, integration.StartPostgres(t))
	find := func(pattern, text string) []string {
		t.Helper()
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			t.Fatalf("%s is missing from:\n%s", pattern, text)
		}
		return match[1:]
	}

	const name = "or\"d\\ers\U000E0041" // Go would quote the last character in a way that JavaScript reads as another name.
	orders := e.db.Collection(name)
	e.config.Tables, e.config.Start, e.config.Documents = map[string]string{"orders": name}, "copy", "images"
	rs.start(dir)
	e.insertRange(orders, 0, 1)
	flags := find(`Restart mongod with (--replSet) (\S+) and run rs\.initiate\(\)`, e.tidemark(1, "run", "--once"))
	rs.process.Stop()
	rs.start(dir, append(flags, "--oplogSize", "50")...)
	rs.initiate(bson.M{})

	var report struct {
		Streams []struct{ Findings []struct{ Remedy string } }
	}
	out, _ := e.command("check", "--json").Output() // It exits with 3, because it finds a problem.
	e.must(json.Unmarshal(out, &report))
	var remedies string
	for _, finding := range report.Streams[0].Findings {
		remedies += finding.Remedy + "\n"
	}
	quoted := find(`db\.getSiblingDB\((".*")\)\.runCommand\(\{collMod: (".*"), changeStreamPreAndPostImages: \{enabled: true\}\}\)`, remedies)
	var database, collection string
	e.must(json.Unmarshal([]byte(quoted[0]), &database))
	e.must(json.Unmarshal([]byte(quoted[1]), &collection))
	e.must(rs.client.Database(database).RunCommand(t.Context(), bson.D{
		{Key: "collMod", Value: collection}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}},
	}).Err())
	e.tidemark(0, "check")
	e.runOnce()
	e.update(orders, 0, bson.M{"$set": bson.M{"n": 1}})
	e.runOnce()
	wantValue(e, `select doc->>'n' from orders`, "1")
}
