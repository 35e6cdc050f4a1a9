package mongodb

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

var (
	_ pipeline.LogCopier   = (*feed)(nil)
	_ pipeline.LogCollator = (*feed)(nil)
)

// LogChunk implements pipeline.LogCopier.
func (f *feed) LogChunk(ctx context.Context, at checkpoint.Checkpoint, collection string, log pipeline.EventLog, cursor []byte, limit int) (pipeline.Chunk, error) {
	return f.readChunk(collection, cursor, func(w *watch.Collection) (pipeline.Chunk, error) {
		return f.copier.LogChunk(ctx, f.snapshot(at), w, log, cursor, limit)
	})
}

// BeyondInLog implements pipeline.LogCopier.
func (f *feed) BeyondInLog(ctx context.Context, collection string, log pipeline.EventLog, cursor []byte, documents []bson.Raw) ([]bool, error) {
	ns := f.watched.Scope.Namespace(collection)
	beyond, err := f.copier.BeyondInLog(ctx, ns, log, cursor, documents)
	return beyond, f.copyFault(ns, err)
}

// CollatesLog implements pipeline.LogCollator.
func (f *feed) CollatesLog(ctx context.Context, collection string, log pipeline.EventLog) (bool, error) {
	collates, err := f.copier.CollatesLog(ctx, f.watched.Scope.Namespace(collection), log)
	return collates, f.client.Classify(err)
}

// checkLogIndexes rejects an event log that lacks its index. Once the stream has had a cursor it only warns, because
// the changes need no index, and an application may create its collection a moment before the index.
func (f *feed) checkLogIndexes(ctx context.Context) (warnings []string, err error) {
	for _, need := range f.logs {
		err := f.copier.CheckLogIndex(ctx, f.watched.Scope.Namespace(need.Collection), *need.EventLog)
		fault, lacksIndex := errors.AsType[*recovery.Fault](err)
		if lacksIndex && fault.Cause == recovery.Misconfigured && f.reader != nil {
			warnings = append(warnings, fault.Err.Error()+", and no copy or new process can start without it. "+fault.Remedy)
		} else if err != nil {
			return nil, err
		}
	}
	return slices.Compact(warnings), nil
}
