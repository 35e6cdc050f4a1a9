package scenarios

import (
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// These scenarios are about records and topics that are not what the reader's file takes them for.

func (w *logWorld) keepsASubdocumentThatLooksLikeAWrapper() {
	w.bridge.once()
	_, err := w.orders.InsertOne(w.t.Context(), bson.M{
		"_id": 1, "real": time.UnixMilli(5), "date": bson.M{"$date": 5}, "long": bson.M{"$numberLong": "7"},
		"id": bson.M{"$oid": "65a1b2c3d4e5f60718293a4b"}, "list": bson.A{bson.M{"$date": "2026-01-02T03:04:05Z"}},
	})
	w.must(err)
	w.bridge.once()
	w.once()
	w.wantMirror(w.orders, "orders")
}

func (w *logWorld) refusesRecordsWithAnInferredSchema() {
	const oid = `{"$oid": "65a1b2c3d4e5f60718293a4b"}`
	before, after := time.Now().Add(-time.Hour), time.Now().Add(-time.Minute)
	w.create(w.topic(), 1)
	w.produceKeyed(before, `{"_id": `+oid+`}`, fmt.Sprintf(`{"_id":{"_data":"82AB"},"clusterTime":1767323045000,"documentKey":{"_id":%q},`+
		`"fullDocument":{"_id":%[1]q,"total":"B8Y="},"ns":{"coll":"orders","db":%q},"operationType":"insert","wallTime":1767323045678}`, oid, w.db.Name()))
	w.wantText(w.tidemark(3, "check"), "output.schema.infer.value=true")
	runbook := w.wantHalt("bad-event")
	w.wantText(runbook, "output.schema.infer.value=true", "output.format.value=json")
	wantValue(w.world, `select count(*) from orders`, 0)

	w.produceKeyed(after, `{"_id": `+oid+`}`, `{"_id": `+oid+`, "total": {"$numberDecimal": "19.90"}}`)
	w.obey(runbook, "checkpoint set --time T", after.Add(-time.Minute))
	w.once()
	wantValue(w.world, `select id || ' ' || (doc->>'total') from orders`, "65a1b2c3d4e5f60718293a4b 19.90")
}

func (w *logWorld) namesAMissingTopic() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.file.Tables["items"] = "items"
	missing := "Kafka has no topic " + w.bridge.topic("items")
	w.wantText(w.tidemark(0, "run", "--once"), "level=WARN", missing)
	w.wantText(w.tidemark(0, "check"), missing)
	w.wantText(w.tidemark(0, "status"), missing)

	w.file.Name, w.file.Tables = w.file.Name+"2", map[string]string{"items": "items"} // which leaves it no partition at all
	run := w.start()
	run.WaitForOutput(missing)
	w.wantText(w.tidemark(0, "status"), missing)
	w.create(w.bridge.topic("items"), 1)
	w.produce(w.bridge.topic("items"), 0, strings.Replace(change("insert", 1, 0), "orders", "items", 1))
	w.tidemark(0, "wait")
	w.stop(run)
	if out := w.tidemark(0, "status"); strings.Contains(out, missing) {
		w.t.Fatal("the warning has outlived its cause:\n" + out)
	}

	w.file.Name, w.file.Tables = w.file.Name+"3", map[string]string{"other": "Orders"}
	w.wantText(w.tidemark(2, "run", "--once"), "there is the topic "+w.topic())
	w.wantText(w.tidemark(3, "check"), "there is the topic "+w.topic())
}

func (w *logWorld) refusesAMisspeltExclusion() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	relay := func(keys string) {
		w.file.PostgresURL = ""
		w.file.More = fmt.Sprintf("  relay:\n    kafka: {brokers: %q, partitions: 1, topic_prefix: again, %s}\n", w.bridge.kafka.Brokers()[0], keys)
	}
	relay("exclude_fields: {order: [n]}")
	w.wantText(w.tidemark(2, "run", "--once"), "exclude_fields names order", "Write orders in its place")
	relay("exclude_fields: {orders: [n]}")
	w.once()
	if got := w.bridge.kafka.Records("again" + strings.TrimPrefix(w.topic(), "cdc")); len(got) != 1 || strings.Contains(string(got[0].Value), `"n"`) {
		w.t.Fatalf("the relay has published %+v", got)
	}
}

// The records are as a sink with `id: document_key` writes those of two documents with one _id on two shards.
func (w *logWorld) readsByDocumentKey() {
	record := func(op, shard string, n int) []string {
		key := fmt.Sprintf(`{"t":%q,"_id":1}`, shard)
		return []string{key, fmt.Sprintf(`{"op":%q,"collection":"orders","key":%s,"document":{"_id":1,"t":%q,"n":%d}}`, op, key, shard, n)}
	}
	w.create(w.topic(), 1)
	for _, r := range [][]string{record("copy", "a", 0), record("insert", "b", 0), record("insert", "c", 0), record("update", "b", 1), {`{"t":"c","_id":1}`, ""}} {
		w.produceKeyed(time.Now(), r...)
	}
	w.wantText(w.wantHalt("bad-event"), "Set id: document_key")

	w.file.Name, w.file.Tables = w.file.Name+"2", map[string]string{"keyed": "orders"}
	w.file.Mappings = map[string]string{"keyed": "id: document_key"}
	w.once()
	const want = `{"t":"a","_id":1}=0 {"t":"b","_id":1}=1`
	w.wantRows("keyed", want)
	w.sql(`delete from keyed where doc->>'t' = 'a'`)
	w.tidemark(0, "rebuild")
	w.wantRows("keyed", want)

	w.produceKeyed(time.Now(), "2", change("copy", 2, 0)) // from a sink without that setting
	w.wantText(w.wantHalt("bad-event"), "id: document_key needs the whole document key", "Leave id: document_key out")
}

func (w *logWorld) readsWhatABridgeWroteByDocumentKey() {
	w.bridge.file.Start, w.bridge.file.More = "copy", ""
	variants := []string{"tombstones: true", "format: debezium", "format: mongo-kafka"}
	for i, keys := range variants {
		w.bridge.file.More += fmt.Sprintf("  k%d:\n    kafka: {brokers: %q, partitions: 1, collections: [orders], id: document_key, topic_prefix: k%[1]d, %[3]s}\n",
			i, w.bridge.kafka.Brokers()[0], keys)
	}
	w.insert(w.orders, 0, 3)
	w.bridge.once()
	w.update(w.orders, 1, bson.M{"$set": bson.M{"n": 5}})
	w.remove(w.orders, 2)
	w.bridge.once()
	for i := range variants {
		w.read(fmt.Sprint("topic_prefix: k", i))
		for keys, want := range map[string]string{"id: document_key": `{"_id":0}=0 {"_id":1}=5`, "id: any": "0=0 1=5"} {
			table := fmt.Sprintf("orders_%d_%s", i, strings.TrimPrefix(keys, "id: "))
			w.file.Name, w.file.Tables, w.file.Mappings = w.db.Name()+table, map[string]string{table: "orders"}, map[string]string{table: keys}
			w.once()
			w.wantRows(table, want)
		}
	}
}
