package mongodb

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/copier"
)

// This file lists the collections that a walk reads, and hands the requests for their chunks to the copier.

var (
	_ pipeline.GroupCopier = (*feed)(nil)
	_ pipeline.WaitSkipper = (*feed)(nil)
)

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
	// A name is compared only with the needs that can select it, since there may be thousands.
	var patterns []pipeline.Need
	named := map[string][]pipeline.Need{}
	for _, need := range needs {
		if need.Pattern != nil {
			patterns = append(patterns, need)
			continue
		}
		named[need.Collection] = append(named[need.Collection], need)
		candidates = append(candidates, f.watched.Scope.Namespace(need.Collection)) // Feed has checked the name
	}
	var selected []pipeline.Namespace
	estimates := map[string]int64{}
	for _, ns := range candidates {
		name, _ := f.watched.Scope.Name(ns)
		if _, seen := estimates[name]; seen || watch.Select(slices.Concat(named[name], patterns), ns, name) == nil {
			continue
		}
		if err := f.auditor.checkExclusions(ctx, ns); err != nil {
			return nil, err
		}
		selected, estimates[name] = append(selected, ns), 0
	}
	counts, err := f.copier.Estimate(ctx, selected)
	if err != nil {
		return nil, err
	}
	for i, ns := range selected {
		name, _ := f.watched.Scope.Name(ns)
		estimates[name] = counts[i]
	}
	return estimates, nil
}

// Chunk implements pipeline.Copier.
func (f *feed) Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (pipeline.Chunk, error) {
	return f.readChunk(ctx, f.snapshot(at), collection, cursor, func(w *watch.Collection) (pipeline.Chunk, error) {
		return f.copier.Chunk(ctx, f.snapshot(at), w, cursor, limit)
	})
}

// Chunks implements pipeline.GroupCopier.
func (f *feed) Chunks(ctx context.Context, at checkpoint.Checkpoint, requests []pipeline.ChunkRequest) ([]pipeline.Chunk, error) {
	var reads []copier.Request
	for _, request := range requests {
		ns, err := f.watched.Resolve(request.Collection)
		w := f.watched.Find(ns)
		if err != nil || w == nil {
			break // readChunk deals with it once it is the first
		}
		reads = append(reads, copier.Request{Collection: w, Limit: request.Limit})
	}
	var others []pipeline.Chunk
	first, err := f.readChunk(ctx, f.snapshot(at), requests[0].Collection, nil, func(*watch.Collection) (pipeline.Chunk, error) {
		chunks, err := f.copier.Chunks(ctx, f.snapshot(at), reads)
		if err != nil {
			return pipeline.Chunk{}, err
		}
		others = chunks[1:]
		return chunks[0], nil
	})
	if err != nil {
		return nil, err
	}
	return slices.Insert(others, 0, first), nil
}

// readChunk calls read for the collection, once the member from which chunks are read has the snapshot.
func (f *feed) readChunk(
	ctx context.Context, at copier.Snapshot, collection string, cursor []byte, read func(*watch.Collection) (pipeline.Chunk, error),
) (pipeline.Chunk, error) {
	ns, err := f.watched.Resolve(collection)
	w := f.watched.Find(ns)
	if err != nil || w == nil { // w is nil if the sink excludes the collection
		return pipeline.Chunk{Cursor: cursor, Last: err == nil}, err
	}
	chunk, err := f.copier.WhenReadable(ctx, at, ns, func() (pipeline.Chunk, error) { return read(w) })
	if err == nil {
		f.client.Reads.Progressed()
		f.SkipNextWait()
	}
	return chunk, f.copyFault(ns, err)
}

// SkipNextWait implements pipeline.WaitSkipper.
func (f *feed) SkipNextWait() {
	if f.reader != nil {
		f.reader.SkipNextWait()
	}
}
