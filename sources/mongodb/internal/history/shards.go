package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// Before MongoDB 8.0, mongos resumes from before a shard's removal without an error, and omits that shard's changes.
// This file detects the removal instead. A user with the role clusterMonitor can read the cluster's record of removals.
// Any other user can still list the shards' names, so for that user each checkpoint stores them.

// maxUnobserved is how long the shards may go unlisted. In a longer time a shard could have been added, filled, drained
// and removed, and two lists of names would not show it. They also miss one that is replaced under the same name.
const maxUnobserved = 15 * time.Minute

const (
	grantClusterMonitor = "Grant the MongoDB user the role clusterMonitor"
	shardListWarning    = "Before MongoDB 8.0, a user without the role clusterMonitor cannot see which shards were removed, " +
		"so the stream halts after any stop of more than 15 minutes. Grant the user that role."
	// v1Remedy says what continuing would cost, which is more than under the v2 reader.
	v1Remedy = "The v1 reader cannot start before a removal, so going on skips every shard's changes from the checkpoint " +
		"to the removal. Run `tidemark rebuild` to make up for them, or `tidemark checkpoint skip` to accept the loss. " +
		"Or set recovery.on_shard_removed to rebuild or continue"
)

// ignoresRemovals reports whether mongos would resume from before a shard's removal without an error.
func ignoresRemovals(s server.Info) bool { return s.Sharded && s.Version < 8 }

// IgnoresRemovals reports whether a new cursor would silently omit the changes of a shard that has been removed.
func (in Inspection) IgnoresRemovals() bool { return ignoresRemovals(in.Server) }

// ShardList is what a stream has seen of a cluster's shards.
type ShardList struct {
	// Names are those of the shards at the time Seen, sorted.
	Names []string        `json:"names"`
	Seen  checkpoint.Time `json:"seen"`
	// LastRemoval is the last time at which a shard was found missing. An earlier checkpoint may lack that shard's changes.
	LastRemoval checkpoint.Time `json:"shrank,omitempty"`
}

// followedBy returns the list to store once the shards have been listed again.
func (l ShardList) followedBy(now ShardList) ShardList {
	now.LastRemoval = l.LastRemoval
	if slices.ContainsFunc(l.Names, func(name string) bool { return !slices.Contains(now.Names, name) }) {
		now.LastRemoval = now.Seen
	}
	return now
}

func (l ShardList) outdatedAt(t checkpoint.Time) bool {
	return t.Wall().Sub(l.Seen.Wall()) > maxUnobserved
}

// needsShardList reports whether neither the server nor the cluster's records would tell the user of a removal.
func (c *Checker) needsShardList(ctx context.Context, s server.Info) (bool, error) {
	if !ignoresRemovals(s) {
		return false, nil
	}
	_, err := c.Client.TopologyChanges(ctx, s.Now)
	return errcode.Unsupported(err), errcode.IgnoreUnsupported(err)
}

func (c *Checker) listShards(ctx context.Context) (ShardList, error) {
	names, at, err := c.Client.ShardNames(ctx)
	if err == nil && len(names) == 0 {
		err = &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor,
			Err: errors.New("mongos does not name its shards to this user, so a shard's removal could lose changes unnoticed")}
	}
	return ShardList{Names: names, Seen: at}, err
}

// firstShardList returns the list to store with a new checkpoint, or nil if none is needed.
func (c *Checker) firstShardList(ctx context.Context, s server.Info, at checkpoint.Time) (*ShardList, error) {
	needed, err := c.needsShardList(ctx, s)
	if !needed {
		return nil, err
	}
	if at < s.Now {
		return nil, &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor + ", or start from now",
			Err: fmt.Errorf("before MongoDB 8.0, this user cannot see whether a shard was removed after %s, with changes that would be missing", oplog.FormatTime(at))}
	}
	first, err := c.listShards(ctx)
	return &first, err
}

// RefreshShards updates the list in an Inspection's notes, if they have one, while a cursor is open. The reader's notes
// point to the same list, so its next checkpoint stores the update.
func (c *Checker) RefreshShards(ctx context.Context, list *ShardList) error {
	if list == nil {
		return nil
	}
	now, err := c.listShards(ctx)
	if err != nil {
		return err
	}
	next := list.followedBy(now)
	if list.outdatedAt(now.Seen) {
		next.LastRemoval = now.Seen // the open cursor reads a shard that came and went meanwhile, but a new cursor would not
	}
	*list = next
	return nil
}

// checkShards does for an older mongos what a newer one does itself: it returns a fault unless every shard that may hold
// changes after the mark is still there. For a user who needs a shard list, it returns the list to store and a warning.
func (c *Checker) checkShards(ctx context.Context, s server.Info, mark checkpoint.Checkpoint, stored *ShardList) (*ShardList, string, error) {
	needed, err := c.needsShardList(ctx, s)
	if err != nil {
		return nil, "", err
	}
	if !needed {
		return nil, "", c.checkChangeLog(ctx, s, mark.Time)
	}
	now, err := c.listShards(ctx)
	if err != nil {
		return nil, shardListWarning, err
	}
	const choices = "run `tidemark rebuild` to make up for them, or `tidemark checkpoint skip` to accept the loss"
	last := cmp.Or(stored, &ShardList{Seen: mark.Time}) // the checkpoint may have been stored without a list
	next := last.followedBy(now)
	switch {
	case next.LastRemoval > mark.Through:
		return nil, shardListWarning, server.ShardRemoved(fmt.Errorf("the cluster had lost a shard by %s", oplog.FormatTime(next.LastRemoval)),
			"Changes that were not read from that shard were removed with it, so "+choices)
	case last.outdatedAt(now.Seen):
		return nil, shardListWarning, &recovery.Fault{Cause: recovery.ShardRemoved,
			Err: fmt.Errorf("a shard may have come and gone since %s, and before MongoDB 8.0 this user cannot see that", oplog.FormatTime(last.Seen)),
			Remedy: grantClusterMonitor + " and run again, which loses nothing if none was removed. " +
				"Otherwise such a shard's changes would be missing, so " + choices}
	}
	return &next, shardListWarning, nil
}

// checkChangeLog is checkShards for a user with the role clusterMonitor.
func (c *Checker) checkChangeLog(ctx context.Context, s server.Info, since checkpoint.Time) error {
	if !ignoresRemovals(s) {
		return nil
	}
	shard, err := c.Client.ShardRemovedSince(ctx, since)
	switch {
	case shard != "":
		return server.ShardRemoved(fmt.Errorf("the cluster's change log has the removal of %s", shard), v1Remedy)
	case errcode.Unsupported(err):
		return &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor,
			Err: errors.New("a shard was added or removed after the checkpoint, and the user may not read config.changelog to see which")}
	}
	return err
}

// shardsKeptSince reports whether every shard that the cluster had at t is known to be there still.
func (c *Checker) shardsKeptSince(ctx context.Context, stored *ShardList, t checkpoint.Time) (bool, error) {
	changes, err := c.Client.TopologyChanges(ctx, t)
	if !errcode.Unsupported(err) {
		return err == nil && len(changes) == 0, err
	}
	if stored == nil {
		return false, nil
	}
	now, err := c.listShards(ctx)
	return err == nil && !stored.outdatedAt(now.Seen) && stored.followedBy(now).LastRemoval < t, err
}

// ExplainLoss tells a removed shard from a wrapped oplog, for which the v1 reader has the same error code.
// The error's text decides only where the user may not read the cluster's records.
func ExplainLoss(ctx context.Context, client *server.Client, at checkpoint.Time, lost error) error {
	shard, err := client.ShardRemovedSince(ctx, at)
	if shard != "" || strings.Contains(lost.Error(), "removed shard") {
		return server.ShardRemoved(lost, v1Remedy)
	}
	return cmp.Or(errcode.IgnoreUnsupported(err), lost)
}
