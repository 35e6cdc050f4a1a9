package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Before MongoDB 8.0, mongos resumes from before a shard's removal without an error, and leaves that shard's changes
// out. A user without clusterMonitor cannot read the cluster's record of removals. But anyone who may open a change
// stream may have it explained, which names the shards. So for such a user each checkpoint carries their names.

// maxUnobserved is how long the shards may go unlisted. In a longer time one could have been added, filled,
// drained and removed, and two lists of names would not show it.
const maxUnobserved = 15 * time.Minute

const grantClusterMonitor = "Grant the MongoDB user the role clusterMonitor"

const rosterWarning = "Before MongoDB 8.0, a user without the role clusterMonitor cannot see which shards were removed, " +
	"so the stream halts after any stop of more than 15 minutes. Grant the user that role."

// roster is what a stream has seen of a cluster's shards.
type roster struct {
	// Names are those of the shards at the time Seen, in order.
	Names []string        `json:"names"`
	Seen  checkpoint.Time `json:"seen"`
	// Shrank is the last time at which a shard was found to be gone. A checkpoint before it may lack that shard's changes.
	Shrank checkpoint.Time `json:"shrank,omitempty"`
}

// then returns the roster that follows r once the shards have been listed again.
func (r roster) then(now roster) roster {
	now.Shrank = r.Shrank
	if slices.ContainsFunc(r.Names, func(name string) bool { return !slices.Contains(now.Names, name) }) {
		now.Shrank = now.Seen
	}
	return now
}

func (r roster) outdatedAt(t checkpoint.Time) bool {
	return t.Wall().Sub(r.Seen.Wall()) > maxUnobserved
}

// rosterKeptSince reports whether the roster shows that every shard that the cluster had at t is still there.
func (f *feed) rosterKeptSince(ctx context.Context, stored *roster, t checkpoint.Time) (bool, error) {
	if stored == nil {
		return false, nil
	}
	now, err := f.readRoster(ctx)
	return err == nil && !stored.outdatedAt(now.Seen) && stored.then(now).Shrank < t, err
}

// needsRoster reports whether neither the server nor the cluster's records would tell the user of a removal.
func (f *feed) needsRoster(ctx context.Context, s server) (bool, error) {
	if !s.overlooksRemovals() {
		return false, nil
	}
	_, err := f.topologyChanges(ctx, s.now)
	return unsupported(err), optional(err)
}

func (f *feed) readRoster(ctx context.Context) (roster, error) {
	reply, err := run[struct {
		Shards map[string]bson.Raw `bson:"shards"`
		Gossip gossip              `bson:",inline"`
	}](ctx, f, f.scope.commandDatabase(), bson.D{
		{Key: "explain", Value: f.scope.aggregate(bson.D{}, nil, "tidemark probe")}, {Key: "verbosity", Value: "queryPlanner"},
	})
	if err == nil && len(reply.Shards) == 0 {
		err = &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor,
			Err: errors.New("mongos does not name its shards to this user, so a shard's removal could lose changes unnoticed")}
	}
	return roster{Names: slices.Sorted(maps.Keys(reply.Shards)), Seen: clusterTime(reply.Gossip.Cluster.Time)}, err
}

// firstRoster returns the roster to store with a new checkpoint, or nil if none is needed.
func (f *feed) firstRoster(ctx context.Context, s server, at checkpoint.Checkpoint) (*roster, error) {
	needed, err := f.needsRoster(ctx, s)
	if !needed {
		return nil, err
	}
	if at.Time < s.now {
		return nil, &recovery.Fault{Cause: recovery.SourceRefused, Remedy: grantClusterMonitor + ", or start from now",
			Err: fmt.Errorf("before MongoDB 8.0, this user cannot see whether a shard was removed after %s, with changes that would be missing", clock(at.Time))}
	}
	first, err := f.readRoster(ctx)
	return &first, err
}

// checkRoster halts unless every shard that may hold changes after the mark is still there. It returns the roster
// to store from now on.
func (f *feed) checkRoster(ctx context.Context, mark checkpoint.Checkpoint) (*roster, error) {
	stored, err := decodeNotes(mark.Notes)
	if err != nil {
		return nil, err
	}
	last := roster{Seen: mark.Time} // for a checkpoint that was stored without one
	if stored.Shards != nil {
		last = *stored.Shards
	}
	now, err := f.readRoster(ctx)
	if err != nil {
		return nil, err
	}
	const goOn = "run `tidemark rebuild` to make up for them, or `tidemark checkpoint skip` to accept the loss"
	next := last.then(now)
	switch {
	case next.Shrank > mark.Through:
		fault := shardRemoved(fmt.Errorf("the cluster had lost a shard by %s", clock(next.Shrank)))
		fault.Remedy = "Changes that were not read from that shard left with it, so " + goOn
		return nil, fault
	case last.outdatedAt(now.Seen):
		return nil, &recovery.Fault{Cause: recovery.ShardRemoved,
			Err: fmt.Errorf("a shard may have come and gone since %s, and before MongoDB 8.0 this user cannot see that", clock(last.Seen)),
			Remedy: grantClusterMonitor + " and run again, which loses nothing if none was removed. " +
				"Otherwise such a shard's changes would be missing, so " + goOn}
	}
	return &next, nil
}

// noteShards keeps the roster up to date while a cursor is open. The reader's notes point to the same roster, so
// its next checkpoint stores it.
func (f *feed) noteShards(ctx context.Context) error {
	if f.notes.Shards == nil {
		return nil
	}
	now, err := f.readRoster(ctx)
	if err != nil {
		return err
	}
	next := f.notes.Shards.then(now)
	if f.notes.Shards.outdatedAt(now.Seen) {
		next.Shrank = now.Seen // the open cursor reads a shard that came and went meanwhile, but another would not
	}
	*f.notes.Shards = next
	return nil
}

// pastRoster returns the mark again, with a roster that accepts the loss of the shards that are gone. It reports
// false if the user needs no roster, or if the server does not resume from the mark.
func (f *feed) pastRoster(ctx context.Context, mark checkpoint.Checkpoint, evidence notes) (checkpoint.Checkpoint, bool, error) {
	needed, err := f.needsRoster(ctx, f.server)
	if !needed {
		return mark, false, err
	}
	if err := f.reaches(ctx, mark.Time, false); err != nil {
		return mark, false, optional(err, codeHistoryLost)
	}
	now, err := f.readRoster(ctx)
	// The token and the witness may be of an event that left with its shard.
	evidence.Shards, evidence.Witness = &now, witness{}
	mark.Token, mark.Invalidated, mark.Notes = "", false, evidence.encode()
	return mark, err == nil, err
}
