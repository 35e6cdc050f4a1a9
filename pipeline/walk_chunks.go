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

// chunkPart is what a chunk holds of one collection, for one walk.
type chunkPart struct {
	Chunk
	walk       *plan.Walk
	collection string
}

// nextChunk reads and queues the next chunk of some walks that have documents left. It reports whether another step may
// follow at once, as it may after a small chunk.
func (w *walker) nextChunk(ctx context.Context, walks []*plan.Walk, behind bool) (more bool, err error) {
	if w.noteAllRead(walks) {
		return true, w.queue.step(ctx, Chunk{}, &step{})
	}
	sizer, began := &w.stream.history.sizer, time.Now()
	limit := w.throttle.Allow(began, sizer.maxChunk(w.stream.sink, int(w.chunkSize.Load())), behind)
	if limit == 0 {
		return false, nil
	}
	parts, full, err := w.readParts(ctx, walks, limit)
	if err != nil {
		return false, err
	}
	var chunk Chunk
	var skipped []*Event
	read := 0
	for _, part := range parts {
		read += len(part.Events)
		events, left := w.enterPart(part)
		if len(parts) > 1 {
			events = append(chunk.Events, events...)
		}
		chunk.Events, chunk.Bytes, skipped = events, chunk.Bytes+part.Bytes, append(skipped, left...)
		if part.Waited > 0 {
			w.stayUntil = time.Now().Add(part.Waited)
		}
	}
	w.throttle.Record(began, read)
	sizer.limit.Count(read)
	w.noteAllRead(walks)
	more = (parts[0].Last && !full) || time.Now().Before(w.stayUntil)
	return more, w.queue.step(ctx, chunk, &step{do: reportSkipped(skipped), timed: func(took time.Duration) {
		if full {
			w.chunkSize.Store(plan.NextChunkSize(limit, took))
			sizer.serial.Record(limit, took)
		}
	}})
}

// noteAllRead sets Read on the walks that have no collection left, and reports whether there was such a walk.
func (w *walker) noteAllRead(walks []*plan.Walk) (found bool) {
	for _, walk := range walks {
		if w.queue.plan.NextCollection(walk, w.stream.targets.Find(walk.Target), w.collections) == "" {
			walk.Read, found = true, true
		}
	}
	return found
}

// readParts reads many small collections if it can, and otherwise the next documents of the first walk. full says that the
// parts have about as many documents as the limit allows.
func (w *walker) readParts(ctx context.Context, walks []*plan.Walk, limit int) (parts []chunkPart, full bool, err error) {
	s, p, first := w.stream, w.queue.plan, walks[0]
	var reads []plan.Read
	copier, ok := s.copier.(GroupCopier)
	if ok && w.mayShareSteps(first) {
		reads, full = p.JoinedReads(walks, s.targets, w.collections, limit)
	}
	if reads == nil {
		collection := p.NextCollection(first, s.targets.Find(first.Target), w.collections)
		chunk, err := w.readChunk(ctx, first, collection, limit)
		return []chunkPart{{Chunk: chunk, walk: first, collection: collection}}, len(chunk.Events) == limit, err
	}
	requests := make([]ChunkRequest, len(reads))
	for i, read := range reads {
		requests[i] = ChunkRequest{Collection: read.Collection, Limit: read.Limit}
	}
	chunks, err := copier.Chunks(ctx, w.queue.sent, requests)
	if err != nil {
		return nil, false, err
	}
	if len(chunks) == 0 || len(chunks) > len(reads) {
		return nil, false, fmt.Errorf("the source returned %d chunks for %d collections", len(chunks), len(reads))
	}
	// A walk has one cursor. If a collection has more documents than expected, the walk's later collections must wait.
	var unfinished *plan.Walk
	for i, chunk := range chunks {
		if read := reads[i]; read.Walk != unfinished {
			parts = append(parts, chunkPart{Chunk: chunk, walk: read.Walk, collection: read.Collection})
			if !chunk.Last {
				unfinished = read.Walk
			}
		}
	}
	return parts, full && len(chunks) == len(reads), nil
}

// enterPart records a part of a chunk in the plan. It returns the events for the sink, and those that an operator has
// skipped.
func (w *walker) enterPart(part chunkPart) (events []Event, skipped []*Event) {
	walk, id := part.walk, publicWalk(part.walk)
	walk.Advance(part.collection, part.Cursor, len(part.Events), part.Last)
	for i := range part.Events {
		part.Events[i].Walk = &id
	}
	events = part.Events
	if len(walk.Skipped) > 0 {
		events = slices.DeleteFunc(events, func(e Event) bool {
			document := plan.Document{Target: id.Target, Collection: part.collection, Key: e.Key, Record: e.LogPosition}
			if w.stream.replays {
				document.Collection = e.Match
			}
			skip := slices.Contains(walk.Skipped, document)
			if skip {
				skipped = append(skipped, new(e))
			}
			return skip
		})
	}
	if id.Mode != WalkVerify {
		w.allowWaiting(events)
		w.queue.plan.Copied += int64(len(events))
	}
	return events, skipped
}

// reportSkipped returns an action that tells a TargetReader about the documents that an operator has skipped, so
// that it does not publish deletes for them. It returns nil if there is nothing to tell.
func reportSkipped(skipped []*Event) func(context.Context, Attempt) error {
	if len(skipped) == 0 || !skipped[0].Walk.Mode.Compares() {
		return nil
	}
	return func(ctx context.Context, attempt Attempt) error {
		sink, isWalker := attempt.(Walker)
		if _, readsBack := attempt.(TargetReader); !isWalker || !readsBack {
			return nil
		}
		for _, e := range skipped {
			change := *e
			change.Walk = nil
			if err := sink.Met(ctx, *e.Walk, []*Event{&change}); err != nil {
				return err
			}
		}
		return nil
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
