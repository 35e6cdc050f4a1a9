// Package copier reads the documents that exist, in chunks, as they were at a checkpoint of the change stream. It reads
// them in the order of their _ids, or in that of an event log. The pipeline uses it to copy, verify and rebuild a target.
package copier

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/changestream"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

const (
	// chunkBytes is the size that a chunk aims for. Whatever the estimate, one reply of 16 MB bounds it.
	chunkBytes = 4 << 20
	// defaultDocumentSize is assumed for a collection's documents until some have been read.
	defaultDocumentSize = 16 << 10
)

// Copier reads the collections of one stream.
type Copier struct {
	client     *server.Client
	duplicates *dockey.Duplicates
	secondary  *secondary // nil if chunks are read from the primary
	// sizes has the mean size of the documents in a collection's last chunk, or at first that of all its documents.
	sizes map[pipeline.Namespace]int
	// noRanges has the collections whose pages the server cannot read in ranges.
	noRanges map[pipeline.Namespace]bool
	// cappedRetries counts the reads in a row in which the copy of a capped collection has made no progress.
	cappedRetries int
	inserts       *laterInserts // nil except during a first copy
}

// New returns a Copier that reads its chunks from the secondaries, or from the primary if that is nil. It does no I/O.
func New(client *server.Client, duplicates *dockey.Duplicates, from *server.Secondaries) *Copier {
	c := &Copier{client: client, duplicates: duplicates, sizes: map[pipeline.Namespace]int{}, noRanges: map[pipeline.Namespace]bool{}}
	if from != nil {
		c.secondary = &secondary{client: client, members: from, waitLimit: firstWait}
	}
	return c
}

// Snapshot is the point in the change stream at which documents are read.
type Snapshot struct {
	Checkpoint checkpoint.Checkpoint
	Sharded    bool
	ShardKeys  server.ShardKeys // of the cursor that gave the checkpoint
	LateUntil  checkpoint.Time  // see changestream.Stream
	// latest is set by FirstChunk, which reads the documents as they are now and looks for later inserts itself.
	latest bool
}

// isConsistent reports whether the sink has exactly the state of the snapshot. While the sink holds documents that were
// looked up late, it is ahead of every earlier snapshot.
func (s Snapshot) isConsistent() bool {
	return oplog.IsAtClosedTime(s.Checkpoint) && (s.latest || s.Checkpoint.Through >= s.LateUntil)
}

// page is a run of a collection's documents, in the order of their _ids.
type page struct {
	docs   []bson.Raw
	end    bson.RawValue // the last _id that the page covers, or zero if it covers none
	last   bool          // the collection has no more
	latest bool          // the documents are not from a snapshot, but as they were when they were read
}

// pageOf returns the page that a query in the order of _ids has found within its limit.
func pageOf(found server.Documents, limit int) page {
	p := page{docs: found.Docs, last: found.Complete && len(found.Docs) < limit, latest: found.Latest}
	if n := len(p.docs); n > 0 {
		p.end = p.docs[n-1].Lookup("_id")
	}
	return p
}

// Chunk returns up to limit of the documents after a cursor, as pipeline.Copier describes.
func (c *Copier) Chunk(ctx context.Context, at Snapshot, w *watch.Collection, cursor []byte, limit int) (pipeline.Chunk, error) {
	after, err := decodeCursor(cursor)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	p, err := c.readPage(ctx, at, w.Namespace, after, limit)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	return c.exactChunk(ctx, at, w, after, p)
}

// exactChunk returns the chunk for a page that begins after an _id, without what the stream has yet to deliver.
func (c *Copier) exactChunk(ctx context.Context, at Snapshot, w *watch.Collection, after bson.RawValue, p page) (_ pipeline.Chunk, err error) {
	if w.CountsChanges && !at.latest && (p.latest || at.Sharded) {
		p, err = c.withoutLaterChanges(ctx, w, at.Checkpoint.Through, after, p)
		if err != nil {
			return pipeline.Chunk{}, err
		}
	}
	events, err := c.ownedEventsOf(ctx, at, w, p.docs)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	chunk := c.chunkOf(w.Namespace, p, events)
	if !p.end.IsZero() {
		chunk.Cursor = encodeCursor(p.end)
	} else if !after.IsZero() {
		chunk.Cursor = encodeCursor(after)
	}
	return chunk, nil
}

// chunkOf returns a page's chunk without its cursor, and notes the size of its documents.
func (c *Copier) chunkOf(ns pipeline.Namespace, p page, events []pipeline.Event) pipeline.Chunk {
	chunk := pipeline.Chunk{Events: events, Last: p.last}
	for _, doc := range p.docs {
		chunk.Bytes += len(doc)
	}
	if n := len(p.docs); n > 0 {
		c.sizes[ns] = chunk.Bytes / n
		chunk.Bytes += n * changestream.EventOverhead
	}
	return chunk
}

// pageSize returns how many of limit documents are likely to fit in a chunk.
func (c *Copier) pageSize(ns pipeline.Namespace, limit int) int {
	return max(1, min(limit, chunkBytes/c.documentSize(ns)))
}

// documentSize returns the size that a collection's next documents are likely to have.
func (c *Copier) documentSize(ns pipeline.Namespace) int {
	return cmp.Or(c.sizes[ns], defaultDocumentSize)
}

// pageQuery returns a query for the first documents of a collection, on the member from which chunks are read.
func (c *Copier) pageQuery(at Snapshot, ns pipeline.Namespace, limit int) server.Query {
	q := server.Query{Namespace: ns, At: at.Checkpoint.Through, Filter: bson.M{}, Limit: limit, OrLatest: true, Latest: at.latest}
	if c.secondary != nil {
		q.From = c.secondary.members
	}
	return q
}

// Find returns, by key, the documents with the first n of the ids, as pipeline.Copier describes.
func (c *Copier) Find(ctx context.Context, at Snapshot, w *watch.Collection, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error) {
	if !at.isConsistent() {
		return nil, 0, pipeline.ErrNoSnapshot
	}
	docs, n, err := c.client.ReadIDs(ctx, server.Query{Namespace: w.Namespace, At: at.Checkpoint.Through, OrLatest: true}, plainIDs(w, ids))
	if err != nil {
		return nil, 0, err
	}
	events, err := c.ownedEventsOf(ctx, at, w, docs)
	found = make(map[string]bson.Raw, len(events))
	for i := range events {
		if e := &events[i]; e.Defect == nil {
			found[e.Key] = e.Document
		}
	}
	return found, n, err
}

// readPage returns the documents after an _id, or from the start if that is zero. Calls that read from the start
// change nothing in the Copier, so they may run concurrently.
func (c *Copier) readPage(ctx context.Context, at Snapshot, ns pipeline.Namespace, after bson.RawValue, limit int) (page, error) {
	if !at.isConsistent() {
		return page{}, pipeline.ErrNoSnapshot
	}
	limit = c.pageSize(ns, limit)
	q := c.pageQuery(at, ns, limit)
	if !after.IsZero() { // a plain $gt would stop at the last _id of the same type
		q.Filter["$expr"] = bson.M{"$gt": bson.A{"$_id", bson.M{"$literal": after}}}
		if ranges := c.rangesFor(at, ns, limit); ranges > 1 {
			return c.readInRanges(ctx, q, after, ranges)
		}
	}
	found, err := c.client.Read(ctx, q)
	p, docs := pageOf(found, limit), found.Docs
	if err != nil || len(docs) == 0 {
		return p, err
	}
	if p.last || p.latest || !at.Sharded {
		return p, nil
	}
	// Another shard may hold the last _id too, and the next chunk would begin after it.
	q.Filter, q.Limit, q.EveryReply = bson.M{"_id": bson.M{"$eq": p.end}}, server.MaxBatch, true
	sameID, err := c.client.Read(ctx, q)
	tail := docs[max(0, len(docs)-len(sameID.Docs)):]
	for _, other := range sameID.Docs {
		if !slices.ContainsFunc(tail, func(doc bson.Raw) bool { return bytes.Equal(doc, other) }) {
			p.docs = append(p.docs, other)
		}
	}
	return p, err
}

// ownedEventsOf is eventsOf, but makes a bad event of each document whose _id belongs to another document.
func (c *Copier) ownedEventsOf(ctx context.Context, at Snapshot, w *watch.Collection, docs []bson.Raw) ([]pipeline.Event, error) {
	events, err := c.eventsOf(ctx, at, w, docs)
	if err == nil && at.Sharded && !w.DocumentKey {
		err = c.markDuplicates(ctx, at, w, events)
	}
	return events, err
}

// eventsOf returns a copy event for each document.
func (c *Copier) eventsOf(ctx context.Context, at Snapshot, w *watch.Collection, docs []bson.Raw) (events []pipeline.Event, err error) {
	fields := dockey.OnlyID
	if w.DocumentKey && at.Sharded {
		fields, err = c.client.KeyFields(ctx, at.ShardKeys, w.Namespace, true)
		if err := cmp.Or(err, w.CheckKeyVisible(fields...)); err != nil {
			return nil, err
		}
	}
	events, through := make([]pipeline.Event, len(docs)), at.Checkpoint.Through
	var key []byte
	for i, doc := range docs {
		id := doc.Lookup("_id")
		if w.DocumentKey {
			id = rawbson.Value(fields.KeyOf(doc))
		}
		key, err = bsonjson.AppendKey(key[:0], id)
		if err != nil {
			return nil, fmt.Errorf("a document has no usable _id: %w", err)
		}
		events[i] = pipeline.Event{
			Op: pipeline.OpCopy, Match: w.Name, Namespace: w.Namespace, ID: id, Key: string(key), Document: doc, ClusterTime: through, Time: through.Wall(),
		}
	}
	return events, nil
}

// markDuplicates marks all but the owner among the events that share an _id. Under a collation they need not be adjacent.
func (c *Copier) markDuplicates(ctx context.Context, at Snapshot, w *watch.Collection, events []pipeline.Event) error {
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
	if len(groups) == 0 {
		return nil
	}
	fields, err := c.client.KeyFields(ctx, at.ShardKeys, w.Namespace, true)
	if err != nil {
		return err
	}
	owners := history.OwnersAt(at.Checkpoint)
	for _, group := range groups {
		keys, texts := make([]bson.Raw, len(group)), make([]string, len(group))
		for i, e := range group {
			keys[i] = fields.KeyOf(e.Document)
			texts[i] = dockey.Text(keys[i])
		}
		ownerText, _ := owners.Choose(group[0], texts)
		owner := slices.Index(texts, ownerText)
		for i, e := range group {
			if i != owner {
				c.duplicates.Mark(e, w, keys[i], keys[owner])
			}
		}
	}
	return nil
}

// A copy's cursor is stored as this byte, then the BSON type and the bytes of the last _id that was read.
const cursorFormat = 1

func encodeCursor(id bson.RawValue) []byte {
	return append([]byte{cursorFormat, byte(id.Type)}, id.Value...)
}

// decodeCursor returns a zero value for the nil cursor, which is before all documents.
func decodeCursor(cursor []byte) (id bson.RawValue, err error) {
	if len(cursor) >= 2 && cursor[0] == cursorFormat {
		id = bson.RawValue{Type: bson.Type(cursor[1]), Value: cursor[2:]}
	}
	if cursor != nil && id.Validate() != nil {
		err = recovery.Classify(fmt.Errorf("%w: the copy's cursor is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return id, err
}

// AfterCursor reports, for each id, whether the copy has yet to reach it.
func (c *Copier) AfterCursor(ctx context.Context, w *watch.Collection, cursor []byte, ids []bson.RawValue) ([]bool, error) {
	last, err := decodeCursor(cursor)
	if err != nil {
		return nil, err
	}
	return c.sortAfter(ctx, w.Namespace, plainIDs(w, ids), last)
}

// plainIDs returns the _ids within the keys by which the sink identifies the collection's documents.
func plainIDs(w *watch.Collection, ids []bson.RawValue) []bson.RawValue {
	if !w.DocumentKey {
		return ids
	}
	plain := slices.Clone(ids)
	for i, id := range ids {
		// An event that was parked before the sink used document keys has a plain _id.
		if inner := rawbson.Document(id).Lookup("_id"); !inner.IsZero() {
			plain[i] = inner
		}
	}
	return plain
}
