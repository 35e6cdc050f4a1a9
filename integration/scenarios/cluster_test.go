package scenarios

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// cluster is a sharded cluster of s0, s1 and s2, on which each scenario runs a stream for every
// database and one for the whole cluster, side by side.
type cluster struct {
	*world
	shards  *integration.ShardedCluster
	v2      bool // the servers have the v2 reader
	streams []*clusterStream
	nextID  int
}

type clusterStream struct {
	*world
	tables  map[string]*mongo.Database // whose orders each mirrors
	v2      bool                       // the server would use the v2 reader for it
	process *integration.Process
}

// onEachReader runs a scenario with the v1 reader and with the v2 reader.
func onEachReader(t *testing.T, scenario func(*cluster), options ...integration.Option) {
	t.Helper()
	for reader, own := range map[string][]integration.Option{
		"v1": nil,
		"v2": {integration.MongoVersion("8.3"), integration.ReaderV2()},
	} {
		t.Run(reader, func(t *testing.T) { scenario(newCluster(t, reader == "v2", append(own, options...)...)) })
	}
}

func newCluster(t *testing.T, v2 bool, options ...integration.Option) *cluster {
	t.Parallel()
	shards := integration.StartShardedCluster(t, append([]integration.Option{integration.Shards(3)}, options...)...)
	c := &cluster{world: worldOn(t, shards, integration.StartPostgres(t)), shards: shards, v2: v2}
	c.file.Lease = "5s"
	return c
}

// follow defines the streams, and starts none.
func (c *cluster) follow(databases ...*mongo.Database) {
	c.t.Helper()
	add := func(name, database string, of ...*mongo.Database) {
		w := *c.world
		s := &clusterStream{world: &w, tables: map[string]*mongo.Database{}, v2: c.explainsV2(database)}
		w.file.Name, w.file.Database, w.file.Tables = name, database, map[string]string{}
		for i, db := range of {
			table := fmt.Sprintf("%s_%d", name, i)
			s.tables[table], w.file.Tables[table] = db, "orders"
			if database == "" {
				w.file.Tables[table] = db.Name() + ".orders"
			}
		}
		if database != "" && s.v2 != c.v2 {
			c.t.Fatalf("the v2 reader is in effect: %t, want %t", s.v2, c.v2)
		}
		c.streams = append(c.streams, s)
	}
	for i, db := range databases {
		add(fmt.Sprint("database", i), db.Name(), db)
	}
	add("cluster", "", databases...)
}

func (c *cluster) explainsV2(database string) bool {
	stage := bson.M{"version": "v2"}
	if database == "" {
		database, stage["allChangesForCluster"] = "admin", true
	}
	reply, _ := c.mongo.Client().Database(database).RunCommand(c.t.Context(), bson.D{ // a server without it may refuse
		{Key: "explain", Value: bson.D{{Key: "aggregate", Value: 1}, {Key: "pipeline", Value: []bson.M{{"$changeStream": stage}}}, {Key: "cursor", Value: bson.M{}}}},
		{Key: "verbosity", Value: "queryPlanner"},
	}).Raw()
	return bytes.Contains(reply, []byte("TopologyChangeV2"))
}

func (c *cluster) version() int64 {
	c.t.Helper()
	return c.admin(bson.D{{Key: "buildInfo", Value: 1}}).Lookup("versionArray", "0").AsInt64()
}

func (c *cluster) startAll() {
	c.t.Helper()
	for _, s := range c.streams {
		s.cursorsSince = time.Now()
		s.process = s.start()
	}
}

// onceAll runs every stream until it has caught up.
func (c *cluster) onceAll() {
	c.t.Helper()
	for _, s := range c.streams {
		s.process = s.launch("--once")
	}
	for _, s := range c.streams {
		s.wantExit(s.process, s.process.Wait(), 0)
	}
}

// create makes a database on a shard, with its orders sharded by k: the negative ones there, and the
// others on upper if that is given.
func (c *cluster) create(db *mongo.Database, primary, upper string) {
	c.t.Helper()
	c.admin(bson.D{{Key: "enableSharding", Value: db.Name()}, {Key: "primaryShard", Value: primary}})
	if upper == "" {
		c.must(db.CreateCollection(c.t.Context(), "orders"))
		return
	}
	c.admin(bson.D{{Key: "shardCollection", Value: db.Name() + ".orders"}, {Key: "key", Value: bson.M{"k": 1}}})
	c.admin(bson.D{{Key: "split", Value: db.Name() + ".orders"}, {Key: "middle", Value: bson.M{"k": 0}}})
	c.moveChunk(db, 1, upper)
}

func (c *cluster) moveChunk(db *mongo.Database, k int, to string) {
	c.t.Helper()
	c.admin(bson.D{{Key: "moveChunk", Value: db.Name() + ".orders"}, {Key: "find", Value: bson.M{"k": k}}, {Key: "to", Value: to}, {Key: "_waitForDelete", Value: true}})
}

// put inserts an order with the shard key, and returns its _id.
func (c *cluster) put(db *mongo.Database, k int) int {
	c.t.Helper()
	c.nextID++
	_, err := db.Collection("orders").InsertOne(c.t.Context(), bson.M{"_id": c.nextID, "k": k, "other": -k})
	c.must(err)
	return c.nextID
}

// write inserts, updates and deletes on both sides of the split.
func (c *cluster) write(databases ...*mongo.Database) {
	c.t.Helper()
	for _, db := range databases {
		for _, k := range []int{-1, 1} {
			c.update(db.Collection("orders"), c.put(db, k), bson.M{"$set": bson.M{"paid": true}})
			c.remove(db.Collection("orders"), c.put(db, k))
		}
	}
}

const changesPerWrite = 8

// awaitRows waits for every table, and checks that each stream has applied the writes once.
func (c *cluster) awaitRows(writesPerDatabase ...int) {
	c.t.Helper()
	total := 0
	for i, s := range c.streams {
		writes := total
		if i < len(writesPerDatabase) {
			writes = writesPerDatabase[i]
			total += writes
		}
		s.awaitStatus(s.file.Name+" to apply every change", func(s status) bool { return s.Applied >= int64(writes*changesPerWrite) })
		s.wantApplied(writes * changesPerWrite)
		for table, db := range s.tables {
			s.wantMirror(db.Collection("orders"), table)
		}
	}
}

// awaitCursors checks which shards hold each database's cursors, wherever the v2 reader is in effect.
// A cluster stream then needs the shards that any database needs.
func (c *cluster) awaitCursors(perDatabase ...[]string) {
	c.t.Helper()
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(perDatabase...))))
	for i, want := range append(perDatabase, all) {
		c.streams[i].awaitCursorsOn(want)
	}
}

func (s *clusterStream) awaitCursorsOn(want []string) {
	s.t.Helper()
	if !s.v2 {
		var reply struct {
			Shards []struct {
				ID string `bson:"_id"`
			}
		}
		s.must(bson.Unmarshal(s.admin(bson.D{{Key: "listShards", Value: 1}}), &reply))
		want = nil
		for _, shard := range reply.Shards {
			want = append(want, shard.ID)
		}
		slices.Sort(want)
	}
	integration.Eventually(s.t, fmt.Sprintf("%s to have cursors on %v", s.file.Name, want), func() error {
		var have []string
		for _, cursor := range s.cursors() {
			have = append(have, cursor.Shard)
		}
		slices.Sort(have)
		if !slices.Equal(slices.Compact(have), want) {
			return fmt.Errorf("it has them on %v", have)
		}
		return nil
	})
}

// wantCursorsOnResuming runs the streams for as long as it takes to see their cursors.
func (c *cluster) wantCursorsOnResuming(perDatabase ...[]string) {
	c.t.Helper()
	c.startAll()
	c.awaitCursors(perDatabase...)
	for _, s := range c.streams {
		s.stop(s.process)
	}
}

func on(shards ...string) []string { return shards }
