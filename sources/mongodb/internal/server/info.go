package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/lookalike"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
)

const (
	oldestVersion = 6
	helloTimeout  = 5 * time.Second // the driver would look for a server for 30 seconds
	majorityPoll  = 5 * time.Millisecond
)

var buildInfo = bson.D{{Key: "buildInfo", Value: 1}}

// Info is what a deployment says about itself. Reading it needs no privilege.
type Info struct {
	Name    string
	Sharded bool
	Version int32 // the major version
	// Now is at or after every write that has been acknowledged, and before every future write.
	Now   checkpoint.Time
	Clock time.Time

	newest, committed checkpoint.Time // a replica set's last write, and the last that a majority has
}

// Hello checks that a primary or a mongos can be reached. It returns an Info without Version and Now.
func (c *Client) Hello(ctx context.Context) (Info, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	type opTime struct {
		TS bson.Timestamp `bson:"ts"`
	}
	var h struct {
		Primary   bool      `bson:"isWritablePrimary"`
		SetName   string    `bson:"setName"`
		Message   string    `bson:"msg"`
		LocalTime time.Time `bson:"localTime"`
		LastWrite struct {
			Newest   opTime `bson:"opTime"`
			Majority opTime `bson:"majorityOpTime"`
		} `bson:"lastWrite"`
	}
	reply, err := askUntilAnswered(ctx, func(ctx context.Context) (bson.Raw, error) {
		return Run[bson.Raw](ctx, c, "admin", bson.D{{Key: "hello", Value: 1}})
	})
	if service := lookalikeOf(reply); service != "" {
		return Info{}, lookalike.Fault(service)
	}
	if err == nil {
		err = bson.Unmarshal(reply, &h)
	}
	sharded := h.Message == "isdbgrid"
	switch {
	case errcode.Of(err) != 0:
		return Info{}, err
	case certificateError(err) != nil:
		return Info{}, &recovery.Fault{Cause: recovery.SourceRefused, Err: fmt.Errorf("MongoDB's certificate is not trusted: %w", certificateError(err)),
			Remedy: "Set tlsCAFile in the MongoDB URL to the CA that signed it. It must also be in date, and name the host"}
	case err == nil && h.SetName == "" && !sharded:
		return Info{}, c.standaloneFault(ctx)
	case err == nil && !h.Primary:
		err = errors.New("the member that the URL connects to directly is not the primary")
	}
	if err != nil {
		return Info{}, &recovery.Fault{Cause: recovery.SourceUnreachable, Err: fmt.Errorf("cannot reach a MongoDB primary: %w", err),
			Remedy: "Check that MongoDB is running as an initiated replica set, and the hosts, ports and replicaSet in its URL. " +
				"If the set knows its members by names that do not resolve here, add directConnection=true"}
	}
	if sharded {
		return Info{Name: "sharded cluster", Sharded: true, Clock: h.LocalTime}, nil
	}
	newest, committed := oplog.Time(h.LastWrite.Newest.TS), oplog.Time(h.LastWrite.Majority.TS)
	return Info{Name: "replica set " + h.SetName, Clock: h.LocalTime, newest: newest, committed: committed}, nil
}

// Describe returns the whole Info, and rejects a server that is too old.
func (c *Client) Describe(ctx context.Context) (Info, error) {
	s, err := c.Hello(ctx)
	if err != nil {
		return Info{}, err
	}
	build, err := Run[struct {
		Version []int32 `bson:"versionArray"`
	}](ctx, c, "admin", buildInfo)
	if err != nil {
		return Info{}, err
	}
	if len(build.Version) == 0 || build.Version[0] < oldestVersion {
		return Info{}, &recovery.Fault{Cause: recovery.SourceRefused,
			Err: fmt.Errorf("MongoDB is at version %v", build.Version), Remedy: lookalike.Remedy}
	}
	s.Version = build.Version[0]
	if s.Sharded {
		s.Now, err = c.ClusterNow(ctx)
	} else {
		s.Now, err = c.majorityNow(ctx, s)
	}
	return s, err
}

// majorityNow waits until the newest write is majority-committed, and returns the newest write that is.
// A cursor must start at a real oplog entry: one that has read none is not told when the oplog
// overtakes it, and silently skips the lost changes.
func (c *Client) majorityNow(ctx context.Context, s Info) (_ checkpoint.Time, err error) {
	for newest, deadline := s.newest, time.Now().Add(helloTimeout); s.committed < newest && err == nil; {
		if time.Now().After(deadline) {
			return 0, errors.New("writes do not reach a majority of the replica set, and a change stream shows only those that do")
		}
		time.Sleep(majorityPoll)
		s, err = c.Hello(ctx)
	}
	return s.committed, err
}

// ClusterNow returns Info.Now for a sharded cluster. It asks every shard twice. The first round learns the latest of their
// clocks. The second carries that time to the others, which could otherwise still stamp a new write with an earlier one.
func (c *Client) ClusterNow(ctx context.Context) (checkpoint.Time, error) {
	first, err := Run[bson.Raw](ctx, c, "admin", listDatabases)
	if err == nil && clusterTimeOf(first) == 0 {
		err = &recovery.Fault{Cause: recovery.SourceUnreachable, Err: errors.New("mongos does not have a cluster time"),
			Remedy: "A mongos that has just started soon gets one. If this lasts, the server only imitates MongoDB. " + lookalike.Remedy}
	}
	if err == nil {
		_, err = Run[bson.Raw](ctx, c, "admin", listDatabases)
	}
	return clusterTimeOf(first), err
}

// Newest returns about the time of the newest change that a change stream can show. It takes one request.
func (c *Client) Newest(ctx context.Context) (checkpoint.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	reply, err := Run[bson.Raw](ctx, c, "admin", bson.D{{Key: "hello", Value: 1}})
	return cmp.Or(oplog.TimeOf(reply.Lookup("lastWrite", "majorityOpTime", "ts")), clusterTimeOf(reply)), err
}

// clusterTimeOf returns the cluster time that the server attaches to every reply, or 0.
func clusterTimeOf(reply bson.Raw) checkpoint.Time {
	return oplog.TimeOf(reply.Lookup("$clusterTime", "clusterTime"))
}

// ClusterID returns the id of the replica set or the sharded cluster, or "" if the user may not read it.
func (c *Client) ClusterID(ctx context.Context, s Info) (string, error) {
	database, command, path := "admin", bson.E{Key: "replSetGetConfig", Value: 1}, []string{"config", "settings", "replicaSetId"}
	if s.Sharded {
		database, command, path = "config", bson.E{Key: "find", Value: "version"}, []string{"cursor", "firstBatch", "0", "clusterId"}
	}
	reply, err := Run[bson.Raw](ctx, c, database, bson.D{command})
	if id, ok := reply.Lookup(path...).ObjectIDOK(); ok {
		return id.Hex(), nil
	}
	return "", errcode.IgnoreUnsupported(err)
}

// OldestOplogEntry returns its time, or 0 through mongos and for a user who may not read local.oplog.rs.
func (c *Client) OldestOplogEntry(ctx context.Context) (checkpoint.Time, error) {
	entry, err := c.findOne(ctx, "local", "oplog.rs", bson.E{Key: "sort", Value: bson.M{"$natural": 1}}, bson.E{Key: "projection", Value: bson.M{"ts": 1}})
	return oplog.TimeOf(entry.Lookup("ts")), errcode.IgnoreUnsupported(err)
}
