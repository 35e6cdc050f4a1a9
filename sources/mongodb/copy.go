package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/copier"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// CopiesAtStart implements pipeline.Copier.
func (f *feed) CopiesAtStart() bool { return f.start.copies }

// Now implements pipeline.Copier.
func (f *feed) Now(ctx context.Context) (checkpoint.Checkpoint, error) { return f.history.Now(ctx) }

// Collections implements pipeline.Copier.
func (f *feed) Collections(ctx context.Context, needs []pipeline.Need) (_ map[string]int64, err error) {
	defer func() { err = f.client.Classify(err) }()
	var candidates []pipeline.Namespace
	if scope := f.watched.Scope; scope.Collection != "" {
		candidates = append(candidates, pipeline.Namespace(scope))
	} else if slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Pattern != nil }) {
		candidates, err = f.client.ListNamespaces(ctx)
		if err != nil {
			return nil, err
		}
	}
	for _, need := range needs {
		if need.Pattern == nil { // Feed has checked the name
			candidates = append(candidates, f.watched.Scope.Namespace(need.Collection))
		}
	}
	estimates := map[string]int64{}
	for _, ns := range candidates {
		name, _ := f.watched.Scope.Name(ns)
		if _, counted := estimates[name]; counted || watch.Select(needs, ns, name) == nil {
			continue
		}
		if err := f.auditor.checkExclusions(ctx, ns); err != nil {
			return nil, err
		}
		reply, err := server.Run[bson.Raw](ctx, f.client, ns.Database, bson.D{{Key: "count", Value: ns.Collection}})
		if errcode.IgnoreUnsupported(err) != nil {
			return nil, err
		}
		estimates[name], _ = reply.Lookup("n").AsInt64OK()
	}
	return estimates, nil
}

// Chunk implements pipeline.Copier.
func (f *feed) Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (pipeline.Chunk, error) {
	ns, err := f.watched.Resolve(collection)
	w := f.watched.Find(ns)
	if err != nil || w == nil { // w is nil if the sink excludes the collection
		return pipeline.Chunk{Cursor: cursor, Last: err == nil}, err
	}
	chunk, err := f.copier.Chunk(ctx, f.snapshot(at), w, cursor, limit)
	if err == nil && f.reader != nil {
		f.reader.SkipNextWait()
	}
	return chunk, f.copyFault(ns, err)
}

// Find implements pipeline.Copier.
func (f *feed) Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (map[string]bson.Raw, int, error) {
	ns, err := f.watched.Resolve(collection)
	w := f.watched.Find(ns)
	if err != nil || w == nil {
		return nil, len(ids), err
	}
	found, n, err := f.copier.Find(ctx, f.snapshot(at), w, ids)
	return found, n, f.copyFault(ns, err)
}

// Beyond implements pipeline.Copier.
func (f *feed) Beyond(ctx context.Context, collection string, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	ns, err := f.watched.Resolve(collection)
	if err != nil {
		return nil, err
	}
	after, err := f.copier.AfterCursor(ctx, cmp.Or(f.watched.Find(ns), &watch.Collection{Namespace: ns}), cursor, ids)
	return after, f.copyFault(ns, err)
}

func (f *feed) snapshot(at checkpoint.Checkpoint) copier.Snapshot {
	return copier.Snapshot{Checkpoint: at, Sharded: f.inspected.Server.Sharded, ShardKeys: f.shardKeys, LateUntil: f.stream.LateUntil}
}

func (f *feed) copyFault(ns pipeline.Namespace, err error) error {
	if err == nil || errors.Is(err, pipeline.ErrNoSnapshot) {
		return err
	}
	return f.client.Classify(fmt.Errorf("read the documents of %s: %w", ns, err))
}
