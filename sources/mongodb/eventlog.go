package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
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
	return f.readChunk(ctx, f.snapshot(at), collection, cursor, func(w *watch.Collection) (pipeline.Chunk, error) {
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
// the changes need no index, and an application may create its collection a moment before the index. It also only
// warns if a pattern selects the log, and nothing will ever copy it.
func (f *feed) checkLogIndexes(ctx context.Context) (warnings []string, err error) {
	for _, need := range f.logs {
		if need.Pattern == nil {
			err = f.copier.CheckLogIndex(ctx, f.watched.Scope.Namespace(need.Collection), *need.EventLog)
		} else {
			err = f.checkIndexesOfPattern(ctx, need)
		}
		switch fault := missingIndex(err); {
		case fault != nil && need.Pattern != nil && need.NoCopy && !need.FirstCopy:
			warnings = append(warnings, fault.Err.Error()+", and without it two events can get the same sequence. "+fault.Remedy)
		case fault != nil && f.reader != nil:
			warnings = append(warnings, fault.Err.Error()+", and no copy or new process can start without it. "+fault.Remedy)
		case err != nil:
			return nil, err
		}
	}
	return slices.Compact(warnings), nil
}

// checkIndexesOfPattern is CheckLogIndex for all the collections that a need's pattern selects. A pattern can select
// thousands, so it does not ask again about one that has had its index. A copy checks for itself.
func (f *feed) checkIndexesOfPattern(ctx context.Context, need pipeline.Need) error {
	if f.indexedLogs == nil {
		f.indexedLogs = map[pipeline.Namespace]bool{}
	}
	var first *recovery.Fault
	var others []string
	for _, c := range f.auditor.existing() {
		if !c.Selected || f.indexedLogs[c.Namespace] || !need.Selects(c.Name) || need.Excludes(c.Namespace, c.Name) {
			continue
		}
		err := f.copier.CheckLogIndex(ctx, c.Namespace, *need.EventLog)
		switch fault := missingIndex(err); {
		case err == nil:
			f.indexedLogs[c.Namespace] = true
		case fault == nil:
			return err
		case first == nil:
			first = fault
		default:
			others = append(others, c.Namespace.String())
		}
	}
	if first == nil {
		return nil
	}
	if len(others) > 0 {
		first.Err = fmt.Errorf("%w (it is also missing in %s)", first.Err, namelist.Join(others))
	}
	return first
}

// missingIndex returns the fault in an error of CheckLogIndex that says that the index is missing, or nil.
func missingIndex(err error) *recovery.Fault {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.Misconfigured {
		return fault
	}
	return nil
}
