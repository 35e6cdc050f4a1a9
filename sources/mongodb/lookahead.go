package mongodb

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A chunk must hold no write whose change the stream has yet to deliver, or a projector that sums would count it
// twice. Two kinds of read can hold one. A transaction across shards is visible from the time at which it was
// decided, but each shard's changes have the later time at which that shard committed. And a capped collection
// before MongoDB 8.0 can only be read as it is now. After such a read, a second cursor looks at the changes between
// the stream's position and the present.

const (
	// A stream that is further behind than this catches up first, since each chunk would scan all of its backlog.
	maxLookaheadLag = 30 * time.Second
	// lookaheadTimeout and maxLaterChanges bound one look. The chunk is read again at a later position.
	lookaheadTimeout = 15 * time.Second
	maxLaterChanges  = 100_000
	// maxCappedRefusals is how many times in a row the next document of a capped collection may change while it
	// is read, before the copy halts.
	maxCappedRefusals = 100
)

// laterChange is the first change to a document after the stream's position.
type laterChange struct {
	op            pipeline.Op
	at            checkpoint.Time
	key           bson.Raw
	id            bson.RawValue
	inTransaction bool
}

// withoutLaterChanges returns as much of a page as the stream, at the given time, has all the changes of. If that
// is nothing, it returns pipeline.ErrNoSnapshot.
func (f *feed) withoutLaterChanges(ctx context.Context, w *watch, at checkpoint.Time, cursor []byte, p page) (page, error) {
	changes, err := f.laterChanges(ctx, w.namespace, at, cursor, p)
	if err != nil {
		return page{}, err
	}
	var early []bson.RawValue // the _ids that the page may show in a later state
	inserted := map[string]bool{}
	if p.latest {
		for _, c := range changes {
			switch {
			case c.op == pipeline.OpInsert:
				inserted[idText(c.id)] = true
			case c.op != pipeline.OpDelete || w.countsDeletes:
				early = append(early, c.id)
			}
		}
	} else if early, err = f.committedEarly(ctx, w.namespace, changes, p.docs); err != nil {
		return page{}, err
	}
	if len(early) > 0 {
		n, err := f.countBefore(ctx, w.namespace, p.docs, early)
		if err != nil {
			return page{}, err
		}
		if n == 0 {
			return page{}, f.awaitChanges(w.namespace, p.latest)
		}
		p.docs, p.end, p.last = p.docs[:n], p.docs[n-1].Lookup("_id"), false
	}
	if len(inserted) > 0 { // their inserts will bring them
		p.docs = slices.DeleteFunc(p.docs, func(doc bson.Raw) bool { return inserted[idText(doc.Lookup("_id"))] })
	}
	f.cappedRefusals = 0
	return p, nil
}

// awaitChanges returns the error for a page whose first document has changes that the stream has yet to deliver.
func (f *feed) awaitChanges(ns pipeline.Namespace, capped bool) error {
	if capped {
		f.cappedRefusals++
	}
	if f.cappedRefusals < maxCappedRefusals {
		return pipeline.ErrNoSnapshot
	}
	f.cappedRefusals = 0
	return &recovery.Fault{Cause: recovery.Unwatchable,
		Err:    fmt.Errorf("%s cannot be copied exactly, because its documents change or leave faster than they can be read: %w", ns, errCapped),
		Remedy: "Pause the writes to it and run again, and the copy goes on from there; or upgrade MongoDB"}
}

// committedEarly returns the _ids of the documents whose next change is a transaction's, and already shows in
// docs. A transaction locks what it writes until it commits, so no other change can come between.
func (f *feed) committedEarly(ctx context.Context, ns pipeline.Namespace, changes []laterChange, docs []bson.Raw) ([]bson.RawValue, error) {
	var read map[string][]bson.Raw
	byTime := map[checkpoint.Time][]laterChange{}
	version := func(docs map[string][]bson.Raw, c laterChange) bson.Raw {
		return fieldsOfPattern(c.key).exact(docs[idText(c.id)], c.key)
	}
	for _, c := range changes {
		if !c.inTransaction {
			continue
		}
		if read == nil {
			read = groupByID(docs)
		}
		if c.op != pipeline.OpInsert || version(read, c) != nil {
			byTime[c.at] = append(byTime[c.at], c)
		}
	}
	var early []bson.RawValue
	for at, rest := range byTime {
		for size := len(rest); len(rest) > 0; {
			ids := make([]bson.RawValue, min(size, len(rest)))
			for i := range ids {
				ids[i] = rest[i].id
			}
			in, n := idArray(ids)
			found, whole, err := f.read(ctx, search{namespace: ns, at: at, filter: field("_id", field("$in", in)), limit: n + maxBatch, everyReply: n == 1})
			if err != nil {
				return nil, err
			}
			if !whole {
				size = n / 2
				continue
			}
			committed := groupByID(found)
			for _, c := range rest[:n] {
				if bytes.Equal(version(read, c), version(committed, c)) {
					early = append(early, c.id)
				}
			}
			rest = rest[n:]
		}
	}
	return early, nil
}

func groupByID(docs []bson.Raw) map[string][]bson.Raw {
	byID := make(map[string][]bson.Raw, len(docs))
	for _, doc := range docs {
		id := idText(doc.Lookup("_id"))
		byID[id] = append(byID[id], doc)
	}
	return byID
}

// idText is empty for an _id that cannot be read, which the chunk or the stream then reports.
func idText(id bson.RawValue) string {
	text, _ := bsonjson.AppendKey(nil, id)
	return string(text)
}

// countBefore returns how many of the sorted documents are before all of the _ids.
func (f *feed) countBefore(ctx context.Context, ns pipeline.Namespace, docs []bson.Raw, ids []bson.RawValue) (int, error) {
	low, high := 0, len(docs)
	for low < high {
		middle := (low + high) / 2
		beyond, err := f.compare(ctx, ns, ids, docs[middle].Lookup("_id"))
		if err != nil {
			return 0, err
		}
		if slices.Contains(beyond, false) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}

// laterChanges returns the first change after the given time to each document that a page covers, up to a time
// that is later than the page's read. A read waits for the transactions that it may see, and a shard has chosen
// the time of its commit by then.
func (f *feed) laterChanges(ctx context.Context, ns pipeline.Namespace, at checkpoint.Time, cursor []byte, p page) ([]laterChange, error) {
	s, err := f.describe(ctx)
	if err != nil || s.now <= at {
		return nil, err
	}
	if s.now.Wall().Sub(at.Wall()) > maxLookaheadLag {
		return nil, pipeline.ErrNoSnapshot
	}
	first := map[string]laterChange{}
	bounded, cancel := context.WithTimeout(ctx, lookaheadTimeout)
	defer cancel()
	err = f.scanChanges(bounded, ns, at+1, s.now, func(changes []laterChange) error {
		changes, err := f.coveredBy(bounded, ns, cursor, p, changes)
		for _, c := range changes {
			if key := keyText(c.key); first[key].key == nil {
				c.key = slices.Clone(c.key) // or it would keep the whole reply alive
				c.id = c.key.Lookup("_id")
				first[key] = c
			}
		}
		if len(first) > maxLaterChanges {
			return pipeline.ErrNoSnapshot
		}
		return err
	})
	// The v1 reader refuses to start before a shard's removal.
	if ctx.Err() == nil && (mongo.IsTimeout(err) || code(err) == codeHistoryLost) {
		return nil, pipeline.ErrNoSnapshot
	}
	return slices.Collect(maps.Values(first)), err
}

// coveredBy returns the changes whose _ids are after the cursor, and not after the page.
func (f *feed) coveredBy(ctx context.Context, ns pipeline.Namespace, cursor []byte, p page, changes []laterChange) ([]laterChange, error) {
	keep := func(bound bson.RawValue, greater bool) error {
		ids := make([]bson.RawValue, len(changes))
		for i, c := range changes {
			ids[i] = c.id
		}
		answers, err := f.compare(ctx, ns, ids, bound)
		kept := changes[:0]
		for i, answer := range answers {
			if answer == greater {
				kept = append(kept, changes[i])
			}
		}
		changes = kept
		return err
	}
	if cursor != nil {
		id, err := idOf(cursor)
		if err == nil {
			err = keep(id, true)
		}
		if err != nil {
			return nil, err
		}
	}
	if p.last || p.end.IsZero() {
		return changes, nil
	}
	err := keep(p.end, false)
	return changes, err
}

// scanChanges visits a collection's changes to documents from one time on, at least through another.
func (f *feed) scanChanges(ctx context.Context, ns pipeline.Namespace, from, through checkpoint.Time, visit func([]laterChange) error) error {
	on := scope{ns.Database, ns.Collection}
	command := on.aggregate(field("startAtOperationTime", timestamp(from)), []bson.D{
		field("$match", field("operationType", field("$in", []string{"insert", "update", "replace", "delete"}))),
		field("$project", bson.D{{Key: "operationType", Value: 1}, {Key: "documentKey", Value: 1}, {Key: "txnNumber", Value: 1}}),
	}, "tidemark copy")
	c, err := openCursor(ctx, f, on, append(command, afterTime(through)))
	if err != nil {
		return err
	}
	defer c.close(ctx)
	for {
		reply, err := c.next(ctx, maxBatch, probeAwait)
		if err != nil {
			return err
		}
		var changes []laterChange
		err = reply.each(func(doc bson.Raw) error {
			var e rawEvent
			if err := e.read(doc); err != nil {
				return err
			}
			_, at, err := tokenOrder(nil, e.token)
			if id := e.key.Lookup("_id"); !id.IsZero() {
				changes = append(changes, laterChange{op: opOf(e.op), at: at, key: e.key, id: id, inTransaction: e.inTransaction})
			}
			return err
		})
		if err == nil {
			err = visit(changes)
		}
		if err != nil || reply.last { // a drop or a rename closes the cursor
			return err
		}
		_, reached, err := tokenOrder(nil, reply.token)
		if err != nil || reached > through || (reply.empty() && !f.server.sharded) {
			return err
		}
		if reply.empty() {
			f.advanceShards(ctx)
		}
	}
}

// afterTime is a read concern under which a shard that has no write as late as t makes a no-op.
func afterTime(t checkpoint.Time) bson.E {
	return bson.E{Key: "readConcern", Value: bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: timestamp(t)}}}
}

// advanceShards brings idle shards up to the cluster's time, so that mongos delivers what it holds back. It needs
// no privilege beyond the stream's own: a change stream is opened on every shard, under afterTime. If it fails, the
// shards' periodic no-ops do the same within seconds.
func (f *feed) advanceShards(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, nudgeTimeout)
	defer cancel()
	now, err := f.clusterNow(ctx)
	if err != nil {
		return
	}
	command := f.scope.aggregate(field("startAtOperationTime", timestamp(now)), nil, "tidemark probe")
	if c, err := openCursor(ctx, f, f.scope, append(command, afterTime(now))); err == nil {
		c.close(ctx)
	}
}
