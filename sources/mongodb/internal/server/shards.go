package server

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// NudgeTimeout bounds an attempt to advance idle shards.
const NudgeTimeout = 2 * time.Second

// explain asks mongos how it would run a change stream of the source's scope. That needs no privilege beyond the stream's own.
func (c *Client) explain(ctx context.Context, options bson.D) (bson.Raw, error) {
	return Run[bson.Raw](ctx, c, commandDatabase(c.Scope), bson.D{
		{Key: "explain", Value: Aggregate(c.Scope, options, nil, probeComment)}, {Key: "verbosity", Value: "queryPlanner"},
	})
}

// UsesV2 reports whether the stream's cursors use the v2 reader. Servers accept the option and then
// ignore it, for some scopes or for all, so only the output of explain can tell.
func (c *Client) UsesV2(ctx context.Context, s Info) (inEffect bool, err error) {
	if c.Reader != "v1" && s.Sharded {
		reply, err := c.explain(ctx, bson.D{{Key: "version", Value: "v2"}})
		if err != nil && (errcode.Retryable(err) || errcode.Of(err) == errcode.Unauthorized) {
			return false, err
		}
		inEffect = bytes.Contains(reply, []byte("internalHandleTopologyChangeV2"))
	}
	if c.Reader == "v2" && !inEffect {
		return false, &recovery.Fault{Cause: recovery.Misconfigured,
			Err: fmt.Errorf("reader v2 was asked for, but this %s would not use it for this stream", s.Name),
			Remedy: "Use reader auto. The v2 reader needs a sharded cluster with featureFlagChangeStreamPreciseShardTargeting " +
				"(MongoDB 8.3), and there serves only streams of one database or collection"}
	}
	return inEffect, nil
}

// ShardNames returns the sorted names of the shards that a change stream would read, and the cluster's time.
func (c *Client) ShardNames(ctx context.Context) (names []string, at checkpoint.Time, err error) {
	reply, err := c.explain(ctx, bson.D{})
	for shards := bsonjson.Open(rawbson.Document(reply.Lookup("shards"))); shards.Next(); {
		names = append(names, string(shards.Name))
	}
	slices.Sort(names)
	return names, clusterTimeOf(reply), err
}

// TopologyChanges returns, in order, the times from t on at which shards were added or removed. A later change
// can hide an earlier one. It needs the role clusterMonitor.
func (c *Client) TopologyChanges(ctx context.Context, t checkpoint.Time) (times []checkpoint.Time, err error) {
	reply, err := Run[struct {
		Shards []struct {
			Time bson.Timestamp `bson:"topologyTime"`
		} `bson:"shards"`
	}](ctx, c, "admin", bson.D{{Key: "listShards", Value: 1}})
	for _, shard := range reply.Shards {
		if at := oplog.Time(shard.Time); at >= t {
			times = append(times, at)
		}
	}
	slices.Sort(times)
	return times, err
}

// ShardRemovedSince names a shard that was removed at or after t, if there is one. The change log has only wall-clock
// times, so an entry counts only if the topology's own time has moved since t as well.
func (c *Client) ShardRemovedSince(ctx context.Context, t checkpoint.Time) (string, error) {
	changes, err := c.TopologyChanges(ctx, t)
	if err != nil || len(changes) == 0 {
		return "", err
	}
	const skew = time.Second
	filter := bson.M{"what": "removeShard", "time": bson.M{"$gte": t.Wall().Add(-skew)}}
	entry, err := c.findOne(ctx, "config", "changelog", bson.E{Key: "filter", Value: filter})
	shard, _ := entry.Lookup("details", "shard").StringValueOK()
	return shard, err
}

// Nudge makes every shard and the config server write a no-op, if the user may run appendOplogNote. mongos delivers
// a change only once all of them have passed its time.
func (c *Client) Nudge(ctx context.Context) {
	if c.nudgeDenied {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, NudgeTimeout)
	defer cancel()
	reply, err := Run[bson.Raw](ctx, c, "admin", bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"tidemark": c.Stream}}})
	switch code := errcode.Of(err); {
	case code == errcode.Unauthorized || code == errcode.Atlas:
		c.nudgeDenied = true
		c.Log.Warn("the user may not run appendOplogNote, so an idle shard can delay changes by ten seconds or more")
	case err == nil:
		// The note does not reach the config server, which writes one of its own to answer this read.
		// Without that, the stream waits up to a second longer.
		_, _ = c.findOne(ctx, "config", "shards", LatestAfter(clusterTimeOf(reply)))
	}
}

// AdvanceShards brings idle shards up to the cluster's time, so that mongos delivers what it holds back. Unlike Nudge, it
// needs no privilege beyond the stream's own: it opens a change stream on every shard, with the read concern LatestAfter.
// If it fails, the shards' periodic no-ops do the same within seconds.
func (c *Client) AdvanceShards(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, NudgeTimeout)
	defer cancel()
	now, err := c.ClusterNow(ctx)
	if err != nil {
		return
	}
	if cursor, err := OpenCursor(ctx, c, c.Scope, append(Aggregate(c.Scope, StartAt(now), nil, probeComment), LatestAfter(now))); err == nil {
		cursor.Close(ctx)
	}
}

// ShardKeys caches the fields of each collection's document keys on a sharded cluster. A cache belongs to one cursor,
// whose reader deletes an entry when it sees an event on the collection itself.
type ShardKeys map[pipeline.Namespace]dockey.Fields

// KeyFields returns the fields of a collection's document keys, as the sharded cluster has them now. If the server will
// not say, the result is a fault if the fields are required, and otherwise nil.
func (c *Client) KeyFields(ctx context.Context, cache ShardKeys, ns pipeline.Namespace, required bool) (fields dockey.Fields, err error) {
	fields, known := cache[ns]
	if !known {
		// The catalog needs more than the role read on the watched database.
		entry, err := c.findOne(ctx, "config", "collections", bson.E{Key: "filter", Value: bson.M{"_id": ns.String()}})
		fields = dockey.FieldsOf(rawbson.Document(entry.Lookup("key")))
		if errcode.Unsupported(err) {
			fields, err = c.probeShardKey(ctx, ns)
		}
		if errcode.IgnoreUnsupported(err) != nil {
			return nil, fmt.Errorf("read the shard key of %s: %w", ns, err)
		}
		if len(cache) >= watchlist.MaxCached {
			clear(cache)
		}
		cache[ns] = fields
	}
	if fields == nil && required {
		delete(cache, ns)
		err = &recovery.Fault{Cause: recovery.SourceRefused, Remedy: "Grant the user the role read on the database config",
			Err: fmt.Errorf("the shard key of %s is needed to tell its documents apart, and the user may not read it", ns)}
	}
	return fields, err
}

// probeShardKey finds a shard key with only the role read. A shard key is a prefix of an index, and mongos rejects a
// dataSize command with any other key pattern than the shard key. The range is empty, so no document is read. On an
// unsharded collection every index is accepted, which is why _id is tried first.
func (c *Client) probeShardKey(ctx context.Context, ns pipeline.Namespace) (dockey.Fields, error) {
	// A shard answers with these codes if it has no index for the range, as under a collation. mongos has accepted the
	// key pattern by then.
	noIndexCodes := []int32{8, 96}

	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	indexes, err := RunAll[struct {
		Key bson.D `bson:"key"`
	}](ctx, c, ns.Database, bson.D{{Key: "listIndexes", Value: ns.Collection}})
	if errcode.Of(err) == errcode.NamespaceNotFound {
		return dockey.OnlyID, nil
	}
	if err != nil {
		return nil, err
	}
	candidates := []bson.D{{{Key: "_id", Value: 1}}}
	for _, index := range indexes {
		for n := range index.Key {
			candidates = append(candidates, index.Key[:n+1])
		}
	}
	for _, pattern := range candidates {
		bound := slices.Clone(pattern)
		for i := range bound {
			bound[i].Value = bson.MinKey{}
		}
		_, err := Run[bson.Raw](ctx, c, ns.Database, bson.D{
			{Key: "dataSize", Value: ns.String()}, {Key: "keyPattern", Value: pattern},
			{Key: "min", Value: bound}, {Key: "max", Value: bound}, {Key: "estimate", Value: true},
		})
		if err == nil || slices.Contains(noIndexCodes, errcode.Of(err)) {
			raw, err := bson.Marshal(pattern)
			return dockey.FieldsOf(raw), err
		}
		if errcode.Retryable(err) || errcode.Unsupported(err) {
			return nil, err
		}
	}
	return nil, nil
}
