package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestEverySpellingOfAnExclusionExcludes(t *testing.T) {
	t.Parallel()
	b := newBridge(t, integration.StartKafka(t))
	name := b.db.Name()
	private := bson.M{"a": "SECRET", "b": "SECRET", "c": "SECRET", "d": bson.A{bson.M{"n": "SECRET"}}, "e": "shown"}
	collections := []string{"customers", "audit", "logs", "tmp_1", "scratch"}
	for _, collection := range collections {
		b.put(collection, private)
	}
	onceEach := func() {
		for prefix, database := range map[string]string{"database": name, "cluster": ""} {
			b.file.Name, b.file.Database, b.file.Start = name+prefix, database, "copy"
			b.use(b.kafka.Brokers(), fmt.Sprintf(`topic_prefix: %s, exclude_collections: [%s.audit, logs, /^tmp/, '/^%[2]s\.scr/'],
			  exclude_fields: {"*": [a], /^cust/: [b], %[2]s.customers: [c], customers: [d.n], /^customer$/: [e]}`, prefix, name))
			b.file.More = strings.ReplaceAll(b.file.More, "\t", "  ")
			b.once()
		}
	}
	onceEach()
	for _, collection := range collections {
		_, err := b.db.Collection(collection).UpdateMany(t.Context(), bson.M{},
			bson.M{"$set": bson.M{"a": "SECRET 2", "b": "SECRET 2", "c": "SECRET 2", "d.0.n": "SECRET 2"}})
		b.must(err)
	}
	onceEach()

	for _, prefix := range []string{"database", "cluster"} {
		for _, collection := range collections {
			var all string
			for _, r := range b.kafka.Records(prefix + "." + name + "." + collection) {
				all += string(r.Key) + string(r.Value) + "\n"
			}
			want := map[string]int{"customers": 2}[collection]
			if strings.Contains(all, "SECRET") || strings.Count(all, "\n") != want || strings.Count(all, "shown") != want {
				t.Errorf("watching the %s, %s has the records:\n%s", prefix, collection, all)
			}
		}
	}
}
