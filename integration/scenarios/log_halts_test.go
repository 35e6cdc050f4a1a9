package scenarios

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func (w *logWorld) haltsOnABadRecordOrParksIt() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0), `{"card": "4111`, change("insert", 2, 0))
	runbook := w.wantHalt("bad-event")
	w.wantText(runbook, w.topic(), "partition 0, offset 1")
	if strings.Contains(runbook, "card") {
		w.t.Fatal("the runbook shows the record: " + runbook)
	}
	w.skip()
	w.once()
	w.wantRows("orders", "1=0 2=0")

	// A retry finds the refused document in the log, and has nothing to find for the record.
	w.file.OnBadEvent = "park"
	w.sql(`alter table orders add constraint small check ((doc->>'n')::int < 5)`)
	w.produce(w.topic(), 0, "nonsense", change("update", 2, 5), change("insert", 3, 0))
	w.once()
	w.wantRows("orders", "1=0 2=0 3=0")
	w.sql(`alter table orders drop constraint small`)
	w.command("dlq", "retry").Run() //nolint:errcheck // what is left parked says more than its exit code
	w.wantRows("orders", "1=0 2=5 3=0")
	w.wantText(w.tidemark(0, "dlq", "list"), "partition 0, offset 3")
	if w.status().Parked != 1 {
		w.t.Fatalf("the status is %+v", w.status())
	}
	w.tidemark(0, "dlq", "drop")
}

func (w *logWorld) trim(before int64) {
	w.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(w.topic(), 0, before, -1)
	deleted, err := w.admin.DeleteRecords(w.t.Context(), offsets)
	w.must(err)
	w.must(deleted.Error())
}

func (w *logWorld) haltsOnATrimmedLog() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.once()
	w.produce(w.topic(), 0, change("insert", 2, 0), change("insert", 3, 0))
	w.trim(2)
	w.wantText(w.tidemark(3, "check"), "retention has removed")
	w.wantText(w.wantHalt("history-lost"), "starts at offset 2")
	w.skip()
	w.once()
	w.wantRows("orders", "1=0 3=0")

	w.file.Tables["later"] = "orders"
	w.wantText(w.wantHalt("history-lost"), "start: earliest")
	w.skip()
	w.once()
	w.wantRows("later", "3=0")
	w.tidemark(0, "rebuild")
	w.wantRows("orders", "1=0 3=0")

	w.file.Name, w.file.Tables = w.file.Name+"2", map[string]string{"anew": "orders"}
	w.wantText(w.wantHalt("history-lost"), "start: earliest")
	w.file.Name += "3"
	w.read("start: earliest")
	w.once()
	w.wantRows("anew", "3=0")
}

func (w *logWorld) haltsOnATopicCreatedAgain() {
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.once()
	_, err := w.admin.DeleteTopic(w.t.Context(), w.topic())
	w.must(err)
	w.create(w.topic(), 1)
	w.produce(w.topic(), 0, change("insert", 2, 0), change("insert", 3, 0)) // so that the stored offset is a valid one
	runbook := w.wantHalt("source-changed")
	w.wantText(runbook, "created again")
	w.wantRows("orders", "1=0")
	w.obey(runbook, "checkpoint skip", time.Time{})
	w.once()
	w.wantRows("orders", "1=0 2=0 3=0")
	w.obey(runbook, "rebuild", time.Time{})
	w.wantRows("orders", "2=0 3=0")

	_, err = w.admin.DeleteTopic(w.t.Context(), w.topic())
	w.must(err)
	w.create(w.topic(), 1)
	w.produceKeyed(time.Now().Add(-time.Hour), "4", change("insert", 4, 0))
	w.produceKeyed(time.Now(), "5", change("insert", 5, 0))
	w.obey(w.wantHalt("source-changed"), "checkpoint set --time T", time.Now().Add(-10*time.Minute))
	w.once()
	w.wantRows("orders", "2=0 3=0 5=0")
}

func (w *logWorld) haltsOnMorePartitions() {
	w.create(w.topic(), 2)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	run := w.start()
	w.tidemark(0, "wait")
	grown, err := w.admin.UpdatePartitions(w.t.Context(), 3, w.topic())
	w.must(err)
	w.must(grown.Error())
	w.awaitPartitions(w.topic(), 3)
	w.produce(w.topic(), 1, change("insert", 2, 0))
	w.produce(w.topic(), 2, change("insert", 3, 0))
	w.wantExit(run, run.Wait(), 4)
	w.wantText(w.wantHalt("source-changed"), "had 2 partitions and now has 3")
	w.wantRows("orders", "1=0")
	w.skip()
	w.once()
	w.wantRows("orders", "1=0 2=0 3=0")
}

func (w *logWorld) meetsADropOnce() {
	w.bridge.file.OnInvalidate = "continue"
	w.bridge.once()
	w.insert(w.orders, 0, 9)
	w.must(w.orders.Drop(w.t.Context()))
	w.insert(w.orders, 20, 23)
	w.bridge.once()
	w.wantText(w.wantHalt("invalidated"), "was dropped")
	wantValue(w.world, `select count(*) from orders`, 9)
	w.skip()
	w.tidemark(0, "rebuild")
	w.once()
	w.wantMirror(w.orders, "orders")

	// A producer that looks nothing up cannot fill a table.
	w.bridge.file.Documents = "none"
	w.update(w.orders, 20, bson.M{"$set": bson.M{"n": 1}})
	w.bridge.once()
	halt := w.tidemark(4, "run", "--once")
	w.wantText(halt, "has no document", "#missing-image")
	w.obey(halt, "checkpoint skip", time.Time{})
	w.once()
}

func (w *logWorld) saysThatADropReachedOnePartition() {
	w.create(w.topic(), 2)
	event := `{"_id": {"_data": "82AB"}, "operationType": %q, "ns": {"db": %q, "coll": "orders"}%s}`
	w.produce(w.topic(), 0, fmt.Sprintf(event, "drop", w.db.Name(), ""),
		fmt.Sprintf(event, "insert", w.db.Name(), `, "documentKey": {"_id": 1}, "fullDocument": {"_id": 1, "n": 0}`))
	runbook := w.wantHalt("invalidated")
	w.wantText(runbook, "a rebuild would keep the older rows")
	w.obey(runbook, "checkpoint skip", time.Time{})
	w.once()
	w.wantRows("orders", "1=0")
}
