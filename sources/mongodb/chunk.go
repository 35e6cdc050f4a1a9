package mongodb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// chunkBytes is what a chunk is sized to. Whatever the estimate, one reply of 16 MB bounds it.
	chunkBytes = 4 << 20
	// firstChunkSize is taken for the size of a collection's documents until some have been read.
	firstChunkSize = 16 << 10
)

var errCapped = errors.New("MongoDB before 8.0 has no snapshots of a capped collection")

func isCappedRefusal(err error) bool {
	return code(err) == codeSnapshotUnavailable && strings.Contains(err.Error(), "capped collections")
}

// CopiesAtStart implements pipeline.Copier.
func (f *feed) CopiesAtStart() bool { return f.start.copies }

// page is a run of a collection's documents, in the order of their _ids.
type page struct {
	docs []bson.Raw
	// end is the last _id that the page covers. It is zero if the page covers none.
	end  bson.RawValue
	last bool // the collection has no more
	// latest says that the documents are not from a snapshot, but as they were when they were read.
	latest bool
}

// Chunk implements pipeline.Copier.
func (f *feed) Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (pipeline.Chunk, error) {
	ns, err := f.scope.resolve(collection)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	w := f.watched.of(ns)
	if w == nil { // the sink excludes it
		return pipeline.Chunk{Cursor: cursor, Last: true}, nil
	}
	p, err := f.readAfter(ctx, at, ns, cursor, limit)
	if err == nil && w.countsChanges && (p.latest || f.server.sharded) {
		p, err = f.withoutLaterChanges(ctx, w, at.Through, cursor, p)
	}
	if err != nil {
		return pipeline.Chunk{}, f.walkFault(ns, err)
	}
	f.copying = true
	chunk := pipeline.Chunk{Events: make([]pipeline.Event, len(p.docs)), Cursor: cursor, Last: p.last}
	for i, doc := range p.docs {
		chunk.Events[i] = pipeline.Event{
			Op: pipeline.OpCopy, Match: collection, Namespace: ns, Document: doc, ClusterTime: at.Through, Time: at.Through.Wall(),
		}
		chunk.Bytes += len(doc)
	}
	if err := f.giveKeys(ctx, at, w, chunk.Events); err != nil {
		return pipeline.Chunk{}, f.walkFault(ns, err)
	}
	if n := len(p.docs); n > 0 {
		f.sizes[ns] = chunk.Bytes / n
		chunk.Bytes += n * eventOverhead
	}
	if !p.end.IsZero() {
		chunk.Cursor = cursorAfter(p.end)
	}
	if p.last {
		delete(f.sizes, ns)
	}
	return chunk, nil
}

// giveKeys sets the ID and the Key of events that have only their documents, and marks the duplicates among them.
func (f *feed) giveKeys(ctx context.Context, at checkpoint.Checkpoint, w *watch, events []pipeline.Event) (err error) {
	var fields keyFields
	if w.byDocumentKey {
		fields, err = f.requireKeyFields(ctx, w.namespace)
		if err != nil {
			return err
		}
		if err := w.checkVisible(fields); err != nil {
			return err
		}
	}
	var key []byte
	for i := range events {
		e := &events[i]
		e.ID = e.Document.Lookup("_id")
		if w.byDocumentKey {
			e.ID = asValue(fields.keyOf(e.Document))
		}
		key, err = bsonjson.AppendKey(key[:0], e.ID)
		if err != nil {
			return fmt.Errorf("a document has no usable _id: %w", err)
		}
		e.Key = string(key)
	}
	if w.byDocumentKey || !f.server.sharded {
		return nil
	}
	groups := groupDuplicates(events)
	if len(groups) == 0 {
		return nil
	}
	fields, err = f.requireKeyFields(ctx, w.namespace)
	if err != nil {
		return err
	}
	known := ownersIn(at.Notes)
	for _, group := range groups {
		f.markCopiedDuplicates(group, w, fields, known)
	}
	return nil
}

// groupDuplicates returns the events that share a Key with another. Under a collation they need not be neighbours.
func groupDuplicates(events []pipeline.Event) map[string][]*pipeline.Event {
	first, groups := make(map[string]*pipeline.Event, len(events)), map[string][]*pipeline.Event{}
	for i := range events {
		switch e := &events[i]; {
		case first[e.Key] == nil:
			first[e.Key] = e
		case groups[e.Key] == nil:
			groups[e.Key] = []*pipeline.Event{first[e.Key], e}
		default:
			groups[e.Key] = append(groups[e.Key], e)
		}
	}
	return groups
}

// readAfter returns the documents that follow a cursor.
func (f *feed) readAfter(ctx context.Context, at checkpoint.Checkpoint, ns pipeline.Namespace, cursor []byte, limit int) (page, error) {
	size, known := f.sizes[ns]
	if !known {
		size = firstChunkSize
	}
	s := search{namespace: ns, filter: bson.D{}, limit: max(1, min(limit, chunkBytes/size))}
	if cursor != nil {
		id, err := idOf(cursor)
		if err != nil {
			return page{}, err
		}
		// A plain $gt would stop at the last _id of the same type.
		s.filter = field("$expr", field("$gt", bson.A{"$_id", field("$literal", id)}))
	}
	docs, whole, err := f.readAt(ctx, at, &s)
	p := page{docs: docs, last: whole && len(docs) < s.limit, latest: s.latest}
	if err != nil || len(docs) == 0 {
		return p, err
	}
	p.end = docs[len(docs)-1].Lookup("_id")
	if p.last || p.latest || !f.server.sharded {
		return p, nil
	}
	// Another shard may hold the last _id too, and the next chunk would begin past it.
	twins, _, err := f.readAt(ctx, at, &search{namespace: ns, filter: field("_id", field("$eq", p.end)), limit: maxBatch, everyReply: true})
	tail := docs[max(0, len(docs)-len(twins)):]
	for _, twin := range twins {
		if !slices.ContainsFunc(tail, func(doc bson.Raw) bool { return bytes.Equal(doc, twin) }) {
			p.docs = append(p.docs, twin)
		}
	}
	return p, err
}

// search asks for documents in the order of their _ids, as they were at one time.
type search struct {
	namespace pipeline.Namespace
	at        checkpoint.Time
	filter    bson.D
	limit     int
	// everyReply reads up to the limit, and not only what fits in one reply.
	everyReply bool
	// latest reads the documents as they are now, which is no earlier than at.
	latest bool
}

// readAt makes a search at a checkpoint. For a collection without snapshots it sets the search's latest.
func (f *feed) readAt(ctx context.Context, at checkpoint.Checkpoint, s *search) (docs []bson.Raw, whole bool, err error) {
	// While the sink holds documents that were looked up late, it is ahead of every earlier snapshot.
	if !closed(at) || at.Through < f.lateUntil {
		return nil, false, pipeline.ErrNoSnapshot
	}
	s.at = at.Through
	docs, whole, err = f.read(ctx, *s)
	if errors.Is(err, errCapped) {
		s.latest = true
		return f.read(ctx, *s)
	}
	return docs, whole, err
}

// read reports whether the server had no more to give within the limit.
func (f *feed) read(ctx context.Context, s search) (docs []bson.Raw, whole bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	concern := bson.D{{Key: "level", Value: "snapshot"}, {Key: "atClusterTime", Value: timestamp(s.at)}}
	if s.latest {
		concern = bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: timestamp(s.at)}}
	}
	cursor, err := f.client.Database(s.namespace.Database).RunCommandCursor(ctx, bson.D{
		{Key: "find", Value: s.namespace.Collection}, {Key: "filter", Value: s.filter}, {Key: "sort", Value: field("_id", 1)},
		{Key: "limit", Value: s.limit}, {Key: "batchSize", Value: s.limit + 1},
		{Key: "readConcern", Value: concern}, {Key: "comment", Value: "tidemark copy"},
	})
	if isCappedRefusal(err) {
		return nil, false, errCapped
	}
	if err == nil {
		defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
		whole, docs = s.everyReply || cursor.ID() == 0, make([]bson.Raw, 0, cursor.RemainingBatchLength())
		for (s.everyReply || len(docs) < cap(docs)) && cursor.Next(ctx) {
			docs = append(docs, cursor.Current)
		}
		err = cursor.Err()
	}
	if slices.Contains(snapshotGone, code(err)) {
		return nil, false, pipeline.ErrNoSnapshot
	}
	return docs, whole, err
}

// Find implements pipeline.Copier.
func (f *feed) Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (map[string]bson.Raw, int, error) {
	ns, err := f.scope.resolve(collection)
	if err != nil {
		return nil, 0, err
	}
	w := f.watched.of(ns)
	if w == nil { // the sink excludes it
		return nil, len(ids), nil
	}
	ids = w.idsOf(ids)
	for {
		in, n := idArray(ids)
		docs, whole, err := f.readAt(ctx, at, &search{namespace: ns, filter: field("_id", field("$in", in)), limit: n + maxBatch, everyReply: n == 1})
		if err != nil {
			return nil, 0, f.walkFault(ns, err)
		}
		if !whole {
			ids = ids[:max(1, min(len(docs), n/2))]
			continue
		}
		events := make([]pipeline.Event, len(docs))
		for i, doc := range docs {
			events[i] = pipeline.Event{Namespace: ns, Document: doc}
		}
		if err := f.giveKeys(ctx, at, w, events); err != nil {
			return nil, 0, f.walkFault(ns, err)
		}
		found := make(map[string]bson.Raw, len(docs))
		for i := range events {
			if e := &events[i]; e.Defect == nil {
				found[e.Key] = e.Document
			}
		}
		return found, n, nil
	}
}

func (f *feed) walkFault(ns pipeline.Namespace, err error) error {
	if errors.Is(err, pipeline.ErrNoSnapshot) {
		return err
	}
	return f.classify(fmt.Errorf("read the documents of %s: %w", ns, err))
}
