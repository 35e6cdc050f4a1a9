package scenarios

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// These are scenarios of TestShardedDuplicateIDsAndTransactionsLoseNothing, which is in sharded_duplicates_test.go.

func (e *env) publishOrders(sinkKeys, kafkaKeys string) {
	e.config.PostgresURL = ""
	e.config.Extra = fmt.Sprintf("  events:\n    %s\n    kafka: {brokers: %q, partitions: 1, collections: [orders], %s}\n",
		sinkKeys, e.brokers(), kafkaKeys)
}

// awaitShardedRecords waits until the topic has exactly these records, each written as "op KEY:t=n". The n of a
// looked-up document depends on where its span ends, so a want may omit it.
func (e *env) awaitShardedRecords(want ...string) {
	e.t.Helper()
	integration.Eventually(e.t, "the topic's records", func() error {
		var got []string
		for _, r := range e.kafka.Records("cdc." + e.db.Name() + ".orders") {
			var value struct {
				Op       string
				Document struct {
					T string
					N int
				}
			}
			e.must(json.Unmarshal(r.Value, &value))
			got = append(got, fmt.Sprintf("%s %s:%s=%d", value.Op, r.Key, value.Document.T, value.Document.N))
		}
		if !slices.EqualFunc(got, want, func(got, want string) bool { return got == want || strings.HasPrefix(got, want+"=") }) {
			return fmt.Errorf("they are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return nil
	})
}

// updateInTurn updates the two documents with _id 1 twenty times, and returns the shard key of each update.
func (e *env) updateInTurn() (keys []string) {
	for i := range 20 {
		keys = append(keys, []string{"a", "z"}[i%2])
		e.updateSharded(1, keys[i], bson.M{"n": i + 1})
	}
	return keys
}

func publishesOnlyTheFirstDuplicate(e *env) {
	e.shardByT()
	e.publishOrders("on_bad_event: park", "")
	e.insertSharded(1, "a")
	e.insertSharded(1, "z")
	e.runOnce()
	want := []string{"copy 1:a=0"}
	for i, t := range e.updateInTurn() {
		if t == "a" {
			want = append(want, fmt.Sprintf("update 1:a=%d", i+1))
		}
	}
	e.runOnce()
	e.awaitShardedRecords(want...)
	e.wantText(e.tidemark(3, "verify"), "1 duplicate")
	e.tidemark(0, "rebuild")
	e.removeSharded(1, "a")
	e.runOnce()
	e.awaitShardedRecords(append(want, "copy 1:a=19", "moved 1:z=20")...)
	e.wantParkedCount(1)
}

func publishesBothDuplicatesByDocumentKey(e *env) {
	e.shardByT()
	e.publishOrders("", "id: document_key")
	e.insertSharded(1, "a")
	e.runOnce()
	e.insertSharded(1, "z")
	want := []string{`copy {"t":"a","_id":1}:a=0`, `insert {"t":"z","_id":1}:z=0`}
	for _, t := range e.updateInTurn() {
		want = append(want, fmt.Sprintf(`update {"t":%q,"_id":1}:%[1]s`, t))
	}
	e.runOnce()
	e.updateSharded(1, "a", bson.M{"t": "b"})
	e.removeSharded(1, "z")
	e.runOnce()
	e.awaitShardedRecords(append(want, `delete {"t":"a","_id":1}:=0`, `update {"t":"b","_id":1}:b=19`, `delete {"t":"z","_id":1}:=0`)...)
	e.wantText(e.tidemark(0, "verify"), "equal to the source")
}
