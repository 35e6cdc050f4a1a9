package scenarios

import (
	"context"
	"math/rand/v2"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// resumableLabel marks an error after which a driver would resume a change stream by itself.
const resumableLabel = "ResumableChangeStreamError"

var caseInsensitive = &options.Collation{Locale: "en", Strength: 2}

func (e *env) insertInto(collection string, docs ...any) {
	e.t.Helper()
	_, err := e.db.Collection(collection).InsertMany(e.t.Context(), docs)
	e.must(err)
}

// insertRange adds the documents {_id: i, n: 0} for from <= i < to, in one insertMany.
func (e *env) insertRange(c *mongo.Collection, from, to int) {
	e.t.Helper()
	docs := make([]bson.M, 0, to-from)
	for i := from; i < to; i++ {
		docs = append(docs, bson.M{"_id": i, "n": 0})
	}
	_, err := c.InsertMany(e.t.Context(), docs)
	e.must(err)
}

// insertOrder adds {_id: id, n: 0} to the orders, and returns the cluster time of that.
func (e *env) insertOrder(id int) checkpoint.Time {
	e.t.Helper()
	reply, err := e.db.RunCommand(e.t.Context(), bson.D{
		{Key: "insert", Value: "orders"}, {Key: "documents", Value: []bson.M{{"_id": id, "n": 0}}},
	}).Raw()
	e.must(err)
	if seconds, increment, ok := reply.Lookup("operationTime").TimestampOK(); ok {
		return checkpoint.NewTime(seconds, increment)
	}
	return e.lastWrite() // A new set with access control gives no time until it has keys to sign it with.
}

func (e *env) update(c *mongo.Collection, id int, update bson.M) {
	e.t.Helper()
	_, err := c.UpdateByID(e.t.Context(), id, update)
	e.must(err)
}

func (e *env) remove(c *mongo.Collection, id int) {
	e.t.Helper()
	_, err := c.DeleteOne(e.t.Context(), bson.M{"_id": id})
	e.must(err)
}

// transact runs writes as one MongoDB transaction.
func (e *env) transact(writes func(context.Context) error) {
	e.t.Helper()
	session, err := e.mongo.Client().StartSession()
	e.must(err)
	defer session.EndSession(e.t.Context())
	_, err = session.WithTransaction(e.t.Context(), func(ctx context.Context) (any, error) { return nil, writes(ctx) })
	e.must(err)
}

func (e *env) renameCollection(from, to string) {
	e.t.Helper()
	e.adminCommand(bson.D{{Key: "renameCollection", Value: from}, {Key: "to", Value: to}, {Key: "dropTarget", Value: true}})
}

// enableImages makes MongoDB keep each order as it was before and after every change.
func (e *env) enableImages() {
	e.t.Helper()
	_ = e.db.CreateCollection(e.t.Context(), "orders") // It may exist already, with other options.
	e.must(e.db.RunCommand(e.t.Context(), bson.D{{Key: "collMod", Value: "orders"}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}}}).Err())
}

func (e *env) createTimeSeries(name string) {
	e.t.Helper()
	e.must(e.db.CreateCollection(e.t.Context(), name, options.CreateCollection().SetTimeSeriesOptions(options.TimeSeries().SetTimeField("at"))))
}

// ordersOfOtherDatabase returns the collection orders of a second database.
func (e *env) ordersOfOtherDatabase() *mongo.Collection {
	return e.mongo.Client().Database(e.db.Name() + "_prod").Collection("orders")
}

// randomBytes returns bytes that do not compress.
func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // This reader never fails.
	return data
}

// counters returns the field n of each document in a collection, by its _id as text.
func (e *env) counters(c *mongo.Collection) map[string]int {
	e.t.Helper()
	var documents []struct {
		ID int `bson:"_id"`
		N  int
	}
	cursor, err := c.Find(e.t.Context(), bson.M{})
	e.must(err)
	e.must(cursor.All(e.t.Context(), &documents))
	all := map[string]int{}
	for _, d := range documents {
		all[strconv.Itoa(d.ID)] = d.N
	}
	return all
}
