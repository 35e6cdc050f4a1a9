package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func omitsExcludedFieldsInEveryFormat(e *env) {
	e.enableImages()
	e.config.Documents = "images"
	name := e.config.Name
	formats := []string{"tidemark", "debezium", "mongo-kafka"}
	onceEach := func() {
		for _, format := range formats {
			e.config.Name = name + format
			e.useKafkaSink(fmt.Sprintf("format: %s, topic_prefix: %[1]s, exclude_fields: {orders: [ssn, cards.number]}", format))
			e.runOnce()
		}
	}
	onceEach()
	card := bson.M{"number": "SECRET", "kind": "shown"}
	e.insertInto("orders", bson.M{"_id": 1, "ssn": "SECRET", "cards": bson.A{card, bson.A{card}}})
	for _, set := range []bson.M{{"ssn": "SECRET 2"}, {"cards.0.number": "SECRET 2"}, {"cards.2": card}, {"cards": bson.M{"number": bson.M{"a": "SECRET"}}}, {"cards.number.a": "SECRET 2"}} {
		e.update(e.orders, 1, bson.M{"$set": set})
	}
	e.remove(e.orders, 1)
	onceEach()
	for _, format := range formats {
		all := e.topicText(format + "." + e.db.Name() + ".orders")
		if strings.Contains(all, "SECRET") || !strings.Contains(all, "shown") || strings.Count(all, "\n") < 7 {
			e.t.Fatalf("the %s records are:\n%s", format, all)
		}
	}
}

func haltsOnAChangedFormatPrefixOrExclusion(e *env) {
	e.config.Start = ""
	keys := "collections: [orders]"
	insert := func(id int) {
		e.insertInto("orders", bson.M{"_id": id, "ssn": "SECRET"})
	}
	insert(0)
	e.runOnce()
	e.useKafkaSink(keys + ", format: tidemark, topic_prefix: cdc, json: relaxed, tombstones: false, compression: gzip")
	e.runOnce()
	e.wantOps("orders", map[string]int{"copy": 1})

	moved := "moved." + e.db.Name() + ".orders"
	published := func() int { return len(e.kafka.Records(e.ordersTopic(), moved)) }
	for i, edit := range []string{"exclude_fields: {orders: [ssn]}", "topic_prefix: moved", "format: debezium"} {
		older := keys
		keys += ", " + edit
		e.useKafkaSink(keys)
		e.runAdvised(e.wantHalt("mapping-changed"), "rebuild")

		insert(i + 1)
		before := published()
		e.useKafkaSink(older)
		e.wantText(e.tidemark(4, "run", "--once"), "outdated")
		if after := published(); after != before {
			e.t.Fatalf("after %s, the older file published %d records", edit, after-before)
		}
		e.useKafkaSink(keys)
		e.runOnce()
	}
	var copies, secrets int
	for _, r := range e.kafka.Records(e.ordersTopic(), moved) {
		secrets += strings.Count(string(r.Value), "SECRET")
		if r.Topic == moved {
			copies += strings.Count(string(r.Value), `"op":"copy"`)
		}
	}
	if copies != 2 || secrets != 1 {
		e.t.Fatalf("the new topic has %d copies, want 2; %d records have the excluded field, want the first only", copies, secrets)
	}
}

func TestEverySpellingOfAnExclusionExcludes(t *testing.T) {
	t.Parallel()
	kafka, rs := integration.StartKafka(t), integration.StartReplicaSet(t)
	for _, scope := range []string{"database", "cluster"} {
		t.Run(scope, func(t *testing.T) {
			e := newKafkaSinkEnv(t, rs, kafka)
			e.config.Name, e.config.Start = scope, "copy"
			if scope == "cluster" {
				e.config.Database = ""
			}
			excludesByEverySpelling(e)
		})
	}
}

func excludesByEverySpelling(e *env) {
	e.useKafkaSink(fmt.Sprintf(`exclude_collections: [%s.audit, logs, /^tmp/, '/^%[1]s\.scr/'], `+
		`exclude_fields: {"*": [a], /^cust/: [b], %[1]s.customers: [c], customers: [d.n], /^customer$/: [e]}`, e.db.Name()))
	collections := []string{"customers", "audit", "logs", "tmp_1", "scratch"}
	for _, collection := range collections {
		e.insertInto(collection, bson.M{"_id": 1, "a": "SECRET", "b": "SECRET", "c": "SECRET", "d": bson.A{bson.M{"n": "SECRET"}}, "e": "shown"})
	}
	e.runOnce()
	for _, collection := range collections {
		e.update(e.db.Collection(collection), 1, bson.M{"$set": bson.M{"a": "SECRET 2", "b": "SECRET 2", "c": "SECRET 2", "d.0.n": "SECRET 2"}})
	}
	e.runOnce()

	for _, collection := range collections {
		all := e.topicText(e.topic(collection))
		want := map[string]int{"customers": 2}[collection]
		if strings.Contains(all, "SECRET") || strings.Count(all, "\n") != want || strings.Count(all, "shown") != want {
			e.t.Errorf("%s has the records:\n%s", collection, all)
		}
	}

	e.config.Name += "-keyed"
	e.useKafkaSink(`topic_prefix: keyed, id: document_key, exclude_fields: {Customers: [a]}`)
	e.wantText(e.tidemark(2, "run", "--once"), "Customers", "customers")
	e.config.Extra = strings.Replace(e.config.Extra, "Customers", "customers", 1)
	e.runOnce()
	if records := e.kafka.Records("keyed." + e.db.Name() + ".customers"); len(records) != 1 || string(records[0].Key) != `{"_id":1}` {
		e.t.Errorf("with id: document_key the records are %+v", records)
	}
	e.must(e.db.Drop(e.t.Context()))
}
