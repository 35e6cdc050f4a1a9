package changestream

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// parallelQueries is how many collections are asked at once for documents of any size. Each query can hold a reply of
// 16 MB beyond the budget.
const parallelQueries = 4

const lookupComment = "tidemark lookup"

// runQueries fills in the documents of each result.
func (r *Reader) runQueries(ctx context.Context, l *lookups, budget int) error {
	for _, res := range l.results {
		res.listIDs(r.buffer.events)
	}
	if err := r.askAllCollections(ctx, l, budget); err != nil {
		return err
	}
	return inParallel(ctx, parallelQueries, slices.Collect(maps.Keys(l.results)), func(q query) error {
		return r.runQuery(ctx, l, q, l.results[q], budget)
	})
}

// inParallel calls do for each job. After an error it starts no more, but does not cancel the others, since that would
// close their connections.
func inParallel[Job any](ctx context.Context, limit int, jobs []Job, do func(Job) error) error {
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	group.SetLimit(limit)
	for _, job := range jobs {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil //nolint:nilerr // Wait returns the first error
			}
			return do(job)
		})
	}
	return group.Wait()
}

// listIDs prepares a result for its queries.
func (res *result) listIDs(events []pipeline.Event) {
	res.documents, res.more = make(map[string]*bson.Raw, len(res.indexes)), map[string][]bson.Raw{}
	res.ids, res.found = make([]bson.RawValue, 0, len(res.indexes)), make([]bson.Raw, len(res.indexes))
	for _, at := range res.indexes {
		if event := &events[at]; res.documents[event.Key] == nil {
			res.documents[event.Key], res.ids = &res.found[len(res.ids)], append(res.ids, event.ID)
		}
	}
}

// keep adds a document to a result if the result has its _id. Under a collation, $in can also return other _ids.
func (r *Reader) keep(l *lookups, res *result, doc bson.Raw, budget int) (err error) {
	res.key, err = bsonjson.AppendKey(res.key[:0], doc.Lookup("_id"))
	if err != nil {
		return err
	}
	switch slot := res.documents[string(res.key)]; {
	case slot == nil:
	case *slot == nil || !r.buffer.sharded:
		*slot = doc
	default:
		res.more[string(res.key)] = append(res.more[string(res.key)], doc)
	}
	l.count.Add(1)
	total := l.bytes.Add(int64(len(doc)))
	if total > int64(budget) && len(l.wanted) > 1 {
		return errOverflow
	}
	return nil
}

// runQuery looks for the documents that a result still lacks, with as few finds as their _ids fit in.
func (r *Reader) runQuery(ctx context.Context, l *lookups, q query, res *result, budget int) error {
	rest := make([]bson.RawValue, 0, len(res.ids))
	for i, id := range res.ids {
		if res.found[i] == nil {
			rest = append(rest, id)
		}
	}
	keep := func(doc bson.Raw) error { return r.keep(l, res, doc, budget) }
	for late := false; len(rest) > 0; {
		in, n := rawbson.IDArray(rest)
		err := r.find(ctx, q, in, n, late, keep)
		if !late && errcode.NoSnapshot(err) {
			// Documents that the snapshot gave before it expired would be mistaken for duplicates of the latest ones.
			for _, id := range rest[:n] {
				*res.documents[dockey.IDText(id)] = nil
				delete(res.more, dockey.IDText(id))
			}
			late, res.late, q.capped = true, true, errcode.NoCappedSnapshot(err)
			l.late.Lock()
			defer l.late.Unlock() // this branch is taken only once
			continue
		}
		if err != nil {
			return fmt.Errorf("look up documents of %s: %w", q.collection.Namespace, err)
		}
		rest = rest[n:]
	}
	return nil
}

// find reads documents in the snapshot at the query's time or, if late is set, as they are now.
func (r *Reader) find(ctx context.Context, q query, ids bson.RawValue, n int, late bool, keep func(bson.Raw) error) error {
	session, err := r.client.Mongo.StartSession(options.Session().SetCausalConsistency(false))
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	send := func(ctx context.Context, more []bson.E) error {
		if q.idsOnly {
			// New _ids mostly rise. If the stream is behind, a shard that searches upwards for an _id that it lacks steps
			// over all the later inserts, which its snapshot does not show. So the search goes downwards.
			more = append(more, bson.E{Key: "projection", Value: bson.M{"_id": 1}}, bson.E{Key: "sort", Value: bson.M{"_id": -1}})
		}
		cursor, err := r.client.Mongo.Database(q.collection.Namespace.Database).RunCommandCursor(mongo.NewSessionContext(ctx, session), append(bson.D{
			{Key: "find", Value: q.collection.Namespace.Collection},
			{Key: "filter", Value: bson.M{"_id": bson.M{"$in": ids}}},
			{Key: "batchSize", Value: n + 1}, // one more, so that the server sees the end and needs no getMore
			{Key: "comment", Value: lookupComment},
		}, more...))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
		for cursor.Next(ctx) {
			if err := keep(cursor.Current); err != nil {
				return err
			}
		}
		return cursor.Err()
	}
	read := func(more ...bson.E) error {
		return r.client.Lookups.Run(ctx, func(ctx context.Context) error { return send(ctx, more) })
	}
	if !late {
		return read(server.SnapshotAt(q.at))
	}
	if q.idsOnly { // none of these documents reaches the sink
		return read(server.LatestAfter(q.at))
	}
	// By now the name may belong to another collection, whose documents must not be mistaken for these.
	if q.uuid == "" {
		r.stream.tuning.needUUIDs = true
		return pipeline.ErrReopen
	}
	err = read(server.LatestAfter(q.at), bson.E{Key: "collectionUUID", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte(q.uuid)}})
	if errcode.Of(err) == errcode.UUIDMismatch {
		var dropped bool
		dropped, err = r.wasDropped(ctx, q)
		if err == nil && !dropped {
			err = read(server.LatestAfter(q.at))
		}
	}
	if err != nil {
		return err
	}
	r.stream.LateLookups.Add(int64(n))
	// The copy of a capped collection reads the latest state too, so it need not wait for the stream to pass this read.
	if at := session.OperationTime(); at != nil && !q.capped {
		r.stream.LateUntil = max(r.stream.LateUntil, oplog.Time(*at))
	}
	return nil
}

// wasDropped reports whether a collection that no longer has the query's UUID was dropped or renamed. The only other
// cause is resharding, which keeps its documents.
func (r *Reader) wasDropped(ctx context.Context, q query) (bool, error) {
	dropped, known := r.stream.dropped[q.uuid]
	if known {
		return dropped, nil
	}
	dropped = !r.buffer.sharded
	if !dropped {
		now, err := r.client.ClusterNow(ctx)
		if err == nil {
			_, dropped, err = r.client.FirstEvent(ctx, r.plan.source.Server, server.Probe{
				Scope: watch.Scope(q.collection.Namespace), Operations: []string{"drop", "rename", "invalidate"},
				From: q.at, Until: now, IgnoreRemovedShards: r.plan.ignoreRemovedShards,
			})
		}
		if err != nil {
			return false, err
		}
	}
	r.stream.dropped[q.uuid] = dropped
	if dropped {
		r.client.Log.Warn("the collection has since been dropped or renamed, so its last updates come without their documents",
			"collection", q.collection.Namespace.String(), "from", q.at)
	}
	return dropped, nil
}
