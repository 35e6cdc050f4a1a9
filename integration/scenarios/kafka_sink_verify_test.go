package scenarios

import (
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// moveCheckpointToNow moves the checkpoint past all that has been written.
func (e *env) moveCheckpointToNow() {
	e.t.Helper()
	next := e.awaitNextServerSecond()
	e.tidemark(0, "checkpoint", "set", "events", "--yes", "--time", next.UTC().Format(time.RFC3339))
}

// wantLastRecordsMatch checks that the last record of each key matches the collection's document.
func (e *env) wantLastRecordsMatch(c *mongo.Collection) {
	e.t.Helper()
	got := map[string]int{}
	for _, r := range e.records(c.Name()) {
		got[r.key] = r.Document.N
		if r.Op == "delete" {
			delete(got, r.key)
		}
	}
	e.wantCountersOf(c, got)
}

func rebuildPublishesDeletesFromAGap(e *env) {
	log := e.db.Collection("log_a")
	e.config.Start = ""
	e.useKafkaSink("collections: [orders, /^log_/], tombstones: true")
	e.insertRange(e.orders, 1, 3)
	e.insertRange(log, 1, 2)
	e.runOnce()
	e.remove(e.orders, 1)
	e.must(log.Drop(e.t.Context()))
	e.moveCheckpointToNow()
	e.tidemark(0, "rebuild")
	e.wantOpsByKey("orders", map[string]string{"1": "copy delete tombstone", "2": "copy copy"})
	e.wantOpsByKey("log_a", map[string]string{"1": "copy delete tombstone"})
	e.tidemark(0, "verify")
}

func verifiesUnderWrites(e *env) {
	const documents, untouched = 600, 100_000 // The workload writes only _ids below untouched.
	e.config.Start, e.config.Lease = "", longLease
	e.insertRange(e.orders, 0, documents)
	e.insertRange(e.orders, untouched, untouched+2)
	e.runOnce()
	e.remove(e.orders, untouched)
	e.update(e.orders, untouched+1, bson.M{"$inc": bson.M{"n": 1}})
	e.insertRange(e.orders, untouched+2, untouched+3)
	e.moveCheckpointToNow()

	e.config.CopyRate = 1000
	p := e.start()
	stop := e.startCheckedWrites(documents, e.orders)
	e.wantText(e.tidemark(3, "verify"), "1 extra: 100000\n", "1 different: 100001\n", "1 missing: 100002\n")
	e.wantText(e.tidemark(0, "verify", "--repair"), "repaired")
	e.wantText(e.tidemark(0, "verify"), "equal to the source")
	stop()
	e.stop(p)
	e.runOnce()
	e.wantLastRecordsMatch(e.orders)
}

// The process that takes over lacks the first one's index of keys. It must not conclude that the documents which the
// first one had already read were deleted.
func rebuildResumesAfterAKill(e *env) {
	const documents = 400
	e.config.Start, e.config.Lease = "", "1s"
	e.insertRange(e.orders, 0, documents)
	e.insertEndMarker(e.orders)
	e.runOnce()
	e.remove(e.orders, 0)
	e.moveCheckpointToNow()

	e.config.MongoURL, e.config.CopyRate = e.holdEndOfCopy(1), 20
	rebuild := integration.StartProcess(e.t, e.command("rebuild"))
	e.awaitStatus("the rebuild's first documents", func(s status) bool { return s.Copied > documents+1 })
	rebuild.Kill()
	e.wantUnfinishedCopy()
	e.config.MongoURL, e.config.CopyRate = e.mongo.URL(), 0
	e.runOnce()
	e.wantLastRecordsMatch(e.orders)
	for key, ops := range e.opsByKey("orders") {
		if (ops == "copy delete") != (key == "0") || (key != "0" && strings.Contains(ops, "delete")) {
			e.t.Fatalf("the key %s has %s", key, ops)
		}
	}
}

func removesTheKeysOfAnEarlierFormat(e *env) {
	e.config.Start = ""
	e.insertRange(e.orders, 1, 3)
	e.runOnce()
	e.useKafkaSink("collections: [orders], id: document_key")
	e.tidemark(0, "rebuild")
	e.wantOpsByKey("orders", map[string]string{"1": "copy tombstone", "2": "copy tombstone", `{"_id":1}`: "copy", `{"_id":2}`: "copy"})

	e.remove(e.orders, 1)
	e.moveCheckpointToNow()
	e.wantText(e.tidemark(3, "verify"), `1 extra: {"_id":1}`)
	e.tidemark(0, "verify", "--repair")
	e.wantOpsByKey("orders", map[string]string{"1": "copy tombstone", "2": "copy tombstone", `{"_id":1}`: "copy delete", `{"_id":2}`: "copy"})
}
