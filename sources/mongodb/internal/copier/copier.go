// Package copier reads the documents that exist, in chunks and in the order of their _ids, as they were at a checkpoint
// of the change stream. The pipeline uses it to copy, verify and rebuild a target.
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
	sizes      map[pipeline.Namespace]int // the mean size of the documents in a collection's last chunk
	// cappedRetries counts the reads in a row in which the copy of a capped collection has made no progress.
	cappedRetries int
}

// New returns a Copier. It does no I/O.
func New(client *server.Client, duplicates *dockey.Duplicates) *Copier {
	return &Copier{client: client, duplicates: duplicates, sizes: map[pipeline.Namespace]int{}}
}

// Snapshot is the point in the change stream at which documents are read.
type Snapshot struct {
	Checkpoint checkpoint.Checkpoint
	Sharded    bool
	ShardKeys  server.ShardKeys // of the cursor that gave the checkpoint
	LateUntil  checkpoint.Time  // see changestream.Stream
}

// isConsistent reports whether the sink has exactly the state of the snapshot. While the sink holds documents that were
// looked up late, it is ahead of every earlier snapshot.
func (s Snapshot) isConsistent() bool {
	return oplog.IsAtClosedTime(s.Checkpoint) && s.Checkpoint.Through >= s.LateUntil
}

// page is a run of a collection's documents, in the order of their _ids.
type page struct {
	docs   []bson.Raw
	end    bson.RawValue // the last _id that the page covers, or zero if it covers none
	last   bool          // the collection has no more
	latest bool          // the documents are not from a snapshot, but as they were when they were read
}

// Chunk returns up to limit of the documents after a cursor, as pipeline.Copier describes.
func (c *Copier) Chunk(ctx context.Context, at Snapshot, w *watch.Collection, cursor []byte, limit int) (pipeline.Chunk, error) {
	after, err := decodeCursor(cursor)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	p, err := c.readPage(ctx, at, w.Namespace, after, limit)
	if err == nil && w.CountsChanges && (p.latest || at.Sharded) {
		p, err = c.withoutLaterChanges(ctx, w, at.Checkpoint.Through, after, p)
	}
	if err != nil {
		return pipeline.Chunk{}, err
	}
	chunk := pipeline.Chunk{Cursor: cursor, Last: p.last}
	chunk.Events, err = c.eventsOf(ctx, at, w, p.docs)
	if err != nil {
		return pipeline.Chunk{}, err
	}
	for _, doc := range p.docs {
		chunk.Bytes += len(doc)
	}
	if n := len(p.docs); n > 0 {
		c.sizes[w.Namespace] = chunk.Bytes / n
		chunk.Bytes += n * changestream.EventOverhead
	}
	if !p.end.IsZero() {
		chunk.Cursor = encodeCursor(p.end)
	}
	if p.last {
		delete(c.sizes, w.Namespace)
	}
	return chunk, nil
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
	events, err := c.eventsOf(ctx, at, w, docs)
	found = make(map[string]bson.Raw, len(events))
	for i := range events {
		if e := &events[i]; e.Defect == nil {
			found[e.Key] = e.Document
		}
	}
	return found, n, err
}

// readPage returns the documents after an _id, or from the start if that is zero.
func (c *Copier) readPage(ctx context.Context, at Snapshot, ns pipeline.Namespace, after bson.RawValue, limit int) (page, error) {
	if !at.isConsistent() {
		return page{}, pipeline.ErrNoSnapshot
	}
	limit = max(1, min(limit, chunkBytes/cmp.Or(c.sizes[ns], defaultDocumentSize)))
	q := server.Query{Namespace: ns, At: at.Checkpoint.Through, Filter: bson.M{}, Limit: limit, OrLatest: true}
	if !after.IsZero() { // a plain $gt would stop at the last _id of the same type
		q.Filter["$expr"] = bson.M{"$gt": bson.A{"$_id", bson.M{"$literal": after}}}
	}
	found, err := c.client.Read(ctx, q)
	docs := found.Docs
	p := page{docs: docs, last: found.Complete && len(docs) < limit, latest: found.Latest}
	if err != nil || len(docs) == 0 {
		return p, err
	}
	p.end = docs[len(docs)-1].Lookup("_id")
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

// eventsOf returns a copy event for each document. One whose _id belongs to another document is a bad event.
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
	if at.Sharded && !w.DocumentKey {
		err = c.markDuplicates(ctx, at, w, events)
	}
	return events, err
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

// sortAfter reports, for each _id, whether the collection sorts it after last.
func (c *Copier) sortAfter(ctx context.Context, ns pipeline.Namespace, ids []bson.RawValue, last bson.RawValue) ([]bool, error) {
	after := make([]bool, len(ids))
	var forServer []bson.RawValue
	var indexes []int
	for i, id := range ids {
		var known bool
		after[i], known = greater(id, last)
		if !known {
			forServer, indexes = append(forServer, id), append(indexes, i)
		}
	}
	for len(forServer) > 0 {
		array, n := rawbson.IDArray(forServer)
		answers, err := c.greaterOnServer(ctx, ns, array, last)
		if err == nil && len(answers) != n {
			err = fmt.Errorf("the server compared %d of %d _ids", len(answers), n)
		}
		if err != nil {
			return nil, err
		}
		for i, answer := range answers {
			after[indexes[i]] = answer
		}
		forServer, indexes = forServer[n:], indexes[n:]
	}
	return after, nil
}

// greater compares the most common kinds of _id, whose order no collation changes.
func greater(a, b bson.RawValue) (is, known bool) {
	integer := func(v bson.RawValue) bool { return v.Type == bson.TypeInt32 || v.Type == bson.TypeInt64 }
	switch {
	case a.Type == bson.TypeObjectID && b.Type == bson.TypeObjectID:
		return bytes.Compare(a.Value, b.Value) > 0, true
	case integer(a) && integer(b):
		return a.AsInt64() > b.AsInt64(), true
	}
	return false, false
}

// greaterOnServer has the server compare, in an aggregate on the collection so that its collation applies.
// That reads no document, because $facet gives one result even for no input.
func (c *Copier) greaterOnServer(ctx context.Context, ns pipeline.Namespace, ids, than bson.RawValue) ([]bool, error) {
	compare := bson.M{"$map": bson.M{"input": bson.M{"$literal": ids}, "in": bson.M{"$gt": bson.A{"$$this", bson.M{"$literal": than}}}}}
	results, err := server.RunAll[struct {
		Greater []bool `bson:"greater"`
	}](ctx, c.client, ns.Database, bson.D{
		{Key: "aggregate", Value: ns.Collection},
		{Key: "pipeline", Value: []bson.M{
			{"$match": bson.M{"_id": bson.MinKey{}}},
			{"$facet": bson.M{"none": []bson.M{{"$count": "n"}}}},
			{"$replaceWith": bson.M{"greater": compare}},
		}},
		{Key: "cursor", Value: bson.D{}}, {Key: "comment", Value: server.CopyComment},
	})
	if err != nil || len(results) != 1 {
		return nil, err
	}
	return results[0].Greater, nil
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
