package mongodb

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// identify returns a name for the source as it is now, and the evidence to store with it.
func (f *feed) identify(ctx context.Context, s server, known map[string]string) (string, notes, error) {
	id, err := f.clusterID(ctx, s)
	if err != nil {
		return "", notes{}, err
	}
	names, err := f.someWatched(ctx, known)
	if err != nil {
		return "", notes{}, err
	}
	collections, _, err := f.listCollections(ctx, names)
	if err == nil {
		f.warnOfImages(collections)
	}
	n := notes{Cluster: id, UUIDs: uuidsOf(collections)}
	if id == "" {
		return fmt.Sprintf("%s as first seen at %s", s.name, s.now), n, err
	}
	return s.name + " " + id, n, err
}

// recognise returns the mark's own Source if it came from this deployment, and another name if not.
func (f *feed) recognise(ctx context.Context, mark checkpoint.Checkpoint) (string, notes, error) {
	stored, err := decodeNotes(mark.Notes)
	if err != nil {
		return "", notes{}, err
	}
	name, current, err := f.identify(ctx, f.server, stored.UUIDs)
	if err != nil {
		return "", notes{}, err
	}
	same := stored.Cluster == current.Cluster
	if stored.Cluster == "" || current.Cluster == "" {
		current.Cluster = max(stored.Cluster, current.Cluster)
		same, err = f.hasCollections(ctx, stored.UUIDs, mark.Time)
		if err == nil && !same && stored.Witness != (witness{}) { // movePrimary can change UUIDs without an event
			same, err = f.hasWitness(ctx, stored.Witness)
			err = optional(err, codeHistoryLost)
		}
	}
	if err != nil || !same {
		return name, current, err
	}
	current.LenientUntil, current.Shards = stored.LenientUntil, stored.Shards
	current.Witness, err = f.checkHistory(ctx, mark, stored)
	return mark.Source, current, err
}

// clusterID returns "" if the user may not read it.
func (f *feed) clusterID(ctx context.Context, s server) (string, error) {
	database, command, path := "admin", field("replSetGetConfig", 1), []string{"config", "settings", "replicaSetId"}
	if s.sharded {
		database, command, path = "config", field("find", "version"), []string{"cursor", "firstBatch", "0", "clusterId"}
	}
	reply, err := run[bson.Raw](ctx, f, database, command)
	if id, ok := reply.Lookup(path...).ObjectIDOK(); ok {
		return id.Hex(), nil
	}
	return "", optional(err)
}

// hasCollections reports whether the collections with the stored UUIDs are, or were, on this source.
// It also does where there is no evidence either way.
func (f *feed) hasCollections(ctx context.Context, uuids map[string]string, since checkpoint.Time) (bool, error) {
	var names []pipeline.Namespace
	for _, name := range slices.Sorted(maps.Keys(uuids)) {
		names = append(names, parseNamespace(name))
	}
	current, complete, err := f.listCollections(ctx, names)
	if err != nil || !complete || len(names) == 0 {
		return true, err
	}
	for ns, c := range current {
		if uuids[ns.String()] == hex.EncodeToString(c.Info.UUID.Data) {
			return true, nil
		}
	}
	// All are gone or replaced. If that happened here, the stream has yet to come to it.
	ends := field("operationType", field("$in", []string{"drop", "rename", "invalidate", "reshardCollection"}))
	_, found, err := f.firstEvent(ctx, scope{names[0].Database, names[0].Collection}, ends, since, f.server.now)
	// If the oplog cannot say, opening the stream halts it for lost history, which an operator can pass.
	return found || code(err) == codeHistoryLost, optional(err, codeHistoryLost)
}

// checkHistory halts if the source lacks changes that the stream has read. It returns the witness
// that is still worth keeping.
func (f *feed) checkHistory(ctx context.Context, mark checkpoint.Checkpoint, stored notes) (witness, error) {
	last, suspect := stored.Witness, f.suspect
	f.suspect = false
	if mark.Time > f.server.now+1 {
		return last, f.restored(ctx, fmt.Errorf("the checkpoint (%s) is later than the source's newest change (%s)", mark.Time, f.server.now), suspect)
	}
	if last == (witness{}) {
		return last, nil
	}
	found, err := f.hasWitness(ctx, last)
	switch {
	case code(err) == codeHistoryLost: // it has left the oplog
		return witness{}, nil
	case err != nil || found:
		return last, optional(err)
	}
	if f.server.overlooksRemovals() {
		kept, err := f.shardsKeptSince(ctx, stored.Shards, last.Time)
		if !kept { // it may have left with its shard
			return witness{}, err
		}
	}
	return last, f.restored(ctx, fmt.Errorf("the source lacks a change to %s at %s that was read from it", last.Namespace, last.Time), suspect)
}

func (f *feed) hasWitness(ctx context.Context, w witness) (bool, error) {
	ns := parseNamespace(w.Namespace)
	at, found, err := f.firstEvent(ctx, scope{ns.Database, ns.Collection}, bson.D{}, w.Time, w.Time)
	return found && at == w.Time, err
}

// restored halts on the second look that finds history missing. The first may have met a primary that
// has been replaced and does not know it, or a new one that does not show all commits yet. Neither
// outlasts a linearizable read.
func (f *feed) restored(ctx context.Context, evidence error, suspect bool) error {
	if suspect {
		return &recovery.Fault{Cause: recovery.SourceChanged, Err: fmt.Errorf("%w, so it is another cluster or was restored from a backup", evidence)}
	}
	// The collection need not exist.
	ns := append(f.watched.namespaces(), pipeline.Namespace{Database: cmp.Or(f.scope.database, "tidemark"), Collection: cmp.Or(f.scope.collection, "tidemark")})[0]
	_, err := run[bson.Raw](ctx, f, ns.Database, bson.D{
		{Key: "find", Value: ns.Collection}, {Key: "filter", Value: field("_id", bson.MinKey{})},
		{Key: "readConcern", Value: field("level", "linearizable")},
	})
	f.suspect = optional(err) == nil
	if f.suspect {
		err = pipeline.ErrReopen
	}
	return fmt.Errorf("%w: %w", evidence, err)
}
