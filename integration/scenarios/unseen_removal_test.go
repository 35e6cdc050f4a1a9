package scenarios

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// mongos 6.0 resumes from before a shard's removal without an error. The test's cluster has no users, so a fail
// point refuses listShards as it is refused to a user without clusterMonitor.
func TestShardedRemovalHaltsAUserWhoMayNotListTheShards(t *testing.T) {
	const unauthorized, tooManySessions = 13, 261
	c := newCluster(t, false, integration.MongoVersion("6.0"), integration.Shards(2))
	ids := `select coalesce(string_agg(id, ' ' order by id), '') from orders`
	c.create(c.db, "s0", "s1")
	failMongoCommand(c.world, "listShards", "alwaysOn", unauthorized)

	c.file.Start = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
	c.wantText(c.tidemark(1, "run", "--once"), "cannot see whether a shard was removed", "clusterMonitor")
	c.file.Start = "now"
	c.once()
	first := c.put(c.db, 1)
	c.wantText(c.tidemark(0, "run", "--once"), "clusterMonitor")
	wantValue(c.world, ids, fmt.Sprint(first))

	// After a long stop, a shard may have come and gone. With the role, the stream sees that none has.
	c.sql(`update tidemark.lanes set state = regexp_replace(state::text, '"seen":"[0-9]+', '"seen":"1000')::json`)
	c.wantText(c.wantHalt("shard-removed"), "may have come and gone", "Grant the MongoDB user the role clusterMonitor")
	failMongoCommand(c.world, "listShards", "off", unauthorized)
	c.once()

	// A shard that was added while the stream ran is missed as any other is.
	failMongoCommand(c.world, "listShards", "alwaysOn", unauthorized)
	p := c.start()
	added := c.shards.AddShard()
	c.awaitTrue(fmt.Sprintf(`select bool_and(state::text like '%%"%s"%%') from tidemark.lanes`, added))
	c.stop(p)
	c.moveChunk(c.db, 1, added)
	kept, lost := c.put(c.db, -1), c.put(c.db, 1)
	c.shards.RemoveShard(added, "s0")
	c.wantText(c.wantHalt("shard-removed"), "had lost a shard", "`tidemark rebuild readmodel`", "`tidemark checkpoint skip readmodel`")
	wantValue(c.world, ids, fmt.Sprint(first))

	// Nor does a passing fault hide the removal from a user who may list the shards.
	failMongoCommand(c.world, "listShards", bson.M{"times": 3}, tooManySessions)
	c.wantText(c.wantHalt("shard-removed"), "the removal of "+added)

	failMongoCommand(c.world, "listShards", "alwaysOn", unauthorized)
	c.wantText(c.tidemark(0, "checkpoint", "skip", "--yes"), "The other shards' changes all arrive")
	c.once()
	wantValue(c.world, ids, fmt.Sprint(first, kept))

	c.shards.RemoveShard("s1", "s0")
	c.wantHalt("shard-removed")
	c.tidemark(0, "rebuild")
	wantValue(c.world, ids, fmt.Sprint(first, kept, lost))
	c.once()
}
