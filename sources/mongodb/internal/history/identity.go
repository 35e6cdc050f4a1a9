// Package history checks that MongoDB is still the deployment that a checkpoint came from, and that it still has all
// the changes after it. It also makes the checkpoints at which a stream starts, or continues after a loss.
package history

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// Checker compares one stream's checkpoints with the deployment.
type Checker struct {
	Client  *server.Client
	Watched *watchlist.List
	// OnCollections is called with the watched collections that were listed to identify the source.
	OnCollections func(map[pipeline.Namespace]server.Collection)
	// HistoryMissing is true if the last inspection found history missing, so that finding it again halts the stream.
	HistoryMissing bool
}

// Inspection is the state of the deployment just before a cursor is opened.
type Inspection struct {
	Server server.Info
	// Identity equals the checkpoint's Source if the checkpoint came from this deployment. Otherwise the fields after
	// Notes are not set.
	Identity string
	Notes    Notes // to store with the next checkpoints
	V2       bool  // cursors use the v2 reader
	Warning  string
}

// Inspect returns a fault if the deployment has lost changes that the stream has read, or shards that it has not.
func (c *Checker) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (Inspection, error) {
	in, err := c.recognize(ctx, mark)
	if err != nil || in.Identity != mark.Source {
		return in, err
	}
	in.V2, err = c.Client.UsesV2(ctx, in.Server)
	if err == nil {
		in.Notes.Shards, in.Warning, err = c.checkShards(ctx, in.Server, mark, in.Notes.Shards)
	}
	return in, err
}

// identify returns the deployment as it is now, with a new identity and the evidence to store with it.
func (c *Checker) identify(ctx context.Context, knownUUIDs map[string]string) (in Inspection, err error) {
	in.Server, err = c.Client.Describe(ctx)
	if err != nil {
		return in, err
	}
	in.Notes.Cluster, err = c.Client.ClusterID(ctx, in.Server)
	if err != nil {
		return in, err
	}
	names, err := c.someWatched(ctx, knownUUIDs)
	if err != nil {
		return in, err
	}
	collections, _, err := c.Client.DescribeCollections(ctx, names)
	if err != nil {
		return in, err
	}
	c.OnCollections(collections)
	in.Notes.UUIDs = UUIDsOf(collections)
	in.Identity = in.Server.Name + " " + cmp.Or(in.Notes.Cluster, "as first seen at "+in.Server.Now.String())
	return in, nil
}

// someWatched returns the named collections, and a few of those that patterns select: the ones whose
// UUIDs are already known, or else the first that the database lists.
func (c *Checker) someWatched(ctx context.Context, knownUUIDs map[string]string) (names []pipeline.Namespace, err error) {
	var candidates []string
	if database := c.Watched.Scope.Database; len(c.Watched.Patterns) > 0 && len(knownUUIDs) == 0 && database != "" {
		candidates, err = c.Client.ListCollectionNames(ctx, database)
		for i, name := range candidates {
			candidates[i] = database + "." + name
		}
	}
	for _, name := range slices.AppendSeq(candidates, maps.Keys(knownUUIDs)) {
		if w := c.Watched.Find(watch.ParseNamespace(name)); w != nil && !w.Named && len(names) < maxUUIDs {
			names = append(names, w.Namespace)
		}
	}
	return append(names, c.Watched.Namespaces()...), errcode.IgnoreUnsupported(err)
}

// recognize is identify, but returns the mark's own Source as the identity if the mark came from this deployment.
// The cluster's id decides that. If the user cannot read the id, the collections' UUIDs or the last event do.
func (c *Checker) recognize(ctx context.Context, mark checkpoint.Checkpoint) (Inspection, error) {
	stored, err := decodeNotes(mark.Notes)
	if err != nil {
		return Inspection{}, err
	}
	in, err := c.identify(ctx, stored.UUIDs)
	if err != nil {
		return in, err
	}
	same := stored.Cluster == in.Notes.Cluster
	if stored.Cluster == "" || in.Notes.Cluster == "" {
		in.Notes.Cluster = cmp.Or(stored.Cluster, in.Notes.Cluster)
		same, err = c.hasCollections(ctx, in.Server, stored.UUIDs, mark.Time)
		if err == nil && !same && stored.LastEvent != (LastEvent{}) { // movePrimary can change UUIDs without an event
			same, err = c.hasEvent(ctx, in.Server, stored.LastEvent)
			err = errcode.IgnoreUnsupported(err, errcode.HistoryLost)
		}
	}
	if err != nil || !same {
		return in, err
	}
	in.Identity, in.Notes.IgnoreRemovedShardsUntil, in.Notes.Shards = mark.Source, stored.IgnoreRemovedShardsUntil, stored.Shards
	in.Notes.LastEvent, err = c.checkNotRestored(ctx, in.Server, mark, stored)
	return in, err
}

// hasCollections reports whether the collections with the stored UUIDs are, or were, on this deployment.
// It also reports true if there is no evidence either way.
func (c *Checker) hasCollections(ctx context.Context, s server.Info, uuids map[string]string, since checkpoint.Time) (bool, error) {
	var names []pipeline.Namespace
	for _, name := range slices.Sorted(maps.Keys(uuids)) {
		names = append(names, watch.ParseNamespace(name))
	}
	current, complete, err := c.Client.DescribeCollections(ctx, names)
	if err != nil || !complete || len(names) == 0 {
		return true, err
	}
	for ns, entry := range current {
		if uuids[ns.String()] == hex.EncodeToString(entry.Info.UUID.Data) {
			return true, nil
		}
	}
	// All have been dropped or replaced. If that happened on this deployment, the event is still ahead of the stream.
	_, found, err := c.Client.FirstEvent(ctx, s, server.Probe{
		Scope: watch.Scope(names[0]), Operations: []string{"drop", "rename", "invalidate", "reshardCollection"}, From: since, Until: s.Now,
	})
	// If the oplog is too short to tell, opening the stream halts it for lost history, which an operator can skip.
	return found || errcode.Of(err) == errcode.HistoryLost, errcode.IgnoreUnsupported(err, errcode.HistoryLost)
}

func (c *Checker) hasEvent(ctx context.Context, s server.Info, e LastEvent) (bool, error) {
	at, found, err := c.Client.FirstEvent(ctx, s, server.Probe{Scope: watch.Scope(watch.ParseNamespace(e.Namespace)), From: e.Time, Until: e.Time})
	return found && at == e.Time, err
}

// checkNotRestored returns an error if the source lacks changes that the stream has read. It returns the last event
// if that is still worth storing.
func (c *Checker) checkNotRestored(ctx context.Context, s server.Info, mark checkpoint.Checkpoint, stored Notes) (LastEvent, error) {
	last, again := stored.LastEvent, c.HistoryMissing
	c.HistoryMissing = false
	if mark.Time > s.Now+1 {
		return last, c.reportMissing(ctx, fmt.Errorf("the checkpoint (%s) is later than the source's newest change (%s)", mark.Time, s.Now), again)
	}
	if last == (LastEvent{}) {
		return last, nil
	}
	found, err := c.hasEvent(ctx, s, last)
	switch {
	case errcode.Of(err) == errcode.HistoryLost: // the event has aged out of the oplog
		return LastEvent{}, nil
	case err != nil || found:
		return last, errcode.IgnoreUnsupported(err)
	}
	if ignoresRemovals(s) {
		kept, err := c.shardsKeptSince(ctx, stored.Shards, last.Time)
		if !kept { // the event may have been on a shard that was removed
			return LastEvent{}, err
		}
	}
	return last, c.reportMissing(ctx, fmt.Errorf("the source lacks a change to %s at %s that was read from it", last.Namespace, last.Time), again)
}

// reportMissing halts the stream the second time in a row that history is found missing. The first inspection may have
// reached a primary that has been replaced and does not know it, or a new one that does not show all commits yet.
// A linearizable read rules out both, so the first time it makes one and asks for another inspection.
func (c *Checker) reportMissing(ctx context.Context, evidence error, again bool) error {
	if again {
		return &recovery.Fault{Cause: recovery.SourceChanged, Err: fmt.Errorf("%w, so it is another cluster or was restored from a backup", evidence)}
	}
	// The collection need not exist.
	ns := pipeline.Namespace{Database: cmp.Or(c.Watched.Scope.Database, "tidemark"), Collection: cmp.Or(c.Watched.Scope.Collection, "tidemark")}
	if len(c.Watched.Named) > 0 {
		ns = c.Watched.Named[0].Namespace
	}
	_, err := server.Run[bson.Raw](ctx, c.Client, ns.Database, bson.D{
		{Key: "find", Value: ns.Collection}, {Key: "filter", Value: bson.M{"_id": bson.MinKey{}}},
		{Key: "readConcern", Value: bson.M{"level": "linearizable"}},
	})
	c.HistoryMissing = errcode.IgnoreUnsupported(err) == nil
	if c.HistoryMissing {
		err = pipeline.ErrReopen
	}
	return fmt.Errorf("%w: %w", evidence, err)
}

const (
	notesFormat = 1
	maxUUIDs    = 4 // one match is proof, and every commit stores them
)

// Notes is the stored form of a checkpoint's Notes. A resume token does not name its cluster, and a server silently
// accepts a time from another one. So each checkpoint carries the evidence by which its source is recognized.
type Notes struct {
	Format int `json:"format"`
	// Cluster is the id of the replica set or the sharded cluster, if the user could ever read it.
	Cluster string `json:"cluster,omitempty"`
	// Shards is stored only where nothing else would show a shard's removal.
	Shards *ShardList `json:"shards,omitempty"`
	// UUIDs holds those of a few watched collections, by namespace.
	UUIDs map[string]string `json:"uuids,omitempty"`
	// LastEvent is the last change that was read. A source that was restored from a backup keeps its
	// ids, but lacks this change. The JSON names in this package are those that released versions have stored.
	LastEvent LastEvent `json:"witness,omitzero"`
	// IgnoreRemovedShardsUntil is the time up to which the loss of removed shards' events has been accepted.
	IgnoreRemovedShardsUntil checkpoint.Time `json:"lenient_until,omitempty"`
	// Owners says which of the documents that share an _id the sink has.
	Owners dockey.Owners `json:"owners,omitempty"`
}

// LastEvent identifies a change well enough to look for it in the oplog.
type LastEvent struct {
	Namespace string          `json:"namespace"`
	Time      checkpoint.Time `json:"time"`
}

// Encode returns the notes as they are stored.
func (n Notes) Encode() json.RawMessage {
	n.Format = notesFormat
	data, _ := json.Marshal(n) // none of its types can fail
	return data
}

func decodeNotes(data json.RawMessage) (n Notes, err error) {
	if err := json.Unmarshal(data, &n); err != nil || n.Format != notesFormat {
		return Notes{}, recovery.Classify(fmt.Errorf("%w: the checkpoint is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return n, nil
}

// OwnersAt returns the owners in a checkpoint's notes. It never returns nil.
func OwnersAt(c checkpoint.Checkpoint) dockey.Owners {
	if stored, _ := decodeNotes(c.Notes); stored.Owners != nil { // Inspect rejects notes that cannot be read
		return stored.Owners
	}
	return dockey.Owners{}
}

// Origin returns the cluster and the database that a checkpoint was read from, as far as its notes show them.
func Origin(c checkpoint.Checkpoint) (cluster, database string) {
	stored, _ := decodeNotes(c.Notes) // Inspect rejects notes that cannot be read
	read := stored.LastEvent.Namespace
	if names := slices.Sorted(maps.Keys(stored.UUIDs)); len(names) > 0 {
		read = names[0]
	}
	return stored.Cluster, watch.ParseNamespace(read).Database
}

// UUIDsOf returns the UUIDs of the first few collections, for Notes.UUIDs.
func UUIDsOf(collections map[pipeline.Namespace]server.Collection) map[string]string {
	uuids := map[string]string{}
	byName := func(a, b pipeline.Namespace) int { return cmp.Compare(a.String(), b.String()) }
	for _, ns := range slices.SortedFunc(maps.Keys(collections), byName) {
		if uuid := collections[ns].Info.UUID.Data; len(uuid) > 0 && len(uuids) < maxUUIDs {
			uuids[ns.String()] = hex.EncodeToString(uuid)
		}
	}
	return uuids
}
