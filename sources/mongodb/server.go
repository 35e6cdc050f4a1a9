package mongodb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	oldestVersion = 6

	helloTimeout   = 5 * time.Second  // the driver would look for a server for 30
	commandTimeout = 30 * time.Second // for requests that scan nothing
	majorityPoll   = 5 * time.Millisecond
)

// server is what a deployment says of itself. No privilege is needed to learn it.
type server struct {
	name    string
	sharded bool
	version int32 // the major one
	// now is at or after every write that has been acknowledged, and before every write to come.
	now   checkpoint.Time
	clock time.Time
}

// overlooksRemovals reports whether mongos would resume from before a shard's removal without an error.
func (s server) overlooksRemovals() bool { return s.sharded && s.version < strictShardsVersion }

type hello struct {
	Primary   bool      `bson:"isWritablePrimary"`
	SetName   string    `bson:"setName"`
	Message   string    `bson:"msg"`
	LocalTime time.Time `bson:"localTime"`
	LastWrite struct {
		Newest   opTime `bson:"opTime"`
		Majority opTime `bson:"majorityOpTime"`
	} `bson:"lastWrite"`
}

func (h hello) server() server {
	if h.Message == "isdbgrid" {
		return server{name: "sharded cluster", sharded: true, clock: h.LocalTime}
	}
	return server{name: "replica set " + h.SetName, clock: h.LocalTime}
}

type opTime struct {
	TS bson.Timestamp `bson:"ts"`
}

// run sends a command that scans nothing to the primary, and decodes its reply.
func run[Reply any](ctx context.Context, f *feed, database string, command bson.D) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var reply Reply
	raw, err := f.client.Database(database).RunCommand(ctx, command).Raw()
	if err == nil {
		err = bson.Unmarshal(raw, &reply)
	}
	return reply, err
}

func (f *feed) describe(ctx context.Context) (server, error) {
	h, err := f.hello(ctx)
	if err != nil {
		return server{}, err
	}
	build, err := run[struct {
		Version []int32 `bson:"versionArray"`
	}](ctx, f, "admin", bson.D{{Key: "buildInfo", Value: 1}})
	if err != nil {
		return server{}, err
	}
	if len(build.Version) == 0 || build.Version[0] < oldestVersion {
		return server{}, &recovery.Fault{Cause: recovery.SourceRefused,
			Err: fmt.Errorf("MongoDB is at version %v", build.Version), Remedy: "Upgrade it to 6.0 or later"}
	}
	s := h.server()
	s.version = build.Version[0]
	if s.sharded {
		s.now, err = f.clusterNow(ctx)
	} else {
		s.now, err = f.majorityNow(ctx, h)
	}
	return s, err
}

func (f *feed) hello(ctx context.Context) (hello, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	h, err := run[hello](ctx, f, "admin", bson.D{{Key: "hello", Value: 1}})
	switch {
	case err != nil && code(err) != 0:
		return h, err
	case untrusted(err) != nil:
		return h, &recovery.Fault{Cause: recovery.SourceRefused, Err: fmt.Errorf("MongoDB's certificate is not trusted: %w", untrusted(err)),
			Remedy: "Set tlsCAFile in the MongoDB URL to the CA that signed it. It must also be in date, and name the host"}
	case err == nil && h.SetName == "" && h.Message != "isdbgrid":
		return h, &recovery.Fault{Cause: recovery.SourceRefused,
			Err:    errors.New("MongoDB is a standalone server, and only a replica set has a change stream"),
			Remedy: "Restart mongod with --replSet rs0 and run rs.initiate() once; one member is enough"}
	case err == nil && !h.Primary:
		err = errors.New("the member that the URL connects to directly is not the primary")
	}
	if err != nil {
		return h, &recovery.Fault{Cause: recovery.SourceUnreachable, Err: fmt.Errorf("cannot reach a MongoDB primary: %w", err),
			Remedy: "Check that MongoDB is running as an initiated replica set, and the hosts, ports and replicaSet in its URL. " +
				"If the set knows its members by names that do not resolve here, add directConnection=true"}
	}
	return h, nil
}

// majorityNow waits until the newest write is majority-committed, and returns the newest that is.
// A cursor must start at a real oplog entry: one that has read none is not told when the oplog
// overtakes it, and skips the lost changes without a word.
func (f *feed) majorityNow(ctx context.Context, h hello) (checkpoint.Time, error) {
	newest, deadline := clusterTime(h.LastWrite.Newest.TS), time.Now().Add(helloTimeout)
	for clusterTime(h.LastWrite.Majority.TS) < newest {
		if time.Now().After(deadline) {
			return 0, errors.New("writes do not reach a majority of the replica set, and a change stream shows only those that do")
		}
		time.Sleep(majorityPoll)
		var err error
		h, err = f.hello(ctx)
		if err != nil {
			return 0, err
		}
	}
	return clusterTime(h.LastWrite.Majority.TS), nil
}

// clusterNow asks every shard twice. The first round learns the latest of their clocks. The second
// carries that time to the others, which could otherwise still stamp a new write with an earlier one.
func (f *feed) clusterNow(ctx context.Context) (checkpoint.Time, error) {
	everyShard := bson.D{{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}}
	first, err := run[gossip](ctx, f, "admin", everyShard)
	if err == nil && first.Cluster.Time.IsZero() {
		err = errors.New("mongos has no cluster time to give yet")
	}
	if err == nil {
		_, err = run[gossip](ctx, f, "admin", everyShard)
	}
	return clusterTime(first.Cluster.Time), err
}

type gossip struct {
	Cluster struct {
		Time bson.Timestamp `bson:"clusterTime"`
	} `bson:"$clusterTime"`
}
