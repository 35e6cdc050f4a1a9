package scenarios

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestShardedStreamSurvivesAStepDownAndACursorError(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.defineStreams(c.db)
		c.env.remove(c.env.orders, c.insertOrder(c.db, 1)) // These changes come before the start, so they are not counted.
		c.startAll()
		c.writeChanges(c.db)
		c.awaitRows(1)
		c.awaitCursors(on("s0", "s1"))

		c.shards.StepDown()
		awaitClosed(c.t, "a stream to fail", c.shards.FailNextGetMore(133, resumableLabel))
		c.writeChanges(c.db)
		c.awaitRows(2)
	})
}

func TestShardedStreamStartsOnAnEmptyCluster(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.defineStreams(c.db)
		c.startAll()
		c.awaitCursors(on()) // There is a cursor on the config server, which mongos does not list.
		c.createDatabase(c.db, "s0", "")
		c.writeChanges(c.db)
		c.awaitRows(1)
		c.awaitCursors(on("s0"))
	})
}

func TestShardedStreamFollowsANewDatabaseOnAnotherShard(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		second := c.shards.Database()
		c.createDatabase(c.db, "s0", "")
		c.defineStreams(c.db, second)
		c.startAll()
		c.writeChanges(c.db)
		c.awaitCursors(on("s0"), on())
		c.createDatabase(second, "s1", "")
		c.writeChanges(c.db, second)
		c.awaitRows(2, 1)
		c.awaitCursors(on("s0"), on("s1"))
	})
}

// writeAroundMove runs a scenario that writes before and after data is moved.
func (c *cluster) writeAroundMove(before, after []string, move func()) {
	c.t.Helper()
	c.defineStreams(c.db)
	c.startAll()
	c.writeChanges(c.db)
	c.awaitCursors(before)
	move()
	c.writeChanges(c.db)
	c.awaitRows(2)
	c.awaitCursors(after)
	for _, s := range c.streams {
		s.process.Kill()
	}
	c.writeChanges(c.db)
	c.runAllOnce()
	c.awaitRows(3)
}

func TestShardedStreamFollowsMoveChunk(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		// s0 stays the primary shard.
		c.writeAroundMove(on("s0", "s1"), on("s0", "s1", "s2"), func() { c.moveChunk(c.db, -1, "s2") })
	})
}

func TestShardedStreamFollowsMovePrimary(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "")
		if c.env.mongoMajorVersion() < 7 {
			c.env.config.OnInvalidate = "continue" // Older servers report the move as a drop.
		}
		c.writeAroundMove(on("s0"), on("s1"), func() {
			if c.env.config.OnInvalidate != "" {
				c.awaitRows(1) // An update cannot be looked up across a drop.
			}
			c.env.adminCommand(bson.D{{Key: "movePrimary", Value: c.db.Name()}, {Key: "to", Value: "s1"}})
		})
	})
}

func TestShardedStreamFollowsReshardCollection(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.writeAroundMove(on("s0", "s1"), on("s0", "s1", "s2"), c.reshard)
	})
}

// reshard puts the orders on s1 and s2, under another key.
func (c *cluster) reshard() {
	chunk := func(shard string, low, high bson.M) bson.M {
		return bson.M{"recipientShardId": shard, "min": low, "max": high}
	}
	c.env.adminCommand(bson.D{{Key: "reshardCollection", Value: c.db.Name() + ".orders"}, {Key: "key", Value: bson.M{"other": 1}},
		{Key: "_presetReshardedChunks", Value: bson.A{
			chunk("s1", bson.M{"other": bson.MinKey{}}, bson.M{"other": 0}), chunk("s2", bson.M{"other": 0}, bson.M{"other": bson.MaxKey{}}),
		}}})
}

func TestShardedLookupFromBeforeAReshardFindsItsDocuments(t *testing.T) {
	c := newCluster(t, false)
	c.createDatabase(c.db, "s0", "s1")
	c.defineStreams(c.db)
	c.runAllOnce()
	c.writeChanges(c.db)
	c.reshard()
	c.runAllOnce()
	c.awaitRows(1)
}

func TestShardedStreamsOpenCursorsOnlyWhereTheirDataIs(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		second, third := c.shards.Database(), c.shards.Database()
		c.createDatabase(c.db, "s0", "")
		c.createDatabase(second, "s1", "")
		c.createDatabase(third, "s2", "s1")
		c.defineStreams(c.db, second, third)
		c.startAll()
		c.writeChanges(c.db, second, third, third)
		c.awaitRows(1, 1, 2)
		c.awaitCursors(on("s0"), on("s1"), on("s1", "s2"))
	})
}

func TestShardedKeyChangeLeavesOneRowWithTheNewValue(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.env.enableImages()
		c.defineStreams(c.db)
		c.streams[1].env.config.Documents = "images"
		c.startAll()
		var seen recorder[bson.Raw]
		c.env.sql(`create table total (n bigint); insert into total values (0)`)
		count := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, change pipeline.Change[order]) error {
			_, err := tx.Exec(ctx, `update total set n = n + $1::bool::int - $2::bool::int`, change.Document != nil, change.Before != nil)
			return err
		}, postgres.NeedsImages())
		r := c.env.runLibrary(c.env.watch(), c.env.sink(seen.project("orders"), count)).awaitRunning()

		const moves = 12
		for i := range moves {
			id := c.insertOrder(c.db, -1)
			c.env.transact(func(ctx context.Context) error {
				// Earlier writes on the old shard put its delete behind the new shard's insert.
				_, err := c.env.orders.InsertMany(ctx, []bson.M{{"_id": -2*i - 1, "k": -1}, {"_id": -2*i - 2, "k": -1}})
				if err == nil {
					_, err = c.env.orders.UpdateOne(ctx, bson.M{"_id": id, "k": -1}, bson.M{"$set": bson.M{"stale": true}})
				}
				if err == nil {
					_, err = c.env.orders.UpdateOne(ctx, bson.M{"_id": id, "k": -1}, bson.M{"$set": bson.M{"k": 1}})
				}
				return err
			})
		}
		// One of these deletes is not a move, and the other's document comes back under the same key.
		gone, back := c.insertOrder(c.db, -1), c.insertOrder(c.db, 1)
		c.env.transact(func(ctx context.Context) error {
			_, err := c.env.orders.DeleteMany(ctx, bson.M{"_id": bson.M{"$in": []int{gone, back}}})
			if err == nil {
				_, err = c.env.orders.InsertOne(ctx, bson.M{"_id": back, "k": 1, "back": true})
			}
			return err
		})
		const changes = 6*moves + 5
		for _, s := range c.streams {
			s.env.awaitStatus("every change", func(s status) bool { return s.Applied == changes })
			s.env.wantMirror(c.env.orders, s.env.config.Name+"_0")
		}
		r.awaitStatus("every change", func(s pipeline.Status) bool { return s.Applied == changes })
		r.stop()
		wantValue(c.env, `select n from total`, 3*moves+1)
		ops, insertFirst := map[pipeline.Op]int{}, 0
		inserts := map[string]int{}
		for _, change := range seen.changes {
			ops[change.Op]++
			if change.Op == pipeline.OpInsert {
				inserts[change.Key]++
			} else if change.Op == pipeline.OpMoved && inserts[change.Key] == 2 {
				insertFirst++
			}
		}
		// Only 8.3 always gives the shards one commit time, which puts the insert first.
		if ops[pipeline.OpMoved] != moves || ops[pipeline.OpDelete] != 2 || (c.v2 && insertFirst == 0) {
			c.t.Fatalf("the ops are %v, and the insert came first in %d moves", ops, insertFirst)
		}
	})
}

func TestShardedDropIsRecordedOnce(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.env.config.OnInvalidate = "continue"
		c.defineStreams(c.db)
		c.startAll()
		c.insertOrder(c.db, -1)
		c.insertOrder(c.db, 1)
		c.env.must(c.db.Drop(c.t.Context()))
		drops := 1
		if c.env.mongoMajorVersion() < 7 {
			drops = 2 // Each shard reports its own drop.
		}
		c.insertOrder(c.db, 1)
		for _, s := range c.streams {
			s.env.awaitTrue(`select count(*) = 3 from ` + s.env.config.Name + "_0")
			if gaps := s.env.status().Gaps; len(gaps) != drops {
				c.t.Fatalf("the gaps are %+v, want %d", gaps, drops)
			}
		}
	})
}

func TestShardedReaderV2IsRefusedWhereItIsNotInEffect(t *testing.T) {
	// Without its feature flag, 8.3 accepts the option and ignores it.
	c := newCluster(t, false, integration.MongoVersion("8.3"), integration.Shards(1))
	c.env.config.Reader = "v2"
	c.env.wantText(c.env.tidemark(2, "run"), "reader v2 was asked for", "featureFlagChangeStreamPreciseShardTargeting")
}

func TestShardedReaderCanBeChosen(t *testing.T) {
	c := newCluster(t, true, integration.MongoVersion("8.3"), integration.ReaderV2())
	c.createDatabase(c.db, "s0", "")
	c.defineStreams(c.db)
	c.streams = c.streams[:1]
	s := c.streams[0]
	for i, reader := range []string{"v2", "v1", "v2"} {
		s.env.config.Reader, s.v2 = reader, reader == "v2"
		c.startAll()
		c.writeChanges(c.db)
		c.awaitRows(i + 1)
		s.awaitCursorsOn(on("s0"))
		s.env.wantText(s.env.tidemark(0, "check"), "sharded cluster", "can be read", "on each shard")
		s.env.stop(s.process)
	}
}

func TestShardedNudgesKeepAnIdleShardFromHoldingChangesBack(t *testing.T) {
	c := newCluster(t, false, integration.Shards(2), integration.DefaultNoopInterval())
	c.createDatabase(c.db, "s0", "")
	c.defineStreams(c.db)
	s := c.streams[0]
	// With no periodic no-ops at all, nothing but a nudge moves the idle shard.
	for shard := range c.env.shardAddresses() {
		c.env.must(c.env.adminOfShard(shard).RunCommand(c.t.Context(),
			bson.D{{Key: "setParameter", Value: 1}, {Key: "writePeriodicNoops", Value: false}}).Err())
	}
	s.env.runOnce()
	c.writeChanges(c.db)
	s.env.runOnce()
	s.env.wantMirror(c.env.orders, "database0_0")

	s.env.config.Nudge = "200ms"
	s.env.start()
	c.writeChanges(c.db)
	s.env.awaitMirror(c.env.orders, "database0_0")
}

func TestShardedCopyUnderWritesIsExact(t *testing.T) {
	c := newCluster(t, false, integration.Shards(2))
	c.env.adminCommand(bson.D{{Key: "enableSharding", Value: c.db.Name()}, {Key: "primaryShard", Value: "s0"}})
	c.env.must(c.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCollation(caseInsensitive)))
	c.env.adminCommand(bson.D{{Key: "shardCollection", Value: c.db.Name() + ".orders"}, {Key: "key", Value: bson.M{"k": 1}}, {Key: "collation", Value: bson.M{"locale": "simple"}}})
	c.env.adminCommand(bson.D{{Key: "split", Value: c.db.Name() + ".orders"}, {Key: "middle", Value: bson.M{"k": 0}}})
	c.moveChunk(c.db, 1, "s1")
	id := func(i int) bson.RawValue {
		if i%2 == 0 {
			return caseID(i / 2)
		}
		return mixedID(i / 2)
	}
	c.env.insertOrdersWithIDs(2000, id)
	c.env.enableImages()
	c.env.createSums()
	c.env.config.Start, c.env.config.CopyRate = "", 800

	stop := c.env.startRandomWrites(2200, id)
	summing := c.env.runLibrary(mongodb.Watch(c.db), c.env.sink(sums()), pipeline.Once(), pipeline.WithCopyRate(800))
	c.env.must(summing.wait())
	c.env.config.Name = "mirror"
	c.env.runOnce()
	c.env.wantText(c.env.tidemark(0, "verify"), "equal to the source")
	stop()
	c.env.runLibraryOnce(mongodb.Watch(c.db), c.env.sink(sums()))
	c.env.wantSums()
}
