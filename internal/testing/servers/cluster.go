package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	defaultShards            = 2
	reshardingEstimateMillis = 1500
)

// ClusterOptions configure a sharded cluster. The zero value gives two shards.
type ClusterOptions struct {
	MongoOptions
	// Shards is the number of shards, each a replica set of one member.
	Shards int
	// SmallOplog keeps about a megabyte of history on each shard, as WrapOplog needs.
	SmallOplog bool
	// Auth turns on access control. URL then logs in as a user with the root role.
	Auth bool
	// ReaderV2 turns on the feature flag of the v2 change stream reader, which
	// MongoDB 8.3 has.
	ReaderV2 bool
	// DefaultNoopInterval leaves an idle shard to advance its oplog every ten
	// seconds, as in production, and not every second. Events wait for that.
	DefaultNoopInterval bool
}

// Cluster is a running sharded cluster: a config server, shards named s0, s1
// and so on, and one mongos. Its balancer is stopped.
type Cluster struct {
	opts     ClusterOptions
	program  string
	dir      *supervise.Dir
	config   *ReplicaSet
	mongos   *node
	getMores *getMoreFaults
	// These are set with access control.
	key  string
	root *url.Userinfo

	mu sync.Mutex
	// shards holds every shard ever started, at the index in its name.
	shards []*shard
}

type shard struct {
	*ReplicaSet
	state shardState
}

type shardState int

const (
	shardDetached shardState = iota // running outside the cluster
	shardJoined
	shardStopped
)

// StartCluster starts an empty cluster and waits until all shards have joined.
func StartCluster(ctx context.Context, opts ClusterOptions) (*Cluster, error) {
	opts.Shards = cmp.Or(opts.Shards, defaultShards)
	if opts.Shards < 1 {
		return nil, fmt.Errorf("a cluster has at least one shard, not %d", opts.Shards)
	}
	program, err := Find(ctx, "mongodb", opts.Version)
	if err != nil {
		return nil, err
	}
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-mongos-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{opts: opts, program: program, dir: dir, shards: make([]*shard, opts.Shards)}
	if opts.Auth {
		c.key = rand.Text()
	}
	c.getMores = newGetMoreFaults(&c.mu, func() []*node { return []*node{c.mongos} })
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startRouting(groupCtx) })
	for i := range c.shards {
		group.Go(func() (err error) {
			c.shards[i], err = c.startShard(groupCtx, i)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, s := range c.shards {
		if err := c.join(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startRouting(ctx context.Context) (err error) {
	opts := c.mongodOptions("--configsvr",
		// Resharding otherwise takes minutes, however little data there is.
		"--setParameter", "reshardingMinimumOperationDurationMillis=0")
	c.config, err = startReplicaSet(ctx, c.program, "config", opts)
	if err != nil {
		return err
	}
	// If the shards have no estimate ready when resharding first asks for one,
	// it waits thirty seconds to ask again. Older servers cannot delay the
	// question and refuse the parameter, which only leaves them slow.
	_ = c.config.members[0].run(ctx, command("setParameter", 1, bson.M{
		"reshardingDelayBeforeRemainingOperationTimeQueryMillis": reshardingEstimateMillis,
	}))
	args := append(c.featureFlags(), "--configdb", c.config.seeds())
	if c.opts.Auth {
		keyArgs, _, err := useKey(c.dir, c.key)
		if err != nil {
			return err
		}
		args = append(args, keyArgs...)
	}
	c.mongos = newNode(c.dir, "mongos", sibling(c.program, "mongos"), args)
	if err := c.mongos.open(ctx, nil); err != nil {
		return err
	}
	if c.opts.Auth {
		if err := c.logIn(ctx); err != nil {
			return err
		}
	}
	return c.mongos.run(ctx, command("balancerStop", 1, nil))
}

// logIn creates the cluster's first user, which a local client may do without a login, and connects again as that user.
func (c *Cluster) logIn(ctx context.Context) (err error) {
	c.root, err = createRoot(ctx, c.mongos, 1)
	if err != nil {
		return err
	}
	password, _ := c.root.Password()
	return c.mongos.open(ctx, &options.Credential{Username: c.root.Username(), Password: password})
}

func (c *Cluster) startShard(ctx context.Context, index int) (*shard, error) {
	opts := c.mongodOptions("--shardsvr", "--setParameter", "orphanCleanupDelaySecs=0")
	opts.SmallOplog = c.opts.SmallOplog
	if !c.opts.DefaultNoopInterval {
		opts.Args = append(opts.Args, "--setParameter", "periodicNoopIntervalSecs=1")
	}
	rs, err := startReplicaSet(ctx, c.program, fmt.Sprintf("s%d", index), opts)
	if err != nil {
		return nil, err
	}
	return &shard{ReplicaSet: rs}, nil
}

func (c *Cluster) mongodOptions(args ...string) ReplicaSetOptions {
	opts := c.opts.MongoOptions
	opts.Args = slices.Concat(args, c.featureFlags(), opts.Args)
	return ReplicaSetOptions{MongoOptions: opts, clusterKey: c.key}
}

func (c *Cluster) featureFlags() []string {
	if !c.opts.ReaderV2 {
		return nil
	}
	return []string{"--setParameter", "featureFlagChangeStreamPreciseShardTargeting=true"}
}

func (c *Cluster) join(ctx context.Context, s *shard) error {
	if err := c.mongos.run(ctx, command("addShard", s.seeds(), bson.M{"name": s.name})); err != nil {
		return err
	}
	s.state = shardJoined
	return nil
}

// URL connects to mongos.
func (c *Cluster) URL() string {
	return (&url.URL{Scheme: "mongodb", User: c.root, Host: c.mongos.addr(), Path: "/"}).String()
}

// StepDown makes the primary of every shard step down, and waits until each is
// elected again.
func (c *Cluster) StepDown(ctx context.Context) error {
	return c.onShards(ctx, (*ReplicaSet).StepDown)
}

// WrapOplog is [ReplicaSet.WrapOplog] on every shard.
func (c *Cluster) WrapOplog(ctx context.Context) error {
	return c.onShards(ctx, (*ReplicaSet).WrapOplog)
}

// FailNextGetMore is [ReplicaSet.FailNextGetMore] on mongos.
func (c *Cluster) FailNextGetMore(ctx context.Context, code int, labels ...string) (<-chan struct{}, error) {
	return c.getMores.add(ctx, code, labels)
}

func (c *Cluster) onShards(ctx context.Context, fault func(*ReplicaSet, context.Context) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var group errgroup.Group
	for _, s := range c.shards {
		if s.state == shardJoined {
			group.Go(func() error { return fault(s.ReplicaSet, ctx) })
		}
	}
	return group.Wait()
}

// Close stops every process of the cluster and deletes its data.
func (c *Cluster) Close() error {
	c.getMores.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mongos != nil {
		c.mongos.close()
	}
	errs := []error{c.dir.Remove()}
	if c.config != nil {
		errs = append(errs, c.config.Close())
	}
	for _, s := range c.shards {
		if s != nil {
			errs = append(errs, s.Close())
		}
	}
	return errors.Join(errs...)
}
