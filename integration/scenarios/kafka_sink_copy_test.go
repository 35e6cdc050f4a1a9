package scenarios

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// wantEachDocumentOnce checks that each document's records begin with one copy or insert, and that every later change
// follows once and in order.
func (e *env) wantEachDocumentOnce(c *mongo.Collection) {
	e.t.Helper()
	have, ids := map[string]int{}, map[string]bool{}
	for _, r := range e.records(c.Name()) {
		n, exists := have[r.key]
		if first := r.Op == "copy" || r.Op == "insert"; first == exists || ids[r.ID] || r.Op == "update" && r.Updated.N != n+1 {
			e.t.Fatalf("%s: %+v follows n = %d (known: %t; its id is known: %t)", c.Name(), r, n, exists, ids[r.ID])
		}
		ids[r.ID] = true
		switch r.Op {
		case "update":
			have[r.key]++
		case "delete":
			delete(have, r.key)
		default:
			have[r.key] = r.Document.N
		}
	}
	e.wantCountersOf(c, have)
}

func copiesNamedCollections(e *env) { e.copiesThroughKills("collections: [orders, log_a]") }

func copiesByPattern(e *env) { e.copiesThroughKills("collections: [orders, /^log_/]") }

func copiesAWholeDatabase(e *env) { e.copiesThroughKills("format: tidemark") }

func (e *env) copiesThroughKills(selection string) {
	const documents = 1500
	log := e.db.Collection("log_a")
	e.useKafkaSink(selection)
	e.config.Start, e.config.Lease, e.config.CopyRate = "", "1s", 600
	e.insertRange(e.orders, 0, documents)
	e.insertRange(log, 0, documents)
	e.insertEndMarker(e.orders)
	e.insertEndMarker(log)
	e.config.MongoURL = e.holdEndOfCopy(2)
	stop := e.startCheckedWrites(documents, e.orders, log)
	for _, copied := range []int64{1, documents} {
		p := e.start()
		e.awaitStatus("the copy to advance", func(s status) bool { return s.Copied >= copied })
		p.Kill()
		e.wantUnfinishedCopy()
	}
	e.config.MongoURL, e.config.CopyRate = e.mongo.URL(), 0
	e.runOnce()
	stop()
	e.runOnce()
	e.wantEachDocumentOnce(e.orders)
	e.wantEachDocumentOnce(log)
}

func rebuildPublishesTheCopyAgain(e *env) {
	e.config.Start, e.config.Lease = "", longLease
	e.useKafkaSink("collections: [orders, /^log_/]")
	e.insertRange(e.orders, 0, 20)
	e.insertRange(e.db.Collection("log_a"), 0, 5)
	e.runOnce()
	e.runOnce()
	e.wantOps("orders", map[string]int{"copy": 20})
	e.wantText(e.tidemark(0, "verify"), "orders: 20 documents checked, equal to the source")

	e.remove(e.orders, 0)
	e.tidemark(0, "rebuild")
	e.wantOps("orders", map[string]int{"copy": 39, "delete": 1})
	e.wantOps("log_a", map[string]int{"copy": 10})

	p := e.start()
	e.tidemark(0, "rebuild", "events.orders")
	e.wantOps("orders", map[string]int{"copy": 58, "delete": 1})
	e.wantOps("log_a", map[string]int{"copy": 10})
	e.stop(p)
	e.wantText(p.Output(), "for=repair")

	ids := map[string]bool{}
	for _, r := range e.records("orders") {
		ids[r.ID] = true
	}
	if len(ids) != 59 {
		e.t.Fatalf("59 records have %d ids", len(ids))
	}
}

func outboxGetsEveryChangeDuringACopy(e *env) {
	e.insertRange(e.orders, 0, 100)
	outbox := kafka.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: e.topic("outbox"), Value: []byte(`{"op":"` + c.Op + `"}`)}}, nil
	}, kafka.NoCopy())
	sink := kafka.New(kafka.Config{Brokers: e.kafka.Brokers(), TransactionalID: e.db.Name(), CheckpointTopic: e.db.Name()},
		outbox, kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "cdc"}))
	defer sink.Close()

	slow := e.runLibrary(mongodb.Watch(e.db), sink, pipeline.WithCopyRate(1))
	e.must(pipeline.Wait(e.t.Context(), defaultStream, e.watch(), onlyOutbox{sink}))
	e.insertOrder(100) // This _id is far beyond the copy's cursor.
	e.must(pipeline.Wait(e.t.Context(), defaultStream, e.watch(), onlyOutbox{sink}))
	slow.stop()
	e.runLibraryOnce(mongodb.Watch(e.db), sink)
	e.wantOps("outbox", map[string]int{"insert": 1})
	e.wantOps("orders", map[string]int{"copy": 101})
}

// onlyOutbox hides the sink's bridge from pipeline.Wait, which would otherwise wait for the bridge's copy to end.
type onlyOutbox struct{ *kafka.Sink }

func (s onlyOutbox) Needs() []pipeline.Need {
	return slices.DeleteFunc(s.Sink.Needs(), func(n pipeline.Need) bool { return !n.NoCopy })
}
