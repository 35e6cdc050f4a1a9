//go:build soak

package scenarios

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestSoakEventLogOnShardsSurvivesKillsAndAStepDown(t *testing.T) {
	c := newCluster(t, false)
	c.env.adminCommand(bson.D{{Key: "enableSharding", Value: c.db.Name()}, {Key: "primaryShard", Value: "s0"}})
	c.env.shardByT()
	c.env.foldThroughFaults(c.shards.StepDown)
}
