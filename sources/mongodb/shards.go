package mongodb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// strictShardsVersion is the first that we know to refuse a cursor from before a shard's removal.
	strictShardsVersion = 8

	nudgeTimeout = 2 * time.Second
)

// usesV2 reports whether the stream's cursors use the v2 reader. Servers accept the option and then
// ignore it, for some scopes or for all, so only the plan that they explain can tell.
func (f *feed) usesV2(ctx context.Context, s server) (bool, error) {
	inEffect := false
	if f.reader != ReaderV1 && s.sharded {
		reply, err := run[bson.Raw](ctx, f, f.scope.commandDatabase(), bson.D{
			{Key: "explain", Value: f.scope.aggregate(field("version", "v2"), nil, "tidemark probe")},
			{Key: "verbosity", Value: "queryPlanner"},
		})
		if err != nil && (resumable(err) || code(err) == codeUnauthorized) {
			return false, err
		}
		inEffect = bytes.Contains(reply, []byte("internalHandleTopologyChangeV2"))
	}
	if f.reader == ReaderV2 && !inEffect {
		return false, &recovery.Fault{Cause: recovery.Misconfigured,
			Err: fmt.Errorf("reader v2 was asked for, but this %s would not use it for this stream", s.name),
			Remedy: "Use reader auto. The v2 reader needs a sharded cluster with featureFlagChangeStreamPreciseShardTargeting " +
				"(MongoDB 8.3), and there serves only streams of one database or collection"}
	}
	return inEffect, nil
}

func shardRemoved(evidence error) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.ShardRemoved, Err: fmt.Errorf("a shard was removed after the checkpoint: %w", evidence)}
}

// shardRemovedV1 says what going on would cost, which is more than under the v2 reader.
func shardRemovedV1(evidence error) *recovery.Fault {
	fault := shardRemoved(evidence)
	fault.Remedy = "The v1 reader cannot start before a removal, so going on skips every shard's changes from the checkpoint " +
		"to the removal. Run `tidemark rebuild` to make up for them, or `tidemark checkpoint skip` to accept the loss. " +
		"Or set recovery.on_shard_removed to rebuild or continue"
	return fault
}

// checkShards does for an older mongos what a newer one does itself: it refuses to start before a
// shard's removal. It returns a warning if the user may not read the cluster's record of removals.
func (f *feed) checkShards(ctx context.Context, mark checkpoint.Checkpoint) (warning string, err error) {
	f.notes.Shards = nil
	needed, err := f.needsRoster(ctx, f.server)
	switch {
	case err != nil:
		return "", err
	case needed:
		f.notes.Shards, err = f.checkRoster(ctx, mark)
		return rosterWarning, err
	}
	return "", f.checkChangeLog(ctx, mark.Time)
}

// checkChangeLog is checkShards for a user who may list the shards.
func (f *feed) checkChangeLog(ctx context.Context, since checkpoint.Time) error {
	if !f.server.overlooksRemovals() {
		return nil
	}
	shard, err := f.removedSince(ctx, since)
	switch {
	case shard != "":
		return shardRemovedV1(fmt.Errorf("the cluster's change log has the removal of %s", shard))
	case unsupported(err):
		return &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor,
			Err: errors.New("a shard came or went after the checkpoint, and the user may not read config.changelog to see which")}
	}
	return err
}

// shardsKeptSince reports whether every shard that the cluster had at t is known to be there still.
func (f *feed) shardsKeptSince(ctx context.Context, stored *roster, t checkpoint.Time) (bool, error) {
	changes, err := f.topologyChanges(ctx, t)
	if unsupported(err) {
		return f.rosterKeptSince(ctx, stored, t)
	}
	return err == nil && len(changes) == 0, err
}

// explainLoss tells a removed shard from a wrapped oplog, for which the v1 reader has the same code.
// The message decides only where the user may not read the cluster's records.
func (f *feed) explainLoss(ctx context.Context, at checkpoint.Time, refusal error) error {
	shard, err := f.removedSince(ctx, at)
	switch {
	case shard != "", strings.Contains(refusal.Error(), "removed shard"):
		return shardRemovedV1(refusal)
	case optional(err) != nil:
		return err
	}
	return refusal
}

// removedSince names a shard that was removed at or after t. The change log has only wall-clock
// times, so an entry counts only if the topology's own time has moved since t as well.
func (f *feed) removedSince(ctx context.Context, t checkpoint.Time) (string, error) {
	changes, err := f.topologyChanges(ctx, t)
	if err != nil || len(changes) == 0 {
		return "", err
	}
	const skew = time.Second
	reply, err := run[bson.Raw](ctx, f, "config", bson.D{
		{Key: "find", Value: "changelog"}, {Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
		{Key: "filter", Value: bson.D{{Key: "what", Value: "removeShard"}, {Key: "time", Value: field("$gte", t.Wall().Add(-skew))}}},
	})
	shard, _ := reply.Lookup("cursor", "firstBatch", "0", "details", "shard").StringValueOK()
	return shard, err
}

// topologyChanges returns, in order, the times from t on at which shards came or went. A later change
// can hide an earlier one.
func (f *feed) topologyChanges(ctx context.Context, t checkpoint.Time) ([]checkpoint.Time, error) {
	reply, err := run[struct {
		Shards []struct {
			Time bson.Timestamp `bson:"topologyTime"`
		} `bson:"shards"`
	}](ctx, f, "admin", field("listShards", 1))
	var times []checkpoint.Time
	for _, shard := range reply.Shards {
		if at := clusterTime(shard.Time); at >= t {
			times = append(times, at)
		}
	}
	slices.Sort(times)
	return times, err
}

// afterRemoval returns the earliest time after t at which the v1 reader can start.
func (f *feed) afterRemoval(ctx context.Context, t checkpoint.Time) (checkpoint.Time, error) {
	changes, err := f.topologyChanges(ctx, t)
	if optional(err) != nil {
		return 0, err
	}
	for i, change := range changes {
		if i == len(changes)-1 {
			return change + 1, nil // if that is refused too, history is lost, which is another decision
		}
		err := f.checkChangeLog(ctx, change+1)
		if err == nil {
			err = f.reaches(ctx, change+1, false)
		}
		fault, isFault := errors.AsType[*recovery.Fault](err)
		if removed := isFault && fault.Cause == recovery.ShardRemoved; !removed && code(err) != codeHistoryLost {
			return change + 1, err
		}
	}
	return f.server.now, nil
}

// nudgeShards makes every shard and the config server write a no-op. mongos delivers a change only
// once all of them have passed its time.
func (f *feed) nudgeShards(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, nudgeTimeout)
	defer cancel()
	reply, err := run[gossip](ctx, f, "admin", bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: field("tidemark", f.request.Stream)}})
	if code(err) == codeUnauthorized || code(err) == codeAtlasRefusal {
		f.noNudge = true
		f.log.Warn("the user may not run appendOplogNote, so an idle shard can delay changes by ten seconds or more")
	}
	if err == nil {
		// The note does not reach the config server, which writes one of its own to answer this.
		// Without it the stream waits up to a second longer.
		_, _ = run[bson.Raw](ctx, f, "config", bson.D{
			{Key: "find", Value: "shards"}, {Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
			{Key: "readConcern", Value: bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: reply.Cluster.Time}}},
		})
	}
}
