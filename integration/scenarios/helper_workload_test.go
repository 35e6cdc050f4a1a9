package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// repeat calls write at the given interval in a goroutine, until stop is called or the test ends. The write's context
// is never cancelled, because a cancelled write could still take effect after the test's final comparison.
func (e *env) repeat(interval time.Duration, write func(ctx context.Context, round int)) (stop func()) {
	ctx, cancel := context.WithCancel(e.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for round := 0; sleep.For(ctx, interval) == nil; round++ {
			write(context.WithoutCancel(ctx), round)
		}
	})
	return func() {
		cancel()
		writer.Wait()
	}
}

// startOrderWrites keeps inserting orders and incrementing the n of the latest ones. It ignores errors, because
// the sink is compared with what the source has in the end.
func (e *env) startOrderWrites() (stop func()) {
	return e.repeat(5*time.Millisecond, func(ctx context.Context, round int) {
		id := 1_000_000 + 4*round
		_, _ = e.orders.InsertMany(ctx, []bson.M{{"_id": id, "n": 0}, {"_id": id + 1, "n": 0}, {"_id": id + 2, "n": 0}})
		_, _ = e.orders.UpdateMany(ctx, bson.M{"_id": bson.M{"$gte": id - 8}}, bson.M{"$inc": bson.M{"n": 1}})
	})
}

// startRandomWrites keeps upserting and deleting orders at random among the first n _ids that id gives. It ignores
// errors, because the sink is compared with what the source has in the end.
func (e *env) startRandomWrites(n int, id func(int) bson.RawValue) (stop func()) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() bson.M {
		i := random.IntN(n)
		return bson.M{"_id": id(i), "k": i%7 - 3}
	}
	return e.repeat(10*time.Millisecond, func(ctx context.Context, _ int) {
		inc := bson.M{"$inc": bson.M{"n": 1 + random.IntN(9)}}
		_, _ = e.orders.BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewUpdateOneModel().SetFilter(pick()).SetUpdate(inc).SetUpsert(true),
			mongo.NewUpdateOneModel().SetFilter(pick()).SetUpdate(inc).SetUpsert(true),
			mongo.NewDeleteOneModel().SetFilter(pick()),
		})
	})
}

// startCheckedWrites keeps incrementing and deleting documents among the _ids from 0 to n, and inserting new ones on
// both sides of that range. If a write has failed, stop fails the test.
func (e *env) startCheckedWrites(n int, collections ...*mongo.Collection) (stop func()) {
	random := rand.New(rand.NewPCG(1, 2))
	var failed error
	stopWriter := e.repeat(10*time.Millisecond, func(ctx context.Context, round int) {
		some := bson.A{random.IntN(n), random.IntN(n), random.IntN(n), n + round/2}
		_, err := collections[round%len(collections)].BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewInsertOneModel().SetDocument(bson.M{"_id": n + round, "n": 0}),
			mongo.NewInsertOneModel().SetDocument(bson.M{"_id": -1 - round, "n": 0}),
			mongo.NewUpdateManyModel().SetFilter(bson.M{"_id": bson.M{"$in": some}}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}),
			mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": random.IntN(n)}),
		})
		if failed == nil {
			failed = err
		}
	})
	return func() {
		e.t.Helper()
		stopWriter()
		e.must(failed)
	}
}

// insertOrdersWithIDs inserts the orders with the first count ids.
func (e *env) insertOrdersWithIDs(count int, id func(int) bson.RawValue) {
	e.t.Helper()
	docs := make([]bson.D, count)
	for i := range docs {
		docs[i] = bson.D{{Key: "_id", Value: id(i)}, {Key: "k", Value: i%7 - 3}, {Key: "n", Value: i%1000 + 1}}
	}
	_, err := e.orders.InsertMany(e.t.Context(), docs)
	e.must(err)
}

// mixedID gives _ids of ten BSON types, no two of them equal.
func mixedID(i int) bson.RawValue {
	id := bson.A{
		int32(i), fmt.Sprint("id-", i), bson.ObjectID{9: byte(i >> 16), 10: byte(i >> 8), 11: byte(i)}, float64(i) + 0.5,
		bson.D{{Key: "a", Value: i}}, int64(i) << 32, bson.DateTime(i), bson.Binary{Data: fmt.Append(nil, i)},
		bson.Timestamp{T: uint32(i), I: 1}, bson.NewDecimal128(0x3040<<48, uint64(i)),
	}[i%10]
	kind, data, _ := bson.MarshalValue(id) // Each of these values has a BSON type.
	return bson.RawValue{Type: kind, Value: data}
}

// caseID returns string _ids that alternate in letter case, so that a case-insensitive collation sorts them differently
// from their bytes.
func caseID(i int) bson.RawValue {
	kind, data, _ := bson.MarshalValue(fmt.Sprintf("%c%05d", "aBcDeFgH"[i%8], i)) // A string always marshals.
	return bson.RawValue{Type: kind, Value: data}
}
