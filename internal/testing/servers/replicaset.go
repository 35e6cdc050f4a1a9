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
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const (
	maxMembers = 7 // MongoDB's limit on voters

	heartbeatMillis = 200
	// Faults call their own elections, so this can be long enough that a busy
	// machine does not cause one by accident.
	electionTimeoutMillis = 4000
	catchUpMillis         = 2000
)

// ReplicaSetOptions configure a replica set. The zero value gives one member.
type ReplicaSetOptions struct {
	MongoOptions
	// Members is the number of members, from 1 to 7.
	Members int
	// SmallOplog keeps about a megabyte of history, as WrapOplog needs.
	SmallOplog bool
	// Auth turns on access control. URL then logs in as a user with the root role.
	Auth bool
	// TLS refuses plain connections. URL then verifies the members against a CA of the set's own.
	TLS bool
	// Image, if set, is what a set of one member begins with.
	Image *MongoImage

	// clusterKey turns on access control in a set that is a part of a sharded cluster, which has the users.
	clusterKey string
}

// ReplicaSet is a running replica set.
type ReplicaSet struct {
	name       string
	dir        *supervise.Dir
	url        string
	smallOplog bool
	login      *options.Credential
	getMores   *getMoreFaults

	mu                 sync.Mutex
	members            []*node
	replicationStopped bool
}

// StartReplicaSet starts an empty set, and waits until it has a primary and
// every member replicates.
func StartReplicaSet(ctx context.Context, opts ReplicaSetOptions) (*ReplicaSet, error) {
	program, err := Find(ctx, "mongodb", opts.Version)
	if err != nil {
		return nil, err
	}
	return startReplicaSet(ctx, program, "rs", opts)
}

func startReplicaSet(ctx context.Context, program, name string, opts ReplicaSetOptions) (*ReplicaSet, error) {
	opts.Members = cmp.Or(opts.Members, 1)
	if opts.Members < 1 || opts.Members > maxMembers {
		return nil, fmt.Errorf("a replica set has 1 to %d members, not %d", maxMembers, opts.Members)
	}
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-mongodb-")
	if err != nil {
		return nil, err
	}
	rs := &ReplicaSet{name: name, dir: dir, smallOplog: opts.SmallOplog}
	rs.getMores = newGetMoreFaults(&rs.mu, rs.live)
	if err := rs.start(ctx, program, opts); err != nil {
		return nil, errors.Join(err, rs.Close())
	}
	return rs, nil
}

func (rs *ReplicaSet) start(ctx context.Context, program string, opts ReplicaSetOptions) error {
	args := []string{"--replSet", rs.name}
	if opts.SmallOplog {
		// The oplog is cut only behind a checkpoint, by default once a minute.
		args = append(args, "--oplogSize", "1", "--syncdelay", "1")
	}
	if opts.Auth || opts.clusterKey != "" {
		keyArgs, login, err := useKey(rs.dir, cmp.Or(opts.clusterKey, rand.Text()))
		if err != nil {
			return err
		}
		args, rs.login = append(args, keyArgs...), login
	}
	var query string
	if opts.TLS {
		if err := writeCertificates(rs.dir.Path()); err != nil {
			return err
		}
		args = append(args, "--tlsMode", "requireTLS", "--tlsCertificateKeyFile", rs.dir.Path(serverFile),
			"--tlsCAFile", rs.dir.Path(caFile), "--tlsAllowConnectionsWithoutCertificates")
		query = url.Values{"tls": {"true"}, "tlsCAFile": {rs.dir.Path(caFile)}}.Encode()
	}
	for i := range opts.Members {
		member, err := newMongod(rs.dir, fmt.Sprintf("%s-%d", rs.name, i), program, opts.MongoOptions, args...)
		if err != nil {
			return err
		}
		member.query = query
		rs.members = append(rs.members, member)
	}
	begin := rs.initiate
	if opts.Image != nil {
		if err := rs.restore(ctx, program, opts.Image); err != nil {
			return fmt.Errorf("restore the image: %w", err)
		}
		begin = rs.settle
	}
	if err := rs.open(ctx, rs.members); err != nil {
		return err
	}
	if err := begin(ctx); err != nil {
		return rs.members[0].withLog(err)
	}
	u := url.URL{Scheme: "mongodb", Host: rs.hosts(), Path: "/", RawQuery: "replicaSet=" + rs.name}
	if opts.TLS {
		u.RawQuery += "&" + query
	}
	if opts.Auth {
		u.RawQuery += "&authSource=admin"
		primary, err := rs.elect(ctx, nil)
		if err != nil {
			return err
		}
		u.User, err = createRoot(ctx, primary, len(rs.members))
		if err != nil {
			return err
		}
	}
	rs.url = u.String()
	return nil
}

func (rs *ReplicaSet) open(ctx context.Context, members []*node) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, member := range members {
		group.Go(func() error { return member.open(ctx, rs.login) })
	}
	return group.Wait()
}

func (rs *ReplicaSet) initiate(ctx context.Context) error {
	var members []bson.M
	for i, member := range rs.members {
		members = append(members, bson.M{"_id": i, "host": member.addr()})
	}
	err := rs.members[0].run(ctx, command("replSetInitiate", bson.M{
		"_id": rs.name, "members": members,
		"settings": bson.M{
			"heartbeatIntervalMillis": heartbeatMillis,
			"electionTimeoutMillis":   electionTimeoutMillis,
			"catchUpTimeoutMillis":    catchUpMillis,
			// A member that syncs from another secondary would depend on it
			// when replication is stopped or a member is killed.
			"chainingAllowed": false,
		},
	}, nil))
	if err != nil {
		return err
	}
	return rs.settle(ctx)
}

func (rs *ReplicaSet) hosts() string {
	var hosts []string
	for _, member := range rs.members {
		hosts = append(hosts, member.addr())
	}
	return strings.Join(hosts, ",")
}

// seeds is the set's address as mongos wants it.
func (rs *ReplicaSet) seeds() string { return rs.name + "/" + rs.hosts() }

func (rs *ReplicaSet) live() []*node {
	return slices.DeleteFunc(slices.Clone(rs.members), func(n *node) bool { return !n.running() })
}

// URL names every member. It stays valid across faults.
func (rs *ReplicaSet) URL() string { return rs.url }

// Close stops the members and deletes their data.
func (rs *ReplicaSet) Close() error {
	rs.getMores.close()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, member := range rs.members {
		member.close()
	}
	return rs.dir.Remove()
}
