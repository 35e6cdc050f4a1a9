package pipeline

import (
	"context"
	"slices"
	"time"
)

// readChunk queues a walk's next chunk. It reports whether that was too small to give way to the stream for.
func (w *walker) readChunk(ctx context.Context, current *walk) (more bool, err error) {
	collection := current.Collection
	if collection == "" {
		collection = w.nextCollection(current)
		if collection == "" {
			current.Read = true
			return true, w.step(ctx, Span{}, &step{})
		}
	}
	limit := int(w.limit.Load())
	if w.CopyRate > 0 {
		limit = min(limit, max(1, w.CopyRate/2))
	}
	if time.Now().Before(w.paidUntil) || (w.behind && time.Since(w.lastChunk) < behindPause) {
		return false, nil
	}
	began := time.Now()
	chunk, err := w.documents.Chunk(ctx, w.sent, collection, current.Cursor, limit)
	if err != nil {
		return false, err
	}
	read := len(chunk.Events)
	w.lastChunk = began
	w.pay(began, read)

	id := current.Walk
	var skipped []*Event
	events := slices.DeleteFunc(chunk.Events, func(e Event) bool {
		read := document{id.Target, collection, e.Key, e.LogPosition}
		if e.LogPosition != "" {
			read.Collection = e.Match
		}
		if !slices.Contains(current.Skipped, read) {
			return false
		}
		skipped = append(skipped, new(e))
		return true
	})
	for i := range events {
		events[i].Walk = &id
	}
	current.Done += int64(read)
	if id.Mode != WalkVerify {
		w.plan.Copied += int64(len(events))
	}
	current.Collection, current.Cursor = collection, chunk.Cursor
	current.Renamed = slices.DeleteFunc(current.Renamed, func(name string) bool { return name == collection })
	if chunk.Last {
		current.leaveCollection()
	}
	return chunk.Last, w.step(ctx, Span{Events: events, Bytes: chunk.Bytes}, &step{do: spare(id, skipped), timed: func(took time.Duration) {
		if read == limit {
			fitting := int64(chunkTime) * int64(read) / max(1, int64(took))
			w.limit.Store(max(minChunk, min(fitting, 8*int64(limit), maxChunk)))
		}
	}})
}

// nextCollection returns "" if the walk has none left.
func (w *walker) nextCollection(current *walk) (next string) {
	if len(current.Renamed) > 0 {
		return current.Renamed[0]
	}
	t := w.targets.find(current.Target)
	for name := range w.collections {
		if (next == "" || name < next) && current.pending(name) && t.selects(name) && !w.leavesOut(current, name) {
			next = name
		}
	}
	return next
}

// pay charges documents to the copy rate. The reader's waits make a chunk late, so up to half a second of
// that is made up for.
func (w *walker) pay(at time.Time, documents int) {
	if w.CopyRate == 0 {
		return
	}
	if earliest := at.Add(-time.Second / 2); w.paidUntil.IsZero() {
		w.paidUntil = at
	} else if w.paidUntil.Before(earliest) {
		w.paidUntil = earliest
	}
	w.paidUntil = w.paidUntil.Add(time.Duration(documents) * time.Second / time.Duration(w.CopyRate))
}
