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
	shared := newBridge(t, integration.StartKafka(t))
	for _, scope := range []string{"database", "cluster"} {
		t.Run(scope, func(t *testing.T) {
			b := &bridge{rs: shared.rs, kafka: shared.kafka.For(t), world: &world{t: t, db: shared.rs.Database(), file: shared.file}}
			b.file.Name, b.file.Database, b.file.Start = scope, map[string]string{"database": b.db.Name()}[scope], "copy"
			b.excludesByEverySpelling()
		})
	}
}

func (b *bridge) excludesByEverySpelling() {
	b.use(b.kafka.Brokers(), fmt.Sprintf(`exclude_collections: [%s.audit, logs, /^tmp/, '/^%[1]s\.scr/'], `+
		`exclude_fields: {"*": [a], /^cust/: [b], %[1]s.customers: [c], customers: [d.n], /^customer$/: [e]}`, b.db.Name()))
	collections := []string{"customers", "audit", "logs", "tmp_1", "scratch"}
	for _, collection := range collections {
		b.put(collection, bson.M{"_id": 1, "a": "SECRET", "b": "SECRET", "c": "SECRET", "d": bson.A{bson.M{"n": "SECRET"}}, "e": "shown"})
	}
	b.once()
	for _, collection := range collections {
		b.update(b.db.Collection(collection), 1, bson.M{"$set": bson.M{"a": "SECRET 2", "b": "SECRET 2", "c": "SECRET 2", "d.0.n": "SECRET 2"}})
	}
	b.once()

	for _, collection := range collections {
		var all string
		for _, r := range b.kafka.Records(b.topic(collection)) {
			all += string(r.Key) + string(r.Value) + "\n"
		}
		want := map[string]int{"customers": 2}[collection]
		if strings.Contains(all, "SECRET") || strings.Count(all, "\n") != want || strings.Count(all, "shown") != want {
			b.t.Errorf("%s has the records:\n%s", collection, all)
		}
	}

	b.file.Name += "-keyed"
	b.use(b.kafka.Brokers(), `topic_prefix: keyed, id: document_key, exclude_fields: {Customers: [a]}`)
	b.wantText(b.tidemark(2, "run", "--once"), "Customers", "customers")
	b.file.More = strings.Replace(b.file.More, "Customers", "customers", 1)
	b.once()
	if records := b.kafka.Records("keyed." + b.db.Name() + ".customers"); len(records) != 1 || string(records[0].Key) != `{"_id":1}` {
		b.t.Errorf("with id: document_key the records are %+v", records)
	}
	b.must(b.db.Drop(b.t.Context()))
}
