package scenarios

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
)

// unreadOrder is an order that was written while the streams were stopped.
type unreadOrder struct {
	db *mongo.Database
	id int
	// survives says that its shard is still there.
	survives bool
}

// resumeAfterRemoval checks what each stream does about orders that it had not read when shards were
// removed. Only a v2 stream that had nothing on those shards may continue by itself.
func (c *cluster) resumeAfterRemoval(orders ...unreadOrder) {
	c.t.Helper()
	later := map[*mongo.Database]int{}
	for _, order := range orders {
		if later[order.db] == 0 {
			later[order.db] = c.insertOrder(order.db, 1)
		}
	}
	for _, s := range c.streams {
		reads := func(order unreadOrder) bool {
			return s.env.config.Database == "" || s.env.config.Database == order.db.Name()
		}
		loses := !s.v2 || slices.ContainsFunc(orders, func(order unreadOrder) bool { return reads(order) && !order.survives })
		if loses {
			if runbook := s.env.wantHalt("shard-removed"); !s.v2 {
				s.env.wantText(runbook, "skips every shard's changes")
			}
			s.env.config.OnShardRemoved = "continue"
		}
		s.env.runOnce()
		s.env.config.OnShardRemoved = "halt"
		for table, db := range s.tables {
			var want []int
			for _, order := range orders {
				if order.db == db && order.survives && s.v2 {
					want = append(want, order.id)
				}
			}
			if have := queryValue[[]int](s.env, `select array_agg(id::int order by id::int) from `+table); !slices.Equal(have, append(want, later[db])) {
				c.t.Fatalf("%s has the orders %v, want %v and %d", table, have, want, later[db])
			}
		}
		if gaps := s.env.status().Gaps; loses != (len(gaps) == 1) || (loses && gaps[0].Cause != "shard-removed") {
			c.t.Fatalf("%s lost changes: %t; its gaps are %+v", s.env.config.Name, loses, gaps)
		}
	}
}

func TestShardedRemovalOfOneShardHaltsUntilTheLossIsAccepted(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s1", "s0")
		c.defineStreams(c.db)
		c.runAllOnce()
		kept, lost := c.insertOrder(c.db, -1), c.insertOrder(c.db, 1)
		c.shards.RemoveShard("s0", "s1")
		c.resumeAfterRemoval(unreadOrder{c.db, kept, true}, unreadOrder{c.db, lost, false})
		c.wantCursorsOnResuming(on("s1"))

		// The policy accepted only that one loss. This time an operator accepts it.
		c.insertOrder(c.db, 1)
		c.shards.RemoveShard("s1", "s2")
		last := c.insertOrder(c.db, 1)
		for _, s := range c.streams {
			s.env.wantHalt("shard-removed")
			s.env.wantText(s.env.tidemark(0, "checkpoint", "skip", "--yes"), "are lost")
			s.env.runOnce()
			wantValue(s.env, `select max(id::int) from `+s.env.config.Name+"_0", last)
		}
	})
}

func TestShardedStreamRecoversFromTheRemovalOfEveryOriginalShard(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.defineStreams(c.db)
		c.runAllOnce()
		rebuilding := *c.env
		rebuilding.config.Name, rebuilding.config.OnShardRemoved = "rebuilding", "rebuild"
		rebuilding.runOnce()
		rebuilding.sql(`insert into orders values ('deleted in the gap', '{}')`)
		first, second := c.insertOrder(c.db, -1), c.insertOrder(c.db, 1)
		fresh := c.shards.AddShard()
		c.shards.RemoveShard("s0", fresh)
		c.shards.RemoveShard("s1", fresh)
		c.resumeAfterRemoval(unreadOrder{c.db, first, false}, unreadOrder{c.db, second, false})
		rebuilding.runOnce()
		rebuilding.wantMirror(c.env.orders, "orders")
		c.wantCursorsOnResuming(on(fresh))
	}, integration.Shards(2))
}

func TestShardedStreamResumesOnAShardThatHadNoData(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.defineStreams(c.db)
		c.runAllOnce()
		kept, lost := c.insertOrder(c.db, -1), c.insertOrder(c.db, 1)
		c.moveChunk(c.db, 1, "s2")
		moved := c.insertOrder(c.db, 1)
		c.shards.RemoveShard("s1", "s2")
		c.resumeAfterRemoval(unreadOrder{c.db, kept, true}, unreadOrder{c.db, lost, false}, unreadOrder{c.db, moved, true})
		c.wantCursorsOnResuming(on("s0", "s2"))
	})
}

func TestShardedDatabaseOnASurvivingShardIsComplete(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		safe := c.shards.Database()
		c.createDatabase(c.db, "s0", "")
		c.createDatabase(safe, "s1", "")
		c.defineStreams(c.db, safe)
		c.runAllOnce()
		lost, kept := c.insertOrder(c.db, 1), c.insertOrder(safe, 1)
		c.shards.RemoveShard("s0", "s2")
		c.resumeAfterRemoval(unreadOrder{c.db, lost, false}, unreadOrder{safe, kept, true})
		c.wantCursorsOnResuming(on("s2"), on("s1"))
	})
}

func TestShardedRemovalAlreadyReadOrNewShardNeedsNoOperator(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.defineStreams(c.db)
		c.startAll()
		c.writeChanges(c.db)
		c.shards.DetachShard("s1", "s2")
		removed := checkpoint.NewTime(c.env.adminCommand(bson.D{{Key: "listShards", Value: 1}}).Lookup("$clusterTime", "clusterTime").Timestamp())
		for _, s := range c.streams {
			s.env.awaitStatus("the mark to pass the removal", func(s status) bool {
				var at checkpoint.Time
				return at.UnmarshalText([]byte(s.Mark.ClusterTime)) == nil && at > removed
			})
		}
		c.shards.RemoveShard("s1", "s2")
		c.writeChanges(c.db)
		c.awaitRows(2)
		for _, s := range c.streams {
			s.env.stop(s.process)
		}
		c.moveChunk(c.db, 1, c.shards.AddShard())
		c.writeChanges(c.db)
		c.runAllOnce()
		c.awaitRows(3)
	})
}

func TestShardedWrappedOplogIsNotTakenForARemoval(t *testing.T) {
	onEachReader(t, func(c *cluster) {
		c.createDatabase(c.db, "s0", "s1")
		c.env.config.OnShardRemoved = "continue"
		c.defineStreams(c.db)
		s := c.streams[0]
		s.env.runOnce()
		c.insertOrder(c.db, 1)
		c.shards.AddShard() // This changes the topology's time, as a removal does.
		c.shards.WrapOplog()
		// Within one second each shard numbers its writes separately, so another shard's oldest entry could sort after last.
		c.env.awaitNextSecond()
		c.env.awaitNextSecond() // The second wait allows for the servers' coarse clocks.
		last := c.insertOrder(c.db, 1)
		s.env.wantHalt("history-lost")
		integration.Eventually(c.t, "a skip to the oldest entry", func() error {
			s.env.tidemark(0, "checkpoint", "skip", "--yes")
			return s.env.command("run", "--once").Run()
		})
		wantValue(s.env, `select string_agg(id, ' ') from database0_0`, fmt.Sprint(last))
	}, integration.Shards(2), integration.SmallOplog())
}

// mongos 6.0 resumes from before a shard's removal without an error. The test's cluster has no users, so a fail
// point refuses listShards as it is refused to a user without clusterMonitor.
func TestShardedRemovalHaltsAUserWhoMayNotListTheShards(t *testing.T) {
	const unauthorized, tooManySessions = 13, 261
	c := newCluster(t, false, integration.MongoVersion("6.0"), integration.Shards(2))
	ids := `select coalesce(string_agg(id, ' ' order by id), '') from orders`
	c.createDatabase(c.db, "s0", "s1")
	failMongoCommand(c.env, "listShards", "alwaysOn", unauthorized)

	c.env.config.Start = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
	c.env.wantText(c.env.tidemark(1, "run", "--once"), "cannot see whether a shard was removed", "clusterMonitor")
	c.env.config.Start = "now"
	c.env.runOnce()
	first := c.insertOrder(c.db, 1)
	c.env.wantText(c.env.tidemark(0, "run", "--once"), "clusterMonitor")
	wantValue(c.env, ids, fmt.Sprint(first))

	// After a long stop, a shard may have come and gone. With the role, the stream sees that none has.
	c.env.sql(`update tidemark.lanes set state = regexp_replace(state::text, '"seen":"[0-9]+', '"seen":"1000')::json`)
	c.env.wantText(c.env.wantHalt("shard-removed"), "may have come and gone", "Grant the MongoDB user the role clusterMonitor")
	failMongoCommand(c.env, "listShards", "off", unauthorized)
	c.env.runOnce()

	// The stream also notices the removal of a shard that was added while it ran.
	failMongoCommand(c.env, "listShards", "alwaysOn", unauthorized)
	p := c.env.start()
	added := c.shards.AddShard()
	c.env.awaitTrue(fmt.Sprintf(`select bool_and(state::text like '%%"%s"%%') from tidemark.lanes`, added))
	c.env.stop(p)
	c.moveChunk(c.db, 1, added)
	kept, lost := c.insertOrder(c.db, -1), c.insertOrder(c.db, 1)
	c.shards.RemoveShard(added, "s0")
	c.env.wantText(c.env.wantHalt("shard-removed"), "had lost a shard", "`tidemark rebuild readmodel`", "`tidemark checkpoint skip readmodel`")
	wantValue(c.env, ids, fmt.Sprint(first))

	// A transient error must not hide the removal from a user who may list the shards.
	failMongoCommand(c.env, "listShards", bson.M{"times": 3}, tooManySessions)
	c.env.wantText(c.env.wantHalt("shard-removed"), "the removal of "+added)

	failMongoCommand(c.env, "listShards", "alwaysOn", unauthorized)
	c.env.wantText(c.env.tidemark(0, "checkpoint", "skip", "--yes"), "The other shards' changes all arrive")
	c.env.runOnce()
	wantValue(c.env, ids, fmt.Sprint(first, kept))

	c.shards.RemoveShard("s1", "s0")
	c.env.wantHalt("shard-removed")
	c.env.tidemark(0, "rebuild")
	wantValue(c.env, ids, fmt.Sprint(first, kept, lost))
	c.env.runOnce()
}
