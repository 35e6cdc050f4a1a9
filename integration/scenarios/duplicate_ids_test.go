package scenarios

import (
	"context"
	"encoding/json"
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
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// twins is a collection that is sharded by t, with the values below "m" on s0 and the others on s1.
type twins struct {
	*cluster
	kafka *integration.Kafka
	table string
}

// A cluster and a broker are costly to start, so these scenarios share them, one after the other.
func TestShardedDocumentsAreToldApart(t *testing.T) {
	shared := newCluster(t, false, integration.Shards(2))
	kafka := integration.StartKafka(t)
	for name, scenario := range map[string]func(*twins){
		"stream_halts":        (*twins).haltsOnTheSecond,
		"stream_parks":        (*twins).parksTheSecond,
		"copy":                (*twins).findsTheSecondInACopy,
		"moves":               (*twins).followsMoves,
		"random_writes":       (*twins).survivesRandomWrites,
		"document_key":        (*twins).keepsBothByDocumentKey,
		"new_shard_key":       (*twins).rebuildsForANewShardKey,
		"hidden_shard_key":    (*twins).keepsAMaskedShardKeyHidden,
		"read_role":           (*twins).findsTheShardKeyWithoutTheCatalog,
		"unique_ids":          (*twins).asksNothingWhereIDsAreUnique,
		"topic":               (*twins).publishesOnlyTheFirst,
		"topic_document_key":  (*twins).publishesBothByDocumentKey,
		"large_transaction":   (*twins).endsALargeTransactionOnAnIdleShard,
		"transaction_in_copy": (*twins).countsATransactionOnceInACopy,
	} {
		t.Run(name, func(t *testing.T) {
			c := &twins{cluster: &cluster{world: worldOn(t, shared.shards, shared.pg), shards: shared.shards}, kafka: kafka.For(t), table: name}
			c.file.Name, c.file.Lease, c.file.Start, c.file.Tables = name, "5s", "", map[string]string{name: "orders"}
			c.admin(bson.D{{Key: "enableSharding", Value: c.db.Name()}, {Key: "primaryShard", Value: "s0"}})
			scenario(c)
		})
	}
}

func (c *twins) shardByT() {
	c.t.Helper()
	name := c.db.Name() + ".orders"
	c.admin(bson.D{{Key: "shardCollection", Value: name}, {Key: "key", Value: bson.M{"t": 1}}})
	c.admin(bson.D{{Key: "split", Value: name}, {Key: "middle", Value: bson.M{"t": "m"}}})
	c.admin(bson.D{{Key: "moveChunk", Value: name}, {Key: "find", Value: bson.M{"t": "z"}}, {Key: "to", Value: "s1"}, {Key: "_waitForDelete", Value: true}})
}

func (c *twins) add(id int, t string) {
	c.t.Helper()
	_, err := c.orders.InsertOne(c.t.Context(), bson.M{"_id": id, "t": t, "n": 0})
	c.must(err)
}

func (c *twins) set(id int, t string, fields bson.M) {
	c.t.Helper()
	_, err := c.orders.UpdateOne(c.t.Context(), bson.M{"_id": id, "t": t}, bson.M{"$set": fields})
	c.must(err)
}

func (c *twins) delete(id int, t string) {
	c.t.Helper()
	_, err := c.orders.DeleteOne(c.t.Context(), bson.M{"_id": id, "t": t})
	c.must(err)
}

const rowsOfTwins = `select coalesce(string_agg(format('%s:%s=%s', id, doc->>'t', doc->>'n'), ' ' order by id collate "C"), '') from `

// wantRows wants the table's rows as "ID:t=n", in order.
func (c *twins) wantRows(rows ...string) {
	c.t.Helper()
	wantValue(c.world, rowsOfTwins+c.table, strings.Join(rows, " "))
}

func (c *twins) wantParked(n int64) {
	c.t.Helper()
	if s := c.status(); s.Parked != n {
		c.t.Fatalf("%d events are parked, want %d", s.Parked, n)
	}
}

func (c *twins) useDocumentKey() { c.file.Mappings = map[string]string{c.table: "id: document_key"} }

func (c *twins) haltsOnTheSecond() {
	c.shardByT()
	c.once()
	c.add(1, "a")
	c.add(1, "z")
	c.delete(1, "a")
	runbook := c.wantHalt("bad-event")
	c.wantText(runbook, `{"t":"a","_id":1}`, `{"t":"z","_id":1}`, "id: document_key")
	c.wantRows("1:a=0")
	c.obey(runbook, "checkpoint skip")
	c.once()
	c.wantRows("1:z=0") // the delete of the first has left the other a row

	c.add(1, "b")
	runbook = c.wantHalt("bad-event")
	c.useDocumentKey()
	c.obey(runbook, "rebuild")
	c.wantRows(`{"t":"b","_id":1}:b=0`, `{"t":"z","_id":1}:z=0`)
}

func (c *twins) parksTheSecond() {
	c.shardByT()
	c.file.OnBadEvent = "park"
	c.once()
	// The first has the key that sorts last, so only the checkpoint can say which it is.
	c.add(1, "z")
	c.add(1, "a")
	c.once()
	c.wantRows("1:z=0")
	c.wantParked(1)

	c.set(1, "z", bson.M{"n": 1})
	c.set(1, "a", bson.M{"n": 2})
	c.set(1, "z", bson.M{"t": "y"})
	c.set(1, "a", bson.M{"n": 3})
	c.once()
	c.wantRows("1:y=1")
	c.wantParked(1)

	// No snapshot has the second under the key that this replacement comes with.
	c.transact(func(ctx context.Context) error {
		_, err := c.orders.BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewReplaceOneModel().SetFilter(bson.M{"_id": 1, "t": "a"}).SetReplacement(bson.M{"t": "b", "n": 4}),
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 1, "t": "b"}).SetUpdate(bson.M{"$set": bson.M{"t": "a"}}),
		})
		return err
	})
	c.once()
	c.wantRows("1:y=1")
	c.wantParked(2) // one entry for each of its keys
	c.wantText(c.tidemark(0, "dlq", "list"), "id: document_key")
	c.wantText(c.tidemark(3, "verify"), "1 duplicate")
	c.wantText(c.tidemark(3, "verify", "--repair"), "1 duplicate")
	c.tidemark(0, "rebuild")
	c.wantRows("1:y=1")
	c.wantParked(2)

	c.delete(1, "a")
	c.once()
	c.wantRows("1:y=1")
	c.delete(1, "y")
	c.once()
	c.wantRows()
}

func (c *twins) findsTheSecondInACopy() {
	c.shardByT()
	c.add(1, "z")
	c.add(1, "a")
	c.add(2, "z")
	c.file.CopyRate = 2 // one document to a chunk, so that the first of the two is at a chunk's end
	c.wantText(c.wantHalt("bad-event"), `{"t":"a","_id":1}`, `{"t":"z","_id":1}`, "id: document_key")
	c.file.CopyRate = 0
	c.tidemark(0, "checkpoint", "skip", "--yes")
	c.once()
	c.wantRows("1:a=0", "2:z=0")
	c.wantText(c.tidemark(3, "verify"), "1 duplicate")

	c.file.OnBadEvent = "park"
	c.set(1, "a", bson.M{"n": 1})
	c.set(1, "z", bson.M{"n": 2})
	c.once()
	c.wantRows("1:a=1", "2:z=0")
	c.wantParked(1)

	c.useDocumentKey()
	c.tidemark(0, "rebuild")
	c.wantRows(`{"t":"a","_id":1}:a=1`, `{"t":"z","_id":1}:z=2`, `{"t":"z","_id":2}:z=0`)
	c.wantParked(0)
}

func (c *twins) followsMoves() {
	c.shardByT()
	c.once()
	for id := range 4 {
		c.add(id, "a")
	}
	c.set(0, "a", bson.M{"t": "z"})
	c.set(0, "z", bson.M{"n": 1})
	c.set(1, "a", bson.M{"n": 1})
	c.set(1, "a", bson.M{"t": "b"})
	c.delete(2, "a")
	c.add(2, "z")
	c.transact(func(ctx context.Context) error {
		_, err := c.orders.BulkWrite(ctx, []mongo.WriteModel{
			mongo.NewInsertOneModel().SetDocument(bson.M{"_id": 3, "t": "z", "n": 3}),
			mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": 3, "t": "a"}),
		})
		return err
	})
	// A document may lack the shard key.
	_, err := c.orders.InsertOne(c.t.Context(), bson.M{"_id": 4, "n": 4})
	c.must(err)
	c.once()
	c.wantRows("0:z=1", "1:b=1", "2:z=0", "3:z=3", "4:=4")
	c.add(4, "z")
	c.wantText(c.wantHalt("bad-event"), `{"_id":4}`, `{"t":"z","_id":4}`)
}

// Whatever the history, each _id has the row of one of its documents, and each document key has that of its own.
func (c *twins) survivesRandomWrites() {
	c.shardByT()
	c.file.OnBadEvent = "park"
	byKey := *c.world
	byKey.file.Name, byKey.file.OnBadEvent = "random_by_key", ""
	byKey.file.Tables, byKey.file.Mappings = map[string]string{"random_by_key": "orders"}, map[string]string{"random_by_key": "id: document_key"}
	c.once()
	byKey.once()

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
		if c.orders.FindOne(ctx, side).Decode(&doc) != nil {
			_, err = c.orders.InsertOne(ctx, bson.M{"_id": id, "t": t, "n": n})
			return err
		}
		switch key := (bson.M{"_id": id, "t": doc.T}); random.IntN(5) {
		case 0:
			_, err = c.orders.UpdateOne(ctx, key, bson.M{"$set": bson.M{"n": n}})
		case 1:
			_, err = c.orders.UpdateOne(ctx, key, bson.M{"$set": bson.M{"n": n, "t": other}})
		case 2:
			_, err = c.orders.ReplaceOne(ctx, key, bson.M{"n": n, "t": other})
		default:
			_, err = c.orders.DeleteOne(ctx, key)
		}
		return err
	}
	for range 4 {
		for range 15 {
			// A move to a shard that has the _id fails, and the sinks are compared with what the source has in the end.
			if random.IntN(3) > 0 {
				_ = write(c.t.Context())
				continue
			}
			_ = c.mongo.Client().UseSession(c.t.Context(), func(ctx context.Context) error {
				_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
					for range 4 {
						if err := write(ctx); err != nil {
							return nil, errors.New("the transaction is given up")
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
		cursor, err := c.orders.Find(c.t.Context(), bson.M{}, options.Find().SetSort(bson.D{{Key: "t", Value: 1}, {Key: "_id", Value: 1}}))
		c.must(err)
		c.must(cursor.All(c.t.Context(), &docs))
		c.once()
		byKey.once()
		var keyed, either []string
		ids := map[int]bool{}
		for _, d := range docs {
			keyed = append(keyed, fmt.Sprintf(`{"t":%q,"_id":%d}:%[1]s=%[3]d`, d.T, d.ID, d.N))
			either, ids[d.ID] = append(either, fmt.Sprintf("%d:%s=%d", d.ID, d.T, d.N)), true
		}
		(&twins{cluster: c.cluster, table: "random_by_key"}).wantRows(keyed...)
		rows := strings.Fields(value[string](c.world, rowsOfTwins+c.table))
		if len(rows) != len(ids) || slices.ContainsFunc(rows, func(row string) bool { return !slices.Contains(either, row) }) {
			c.t.Fatalf("the rows are %v, and the documents %v", rows, either)
		}
	}
}

func (c *twins) keepsBothByDocumentKey() {
	c.shardByT()
	c.useDocumentKey()
	c.file.Lanes = 3
	c.add(1, "a")
	c.add(1, "z")
	c.once()
	c.add(2, "z")
	c.add(2, "a")
	for i, t := range []string{"a", "z", "a", "z"} {
		c.set(1+i/2, t, bson.M{"n": i + 1})
	}
	c.once()
	c.wantRows(`{"t":"a","_id":1}:a=1`, `{"t":"a","_id":2}:a=3`, `{"t":"z","_id":1}:z=2`, `{"t":"z","_id":2}:z=4`)

	c.delete(1, "a")
	c.set(1, "z", bson.M{"t": "c"})
	c.set(2, "a", bson.M{"t": "b"})
	_, err := c.orders.ReplaceOne(c.t.Context(), bson.M{"_id": 2, "t": "z"}, bson.M{"t": "y", "n": 5})
	c.must(err)
	c.once()
	c.wantRows(`{"t":"b","_id":2}:b=3`, `{"t":"c","_id":1}:c=2`, `{"t":"y","_id":2}:y=5`)
	c.wantText(c.tidemark(0, "verify"), "equal to the source")
}

func (c *twins) rebuildsForANewShardKey() {
	c.useDocumentKey()
	c.must(c.db.CreateCollection(c.t.Context(), "older"))
	c.file.Tables["older"], c.file.Mappings["older"] = "older", "id: document_key"
	c.once()
	// Both are sharded while they are empty, which changes no key.
	c.admin(bson.D{{Key: "shardCollection", Value: c.db.Name() + ".older"}, {Key: "key", Value: bson.M{"t": 1}}})
	c.shardByT()
	c.add(1, "a")
	c.once()
	c.wantRows(`{"t":"a","_id":1}:a=0`)
	if c.version() < 7 {
		return // it has no event for what follows
	}
	refined := bson.D{{Key: "t", Value: 1}, {Key: "n", Value: 1}}
	_, err := c.orders.Indexes().CreateOne(c.t.Context(), mongo.IndexModel{Keys: refined})
	c.must(err)
	c.admin(bson.D{{Key: "refineCollectionShardKey", Value: c.db.Name() + ".orders"}, {Key: "key", Value: refined}})
	runbook := c.wantHalt("invalidated")
	c.wantText(runbook, "another shard key")
	c.obey(runbook, "rebuild")
	c.wantRows(`{"t":"a","n":0,"_id":1}:a=0`)
}

func (c *twins) keepsAMaskedShardKeyHidden() {
	c.shardByT()
	c.file.Mappings = map[string]string{c.table: "columns: {t: {type: text, mask: unkeyed_sha256}}"}
	c.add(1, "a-secret")
	c.add(1, "z-secret")
	if out := c.tidemark(4, "run", "--once"); strings.Contains(out, "-secret") || !strings.Contains(out, "(hidden)") {
		c.t.Fatalf("the halt says:\n%s", out)
	}
	c.file.Name += "_by_key"
	c.file.Tables = map[string]string{c.file.Name: "orders"}
	c.file.Mappings = map[string]string{c.file.Name: "id: document_key, " + c.file.Mappings[c.table]}
	p := c.launch()
	p.WaitForOutput("mask covers t, a part of the shard key")
	wantValue(c.world, `select count(*) from `+c.file.Name, 0)
}

func (c *twins) findsTheShardKeyWithoutTheCatalog() {
	c.shardByT()
	c.useDocumentKey()
	c.add(1, "a")
	c.add(1, "z")
	// Its _id index is of no use to a shard that is asked for a range.
	c.must(c.db.CreateCollection(c.t.Context(), "names", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})))
	c.insert(c.db.Collection("names"), 0, 1)
	c.file.Tables["names"], c.file.Mappings["names"] = "names", "id: document_key"
	address, err := url.Parse(c.file.MongoURL)
	c.must(err)
	address.Path, address.RawQuery = "/", "appName=reader"
	c.file.MongoURL = address.String()
	c.admin(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": []string{"find"}, "namespace": "config.collections", "appName": "reader", "errorCode": 13}}})
	defer c.admin(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	before := c.commandCount("dataSize")
	c.once()
	c.wantRows(`{"t":"a","_id":1}:a=0`, `{"t":"z","_id":1}:z=0`)
	wantValue(c.world, `select id from names`, `{"_id":0}`)
	if c.commandCount("dataSize") == before {
		c.t.Fatal("the catalog was not refused")
	}
}

func (c *twins) commandCount(name string) int64 {
	c.t.Helper()
	n, _ := c.admin(bson.D{{Key: "serverStatus", Value: 1}}).Lookup("metrics", "commands", name, "total").AsInt64OK()
	return n
}

func (c *twins) asksNothingWhereIDsAreUnique() {
	hashed := c.db.Collection("hashed")
	c.admin(bson.D{{Key: "shardCollection", Value: c.db.Name() + ".hashed"}, {Key: "key", Value: bson.M{"_id": "hashed"}}})
	c.file.Tables["unique_hashed"] = "hashed"
	c.once()
	for _, collection := range []*mongo.Collection{c.orders, hashed} {
		c.insert(collection, 0, 10)
		c.remove(collection, 1)
	}
	c.admin(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": []string{"find"}, "namespace": c.db.Name() + ".hashed", "errorCode": 13}}})
	c.once()
	c.admin(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	c.wantMirror(c.orders, c.table)
	c.wantMirror(hashed, "unique_hashed")
}

func (c *twins) publish(sinkKeys, kafkaKeys string) {
	c.file.PostgresURL = ""
	c.file.More = fmt.Sprintf("  events:\n    %s\n    kafka: {brokers: %q, partitions: 1, collections: [orders], %s}\n",
		sinkKeys, strings.Join(c.kafka.Brokers(), ","), kafkaKeys)
}

// wantRecords wants the topic's records as "op KEY:t=n", and no others. A lookup's n depends on where its span
// ends, so it may be left out.
func (c *twins) wantRecords(want ...string) {
	c.t.Helper()
	integration.Eventually(c.t, "the topic's records", func() error {
		var got []string
		for _, r := range c.kafka.Records("cdc." + c.db.Name() + ".orders") {
			var value struct {
				Op       string
				Document struct {
					T string
					N int
				}
			}
			c.must(json.Unmarshal(r.Value, &value))
			got = append(got, fmt.Sprintf("%s %s:%s=%d", value.Op, r.Key, value.Document.T, value.Document.N))
		}
		if !slices.EqualFunc(got, want, func(got, want string) bool { return got == want || strings.HasPrefix(got, want+"=") }) {
			return fmt.Errorf("they are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return nil
	})
}

// updateInTurn updates the two documents with _id 1 twenty times, and returns the shard key of each update.
func (c *twins) updateInTurn() (keys []string) {
	for i := range 20 {
		keys = append(keys, []string{"a", "z"}[i%2])
		c.set(1, keys[i], bson.M{"n": i + 1})
	}
	return keys
}

func (c *twins) publishesOnlyTheFirst() {
	c.shardByT()
	c.publish("on_bad_event: park", "")
	c.add(1, "a")
	c.add(1, "z")
	c.once()
	want := []string{"copy 1:a=0"}
	for i, t := range c.updateInTurn() {
		if t == "a" {
			want = append(want, fmt.Sprintf("update 1:a=%d", i+1))
		}
	}
	c.once()
	c.wantRecords(want...)
	c.wantText(c.tidemark(3, "verify"), "1 duplicate")
	c.tidemark(0, "rebuild")
	c.delete(1, "a")
	c.once()
	c.wantRecords(append(want, "copy 1:a=19", "moved 1:z=20")...)
	c.wantParked(1)
}

func (c *twins) publishesBothByDocumentKey() {
	c.shardByT()
	c.publish("", "id: document_key")
	c.add(1, "a")
	c.once()
	c.add(1, "z")
	want := []string{`copy {"t":"a","_id":1}:a=0`, `insert {"t":"z","_id":1}:z=0`}
	for _, t := range c.updateInTurn() {
		want = append(want, fmt.Sprintf(`update {"t":%q,"_id":1}:%[1]s`, t))
	}
	c.once()
	c.set(1, "a", bson.M{"t": "b"})
	c.delete(1, "z")
	c.once()
	c.wantRecords(append(want, `delete {"t":"a","_id":1}:=0`, `update {"t":"b","_id":1}:b=19`, `delete {"t":"z","_id":1}:=0`)...)
	c.wantText(c.tidemark(0, "verify"), "equal to the source")
}

func (c *twins) adminOfShard(name string) *mongo.Database {
	c.t.Helper()
	var listed struct {
		Shards []struct{ Host string }
	}
	c.must(bson.Unmarshal(c.admin(bson.D{{Key: "listShards", Value: 1}}), &listed))
	for _, shard := range listed.Shards {
		if host, ok := strings.CutPrefix(shard.Host, name+"/"); ok {
			return c.connect("mongodb://" + host + "/?directConnection=true").Database("admin")
		}
	}
	c.t.Fatalf("there is no shard %s", name)
	return nil
}

// Only a later write on its shard tells mongos that a transaction has ended, and here the shard makes none by itself.
func (c *twins) endsALargeTransactionOnAnIdleShard() {
	c.shardByT()
	p := c.start()
	c.awaitStatus("the copy to end", func(s status) bool { return s.State == "running" })
	idle := c.adminOfShard("s0")
	set := func(parameter bson.E) {
		c.must(idle.RunCommand(c.t.Context(), bson.D{{Key: "setParameter", Value: 1}, parameter}).Err())
	}
	set(bson.E{Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=1G"})
	set(bson.E{Key: "writePeriodicNoops", Value: false})
	defer set(bson.E{Key: "writePeriodicNoops", Value: true})
	c.transact(func(ctx context.Context) error {
		for id := range 36 {
			if _, err := c.orders.InsertOne(ctx, bson.M{"_id": id, "t": "a", "pad": strings.Repeat("x", 1<<20)}); err != nil {
				return err
			}
		}
		return nil
	})
	c.awaitTrue(`select count(*) > 0 from ` + c.table)
	wantValue(c.world, `select count(*) from `+c.table, 36)
	c.stop(p)
}

// One shard commits a transaction and the other waits. The stream passes the time from which the transaction is
// visible, and its copy then reads a document whose change is yet to come.
func (c *twins) countsATransactionOnceInACopy() {
	c.shardByT()
	c.keepImages()
	c.createSums()
	for id, t := range []string{"a", "a", "z", "z", "z", "z"} {
		c.add(id, t)
	}
	c.set(3, "z", bson.M{"n": 1000})
	slow := c.adminOfShard("s1")
	holdCommits := func(mode string) {
		c.must(slow.RunCommand(context.WithoutCancel(c.t.Context()), bson.D{{Key: "configureFailPoint", Value: "hangBeforeCommitingTxn"}, {Key: "mode", Value: mode}}).Err())
	}
	awaitOperation := func(what string, filter bson.M) {
		integration.Eventually(c.t, what, func() error {
			cursor, err := slow.Aggregate(c.t.Context(), []bson.M{{"$currentOp": bson.M{"allUsers": true}}, {"$match": filter}})
			if err == nil && cursor.RemainingBatchLength() == 0 {
				err = fmt.Errorf("no operation matches %v", filter)
			}
			return err
		})
	}
	holdCommits("alwaysOn")
	defer holdCommits("off")
	committed := make(chan struct{})
	go func() {
		defer close(committed)
		err := c.mongo.Client().UseSession(c.t.Context(), func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				return c.orders.BulkWrite(ctx, []mongo.WriteModel{
					mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 0, "t": "a"}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}),
					mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 2, "t": "z"}).SetUpdate(bson.M{"$inc": bson.M{"n": 10}}),
					mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": 3, "t": "z"}),
					mongo.NewInsertOneModel().SetDocument(bson.M{"_id": 9, "t": "z", "n": 100}),
				})
			})
			return err
		})
		if err != nil {
			c.t.Error(err)
		}
	}()
	awaitOperation("the commit to wait", bson.M{"command.commitTransaction": 1})
	r := c.run(mongodb.Watch(c.db), c.sink(sums()), pipeline.Once())
	awaitOperation("the copy to wait for the commit", bson.M{"command.comment": "tidemark copy", "prepareReadConflicts": bson.M{"$gt": 0}})
	holdCommits("off")
	await(c.t, "the transaction to commit", committed)
	c.must(r.wait())
	c.runOnce(mongodb.Watch(c.db), c.sink(sums()))
	c.wantSums()
}
