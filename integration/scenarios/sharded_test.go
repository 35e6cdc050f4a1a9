package scenarios

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestShardedDataOnSeveralShards(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "s1")
		c.follow(c.db)
		c.remove(c.orders, c.put(c.db, 1)) // before the start, so not counted
		c.startAll()
		c.write(c.db)
		c.awaitRows(1)
		c.awaitCursors(on("s0", "s1"))

		c.shards.StepDown()
		await(c.t, "a stream to fail", c.shards.FailNextGetMore(133, resumableLabel))
		c.write(c.db)
		c.awaitRows(2)
	})
}

func TestShardedOpenedOnAnEmptyCluster(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.follow(c.db)
		c.startAll()
		c.awaitCursors(on()) // but for the config server's, which mongos does not list
		c.create(c.db, "s0", "")
		c.write(c.db)
		c.awaitRows(1)
		c.awaitCursors(on("s0"))
	})
}

func TestShardedDatabaseCreatedOnAnotherShard(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		second := c.shards.Database()
		c.create(c.db, "s0", "")
		c.follow(c.db, second)
		c.startAll()
		c.write(c.db)
		c.awaitCursors(on("s0"), on())
		c.create(second, "s1", "")
		c.write(c.db, second)
		c.awaitRows(2, 1)
		c.awaitCursors(on("s0"), on("s1"))
	})
}

// moveData runs a scenario that writes before and after data is moved.
func (c *cluster) moveData(before, after []string, move func()) {
	c.t.Helper()
	c.follow(c.db)
	c.startAll()
	c.write(c.db)
	c.awaitCursors(before)
	move()
	c.write(c.db)
	c.awaitRows(2)
	c.awaitCursors(after)
	for _, s := range c.streams {
		s.process.Kill()
	}
	c.write(c.db)
	c.onceAll()
	c.awaitRows(3)
}

func TestShardedMoveChunk(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "s1")
		c.moveData(on("s0", "s1"), on("s0", "s1", "s2"), func() { c.moveChunk(c.db, -1, "s2") }) // s0 stays the primary
	})
}

func TestShardedMovePrimary(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "")
		if c.version() < 7 {
			c.file.OnInvalidate = "continue" // it reports the move as a drop
		}
		c.moveData(on("s0"), on("s1"), func() {
			if c.file.OnInvalidate != "" {
				c.awaitRows(1) // and an update cannot be looked up across a drop
			}
			c.admin(bson.D{{Key: "movePrimary", Value: c.db.Name()}, {Key: "to", Value: "s1"}})
		})
	})
}

func TestShardedReshardCollection(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "s1")
		c.moveData(on("s0", "s1"), on("s0", "s1", "s2"), c.reshard)
	})
}

// reshard puts the orders on s1 and s2, under another key.
func (c *cluster) reshard() {
	chunk := func(shard string, low, high bson.M) bson.M {
		return bson.M{"recipientShardId": shard, "min": low, "max": high}
	}
	c.admin(bson.D{{Key: "reshardCollection", Value: c.db.Name() + ".orders"}, {Key: "key", Value: bson.M{"other": 1}},
		{Key: "_presetReshardedChunks", Value: bson.A{
			chunk("s1", bson.M{"other": bson.MinKey{}}, bson.M{"other": 0}), chunk("s2", bson.M{"other": 0}, bson.M{"other": bson.MaxKey{}}),
		}}})
}

func TestShardedLookupFromBeforeAReshardFindsItsDocuments(t *testing.T) {
	c := newCluster(t, false)
	c.create(c.db, "s0", "s1")
	c.follow(c.db)
	c.onceAll()
	c.write(c.db)
	c.reshard()
	c.onceAll()
	c.awaitRows(1)
}

func TestShardedDatabasesWithDifferentPlacements(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		second, third := c.shards.Database(), c.shards.Database()
		c.create(c.db, "s0", "")
		c.create(second, "s1", "")
		c.create(third, "s2", "s1")
		c.follow(c.db, second, third)
		c.startAll()
		c.write(c.db, second, third, third)
		c.awaitRows(1, 1, 2)
		c.awaitCursors(on("s0"), on("s1"), on("s1", "s2"))
	})
}

func TestShardedKeyChangeLeavesOneRowWithTheNewValue(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "s1")
		c.must(c.db.RunCommand(c.t.Context(), bson.D{{Key: "collMod", Value: "orders"}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}}}).Err())
		c.follow(c.db)
		c.streams[1].file.Documents = "images"
		c.startAll()
		var seen recorder[bson.Raw]
		c.sql(`create table total (n bigint); insert into total values (0)`)
		count := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, change pipeline.Change[order]) error {
			_, err := tx.Exec(ctx, `update total set n = n + $1::bool::int - $2::bool::int`, change.Document != nil, change.Before != nil)
			return err
		}, postgres.NeedsImages())
		r := c.run(c.watch(), c.sink(seen.project("orders"), count)).ready()

		const moves = 12
		for i := range moves {
			id := c.put(c.db, -1)
			c.transact(func(ctx context.Context) error {
				// Earlier writes on the old shard put its delete behind the new shard's insert.
				_, err := c.orders.InsertMany(ctx, []bson.M{{"_id": -2*i - 1, "k": -1}, {"_id": -2*i - 2, "k": -1}})
				if err == nil {
					_, err = c.orders.UpdateOne(ctx, bson.M{"_id": id, "k": -1}, bson.M{"$set": bson.M{"stale": true}})
				}
				if err == nil {
					_, err = c.orders.UpdateOne(ctx, bson.M{"_id": id, "k": -1}, bson.M{"$set": bson.M{"k": 1}})
				}
				return err
			})
		}
		// A transaction's delete that is no move, and one whose document comes back under the same key.
		gone, back := c.put(c.db, -1), c.put(c.db, 1)
		c.transact(func(ctx context.Context) error {
			_, err := c.orders.DeleteMany(ctx, bson.M{"_id": bson.M{"$in": []int{gone, back}}})
			if err == nil {
				_, err = c.orders.InsertOne(ctx, bson.M{"_id": back, "k": 1, "back": true})
			}
			return err
		})
		const changes = 6*moves + 5
		for _, s := range c.streams {
			s.awaitStatus("every change", func(s status) bool { return s.Applied == changes })
			s.wantMirror(c.orders, s.file.Name+"_0")
		}
		r.await("every change", func(s pipeline.Status) bool { return s.Applied == changes })
		r.stop()
		wantValue(c.world, `select n from total`, 3*moves+1)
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
		// Only 8.3 gives the shards one commit time, and so that order, every time.
		if ops[pipeline.OpMoved] != moves || ops[pipeline.OpDelete] != 2 || (c.v2 && insertFirst == 0) {
			c.t.Fatalf("the ops are %v, and the insert came first in %d moves", ops, insertFirst)
		}
	})
}

func TestShardedDropIsPassedOnce(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.create(c.db, "s0", "s1")
		c.file.OnInvalidate = "continue"
		c.follow(c.db)
		c.startAll()
		c.put(c.db, -1)
		c.put(c.db, 1)
		c.must(c.db.Drop(c.t.Context()))
		drops := 1
		if c.version() < 7 {
			drops = 2 // each shard reports its own
		}
		c.put(c.db, 1)
		for _, s := range c.streams {
			s.awaitTrue(`select count(*) = 3 from ` + s.file.Name + "_0")
			if gaps := s.status().Gaps; len(gaps) != drops {
				c.t.Fatalf("the gaps are %+v, want %d", gaps, drops)
			}
		}
	})
}

func TestShardedReaderV2IsRefusedWhereItIsNotInEffect(t *testing.T) {
	// Without its feature flag, 8.3 accepts the option and ignores it.
	c := newCluster(t, false, integration.MongoVersion("8.3"), integration.Shards(1))
	c.file.Reader = "v2"
	c.wantText(c.tidemark(2, "run"), "reader v2 was asked for", "featureFlagChangeStreamPreciseShardTargeting")
}

func TestShardedReaderCanBeChosen(t *testing.T) {
	c := newCluster(t, true, integration.MongoVersion("8.3"), integration.ReaderV2())
	c.create(c.db, "s0", "")
	c.follow(c.db)
	c.streams = c.streams[:1]
	s := c.streams[0]
	for i, reader := range []string{"v2", "v1", "v2"} {
		s.file.Reader, s.v2 = reader, reader == "v2"
		c.startAll()
		c.write(c.db)
		c.awaitRows(i + 1)
		s.awaitCursorsOn(on("s0"))
		s.wantText(s.tidemark(0, "check"), "sharded cluster", "can be read", "on each shard")
		s.stop(s.process)
	}
}

func TestShardedNudgesKeepAnIdleShardFromHoldingChangesBack(t *testing.T) {
	c := newCluster(t, false, integration.Shards(2), integration.DefaultNoopInterval())
	c.create(c.db, "s0", "")
	c.follow(c.db)
	s := c.streams[0]
	// With no periodic no-ops at all, nothing but a nudge moves the idle shard.
	var shards struct{ Shards []struct{ Host string } }
	c.must(bson.Unmarshal(c.admin(bson.D{{Key: "listShards", Value: 1}}), &shards))
	for _, shard := range shards.Shards {
		_, host, _ := strings.Cut(shard.Host, "/")
		c.must(c.connect("mongodb://"+host+"/?directConnection=true").Database("admin").RunCommand(c.t.Context(),
			bson.D{{Key: "setParameter", Value: 1}, {Key: "writePeriodicNoops", Value: false}}).Err())
	}
	s.once()
	c.write(c.db)
	s.once()
	s.wantMirror(c.orders, "database0_0")

	s.file.Nudge = "200ms"
	s.start()
	c.write(c.db)
	s.awaitMirror(c.orders, "database0_0")
}
