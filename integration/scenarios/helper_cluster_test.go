package scenarios

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// cluster is a sharded cluster with the shards s0, s1 and s2. A test runs one stream for each database and one for
// the whole cluster on it, side by side.
type cluster struct {
	t       *testing.T
	env     *env
	db      *mongo.Database
	shards  *integration.ShardedCluster
	v2      bool // whether the servers have the v2 change stream reader
	streams []*clusterStream
	nextID  int
}

type clusterStream struct {
	env     *env
	tables  map[string]*mongo.Database // the database whose orders each table mirrors
	v2      bool                       // whether the server uses the v2 reader for this stream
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
	e := envOn(t, shards, integration.StartPostgres(t))
	e.config.Lease = "5s"
	return &cluster{t: t, env: e, db: e.db, shards: shards, v2: v2}
}

// defineStreams configures one stream for each database and one for the whole cluster. It starts none of them.
func (c *cluster) defineStreams(databases ...*mongo.Database) {
	c.t.Helper()
	add := func(name, database string, of ...*mongo.Database) {
		e := *c.env
		s := &clusterStream{env: &e, tables: map[string]*mongo.Database{}, v2: c.usesReaderV2(database)}
		e.config.Name, e.config.Database, e.config.Tables = name, database, map[string]string{}
		for i, db := range of {
			table := fmt.Sprintf("%s_%d", name, i)
			s.tables[table], e.config.Tables[table] = db, "orders"
			if database == "" {
				e.config.Tables[table] = db.Name() + ".orders"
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

func (c *cluster) usesReaderV2(database string) bool {
	stage := bson.M{"version": "v2"}
	if database == "" {
		database, stage["allChangesForCluster"] = "admin", true
	}
	// A server without the v2 reader may reject the command.
	reply, _ := c.env.mongo.Client().Database(database).RunCommand(c.t.Context(), bson.D{
		{Key: "explain", Value: bson.D{{Key: "aggregate", Value: 1}, {Key: "pipeline", Value: []bson.M{{"$changeStream": stage}}}, {Key: "cursor", Value: bson.M{}}}},
		{Key: "verbosity", Value: "queryPlanner"},
	}).Raw()
	return bytes.Contains(reply, []byte("TopologyChangeV2"))
}

func (c *cluster) startAll() {
	c.t.Helper()
	for _, s := range c.streams {
		s.env.cursorsSince = time.Now()
		s.process = s.env.start()
	}
}

// runAllOnce runs every stream until it has caught up.
func (c *cluster) runAllOnce() {
	c.t.Helper()
	for _, s := range c.streams {
		s.process = integration.StartProcess(c.t, s.env.command("run", "--once"))
	}
	for _, s := range c.streams {
		s.env.awaitExit(s.process, 0)
	}
}

// createDatabase creates a database on its primary shard. If upper names a shard, orders is sharded by k: negative
// values stay on the primary, and the others go to upper.
func (c *cluster) createDatabase(db *mongo.Database, primary, upper string) {
	c.t.Helper()
	c.env.adminCommand(bson.D{{Key: "enableSharding", Value: db.Name()}, {Key: "primaryShard", Value: primary}})
	if upper == "" {
		c.env.must(db.CreateCollection(c.t.Context(), "orders"))
		return
	}
	c.env.adminCommand(bson.D{{Key: "shardCollection", Value: db.Name() + ".orders"}, {Key: "key", Value: bson.M{"k": 1}}})
	c.env.adminCommand(bson.D{{Key: "split", Value: db.Name() + ".orders"}, {Key: "middle", Value: bson.M{"k": 0}}})
	c.moveChunk(db, 1, upper)
}

func (c *cluster) moveChunk(db *mongo.Database, k int, to string) {
	c.t.Helper()
	c.env.adminCommand(bson.D{{Key: "moveChunk", Value: db.Name() + ".orders"}, {Key: "find", Value: bson.M{"k": k}}, {Key: "to", Value: to}, {Key: "_waitForDelete", Value: true}})
}

// insertOrder inserts an order with the shard key, and returns its _id.
func (c *cluster) insertOrder(db *mongo.Database, k int) int {
	c.t.Helper()
	c.nextID++
	_, err := db.Collection("orders").InsertOne(c.t.Context(), bson.M{"_id": c.nextID, "k": k, "other": -k})
	c.env.must(err)
	return c.nextID
}

// writeChanges inserts, updates and deletes on both sides of the split.
func (c *cluster) writeChanges(databases ...*mongo.Database) {
	c.t.Helper()
	for _, db := range databases {
		for _, k := range []int{-1, 1} {
			c.env.update(db.Collection("orders"), c.insertOrder(db, k), bson.M{"$set": bson.M{"paid": true}})
			c.env.remove(db.Collection("orders"), c.insertOrder(db, k))
		}
	}
}

const changesPerWrite = 8

// awaitRows waits until each stream has applied every change once, and compares its tables with the source. The
// arguments say how often writeChanges was called for each database.
func (c *cluster) awaitRows(writesPerDatabase ...int) {
	c.t.Helper()
	total := 0
	for i, s := range c.streams {
		writes := total
		if i < len(writesPerDatabase) {
			writes = writesPerDatabase[i]
			total += writes
		}
		s.env.awaitStatus(s.env.config.Name+" to apply every change", func(s status) bool { return s.Applied >= int64(writes*changesPerWrite) })
		s.env.wantApplied(writes * changesPerWrite)
		for table, db := range s.tables {
			s.env.wantMirror(db.Collection("orders"), table)
		}
	}
}

// awaitCursors waits until each database's stream has cursors on exactly the given shards, and the cluster's stream on
// all of those. A stream with the v1 reader must have cursors on every shard instead.
func (c *cluster) awaitCursors(perDatabase ...[]string) {
	c.t.Helper()
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(perDatabase...))))
	for i, want := range append(perDatabase, all) {
		c.streams[i].awaitCursorsOn(want)
	}
}

func (s *clusterStream) awaitCursorsOn(want []string) {
	s.env.t.Helper()
	if !s.v2 {
		want = slices.Sorted(maps.Keys(s.env.shardAddresses()))
	}
	integration.Eventually(s.env.t, fmt.Sprintf("%s to have cursors on %v", s.env.config.Name, want), func() error {
		var have []string
		for _, cursor := range s.env.cursors() {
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
		s.env.stop(s.process)
	}
}

// on lists shards, for awaitCursors.
func on(shards ...string) []string { return shards }

// shardAddresses returns the address of each shard's only member, by the shard's name.
func (e *env) shardAddresses() map[string]string {
	e.t.Helper()
	var reply struct {
		Shards []struct {
			ID   string `bson:"_id"`
			Host string
		}
	}
	e.must(bson.Unmarshal(e.adminCommand(bson.D{{Key: "listShards", Value: 1}}), &reply))
	addresses := map[string]string{}
	for _, shard := range reply.Shards {
		_, addresses[shard.ID], _ = strings.Cut(shard.Host, "/") // The replica set's name comes first.
	}
	return addresses
}

// adminOfShard connects to a shard directly, and returns its admin database.
func (e *env) adminOfShard(name string) *mongo.Database {
	e.t.Helper()
	address, ok := e.shardAddresses()[name]
	if !ok {
		e.t.Fatalf("there is no shard %s", name)
	}
	return e.connect("mongodb://" + address + "/?directConnection=true").Database("admin")
}
