package copier

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
)

// This file reads an event log along its unique index. A page begins at the cursor's place in the index, and not at a
// filter such as $gt, which would stop at the last key of the same type.

// LogChunk returns up to limit of a log's events after a cursor, as pipeline.LogCopier describes.
func (c *Copier) LogChunk(ctx context.Context, at Snapshot, w *watch.Collection, log pipeline.EventLog, stored []byte, limit int) (pipeline.Chunk, error) {
	if !at.isConsistent() {
		return pipeline.Chunk{}, pipeline.ErrNoSnapshot
	}
	cursor, err := decodeLogCursor(stored)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	var order *logOrder
	if cursor != nil {
		order = &cursor.Order
	}
	index, exists, err := c.findLogIndex(ctx, w.Namespace, log, order)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	if !exists {
		return pipeline.Chunk{Cursor: stored, Last: true}, c.checkEmptyAt(ctx, at, w.Namespace)
	}
	if cursor == nil {
		cursor = &logCursor{Order: index.order}
	}
	var p page
	if cursor.IndexRead {
		p, err = c.searchForPlaceless(ctx, at, w.Namespace, pathsOf(log), cursor, limit)
	} else {
		p, err = c.readLogPage(ctx, at, w.Namespace, log, index, cursor, c.pageSize(w.Namespace, limit))
		p = cursor.advance(pathsOf(log), p)
	}
	if err == nil && !at.latest && (p.latest || at.Sharded) {
		p.docs, err = c.withoutLaterInserts(ctx, w.Namespace, at.Checkpoint.Through, p.docs)
	}
	if err != nil {
		return pipeline.Chunk{}, err
	}
	events, err := c.eventsOf(ctx, at, w, p.docs)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	chunk := c.chunkOf(w.Namespace, p, events)
	chunk.Cursor, err = cursor.encode()
	return chunk, err
}

// checkEmptyAt returns ErrNoSnapshot if a collection that is gone had documents at the snapshot. The stream then has
// yet to reach its drop.
func (c *Copier) checkEmptyAt(ctx context.Context, at Snapshot, ns pipeline.Namespace) error {
	found, err := c.client.Read(ctx, c.pageQuery(at, ns, 1))
	if len(found.Docs) > 0 {
		return pipeline.ErrNoSnapshot
	}
	return err
}

// readLogPage returns up to about limit of the documents after the cursor.
func (c *Copier) readLogPage(ctx context.Context, at Snapshot, ns pipeline.Namespace, log pipeline.EventLog, index logIndex, cursor *logCursor, limit int) (page, error) {
	q := c.pageQuery(at, ns, limit)
	q.Filter, q.Order = cursor.withoutPlaceless(pathsOf(log)), bson.D{{Key: "hint", Value: index.name}, index.order.collationOption()}
	// Without a sort, one server reads the index forwards. With one, a single array in the index makes it sort in memory.
	if index.backwards || at.Sharded {
		q.Order = append(q.Order, bson.E{Key: "sort", Value: index.order.sort(log)})
	}
	includesCursor := len(cursor.Last) > 0 && !index.backwards
	if includesCursor {
		q.Order, q.Limit = append(q.Order, bson.E{Key: "min", Value: cursor.Last.bound(log)}), limit+1
	} else if len(cursor.Last) > 0 {
		q.Order = append(q.Order, bson.E{Key: "max", Value: cursor.Last.bound(log)})
	}
	for {
		found, err := c.client.Read(ctx, q)
		if errcode.Of(err) == errcode.BadValue { // the index is newer than the snapshot, or has just been dropped
			return page{}, fmt.Errorf("%w: the index %s of %s cannot be read at the stream's position yet", pipeline.ErrNoSnapshot, index.name, ns)
		}
		p := page{docs: found.Docs, last: found.Complete && len(found.Docs) < q.Limit, latest: found.Latest}
		if err != nil || !includesCursor {
			return p, err
		}
		p.docs, err = c.withoutCursor(ctx, ns, pathsOf(log), cursor, p.docs)
		if err != nil || len(p.docs) > 0 || found.Complete {
			return p, err
		}
		q.Limit, q.EveryReply = 2, true // the cursor's own document has filled the reply
	}
}

// withoutCursor removes the document at the cursor's own place, which is the first that has a place, if it still exists.
func (c *Copier) withoutCursor(ctx context.Context, ns pipeline.Namespace, paths logPaths, cursor *logCursor, docs []bson.Raw) ([]bson.Raw, error) {
	first := slices.IndexFunc(docs, func(doc bson.Raw) bool { return !paths.hasArray(doc) })
	if first < 0 {
		return docs, nil
	}
	beyond, err := c.beyond(ctx, ns, paths, cursor, docs[first:first+1])
	if err != nil || beyond[0] {
		return docs, err
	}
	return slices.Delete(docs, first, first+1), nil
}

// advance moves the cursor past a page of the index, and returns what the chunk should have of it.
func (c *logCursor) advance(paths logPaths, p page) page {
	var last bson.Raw
	kept := p.docs[:0]
	for _, doc := range p.docs {
		if !paths.hasArray(doc) {
			last = doc
		} else if !c.addPlaceless(doc.Lookup("_id")) {
			continue
		}
		kept = append(kept, doc)
	}
	if last != nil {
		c.Last = paths.placeOf(last)
	}
	c.IndexRead = p.last && c.ManyPlaceless
	p.docs, p.last = kept, p.last && !c.ManyPlaceless
	return p
}

// withoutLaterInserts removes the documents that were inserted after the given time; laterchanges.go says how a page
// can have such a one. The cursor still passes them, so the stream delivers their inserts, after all the earlier events.
func (c *Copier) withoutLaterInserts(ctx context.Context, ns pipeline.Namespace, at checkpoint.Time, docs []bson.Raw) ([]bson.Raw, error) {
	if len(docs) == 0 {
		return docs, nil
	}
	read := groupByID(docs)
	changes, err := c.laterChanges(ctx, ns, at, func(_ context.Context, changes []laterChange) ([]laterChange, error) {
		return slices.DeleteFunc(changes, func(change laterChange) bool { return read[dockey.IDText(change.id)] == nil }), nil
	})
	early := map[*byte]bool{}
	for _, change := range changes {
		if doc := dockey.FieldsOf(change.key).Find(read[dockey.IDText(change.id)], change.key); change.op == pipeline.OpInsert && doc != nil {
			early[&doc[0]] = true
		}
	}
	return slices.DeleteFunc(docs, func(doc bson.Raw) bool { return early[&doc[0]] }), err
}
