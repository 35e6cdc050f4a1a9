package scenarios

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestCappedCollectionIsCopied(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.must(e.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(50)))
	e.insertRange(e.orders, 0, 100)
	e.start()
	e.insertRange(e.orders, 100, 120)
	e.awaitMirror(e.orders, "orders")
}

// MongoDB before 8.0 rejects a snapshot read of a capped collection. The proxy turns a newer server's reply into the
// same error, so that the test runs on every version. The proxy also writes at that moment, which is after the stream's
// position and before the plain read that follows.
func TestCappedCollectionWithoutSnapshotsIsCopiedOnce(t *testing.T) {
	e, _ := newEnv(t)
	e.must(e.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(50)))
	e.enableImages()
	e.insertRange(e.orders, 0, 100)
	link := e.linkToMongo()
	rejection, err := bson.Marshal(bson.M{"ok": 0, "code": 246, "errmsg": "Reading from capped collections with readConcern snapshot is not supported"})
	e.must(err)

	var mu sync.Mutex
	var writes []func(context.Context) error
	link.RewriteReplies(func(reply bson.Raw) bson.Raw {
		code, _ := reply.Lookup("code").AsInt64OK()
		if code != 246 && reply.Lookup("cursor", "atClusterTime").IsZero() {
			return reply
		}
		mu.Lock()
		defer mu.Unlock()
		if len(writes) > 0 {
			if err := writes[0](t.Context()); err != nil {
				t.Error(err)
			}
			writes = writes[1:]
		}
		return rejection
	})
	nextID := 100
	insert := func(ctx context.Context) error { // Each insert also evicts the oldest document.
		nextID++
		_, err := e.orders.InsertOne(ctx, bson.M{"_id": nextID, "n": 7})
		return err
	}
	update := func(ctx context.Context) error {
		_, err := e.orders.UpdateByID(ctx, nextID-10, bson.M{"$inc": bson.M{"n": 1000}})
		return err
	}
	writeDuringReads := func() {
		mu.Lock()
		defer mu.Unlock()
		writes = []func(context.Context) error{insert, update, insert, update}
	}

	// While a document is evicted during every read, a copy for a projector cannot be exact.
	e.createSums()
	source := mongodb.Watch(e.connect(link.URL()).Database(e.db.Name()))
	mu.Lock()
	for range 1000 {
		writes = append(writes, insert)
	}
	mu.Unlock()
	e.wantText(e.runLibrary(source, e.sink(sums()), pipeline.Once()).wantHalt(recovery.Unwatchable), "capped", "Pause the writes")

	writeDuringReads()
	r := e.runLibrary(source, e.sink(sums()))
	integration.Eventually(t, "the copy to end", func() error {
		s, err := pipeline.ReadStatus(t.Context(), defaultStream, e.sink())
		if err == nil && (s.Copied == 0 || s.State != pipeline.StateRunning) {
			err = fmt.Errorf("it is %s, and has copied %d: %s", s.State, s.Copied, s.Warning)
		}
		return err
	})
	r.stop()
	e.runLibraryOnce(source, e.sink(sums()))
	e.wantSums()

	e.config.Name, e.config.Start, e.config.MongoURL, e.config.Documents = "mirror", "", link.URL(), "images"
	writeDuringReads()
	e.runOnce()
	e.wantText(e.tidemark(0, "verify"), "equal to the source")
	link.RewriteReplies(nil)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}
