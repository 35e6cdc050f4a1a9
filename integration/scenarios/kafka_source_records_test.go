package scenarios

import (
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func readsEachFormat(e *env) {
	publisher := e.newPublisher()
	e.config.Tables, publisher.config.Start, publisher.config.Extra = map[string]string{"orders": "orders"}, "copy", ""
	e.mapOrdersAs("columns: {n: bigint, at: timestamptz, total: numeric, doc: {path: ., type: jsonb}}")
	variants := []string{
		"json: canonical, tombstones: true", "format: debezium, schemas: true", "format: mongo-kafka", "format: mongo-kafka, unwrap: {deletes: tombstone}",
	}
	for i, keys := range variants {
		publisher.config.Extra += fmt.Sprintf("  f%d:\n    kafka: {brokers: %q, partitions: 2, collections: [orders], topic_prefix: f%[1]d, %[3]s}\n", i, e.brokers(), keys)
	}
	total, _ := bson.ParseDecimal128("9.90")
	e.insertInto("orders", bson.M{"_id": bson.NewObjectID(), "n": int64(1) << 60, "at": time.UnixMilli(-5), "total": total})
	publisher.runOnce()
	e.insertRange(e.orders, 0, 20)
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 5}})
	publisher.runOnce()
	e.update(e.orders, 2, bson.M{"$set": bson.M{"n": 5}}) // The document is deleted before it is looked up.
	e.remove(e.orders, 2)
	publisher.runOnce()

	for i := range variants {
		table := fmt.Sprint("orders", i)
		e.config.Name, e.config.Tables = fmt.Sprint(e.db.Name(), i), map[string]string{table: "orders"}
		e.config.Mappings[table] = e.config.Mappings["orders"]
		e.useKafkaSource(fmt.Sprint("topic_prefix: f", i))
		e.runOnce()
		e.wantMirror(e.orders, table)
		wantValue(e, `select count(*) from `+table+` where n = 1::bigint << 60 and total = 9.9 and at < '1970-01-01Z'`, 1)
	}
}

func haltsOnABadRecordOrParksIt(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), `{"card": "4111`, changeRecord("insert", 2, 0))
	runbook := e.wantHalt("bad-event")
	e.wantText(runbook, e.ordersTopic(), "partition 0, offset 1")
	if strings.Contains(runbook, "card") {
		e.t.Fatal("the runbook shows the record: " + runbook)
	}
	e.skipHalt()
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0")

	// A retry finds the rejected document in the topic. It can do nothing for the unreadable record.
	e.config.OnBadEvent = "park"
	e.sql(`alter table orders add constraint small check ((doc->>'n')::int < 5)`)
	e.produce(e.ordersTopic(), 0, "nonsense", changeRecord("update", 2, 5), changeRecord("insert", 3, 0))
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0 3=0")
	e.sql(`alter table orders drop constraint small`)
	e.command("dlq", "retry").Run() //nolint:errcheck // The checks below look at what stays parked.
	e.wantCounters("orders", "1=0 2=5 3=0")
	e.wantText(e.tidemark(0, "dlq", "list"), "partition 0, offset 3")
	if e.status().Parked != 1 {
		e.t.Fatalf("the status is %+v", e.status())
	}
	e.tidemark(0, "dlq", "drop")
}

func haltsOrParksOnceLookupsStop(e *env) {
	bare := func(id int) string {
		return fmt.Sprintf(`{"op":"update","collection":"orders","key":{"_id":%d},"updated":{"n":5}}`, id)
	}
	written := time.Now().Add(-time.Hour).Truncate(time.Second)
	later := written.Add(20 * time.Second)
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(written, "1", changeRecord("update", 1, 1), "2", changeRecord("insert", 2, 0), "2", bare(2), "3", bare(3), "3", changeRecord("delete", 3, 0))
	// A change from well after those records were written shows that no delete is still to come.
	e.produceKeyed(later, "4", strings.Replace(changeRecord("insert", 4, 0), "{", fmt.Sprintf(`{"time":%q,`, later.UTC().Format(time.RFC3339)), 1))
	runbook := e.wantHalt("bad-event")
	e.wantText(runbook, "the update of _id 2", "has no document in its record", "offset 2", "stopped looking documents up")

	e.runAdvisedAt(runbook, "checkpoint set"+anyName+" --time T", later)
	e.runOnce()
	wantValue(e, `select count(*) from orders where id = '4'`, 1)

	e.config.Name, e.config.Tables = e.config.Name+"2", map[string]string{"skipped": "orders"}
	e.runAdvised(e.wantHalt("bad-event"), "checkpoint skip"+anyName)
	e.runOnce()
	e.wantCounters("skipped", "1=1 2=0 4=0")

	e.config.Name, e.config.Tables, e.config.OnBadEvent = e.config.Name+"3", map[string]string{"parked": "orders"}, "park"
	e.runOnce()
	e.wantCounters("parked", "1=1 2=0 4=0")
	if s := e.status(); s.Parked != 1 {
		e.t.Fatalf("the status is %+v", s)
	}
}

func haltsOnceForADroppedCollection(e *env) {
	publisher := e.newPublisher()
	publisher.config.OnInvalidate = "continue"
	publisher.runOnce()
	e.insertRange(e.orders, 0, 9)
	e.must(e.orders.Drop(e.t.Context()))
	e.insertRange(e.orders, 20, 23)
	publisher.runOnce()
	e.wantText(e.wantHalt("invalidated"), "was dropped")
	wantValue(e, `select count(*) from orders`, 9)
	e.skipHalt()
	e.tidemark(0, "rebuild")
	e.runOnce()
	e.wantMirror(e.orders, "orders")

	// A producer that looks nothing up cannot fill a table.
	publisher.config.Documents = "none"
	e.update(e.orders, 20, bson.M{"$set": bson.M{"n": 1}})
	publisher.runOnce()
	halt := e.tidemark(4, "run", "--once")
	e.wantText(halt, "has no document", "#missing-image")
	e.runAdvised(halt, "checkpoint skip"+anyName)
	e.runOnce()
}

func warnsThatADropReachedOnlyOnePartition(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	event := `{"_id": {"_data": "82AB"}, "operationType": %q, "ns": {"db": %q, "coll": "orders"}%s}`
	e.produce(e.ordersTopic(), 0, fmt.Sprintf(event, "drop", e.db.Name(), ""),
		fmt.Sprintf(event, "insert", e.db.Name(), `, "documentKey": {"_id": 1}, "fullDocument": {"_id": 1, "n": 0}`))
	runbook := e.wantHalt("invalidated")
	e.wantText(runbook, "a rebuild would keep the older rows")
	e.runAdvised(runbook, "checkpoint skip"+anyName)
	e.runOnce()
	e.wantCounters("orders", "1=0")
}

func keepsASubdocumentThatLooksLikeExtendedJSON(e *env) {
	publisher := e.newPublisher()
	publisher.runOnce()
	e.insertInto("orders", bson.M{
		"_id": 1, "real": time.UnixMilli(5), "date": bson.M{"$date": 5}, "long": bson.M{"$numberLong": "7"},
		"id": bson.M{"$oid": "65a1b2c3d4e5f60718293a4b"}, "list": bson.A{bson.M{"$date": "2026-01-02T03:04:05Z"}},
	})
	publisher.runOnce()
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func refusesRecordsWithAnInferredSchema(e *env) {
	const oid = `{"$oid": "65a1b2c3d4e5f60718293a4b"}`
	before, after := time.Now().Add(-time.Hour), time.Now().Add(-time.Minute)
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(before, `{"_id": `+oid+`}`, fmt.Sprintf(`{"_id":{"_data":"82AB"},"clusterTime":1767323045000,"documentKey":{"_id":%q},`+
		`"fullDocument":{"_id":%[1]q,"total":"B8Y="},"ns":{"coll":"orders","db":%q},"operationType":"insert","wallTime":1767323045678}`, oid, e.db.Name()))
	e.wantText(e.tidemark(3, "check"), "output.schema.infer.value=true")
	runbook := e.wantHalt("bad-event")
	e.wantText(runbook, "output.schema.infer.value=true", "output.format.value=json")
	wantValue(e, `select count(*) from orders`, 0)

	e.produceKeyed(after, `{"_id": `+oid+`}`, `{"_id": `+oid+`, "total": {"$numberDecimal": "19.90"}}`)
	e.runAdvisedAt(runbook, "checkpoint set"+anyName+" --time T", after.Add(-time.Minute))
	e.runOnce()
	wantValue(e, `select id || ' ' || (doc->>'total') from orders`, "65a1b2c3d4e5f60718293a4b 19.90")
}

// These are the records that a sink with `id: document_key` writes for documents that share an _id across shards.
func readsByDocumentKey(e *env) {
	record := func(op, shard string, n int) []string {
		key := fmt.Sprintf(`{"t":%q,"_id":1}`, shard)
		return []string{key, fmt.Sprintf(`{"op":%q,"collection":"orders","key":%s,"document":{"_id":1,"t":%q,"n":%d}}`, op, key, shard, n)}
	}
	e.createTopic(e.ordersTopic(), 1)
	for _, r := range [][]string{record("copy", "a", 0), record("insert", "b", 0), record("insert", "c", 0), record("update", "b", 1), {`{"t":"c","_id":1}`, ""}} {
		e.produceKeyed(time.Now(), r...)
	}
	e.wantText(e.wantHalt("bad-event"), "Set id: document_key")

	e.config.Name, e.config.Tables = e.config.Name+"2", map[string]string{"keyed": "orders"}
	e.config.Mappings = map[string]string{"keyed": "id: document_key"}
	e.runOnce()
	const want = `{"t":"a","_id":1}=0 {"t":"b","_id":1}=1`
	e.wantCounters("keyed", want)
	e.sql(`delete from keyed where doc->>'t' = 'a'`)
	e.tidemark(0, "rebuild")
	e.wantCounters("keyed", want)

	e.produceKeyed(time.Now(), "2", changeRecord("copy", 2, 0)) // A sink without that setting writes this record.
	e.wantText(e.wantHalt("bad-event"), "id: document_key needs the whole document key", "Leave id: document_key out")
}

func readsWhatASinkWroteByDocumentKey(e *env) {
	publisher := e.newPublisher()
	publisher.config.Start, publisher.config.Extra = "copy", ""
	variants := []string{"tombstones: true", "format: debezium", "format: mongo-kafka"}
	for i, keys := range variants {
		publisher.config.Extra += fmt.Sprintf("  k%d:\n    kafka: {brokers: %q, partitions: 1, collections: [orders], id: document_key, topic_prefix: k%[1]d, %[3]s}\n",
			i, e.brokers(), keys)
	}
	e.insertRange(e.orders, 0, 3)
	publisher.runOnce()
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 5}})
	e.remove(e.orders, 2)
	publisher.runOnce()
	for i := range variants {
		e.useKafkaSource(fmt.Sprint("topic_prefix: k", i))
		for keys, want := range map[string]string{"id: document_key": `{"_id":0}=0 {"_id":1}=5`, "id: any": "0=0 1=5"} {
			table := fmt.Sprintf("orders_%d_%s", i, strings.TrimPrefix(keys, "id: "))
			e.config.Name, e.config.Tables, e.config.Mappings = e.db.Name()+table, map[string]string{table: "orders"}, map[string]string{table: keys}
			e.runOnce()
			e.wantCounters(table, want)
		}
	}
}
