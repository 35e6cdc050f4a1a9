//go:build peers

package peers

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// These are differences that docs/kafka-formats.md lists: the time of a snapshot, and Debezium's marks
// on its first and last records.
var (
	snapshotTime = regexp.MustCompile(`("ts_[mun]s":)\d+`)
	snapshotEdge = regexp.MustCompile(`"snapshot":"(first|last)(_in_data_collection)?"`)
)

// compareSnapshots starts new connectors on the documents that exist, and compares them with a copy.
func compareSnapshots(t *testing.T, db *mongo.Database, url string, w *servers.Connect, theirBrokers, ourBrokers []string) {
	for _, id := range oddIDs {
		_, err := db.Collection(orders).InsertOne(t.Context(), extJSON(t, `{"_id": `+id+`, "n": 1}`))
		must(t, err)
	}
	for _, v := range variants() {
		if v.documents == mongodb.Images || v.ours.Tombstones != nil || v.ours.Unwrap == kafka.UnwrapDrop {
			continue // nothing in a snapshot depends on these
		}
		v.name = "snapshot-" + v.name
		s := v.settings(url)
		if v.ours.Format == kafka.FormatDebezium {
			s["snapshot.mode"] = "initial"
		} else {
			s["startup.mode"] = "copy_existing"
		}
		must(t, w.Add(t.Context(), v.name, s))
		t.Run(v.name, func(t *testing.T) {
			bridge(t, db, ourBrokers, v)
			var theirs topics
			await(t, "the connector's snapshot", func() error {
				must(t, w.Failure(t.Context(), v.name))
				theirs = readTopics(t, theirBrokers, v.name+".")
				for _, name := range v.collections() {
					documents, err := db.Collection(name).CountDocuments(t.Context(), bson.M{})
					must(t, err)
					if name != oddName && int64(len(theirs[v.name+"."+database+"."+name])) < documents {
						return fmt.Errorf("it lacks some of %s", name)
					}
				}
				return nil
			})
			compared := compare(t, unordered(theirs), unordered(readTopics(t, ourBrokers, v.name+".")))
			t.Logf("%d records compared", compared)
			if compared == 0 {
				t.Fail()
			}
		})
	}
}

// unordered sorts by key, since the connectors read in no set order, and masks what follows from the order.
func unordered(read topics) topics {
	for _, records := range read {
		slices.SortFunc(records, func(a, b *kgo.Record) int { return bytes.Compare(a.Key, b.Key) })
		for _, r := range records {
			r.Value = snapshotEdge.ReplaceAll(snapshotTime.ReplaceAll(r.Value, []byte("${1}CLOCK")), []byte(`"snapshot":"true"`))
		}
	}
	return read
}
