package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file has what differs when a walk reads an event log: its order, and so which changes are beyond its cursor.

// readChunk reads a walk's next chunk of a collection, in the order that its target needs.
func (w *walker) readChunk(ctx context.Context, current *plan.Walk, collection string, limit int) (chunk Chunk, err error) {
	s := w.stream
	l := s.logs.find(current.Target, collection)
	logCopier, ok := s.feed.(LogCopier) // newStream has checked that, if there is a log
	switch first := s.firstCopierFor(current); {
	case first != nil && l == nil:
		return first.FirstChunk(ctx, w.queue.sent, collection, nil, current.Cursor, limit)
	case first != nil:
		chunk, err = first.FirstChunk(ctx, w.queue.sent, collection, l.log, current.Cursor, limit)
	case l == nil || !ok:
		return s.copier.Chunk(ctx, w.queue.sent, collection, current.Cursor, limit)
	default:
		chunk, err = logCopier.LogChunk(ctx, w.queue.sent, collection, *l.log, current.Cursor, limit)
	}
	l.enterChunk(chunk.Events)
	return chunk, err
}

// beyondCursor reports, for each of the changes to the collection that a walk is reading, whether the walk has yet to
// read its document.
func (w *walker) beyondCursor(ctx context.Context, walk *plan.Walk, changes []*Event) ([]bool, error) {
	l := w.stream.logs.find(walk.Target, walk.Collection)
	logCopier, ok := w.stream.feed.(LogCopier)
	if l == nil || !ok {
		ids := make([]bson.RawValue, len(changes))
		for i, e := range changes {
			ids[i] = e.ID
		}
		return w.stream.copier.Beyond(ctx, walk.Collection, walk.Cursor, ids)
	}
	var documents []bson.Raw
	var indexes []int
	for i, e := range changes {
		if l.showsPlace(e) {
			documents, indexes = append(documents, e.Document), append(indexes, i)
		}
	}
	answers, err := logCopier.BeyondInLog(ctx, walk.Collection, *l.log, walk.Cursor, documents)
	if err != nil || len(answers) != len(documents) {
		return nil, err // the caller rejects a short answer
	}
	beyond := make([]bool, len(changes))
	for i, answer := range answers {
		beyond[indexes[i]] = answer
	}
	return beyond, nil
}

// showsPlace reports whether a change's document shows where in the log its event has always been. An update of an
// event that no target has received does no harm, and lets an operator correct the one at which a copy has halted.
func (l *targetLog) showsPlace(e *Event) bool {
	if e.Op != OpUpdate || e.Document == nil || e.Delta == nil {
		return e.Op == OpInsert
	}
	changed := slices.Clone(e.Delta.Removed)
	for fields := bsonjson.Open(e.Delta.Updated); fields.Next(); {
		changed = append(changed, string(fields.Name))
	}
	return !slices.ContainsFunc(changed, func(path string) bool { return pathsOverlap(path, l.log.Key) || pathsOverlap(path, l.log.Sequence) })
}

// resetLog is part of a walk's first step. Before a copy of a log, it makes the sink forget what the target has taken.
func (s *stream) resetLog(ctx context.Context, attempt Attempt, id Walk, logs plan.Logs) error {
	if id.Mode != WalkCopy || !s.targets.Find(id.Target).ReadsLog {
		return nil
	}
	keeper, err := logKeeper(attempt)
	if err != nil {
		return err
	}
	return keeper.ResetLog(ctx, logs.Group(id.Target, id.Staged))
}

// noteWhatLogsLack records in the plan how many events a copy that is ending could not read, because they were deleted.
func (w *walker) noteWhatLogsLack(ctx context.Context, ended *plan.Walk) error {
	s, logs := w.stream, &w.queue.plan.Logs
	if ended.Mode != plan.Copy || !s.targets.Find(ended.Target).ReadsLog {
		return nil
	}
	if err := w.queue.lanes.Drain(ctx); err != nil {
		return err
	}
	lacking := s.deletedFrom(w.health.Ledger(), ended.Target)
	next := map[string]int64{} // queued batches share the old map
	maps.Copy(next, logs.Lacking)
	next[ended.Target] = lacking
	maps.DeleteFunc(next, func(_ string, n int64) bool { return n == 0 })
	logs.Lacking = next
	for _, notice := range logNotices(*logs, ended.Target) {
		s.log.Warn(notice)
	}
	return nil
}

// logNotices says what a copy of a target's logs has left out.
func logNotices(logs plan.Logs, target string) (notices []string) {
	if n := logs.Lacking[target]; n > 0 {
		notices = append(notices, logNotWholeWarning(target, n))
	}
	if slices.ContainsFunc(logs.Skipped, func(d plan.Document) bool { return d.Target == "" || d.Target == target }) || logs.Unlisted > 0 {
		notices = append(notices, "The copy into "+target+" has omitted any event that was skipped or dropped for it. The stream's status lists those.")
	}
	return notices
}

func logNotWholeWarning(target string, deleted int64) string {
	return fmt.Sprintf("The log of %s is no longer whole, so its last copy lacks the events that had been deleted: %d.", target, deleted)
}

// logWarnings returns the warning for each target that the stream still fills, and whose last copy lacked events.
func logWarnings(p *plan.Plan) (warnings []string) {
	for _, target := range slices.Sorted(maps.Keys(p.Logs.Lacking)) {
		if !p.Targets[target].Retired {
			warnings = append(warnings, logNotWholeWarning(target, p.Logs.Lacking[target]))
		}
	}
	return warnings
}

// noticesAfterRebuild returns the logNotices of the targets that a rebuild has just filled.
func (s *stream) noticesAfterRebuild(ctx context.Context, rebuilt plan.Targets) (notices []string, err error) {
	rebuilt = rebuilt.Where(func(t *plan.Target) bool { return t.ReadsLog && !t.NoCopy })
	if len(rebuilt) == 0 {
		return nil, nil
	}
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil {
		return nil, fmt.Errorf("stream %s: the rebuild has ended, but what it lacks is unknown: %w", s.name, err)
	}
	logs := plan.Of(record.Ledger).Logs
	for _, t := range rebuilt {
		notices = append(notices, logNotices(logs, t.Name)...)
	}
	return notices, nil
}
