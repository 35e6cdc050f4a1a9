package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file reads a walk's chunks, and keeps a copy and the stream from both delivering the same change.

// nextChunk reads and queues a walk's next chunk. It reports true if that was small, so another step may follow.
func (w *walker) nextChunk(ctx context.Context, current *plan.Walk, behind bool) (more bool, err error) {
	s, p, id := w.stream, w.queue.plan, publicWalk(current)
	collection := p.NextCollection(current, s.targets.Find(id.Target), w.collections)
	if collection == "" {
		current.Read = true
		return true, w.queue.step(ctx, Chunk{}, &step{})
	}
	began := time.Now()
	limit := w.throttle.Allow(began, s.history.sizer.maxChunk(s.sink, int(w.chunkSize.Load())), behind)
	if limit == 0 {
		return false, nil
	}
	chunk, err := w.readChunk(ctx, current, collection, limit)
	if err != nil {
		return false, err
	}
	read := len(chunk.Events)
	w.throttle.Record(began, read)
	s.history.sizer.limit.Count(read)

	var skipped []*Event
	chunk.Events = slices.DeleteFunc(chunk.Events, func(e Event) bool {
		document := plan.Document{Target: id.Target, Collection: collection, Key: e.Key, Record: e.LogPosition}
		if s.replays {
			document.Collection = e.Match
		}
		skip := slices.Contains(current.Skipped, document)
		if skip {
			skipped = append(skipped, new(e))
		}
		return skip
	})
	for i := range chunk.Events {
		chunk.Events[i].Walk = &id
	}
	if id.Mode != WalkVerify {
		w.allowWaiting(chunk.Events)
		p.Copied += int64(len(chunk.Events))
	}
	current.Advance(collection, chunk.Cursor, read, chunk.Last)
	return chunk.Last, w.queue.step(ctx, chunk, &step{do: reportSkipped(id, skipped), timed: func(took time.Duration) {
		if read == limit {
			w.chunkSize.Store(plan.NextChunkSize(limit, took))
			s.history.sizer.serial.Record(limit, took)
		}
	}})
}

// reportSkipped returns an action that tells a TargetReader about the documents that an operator has skipped, so
// that it does not publish deletes for them.
func reportSkipped(id Walk, skipped []*Event) func(context.Context, Attempt) error {
	return func(ctx context.Context, attempt Attempt) error {
		sink, isWalker := attempt.(Walker)
		_, readsBack := attempt.(TargetReader)
		if len(skipped) == 0 || !id.Mode.Compares() || !isWalker || !readsBack {
			return nil
		}
		return sink.Met(ctx, id, skipped)
	}
}

// deferToCopies adds a target to a change's Except if the target's copy has not reached that document yet. The copy
// will read the document with the change included, so a target that applied both would count the change twice.
func (w *walker) deferToCopies(ctx context.Context, events []Event) error {
	if len(w.queue.plan.Walks) == 0 {
		return nil
	}
	byCollection := map[string][]*Event{}
	for i := range events {
		if e := &events[i]; !e.OfDrop && (e.Defect == nil || e.Defect.Cause == recovery.MissingImage || w.stream.replays) {
			byCollection[e.Match] = append(byCollection[e.Match], e)
		}
	}
	for collection, changes := range byCollection {
		w.addCollection(collection)
		receivers := w.stream.targets.Selecting(collection)
		for _, t := range receivers {
			if err := w.deferToCopy(ctx, w.queue.plan.WalkOf(t.Name), changes); err != nil {
				return err
			}
		}
		for _, e := range changes {
			if len(receivers) > 0 && len(e.Except) == len(receivers) && len(e.Staged) == 0 {
				e.Defect = nil // a copy needs no images, and a replay will find the same defect itself
			}
		}
	}
	return nil
}

// deferToCopy does that for one walk, which may be nil, and the changes of one collection.
func (w *walker) deferToCopy(ctx context.Context, walk *plan.Walk, changes []*Event) (err error) {
	if walk == nil || walk.Mode != plan.Copy || w.queue.plan.Omits(walk, changes[0].Match) {
		return nil
	}
	collection := w.walkedAs(changes[0].Match)
	beyond := slices.Repeat([]bool{walk.Pending(collection)}, len(changes))
	if collection == walk.Collection {
		beyond, err = w.beyondCursor(ctx, walk, changes)
		if err != nil {
			return err
		}
		if len(beyond) != len(changes) {
			return fmt.Errorf("the source compared %d of %d keys with the copy's cursor", len(beyond), len(changes))
		}
	}
	if walk.Staged {
		routeToTables(walk, changes, beyond)
		return nil
	}
	target := w.stream.targets.Find(walk.Target)
	for i, e := range changes {
		switch {
		case !beyond[i] || !e.For(walk.Target):
		case target.KeepsPast && !target.Replayed: // a replay delivers every change itself
			e.Uncopied = append(e.Uncopied, walk.Target)
		default:
			e.Except = append(e.Except, walk.Target)
		}
	}
	return nil
}

// walkedAs returns the name under which a walk reads a collection. A log is replayed as one collection, whatever
// collections its records name.
func (w *walker) walkedAs(collection string) string {
	if log, ok := w.stream.copier.(replayCopier); ok {
		return log.collection
	}
	return collection
}

// addCollection adds a collection that may have been created since prepare listed them.
func (w *walker) addCollection(collection string) {
	collection = w.walkedAs(collection)
	if _, known := w.collections[collection]; !known {
		w.collections[collection] = 0
	}
}

// followRename updates the walks for a rename, and reports whether that has changed the plan.
func (w *walker) followRename(e *Event) (changed bool) {
	if e.Op != OpRename || w.stream.replays {
		return false
	}
	from, to := e.Names()
	w.addCollection(to)
	return w.queue.plan.FollowRename(from, to, w.stream.targets)
}

// replayCopier makes a Replayer a Copier whose chunks are the log's changes. Every new change counts as beyond its
// cursor, so the target receives all changes in order from the replay, until that has caught up with the stream.
type replayCopier struct {
	Replayer
	collection string
}

func (replayCopier) CopiesAtStart() bool { return false }

func (replayCopier) Now(context.Context) (checkpoint.Checkpoint, error) {
	return checkpoint.Checkpoint{}, errors.New("a log has no documents to rebuild from, so the stream cannot skip to its end")
}

func (r replayCopier) Collections(context.Context, []Need) (map[string]int64, error) {
	return map[string]int64{r.collection: 0}, nil
}

func (r replayCopier) Chunk(ctx context.Context, at checkpoint.Checkpoint, _ string, cursor []byte, limit int) (Chunk, error) {
	chunk, err := r.Replay(ctx, at, cursor, limit)
	for i := range chunk.Events {
		chunk.Events[i].LogPosition = chunk.Events[i].Position.String()
	}
	return chunk, err
}

func (replayCopier) Beyond(_ context.Context, _ string, _ []byte, ids []bson.RawValue) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(ids)), nil
}
