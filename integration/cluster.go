package integration

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// ShardedCluster is a MongoDB cluster for one test: a config server, one mongos
// and shards of one member each, named s0, s1 and so on. Its balancer is
// stopped, so data moves only when the test moves it. A method that cannot do
// its job fails that test, so call them from the test's goroutine.
type ShardedCluster struct {
	t      testing.TB
	access mongoAccess
	server *servers.Cluster // nil if named in the environment
}

// StartShardedCluster starts an empty cluster, installing MongoDB if need be,
// and removes it when the test ends.
//
// If TIDEMARK_TEST_SHARDED_URL is set, it uses that cluster. Links work there,
// but options, changes of shards and the other faults fail the test.
func StartShardedCluster(t testing.TB, opts ...Option) *ShardedCluster {
	t.Helper()
	settings, err := clusterKind.settings(opts)
	if err != nil {
		t.Fatal(err)
	}
	if settings.externalURL != "" {
		return &ShardedCluster{t: t, access: connectMongo(t, settings.externalURL, true)}
	}
	server, err := servers.StartCluster(t.Context(), settings.cluster)
	if err != nil {
		t.Fatalf("start a sharded cluster: %v", err)
	}
	cleanUp(t, "remove the cluster", func(context.Context) error { return server.Close() })
	return &ShardedCluster{t: t, access: connectMongo(t, server.URL(), false), server: server}
}

// URL connects to mongos.
func (c *ShardedCluster) URL() string { return c.access.url }

// Client returns a client that is connected until the test ends.
func (c *ShardedCluster) Client() *mongo.Client { return c.access.client }

// Database returns a new, uniquely named database on each call. It is on no
// shard until it is first used, and is gone when the test ends.
func (c *ShardedCluster) Database() *mongo.Database { return c.access.database() }

// Link opens a new link to mongos.
func (c *ShardedCluster) Link() *Link {
	c.t.Helper()
	return c.access.link()
}

// AddShard adds an empty shard and returns its name. No name is used twice.
func (c *ShardedCluster) AddShard() (name string) {
	c.t.Helper()
	must(c.t, "add a shard", func(ctx context.Context) (err error) {
		name, err = c.addShard(ctx)
		return err
	})
	return name
}

// RemoveShard moves a shard's chunks and databases into another, removes it
// from the cluster and stops it. Its history goes with it, so a v1 change stream
// that has not read past the removal by then cannot resume.
func (c *ShardedCluster) RemoveShard(name, into string) {
	c.t.Helper()
	must(c.t, "remove a shard", func(ctx context.Context) error { return c.removeShard(ctx, name, into) })
}

// DetachShard is RemoveShard that leaves the shard running, so that open change
// streams can read past the removal. A later RemoveShard stops it.
func (c *ShardedCluster) DetachShard(name, into string) {
	c.t.Helper()
	must(c.t, "detach a shard", func(ctx context.Context) error { return c.detachShard(ctx, name, into) })
}

// StepDown makes the primary of every shard step down, and waits until each is
// elected again.
func (c *ShardedCluster) StepDown() {
	c.t.Helper()
	must(c.t, "step down", c.stepDown)
}

// WrapOplog is [ReplicaSet.WrapOplog] on every shard.
func (c *ShardedCluster) WrapOplog() {
	c.t.Helper()
	must(c.t, "wrap the oplogs", c.wrapOplog)
}

// FailNextGetMore is [ReplicaSet.FailNextGetMore] on mongos.
func (c *ShardedCluster) FailNextGetMore(code int, labels ...string) (fired <-chan struct{}) {
	c.t.Helper()
	must(c.t, "fail the next getMore", func(ctx context.Context) (err error) {
		fired, err = c.failNextGetMore(ctx, code, labels...)
		return err
	})
	return fired
}

func (c *ShardedCluster) addShard(ctx context.Context) (string, error) {
	if c.server == nil {
		return "", clusterKind.errExternal("a change of shards")
	}
	return c.server.AddShard(ctx)
}

func (c *ShardedCluster) removeShard(ctx context.Context, name, into string) error {
	if c.server == nil {
		return clusterKind.errExternal("a change of shards")
	}
	return c.server.RemoveShard(ctx, name, into)
}

func (c *ShardedCluster) detachShard(ctx context.Context, name, into string) error {
	if c.server == nil {
		return clusterKind.errExternal("a change of shards")
	}
	return c.server.DetachShard(ctx, name, into)
}

func (c *ShardedCluster) stepDown(ctx context.Context) error {
	if c.server == nil {
		return clusterKind.errExternal("this fault")
	}
	return c.server.StepDown(ctx)
}

func (c *ShardedCluster) wrapOplog(ctx context.Context) error {
	if c.server == nil {
		return clusterKind.errExternal("this fault")
	}
	return c.server.WrapOplog(ctx)
}

func (c *ShardedCluster) failNextGetMore(ctx context.Context, code int, labels ...string) (<-chan struct{}, error) {
	if c.server == nil {
		return nil, clusterKind.errExternal("this fault")
	}
	return c.server.FailNextGetMore(ctx, code, labels...)
}
