package scenarios

import (
	"errors"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
)

func TestLookupBehindTheSnapshotWindowConvergesAndWarns(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	e.insertRange(e.orders, 0, 2)
	e.runOnce()
	e.update(e.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
	e.update(e.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	e.remove(e.orders, 1)
	e.expireSnapshots(e.insertOrder(2))
	e.insertRange(e.orders, 10, 6000) // This keeps the stream behind for more than one span.
	p := e.start()
	e.awaitMirror(e.orders, "orders")
	e.awaitStatus("the warning to clear", func(s status) bool { return s.Warning == "" && s.Counters["late_lookups"] == 2 })
	e.wantText(e.stop(p), "behind the source's snapshot window")
}

func TestLateLookupIgnoresAReplacementCollection(t *testing.T) {
	e, _ := newEnv(t)
	e.runOnce()
	e.insertOrder(100)
	e.runOnce()
	e.update(e.orders, 100, bson.M{"$inc": bson.M{"n": 1}})
	e.insertInto("staging", bson.M{"_id": 100, "foreign": true})
	e.renameCollection(e.db.Name()+".staging", e.db.Name()+".orders")
	e.expireSnapshots(e.insertOrder(2))
	e.wantText(e.tidemark(4, "run", "--once"), "come without their documents")
	wantValue(e, `select string_agg(doc::text, ' ') from orders`, `{"n": 0, "_id": 100}`)
}

func (e *env) expireSnapshots(through checkpoint.Time) {
	e.t.Helper()
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "minSnapshotHistoryWindowInSeconds", Value: 0}})
	integration.Eventually(e.t, "the snapshot to be gone", func() error {
		e.insertRange(e.db.Collection(bson.NewObjectID().Hex()), 0, 1)
		if e.db.RunCommand(e.t.Context(), bson.D{{Key: "find", Value: "orders"}, {Key: "readConcern", Value: bson.M{
			"level": "snapshot", "atClusterTime": bson.Timestamp{T: through.Seconds(), I: through.Increment()}}}}).Err() == nil {
			return errors.New("it can still be read")
		}
		return nil
	})
}

func TestLookupTellsIDsApartUnderACaseInsensitiveCollation(t *testing.T) {
	e, _ := newEnv(t)
	e.must(e.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCollation(caseInsensitive)))
	e.runOnce()
	for _, id := range []string{"a", "A"} {
		_, err := e.orders.DeleteMany(t.Context(), bson.M{})
		e.must(err)
		e.insertInto("orders", bson.M{"_id": id})
		_, err = e.orders.UpdateByID(t.Context(), "a", bson.M{"$set": bson.M{"n": id}})
		e.must(err)
	}
	e.runOnce()
	wantValue(e, `select string_agg(id || (doc->>'n'), ' ') from orders`, "AA")
}
