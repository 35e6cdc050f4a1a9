package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// stir inserts, raises and deletes documents all over the first n ids, until stop is called.
func (b *bridge) stir(n int, collections ...*mongo.Collection) (stop func()) {
	var writer sync.WaitGroup
	var err error
	stopped, cancel := context.WithCancel(b.t.Context())
	writer.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for round, pace := 0, time.Tick(10*time.Millisecond); err == nil && stopped.Err() == nil; round++ {
			some := bson.A{random.IntN(n), random.IntN(n), random.IntN(n), n + round/2}
			_, err = collections[round%len(collections)].BulkWrite(b.t.Context(), []mongo.WriteModel{
				mongo.NewInsertOneModel().SetDocument(bson.M{"_id": n + round, "n": 0}),
				mongo.NewInsertOneModel().SetDocument(bson.M{"_id": -1 - round, "n": 0}),
				mongo.NewUpdateManyModel().SetFilter(bson.M{"_id": bson.M{"$in": some}}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}),
				mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": random.IntN(n)}),
			})
			<-pace
		}
	})
	return func() {
		cancel()
		writer.Wait()
		b.must(err)
	}
}

// wantEachDocumentOnce wants a copy or an insert to begin each document's records, and each later change after it.
func (b *bridge) wantEachDocumentOnce(c *mongo.Collection) {
	b.t.Helper()
	have, ids := map[string]int{}, map[string]bool{}
	for _, r := range b.records(c.Name()) {
		n, exists := have[r.key]
		if first := r.Op == "copy" || r.Op == "insert"; first == exists || ids[r.ID] || r.Op == "update" && r.Updated.N != n+1 {
			b.t.Fatalf("%s: %+v follows n = %d (known: %t; its id is known: %t)", c.Name(), r, n, exists, ids[r.ID])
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
	var documents []struct {
		ID int `bson:"_id"`
		N  int
	}
	cursor, err := c.Find(b.t.Context(), bson.M{})
	b.must(err)
	b.must(cursor.All(b.t.Context(), &documents))
	for _, d := range documents {
		if n, exists := have[strconv.Itoa(d.ID)]; !exists || n != d.N {
			b.t.Fatalf("%s: the document %+v is published with n = %d (at all: %t)", c.Name(), d, n, exists)
		}
	}
	if len(have) != len(documents) {
		b.t.Fatalf("%s has %d documents, and its topic %d", c.Name(), len(documents), len(have))
	}
}

func (b *bridge) copiesNamedCollections() { b.copiesThroughKills("collections: [orders, log_a]") }
func (b *bridge) copiesByPattern()        { b.copiesThroughKills("collections: [orders, /^log_/]") }
func (b *bridge) copiesEverything()       { b.copiesThroughKills("format: tidemark") }

func (b *bridge) copiesThroughKills(selection string) {
	const documents = 1500
	log := b.db.Collection("log_a")
	b.use(b.kafka.Brokers(), selection)
	b.file.Start, b.file.Lease, b.file.Documents = "", "1s", "lookup\n    copy_rate: 600"
	b.insert(b.orders, 0, documents)
	b.insert(log, 0, documents)
	stop := b.stir(documents, b.orders, log)
	var atKills []int64
	for _, copied := range []int64{1, documents} {
		p := b.start()
		integration.Eventually(b.t, "the copy to go on", func() error {
			if n := b.status().Copied; n < copied {
				return fmt.Errorf("it has %d documents", n)
			}
			return nil
		})
		p.Kill()
		atKills = append(atKills, b.status().Copied)
	}
	b.file.Documents = ""
	b.once()
	stop()
	b.once()
	if all := b.status().Copied; atKills[0] == all {
		b.t.Fatalf("the kills came at %d of %d documents, and so after the copy", atKills, all)
	}
	b.wantEachDocumentOnce(b.orders)
	b.wantEachDocumentOnce(log)
}

func (b *bridge) publishesTheCopyAgain() {
	b.file.Start, b.file.Lease = "", "10m" // so that a command never takes it from a holder that has paused
	b.use(b.kafka.Brokers(), "collections: [orders, /^log_/]")
	b.insert(b.orders, 0, 20)
	b.insert(b.db.Collection("log_a"), 0, 5)
	b.once()
	b.once()
	b.wantOps("orders", map[string]int{"copy": 20})
	b.wantText(b.tidemark(0, "verify"), "orders: 20 documents checked, equal to the source")

	b.remove(b.orders, 0)
	b.tidemark(0, "rebuild")
	b.wantOps("orders", map[string]int{"copy": 39, "delete": 1})
	b.wantOps("log_a", map[string]int{"copy": 10})

	p := b.start()
	b.tidemark(0, "rebuild", "events.orders")
	b.wantOps("orders", map[string]int{"copy": 58, "delete": 1})
	b.wantOps("log_a", map[string]int{"copy": 10})
	b.stop(p)
	b.wantText(p.Output(), "for=repair")

	ids := map[string]bool{}
	for _, r := range b.records("orders") {
		ids[r.ID] = true
	}
	if len(ids) != 59 {
		b.t.Fatalf("59 records have %d ids", len(ids))
	}
}

// wantParked wants `dlq list` to show these _ids, and returns their numbers.
func (b *bridge) wantParked(want ...string) (numbers []string) {
	b.t.Helper()
	for _, entry := range b.wantParkedIDs(want...) {
		b.wantText(entry.Reason, "max.message.bytes")
		numbers = append(numbers, fmt.Sprint(entry.Number))
	}
	return numbers
}

func (b *bridge) parksWhatIsTooLarge() {
	b.use(b.kafka.Brokers(), "collections: [orders], topic_config: {max.message.bytes: 20000}")
	b.file.More += "    on_bad_event: park\n"
	whale := func(id int) {
		_, err := b.orders.InsertOne(b.t.Context(), bson.M{"_id": id, "n": 0, "noise": noise(30_000)})
		b.must(err)
	}
	b.file.Start = ""
	whale(1)
	b.insert(b.orders, 10, 15)
	b.once()
	for id := 2; id <= 5; id++ {
		whale(id)
		b.insert(b.orders, 20+id, 21+id)
	}
	b.update(b.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	b.once()
	numbers := b.wantParked("1", "2", "3", "4", "5")
	b.wantOps("orders", map[string]int{"copy": 5, "insert": 4})

	b.update(b.orders, 2, bson.M{"$unset": bson.M{"noise": 1}})
	b.wantText(b.tidemark(0, "dlq", "retry"), "5 parked before the retry, 4 now")
	b.wantText(b.tidemark(0, "dlq", "drop", "--number", numbers[2]), "3 now")
	b.wantParked("1", "4", "5")

	b.raiseOrdersRecordLimit()
	p := b.start()
	b.wantText(b.tidemark(0, "dlq", "drop", "--number", numbers[4]), "2 now")
	b.wantText(b.tidemark(0, "dlq", "retry"), "0 now")
	b.stop(p)
	b.wantParked()
	b.wantOps("orders", map[string]int{"copy": 5, "insert": 4, "update": 1, "replace": 2})
	for _, r := range b.records("orders") {
		if r.key == "1" && r.Document.N != 1 {
			b.t.Fatalf("the retry published an old state: %+v", r)
		}
	}
	if gaps := b.status().Gaps; len(gaps) != 2 {
		b.t.Fatalf("two drops left the gaps %+v", gaps)
	}
}
