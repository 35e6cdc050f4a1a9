package scenarios

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
)

// MongoDB enforces a unique _id only within one shard, so two shards can each have a document with the same _id.
// In these scenarios, orders is sharded by the field t: values below "m" are on s0, and the others on s1.

// A cluster and a broker are slow to start, so the scenarios share them and run one after the other.
func TestShardedDuplicateIDsAndTransactionsLoseNothing(t *testing.T) {
	shared := newCluster(t, false, integration.Shards(2))
	kafka := integration.StartKafka(t)
	setUp := func(t *testing.T) *env {
		e := envOn(t, shared.shards, shared.env.pg)
		e.connectToKafka(kafka)
		e.resetPostgres()
		e.config.Name, e.config.Lease, e.config.Start = e.db.Name(), "5s", ""
		e.adminCommand(bson.D{{Key: "enableSharding", Value: e.db.Name()}, {Key: "primaryShard", Value: "s0"}})
		return e
	}
	runScenarios(t, setUp,
		haltsOnADuplicateID,
		parksADuplicateID,
		findsADuplicateIDInACopy,
		followsDocumentsAcrossShards,
		matchesTheSourceAfterRandomWrites,
		keepsBothDuplicatesByDocumentKey,
		rebuildsForANewShardKey,
		keepsAMaskedShardKeyHidden,
		findsTheShardKeyWithoutTheCatalog,
		skipsDuplicateChecksWhereIDsAreUnique,
		publishesOnlyTheFirstDuplicate,
		publishesBothDuplicatesByDocumentKey,
		commitsALargeTransactionFromAnIdleShard,
		countsATransactionOnceInACopy,
		foldsATransactionOnceInACopy,
	)
}

func (e *env) shardByT() {
	e.t.Helper()
	name := e.db.Name() + ".orders"
	e.adminCommand(bson.D{{Key: "shardCollection", Value: name}, {Key: "key", Value: bson.M{"t": 1}}})
	e.adminCommand(bson.D{{Key: "split", Value: name}, {Key: "middle", Value: bson.M{"t": "m"}}})
	e.adminCommand(bson.D{{Key: "moveChunk", Value: name}, {Key: "find", Value: bson.M{"t": "z"}}, {Key: "to", Value: "s1"}, {Key: "_waitForDelete", Value: true}})
}

func (e *env) insertSharded(id int, t string) {
	e.t.Helper()
	e.insertInto("orders", bson.M{"_id": id, "t": t, "n": 0})
}

func (e *env) updateSharded(id int, t string, fields bson.M) {
	e.t.Helper()
	_, err := e.orders.UpdateOne(e.t.Context(), bson.M{"_id": id, "t": t}, bson.M{"$set": fields})
	e.must(err)
}

func (e *env) removeSharded(id int, t string) {
	e.t.Helper()
	_, err := e.orders.DeleteOne(e.t.Context(), bson.M{"_id": id, "t": t})
	e.must(err)
}

const shardedRowsQuery = `select coalesce(string_agg(format('%s:%s=%s', id, doc->>'t', doc->>'n'), ' ' order by id collate "C"), '') from `

// wantShardedRows checks the table's rows, each written as "ID:t=n", in order.
func (e *env) wantShardedRows(rows ...string) {
	e.t.Helper()
	wantValue(e, shardedRowsQuery+"orders", strings.Join(rows, " "))
}

func (e *env) useDocumentKey() { e.config.Mappings = map[string]string{"orders": "id: document_key"} }

func haltsOnADuplicateID(e *env) {
	e.shardByT()
	e.runOnce()
	e.insertSharded(1, "a")
	e.insertSharded(1, "z")
	e.removeSharded(1, "a")
	runbook := e.wantHalt("bad-event")
	e.wantText(runbook, `{"t":"a","_id":1}`, `{"t":"z","_id":1}`, "id: document_key")
	e.wantShardedRows("1:a=0")
	e.runAdvised(runbook, "checkpoint skip")
	e.runOnce()
	e.wantShardedRows("1:z=0") // Deleting the first document gives its row to the other.

	e.insertSharded(1, "b")
	runbook = e.wantHalt("bad-event")
	e.useDocumentKey()
	e.runAdvised(runbook, "rebuild")
	e.wantShardedRows(`{"t":"b","_id":1}:b=0`, `{"t":"z","_id":1}:z=0`)
}

func parksADuplicateID(e *env) {
	e.shardByT()
	e.config.OnBadEvent = "park"
	e.runOnce()
	// The first document has the key that sorts last, so only the checkpoint can tell which came first.
	e.insertSharded(1, "z")
	e.insertSharded(1, "a")
	e.runOnce()
	e.wantShardedRows("1:z=0")
	e.wantParkedCount(1)

	e.updateSharded(1, "z", bson.M{"n": 1})
	e.updateSharded(1, "a", bson.M{"n": 2})
	e.updateSharded(1, "z", bson.M{"t": "y"})
	e.updateSharded(1, "a", bson.M{"n": 3})
	e.runOnce()
	e.wantShardedRows("1:y=1")
	e.wantParkedCount(1)

	// No snapshot has the second document under the key of this replacement.
	e.transact(func(ctx context.Context) error {
		_, err := e.orders.BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewReplaceOneModel().SetFilter(bson.M{"_id": 1, "t": "a"}).SetReplacement(bson.M{"t": "b", "n": 4}),
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 1, "t": "b"}).SetUpdate(bson.M{"$set": bson.M{"t": "a"}}),
		})
		return err
	})
	e.runOnce()
	e.wantShardedRows("1:y=1")
	e.wantParkedCount(2) // The second document has one entry for each of its keys.
	e.wantText(e.tidemark(0, "dlq", "list"), "id: document_key")
	e.wantText(e.tidemark(3, "verify"), "1 duplicate")
	e.wantText(e.tidemark(3, "verify", "--repair"), "1 duplicate")
	e.tidemark(0, "rebuild")
	e.wantShardedRows("1:y=1")
	e.wantParkedCount(2)

	e.removeSharded(1, "a")
	e.runOnce()
	e.wantShardedRows("1:y=1")
	e.removeSharded(1, "y")
	e.runOnce()
	e.wantShardedRows()
}

func findsADuplicateIDInACopy(e *env) {
	e.shardByT()
	e.insertSharded(1, "z")
	e.insertSharded(1, "a")
	e.insertSharded(2, "z")
	e.config.CopyRate = 2 // Each chunk has one document, so the first duplicate is at the end of a chunk.
	e.wantText(e.wantHalt("bad-event"), `{"t":"a","_id":1}`, `{"t":"z","_id":1}`, "id: document_key")
	e.config.CopyRate = 0
	e.skipHalt()
	e.runOnce()
	e.wantShardedRows("1:a=0", "2:z=0")
	e.wantText(e.tidemark(3, "verify"), "1 duplicate")

	e.config.OnBadEvent = "park"
	e.updateSharded(1, "a", bson.M{"n": 1})
	e.updateSharded(1, "z", bson.M{"n": 2})
	e.runOnce()
	e.wantShardedRows("1:a=1", "2:z=0")
	e.wantParkedCount(1)

	e.useDocumentKey()
	e.tidemark(0, "rebuild")
	e.wantShardedRows(`{"t":"a","_id":1}:a=1`, `{"t":"z","_id":1}:z=2`, `{"t":"z","_id":2}:z=0`)
	e.wantParkedCount(0)
}

func followsDocumentsAcrossShards(e *env) {
	e.shardByT()
	e.runOnce()
	for id := range 4 {
		e.insertSharded(id, "a")
	}
	e.updateSharded(0, "a", bson.M{"t": "z"})
	e.updateSharded(0, "z", bson.M{"n": 1})
	e.updateSharded(1, "a", bson.M{"n": 1})
	e.updateSharded(1, "a", bson.M{"t": "b"})
	e.removeSharded(2, "a")
	e.insertSharded(2, "z")
	e.transact(func(ctx context.Context) error {
		_, err := e.orders.BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewInsertOneModel().SetDocument(bson.M{"_id": 3, "t": "z", "n": 3}),
			mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": 3, "t": "a"}),
		})
		return err
	})
	// A document may lack the shard key.
	e.insertInto("orders", bson.M{"_id": 4, "n": 4})
	e.runOnce()
	e.wantShardedRows("0:z=1", "1:b=1", "2:z=0", "3:z=3", "4:=4")
	e.insertSharded(4, "z")
	e.wantText(e.wantHalt("bad-event"), `{"_id":4}`, `{"t":"z","_id":4}`)
}

// After any sequence of writes, a table keyed by _id has one of the documents with each _id, and a table keyed by
// document key has every document.
func matchesTheSourceAfterRandomWrites(e *env) {
	e.shardByT()
	e.config.OnBadEvent = "park"
	byKey := *e
	byKey.config.Name, byKey.config.OnBadEvent = "random_by_key", ""
	byKey.config.Tables, byKey.config.Mappings = map[string]string{"random_by_key": "orders"}, map[string]string{"random_by_key": "id: document_key"}
	e.runOnce()
	byKey.runOnce()

	random, n := rand.New(rand.NewPCG(13, 14)), 0
	write := func(ctx context.Context) (err error) {
		n++
		keys := []string{"a", "b", "y", "z"}
		id, t, other := random.IntN(4), keys[random.IntN(4)], keys[random.IntN(4)]
		side := bson.M{"_id": id, "t": bson.M{"$lt": "m"}}
		if t > "m" {
			side["t"] = bson.M{"$gt": "m"}
		}
		var doc struct{ T string }
		if e.orders.FindOne(ctx, side).Decode(&doc) != nil {
			_, err = e.orders.InsertOne(ctx, bson.M{"_id": id, "t": t, "n": n})
			return err
		}
		switch key := (bson.M{"_id": id, "t": doc.T}); random.IntN(5) {
		case 0:
			_, err = e.orders.UpdateOne(ctx, key, bson.M{"$set": bson.M{"n": n}})
		case 1:
			_, err = e.orders.UpdateOne(ctx, key, bson.M{"$set": bson.M{"n": n, "t": other}})
		case 2:
			_, err = e.orders.ReplaceOne(ctx, key, bson.M{"n": n, "t": other})
		default:
			_, err = e.orders.DeleteOne(ctx, key)
		}
		return err
	}
	for range 4 {
		for range 15 {
			// A move to a shard that already has the _id fails. That is harmless, as the tables are compared with the source.
			if random.IntN(3) > 0 {
				_ = write(e.t.Context())
				continue
			}
			_ = e.mongo.Client().UseSession(e.t.Context(), func(ctx context.Context) error {
				_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
					for range 4 {
						if err := write(ctx); err != nil {
							return nil, errors.New("the transaction is aborted")
						}
					}
					return nil, nil
				})
				return err
			})
		}
		var docs []struct {
			ID int `bson:"_id"`
			T  string
			N  int
		}
		cursor, err := e.orders.Find(e.t.Context(), bson.M{}, options.Find().SetSort(bson.D{{Key: "t", Value: 1}, {Key: "_id", Value: 1}}))
		e.must(err)
		e.must(cursor.All(e.t.Context(), &docs))
		e.runOnce()
		byKey.runOnce()
		var keyed, either []string
		ids := map[int]bool{}
		for _, d := range docs {
			keyed = append(keyed, fmt.Sprintf(`{"t":%q,"_id":%d}:%[1]s=%[3]d`, d.T, d.ID, d.N))
			either, ids[d.ID] = append(either, fmt.Sprintf("%d:%s=%d", d.ID, d.T, d.N)), true
		}
		wantValue(e, shardedRowsQuery+"random_by_key", strings.Join(keyed, " "))
		rows := strings.Fields(queryValue[string](e, shardedRowsQuery+"orders"))
		if len(rows) != len(ids) || slices.ContainsFunc(rows, func(row string) bool { return !slices.Contains(either, row) }) {
			e.t.Fatalf("the rows are %v, and the documents %v", rows, either)
		}
	}
}

func keepsBothDuplicatesByDocumentKey(e *env) {
	e.shardByT()
	e.useDocumentKey()
	e.config.Lanes = 3
	e.insertSharded(1, "a")
	e.insertSharded(1, "z")
	e.runOnce()
	e.insertSharded(2, "z")
	e.insertSharded(2, "a")
	for i, t := range []string{"a", "z", "a", "z"} {
		e.updateSharded(1+i/2, t, bson.M{"n": i + 1})
	}
	e.runOnce()
	e.wantShardedRows(`{"t":"a","_id":1}:a=1`, `{"t":"a","_id":2}:a=3`, `{"t":"z","_id":1}:z=2`, `{"t":"z","_id":2}:z=4`)

	e.removeSharded(1, "a")
	e.updateSharded(1, "z", bson.M{"t": "c"})
	e.updateSharded(2, "a", bson.M{"t": "b"})
	_, err := e.orders.ReplaceOne(e.t.Context(), bson.M{"_id": 2, "t": "z"}, bson.M{"t": "y", "n": 5})
	e.must(err)
	e.runOnce()
	e.wantShardedRows(`{"t":"b","_id":2}:b=3`, `{"t":"c","_id":1}:c=2`, `{"t":"y","_id":2}:y=5`)
	e.wantText(e.tidemark(0, "verify"), "equal to the source")
}

func rebuildsForANewShardKey(e *env) {
	e.useDocumentKey()
	e.must(e.db.CreateCollection(e.t.Context(), "older"))
	e.config.Tables["older"], e.config.Mappings["older"] = "older", "id: document_key"
	e.runOnce()
	// Both are sharded while they are empty, which changes no key.
	e.adminCommand(bson.D{{Key: "shardCollection", Value: e.db.Name() + ".older"}, {Key: "key", Value: bson.M{"t": 1}}})
	e.shardByT()
	e.insertSharded(1, "a")
	e.runOnce()
	e.wantShardedRows(`{"t":"a","_id":1}:a=0`)
	if e.mongoMajorVersion() < 7 {
		return // Older servers have no event for a refined shard key.
	}
	refined := bson.D{{Key: "t", Value: 1}, {Key: "n", Value: 1}}
	_, err := e.orders.Indexes().CreateOne(e.t.Context(), mongo.IndexModel{Keys: refined})
	e.must(err)
	e.adminCommand(bson.D{{Key: "refineCollectionShardKey", Value: e.db.Name() + ".orders"}, {Key: "key", Value: refined}})
	runbook := e.wantHalt("invalidated")
	e.wantText(runbook, "another shard key")
	e.runAdvised(runbook, "rebuild")
	e.wantShardedRows(`{"t":"a","n":0,"_id":1}:a=0`)
}

func keepsAMaskedShardKeyHidden(e *env) {
	e.shardByT()
	e.config.Mappings = map[string]string{"orders": "columns: {t: {type: text, mask: unkeyed_sha256}}"}
	e.insertSharded(1, "a-secret")
	e.insertSharded(1, "z-secret")
	if out := e.tidemark(4, "run", "--once"); strings.Contains(out, "-secret") || !strings.Contains(out, "(hidden)") {
		e.t.Fatalf("the halt says:\n%s", out)
	}
	e.config.Name += "_by_key"
	e.config.Tables = map[string]string{e.config.Name: "orders"}
	e.config.Mappings = map[string]string{e.config.Name: "id: document_key, " + e.config.Mappings["orders"]}
	const reason = "mask covers t, a part of the shard key"
	p := e.launch()
	e.awaitStatus("the stream to refuse the mapping", func(s status) bool { return strings.Contains(s.Runbook, reason) })
	p.Stop()
	e.wantText(p.Output(), reason)
	wantValue(e, `select count(*) from `+e.config.Name, 0)
}

func findsTheShardKeyWithoutTheCatalog(e *env) {
	e.shardByT()
	e.useDocumentKey()
	e.insertSharded(1, "a")
	e.insertSharded(1, "z")
	// A shard cannot use this collection's _id index for a range, because of the collation.
	e.must(e.db.CreateCollection(e.t.Context(), "names", options.CreateCollection().SetCollation(caseInsensitive)))
	e.insertRange(e.db.Collection("names"), 0, 1)
	e.config.Tables["names"], e.config.Mappings["names"] = "names", "id: document_key"
	address, err := url.Parse(e.config.MongoURL)
	e.must(err)
	address.Path, address.RawQuery = "/", "appName=reader"
	e.config.MongoURL = address.String()
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": []string{"find"}, "namespace": "config.collections", "appName": "reader", "errorCode": 13}}})
	defer e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	before := e.commandCount("dataSize")
	e.runOnce()
	e.wantShardedRows(`{"t":"a","_id":1}:a=0`, `{"t":"z","_id":1}:z=0`)
	wantValue(e, `select id from names`, `{"_id":0}`)
	if e.commandCount("dataSize") == before {
		e.t.Fatal("the catalog was not refused")
	}
}

func (e *env) commandCount(name string) int64 {
	e.t.Helper()
	n, _ := e.adminCommand(bson.D{{Key: "serverStatus", Value: 1}}).Lookup("metrics", "commands", name, "total").AsInt64OK()
	return n
}

func skipsDuplicateChecksWhereIDsAreUnique(e *env) {
	hashed := e.db.Collection("hashed")
	e.adminCommand(bson.D{{Key: "shardCollection", Value: e.db.Name() + ".hashed"}, {Key: "key", Value: bson.M{"_id": "hashed"}}})
	e.config.Tables["unique_hashed"] = "hashed"
	e.runOnce()
	for _, collection := range []*mongo.Collection{e.orders, hashed} {
		e.insertRange(collection, 0, 10)
		e.remove(collection, 1)
	}
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": []string{"find"}, "namespace": e.db.Name() + ".hashed", "errorCode": 13}}})
	e.runOnce()
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	e.wantMirror(e.orders, "orders")
	e.wantMirror(hashed, "unique_hashed")
}
