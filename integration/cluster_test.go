package integration

import (
	"errors"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type shardEntry struct {
	Name string `bson:"_id"`
	Host string `bson:"host"`
}

func wantShards(t *testing.T, cl *ShardedCluster, want ...string) []shardEntry {
	t.Helper()
	shards := askAdmin[struct{ Shards []shardEntry }](t, cl.Client(), bson.E{Key: "listShards", Value: 1}).Shards
	var got []string
	for _, shard := range shards {
		got = append(got, shard.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the shards are %v, want %v", got, want)
	}
	return shards
}

// splitCollection returns a collection with its negative ids on s0, which is
// also its database's primary shard, and the others on s1.
func splitCollection(t *testing.T, cl *ShardedCluster) *mongo.Collection {
	t.Helper()
	db := cl.Database()
	ns := db.Name() + ".c"
	for _, cmd := range []bson.D{
		{{Key: "enableSharding", Value: db.Name()}, {Key: "primaryShard", Value: "s0"}},
		{{Key: "shardCollection", Value: ns}, {Key: "key", Value: bson.M{"_id": 1}}},
		{{Key: "split", Value: ns}, {Key: "middle", Value: bson.M{"_id": 0}}},
		{{Key: "moveChunk", Value: ns}, {Key: "find", Value: bson.M{"_id": 0}}, {Key: "to", Value: "s1"}},
	} {
		askAdmin[bson.Raw](t, cl.Client(), cmd...)
	}
	return db.Collection("c")
}

func TestShardedCluster(t *testing.T) {
	ownServers(t)
	cl := StartShardedCluster(t, SmallOplog())
	coll := splitCollection(t, cl)
	insertIDs(t, coll, -1, 1)
	s0Host := wantShards(t, cl, "s0", "s1")[0].Host[len("s0/"):]
	s0 := dialMongo(t, options.Client().SetHosts([]string{s0Host}).SetDirect(true).SetServerSelectionTimeout(10*silence))

	t.Run("keeps a stream going through a step-down", func(t *testing.T) {
		stream := watchCollection(t, coll)
		before := primaryOf(t, s0)
		noError(t, cl.stepDown(t.Context()))
		if primaryOf(t, s0).ElectionID == before.ElectionID {
			t.Fatal("there was no election")
		}
		insertIDs(t, coll, -2)
		wantEvent(t, stream, -2)
	})
	t.Run("fails a getMore on mongos", func(t *testing.T) {
		stream := watchCollection(t, coll)
		fired, err := cl.failNextGetMore(t.Context(), codeInterrupted)
		noError(t, err)
		wantCode(t, streamError(t, stream), codeInterrupted)
		awaitFired(t, fired)
	})
	t.Run("is cut off with its link", func(t *testing.T) {
		link := cl.Link()
		wantCutOff(t, link, dialMongo(t, options.Client().ApplyURI(link.URL())))
	})
	t.Run("loses history when the oplogs wrap", func(t *testing.T) {
		stream := watchCollection(t, coll)
		insertIDs(t, coll, 2)
		wantEvent(t, stream, 2)
		noError(t, cl.wrapOplog(t.Context()))
		wantHistoryLost(t, coll, stream.ResumeToken())
	})
	t.Run("moves a removed shard's data to an added one", func(t *testing.T) {
		plain := coll.Database().Collection("plain")
		insertIDs(t, plain, 7)
		added, err := cl.addShard(t.Context())
		noError(t, err)
		wantErrorText(t, cl.removeShard(t.Context(), "s9", added), "no such shard")
		wantErrorText(t, cl.removeShard(t.Context(), "s0", "s0"), "not another shard")

		noError(t, cl.detachShard(t.Context(), "s0", added))
		wantShards(t, cl, "s1", "s2")
		noError(t, s0.Ping(t.Context(), nil))
		noError(t, cl.removeShard(t.Context(), "s0", added))
		if s0.Ping(t.Context(), nil) == nil {
			t.Error("the removed shard still runs")
		}
		insertIDs(t, coll, -3)
		wantIDs(t, coll, -3, -2, -1, 1, 2)
		wantIDs(t, plain, 7)
	})
}

// Only the v2 reader has this error, so it shows that the reader is in effect.
func TestReaderV2ReportsARemovedShard(t *testing.T) {
	const codeShardRemoved = 464
	ownServers(t)
	cl := StartShardedCluster(t, MongoVersion("8.3"), ReaderV2())
	coll := splitCollection(t, cl)
	start := askAdmin[struct {
		Time bson.Timestamp `bson:"operationTime"`
	}](t, cl.Client(), bson.E{Key: "ping", Value: 1}).Time
	insertIDs(t, coll, 1)
	cl.RemoveShard("s1", "s0")

	v2 := options.ChangeStream().SetStartAtOperationTime(&start).SetCustomPipeline(bson.M{"version": "v2"})
	stream, err := coll.Watch(t.Context(), mongo.Pipeline{}, v2)
	if err == nil {
		err = errors.Join(streamError(t, stream), stream.Close(t.Context()))
	}
	wantCode(t, err, codeShardRemoved)
}
