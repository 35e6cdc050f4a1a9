package scenarios

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// MongoDB before 8.0 refuses a snapshot read of a capped collection. The link gives a newer server's reply the
// same refusal, so that this runs on every version. It also writes just then, which is after the stream's position
// and before the read that follows.
func TestCappedCollectionWithoutSnapshotsIsCopiedOnce(t *testing.T) {
	w, rs := newWorld(t)
	w.must(w.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(50)))
	w.keepImages()
	w.insert(w.orders, 0, 100)
	link, err := faultnet.NewMongoDB(rs.URL())
	w.must(err)
	t.Cleanup(link.Close)
	refusal, err := bson.Marshal(bson.M{"ok": 0, "code": 246, "errmsg": "Reading from capped collections with readConcern snapshot is not supported"})
	w.must(err)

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
		return refusal
	})
	nextID := 100
	insert := func(ctx context.Context) error { // which also evicts the oldest document
		nextID++
		_, err := w.orders.InsertOne(ctx, bson.M{"_id": nextID, "n": 7})
		return err
	}
	update := func(ctx context.Context) error {
		_, err := w.orders.UpdateByID(ctx, nextID-10, bson.M{"$inc": bson.M{"n": 1000}})
		return err
	}
	writeDuringReads := func() {
		mu.Lock()
		defer mu.Unlock()
		writes = []func(context.Context) error{insert, update, insert, update}
	}

	// While each read meets the eviction of the next document, no copy for a projector can be exact.
	w.createSums()
	source := mongodb.Watch(w.connect(link.URL()).Database(w.db.Name()))
	mu.Lock()
	for range 1000 {
		writes = append(writes, insert)
	}
	mu.Unlock()
	w.wantText(w.run(source, w.sink(sums()), pipeline.Once()).wantHalt(recovery.Unwatchable), "capped", "Pause the writes")

	writeDuringReads()
	r := w.run(source, w.sink(sums()))
	integration.Eventually(t, "the copy to end", func() error {
		s, err := pipeline.ReadStatus(t.Context(), counterStream, w.sink())
		if err == nil && (s.Copied == 0 || s.State != pipeline.StateRunning) {
			err = fmt.Errorf("it is %s, and has copied %d: %s", s.State, s.Copied, s.Warning)
		}
		return err
	})
	r.stop()
	w.runOnce(source, w.sink(sums()))
	w.wantSums()

	w.file.Name, w.file.Start, w.file.MongoURL, w.file.Documents = "mirror", "", link.URL(), "images"
	writeDuringReads()
	w.once()
	w.wantText(w.tidemark(0, "verify"), "equal to the source")
	link.RewriteReplies(nil)
	w.once()
	w.wantMirror(w.orders, "orders")
}
