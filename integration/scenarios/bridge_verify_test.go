package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// jumpToNow moves the checkpoint past all that has been written.
func (b *bridge) jumpToNow() {
	b.t.Helper()
	// A time has whole seconds, so this waits for the next.
	next := time.Now().Truncate(time.Second).Add(time.Second)
	integration.Eventually(b.t, "the next second in the oplog", func() error {
		reply := b.admin(bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"for": "a test"}}})
		if seconds, _ := reply.Lookup("operationTime").Timestamp(); int64(seconds) < next.Unix() {
			return fmt.Errorf("it is at %d", seconds)
		}
		return nil
	})
	b.tidemark(0, "checkpoint", "set", "events", "--yes", "--time", next.UTC().Format(time.RFC3339))
}

// opsByKey returns each key's ops in the tidemark format, and "tombstone" for a record without a value.
func (b *bridge) opsByKey(collection string) map[string]string {
	b.t.Helper()
	ops := map[string]string{}
	for _, r := range b.kafka.Records(b.topic(collection)) {
		value := record{Op: "tombstone"}
		if r.Value != nil {
			b.must(json.Unmarshal(r.Value, &value))
		}
		ops[string(r.Key)] = strings.TrimSpace(ops[string(r.Key)] + " " + value.Op)
	}
	return ops
}

func (b *bridge) wantOpsByKey(collection string, want map[string]string) {
	b.t.Helper()
	if got := b.opsByKey(collection); !maps.Equal(got, want) {
		b.t.Fatalf("%s has %q, want %q", collection, got, want)
	}
}

// wantLastRecordsEqual wants the keys' last records to be the collection's documents.
func (b *bridge) wantLastRecordsEqual(c *mongo.Collection) {
	b.t.Helper()
	got, want := map[string]int{}, map[string]int{}
	for _, r := range b.records(c.Name()) {
		got[r.key] = r.Document.N
		if r.Op == "delete" {
			delete(got, r.key)
		}
	}
	var documents []struct {
		ID int `bson:"_id"`
		N  int
	}
	cursor, err := c.Find(b.t.Context(), bson.M{})
	b.must(err)
	b.must(cursor.All(b.t.Context(), &documents))
	for _, d := range documents {
		want[strconv.Itoa(d.ID)] = d.N
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
		n, published := got[key]
		if m, exists := want[key]; published != exists || n != m {
			b.t.Fatalf("the document %s has n = %d (exists: %t), and its last record %d (live: %t)", key, m, exists, n, published)
		}
	}
}

func (b *bridge) deletesWhatAGapHid() {
	log := b.db.Collection("log_a")
	b.file.Start = ""
	b.use(b.kafka.Brokers(), "collections: [orders, /^log_/], tombstones: true")
	b.insert(b.orders, 1, 3)
	b.insert(log, 1, 2)
	b.once()
	b.remove(b.orders, 1)
	b.must(log.Drop(b.t.Context()))
	b.jumpToNow()
	b.tidemark(0, "rebuild")
	b.wantOpsByKey("orders", map[string]string{"1": "copy delete tombstone", "2": "copy copy"})
	b.wantOpsByKey("log_a", map[string]string{"1": "copy delete tombstone"})
	b.tidemark(0, "verify")
}

func (b *bridge) verifiesUnderWrites() {
	const documents, quiet = 600, 100_000 // the writer leaves the _ids from quiet on alone
	b.file.Start, b.file.Lease = "", "10m"
	b.insert(b.orders, 0, documents)
	b.insert(b.orders, quiet, quiet+2)
	b.once()
	b.remove(b.orders, quiet)
	b.update(b.orders, quiet+1, bson.M{"$inc": bson.M{"n": 1}})
	b.insert(b.orders, quiet+2, quiet+3)
	b.jumpToNow()

	b.file.Documents = "lookup\n    copy_rate: 1000"
	p := b.start()
	stop := b.stir(documents, b.orders)
	b.wantText(b.tidemark(3, "verify"), "1 extra: 100000\n", "1 different: 100001\n", "1 missing: 100002\n")
	b.wantText(b.tidemark(0, "verify", "--repair"), "repaired")
	b.wantText(b.tidemark(0, "verify"), "equal to the source")
	stop()
	b.stop(p)
	b.once()
	b.wantLastRecordsEqual(b.orders)
}

// The process that takes over has no index, and must not take the documents that were passed for gone.
func (b *bridge) rebuildsThroughAKill() {
	const documents = 400
	b.file.Start, b.file.Lease = "", "1s"
	b.insert(b.orders, 0, documents)
	b.once()
	b.remove(b.orders, 0)
	b.jumpToNow()

	b.file.Documents = "lookup\n    copy_rate: 20"
	rebuild := integration.StartProcess(b.t, b.command("rebuild"))
	b.awaitStatus("the rebuild's first documents", func(s status) bool { return s.Copied > documents })
	rebuild.Kill()
	b.file.Documents = ""
	b.once()
	b.wantLastRecordsEqual(b.orders)
	for key, ops := range b.opsByKey("orders") {
		if (ops == "copy delete") != (key == "0") || (key != "0" && strings.Contains(ops, "delete")) {
			b.t.Fatalf("the key %s has %s", key, ops)
		}
	}
}

func (b *bridge) removesTheKeysOfAnEarlierFormat() {
	b.file.Start = ""
	b.insert(b.orders, 1, 3)
	b.once()
	b.use(b.kafka.Brokers(), "collections: [orders], id: document_key")
	b.tidemark(0, "rebuild")
	b.wantOpsByKey("orders", map[string]string{"1": "copy tombstone", "2": "copy tombstone", `{"_id":1}`: "copy", `{"_id":2}`: "copy"})

	b.remove(b.orders, 1)
	b.jumpToNow()
	b.wantText(b.tidemark(3, "verify"), `1 extra: {"_id":1}`)
	b.tidemark(0, "verify", "--repair")
	b.wantOpsByKey("orders", map[string]string{"1": "copy tombstone", "2": "copy tombstone", `{"_id":1}`: "copy delete", `{"_id":2}`: "copy"})
}
