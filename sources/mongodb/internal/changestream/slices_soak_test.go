//go:build soak

package changestream_test

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestSoakSeveralCursorsGiveTheEventsOfOneOnShards(t *testing.T) {
	cluster := integration.StartShardedCluster(t, integration.Shards(2), integration.SmallOplog())
	compareCursors(t, cluster, func(c *mongo.Collection) {
		must(cluster.Client().Database("admin").RunCommand(t.Context(), bson.D{
			{Key: "shardCollection", Value: c.Database().Name() + "." + c.Name()}, {Key: "key", Value: bson.M{"_id": "hashed"}},
		}).Raw())
	})
}
