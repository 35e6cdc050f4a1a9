package copier

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A chunk must not contain a write whose change the stream has yet to deliver, or a projector that sums would count it
// twice. Two kinds of read can contain one. A transaction across shards is visible from the time at which it was
// decided, but each shard's changes have the later time at which that shard committed. And before MongoDB 8.0, a capped
// collection can only be read as it is now. After such a read, a second cursor reads the changes between the stream's
// position and the present, and the chunk ends before the first document that shows one of them.

const (
	// A stream that is further behind than this catches up first, since each chunk would scan all of its backlog.
	maxLookaheadLag = 30 * time.Second
	// lookaheadTimeout and maxLaterChanges bound one lookahead. If it exceeds them, the chunk is read again at a later position.
	lookaheadTimeout = 15 * time.Second
	maxLaterChanges  = 100_000
	// maxCappedRetries is how many times in a row the next document of a capped collection may change while it
	// is read, before the copy halts.
	maxCappedRetries = 100
)

// laterChange is the first change to a document after the stream's position.
type laterChange struct {
	op            pipeline.Op
	at            checkpoint.Time
	key           bson.Raw
	id            bson.RawValue
	inTransaction bool
}

// withoutLaterChanges returns the first part of a page that shows no change later than at. If that part is empty,
// it returns pipeline.ErrNoSnapshot. The page begins after the given _id.
func (c *Copier) withoutLaterChanges(ctx context.Context, w *watch.Collection, at checkpoint.Time, after bson.RawValue, p page) (page, error) {
	changes, err := c.laterChanges(ctx, w.Namespace, at, func(ctx context.Context, changes []laterChange) ([]laterChange, error) {
		return c.coveredBy(ctx, w.Namespace, after, p, changes)
	})
	if err != nil {
		return page{}, err
	}
	var early []bson.RawValue // the _ids that the page may show in a later state
	inserted := map[string]bool{}
	if p.latest {
		for _, change := range changes {
			switch {
			case change.op == pipeline.OpInsert:
				inserted[dockey.IDText(change.id)] = true
			case change.op != pipeline.OpDelete || w.CountsDeletes:
				early = append(early, change.id)
			}
		}
	} else {
		early, err = c.committedEarly(ctx, w.Namespace, changes, p.docs)
		if err != nil {
			return page{}, err
		}
	}
	if len(early) > 0 {
		n, err := c.countBefore(ctx, w.Namespace, p.docs, early)
		if err != nil {
			return page{}, err
		}
		if n == 0 {
			return page{}, c.awaitChanges(w.Namespace, p.latest)
		}
		p.docs, p.end, p.last = p.docs[:n], p.docs[n-1].Lookup("_id"), false
	}
	if len(inserted) > 0 { // the stream will deliver these documents as inserts
		p.docs = slices.DeleteFunc(p.docs, func(doc bson.Raw) bool { return inserted[dockey.IDText(doc.Lookup("_id"))] })
	}
	c.cappedRetries = 0
	return p, nil
}

// awaitChanges returns the error for a page whose first document has changes that the stream has yet to deliver.
func (c *Copier) awaitChanges(ns pipeline.Namespace, capped bool) error {
	if capped {
		c.cappedRetries++
	}
	if c.cappedRetries < maxCappedRetries {
		return pipeline.ErrNoSnapshot
	}
	c.cappedRetries = 0
	return &recovery.Fault{Cause: recovery.Unwatchable,
		Err: fmt.Errorf("%s cannot be copied exactly, because its documents change or are evicted faster than they can be read: "+
			"MongoDB before 8.0 has no snapshots of a capped collection", ns),
		Remedy: "Pause the writes to it and run again, and the copy goes on from there; or upgrade MongoDB"}
}

// committedEarly returns the _ids of the documents whose next change belongs to a transaction and already shows in
// docs. A transaction locks what it writes until it commits, so no other change can come between.
func (c *Copier) committedEarly(ctx context.Context, ns pipeline.Namespace, changes []laterChange, docs []bson.Raw) ([]bson.RawValue, error) {
	var read map[string][]bson.Raw
	byTime := map[checkpoint.Time][]laterChange{}
	version := func(docs map[string][]bson.Raw, change laterChange) bson.Raw {
		return dockey.FieldsOf(change.key).Find(docs[dockey.IDText(change.id)], change.key)
	}
	for _, change := range changes {
		if !change.inTransaction {
			continue
		}
		if read == nil {
			read = groupByID(docs)
		}
		if change.op != pipeline.OpInsert || version(read, change) != nil {
			byTime[change.at] = append(byTime[change.at], change)
		}
	}
	var early []bson.RawValue
	for at, rest := range byTime {
		for size := len(rest); len(rest) > 0; {
			found, n, err := c.client.ReadIDs(ctx, server.Query{Namespace: ns, At: at}, idsOf(rest[:min(size, len(rest))]))
			if err != nil {
				return nil, err
			}
			committed := groupByID(found)
			for _, change := range rest[:n] {
				if bytes.Equal(version(read, change), version(committed, change)) {
					early = append(early, change.id)
				}
			}
			rest, size = rest[n:], n
		}
	}
	return early, nil
}

func groupByID(docs []bson.Raw) map[string][]bson.Raw {
	byID := make(map[string][]bson.Raw, len(docs))
	for _, doc := range docs {
		id := dockey.IDText(doc.Lookup("_id"))
		byID[id] = append(byID[id], doc)
	}
	return byID
}

// countBefore returns how many of the sorted documents are before all of the _ids.
func (c *Copier) countBefore(ctx context.Context, ns pipeline.Namespace, docs []bson.Raw, ids []bson.RawValue) (n int, err error) {
	n = sort.Search(len(docs), func(i int) bool {
		var after []bool
		if err == nil {
			after, err = c.sortAfter(ctx, ns, ids, docs[i].Lookup("_id"))
		}
		return slices.Contains(after, false)
	})
	return n, err
}

// changeFilter returns those of the changes whose documents a page covers.
type changeFilter func(context.Context, []laterChange) ([]laterChange, error)

// laterChanges returns the first change after the given time to each document that a page covers, up to a time
// that is later than the page's read. A read waits for the transactions that it may see, and a shard has chosen
// the time of its commit by then.
func (c *Copier) laterChanges(ctx context.Context, ns pipeline.Namespace, at checkpoint.Time, covered changeFilter) ([]laterChange, error) {
	s, err := c.client.Describe(ctx)
	if err != nil || s.Now <= at {
		return nil, err
	}
	if s.Now.Wall().Sub(at.Wall()) > maxLookaheadLag {
		return nil, pipeline.ErrNoSnapshot
	}
	first := map[string]laterChange{}
	bounded, cancel := context.WithTimeout(ctx, lookaheadTimeout)
	defer cancel()
	err = c.readChanges(bounded, s, ns, at+1, func(changes []laterChange) error {
		changes, err := covered(bounded, changes)
		for _, change := range changes {
			if key := dockey.Text(change.key); first[key].key == nil {
				change.key = slices.Clone(change.key) // otherwise the key would keep the whole reply alive
				change.id = change.key.Lookup("_id")
				first[key] = change
			}
		}
		if len(first) > maxLaterChanges {
			return pipeline.ErrNoSnapshot
		}
		return err
	})
	if errors.Is(err, errCollectionGone) {
		err = nil
	}
	// The v1 reader refuses to start before a shard's removal.
	if ctx.Err() == nil && (mongo.IsTimeout(err) || errcode.Of(err) == errcode.HistoryLost) {
		return nil, pipeline.ErrNoSnapshot
	}
	return slices.Collect(maps.Values(first)), err
}

// coveredBy returns the changes whose _ids are after the given one, and not after the page's end.
func (c *Copier) coveredBy(ctx context.Context, ns pipeline.Namespace, after bson.RawValue, p page, changes []laterChange) (_ []laterChange, err error) {
	keep := func(bound bson.RawValue, greater bool) (kept []laterChange, err error) {
		answers, err := c.sortAfter(ctx, ns, idsOf(changes), bound)
		for i, answer := range answers {
			if answer == greater {
				kept = append(kept, changes[i])
			}
		}
		return kept, err
	}
	if !after.IsZero() {
		changes, err = keep(after, true)
	}
	if err != nil || p.last || p.end.IsZero() {
		return changes, err
	}
	return keep(p.end, false)
}

func idsOf(changes []laterChange) []bson.RawValue {
	ids := make([]bson.RawValue, len(changes))
	for i, change := range changes {
		ids[i] = change.id
	}
	return ids
}

// errCollectionGone says that a drop or a rename has closed the cursor of readChanges.
var errCollectionGone = errors.New("the collection has been dropped or renamed")

// readChanges visits the changes to a collection's documents from the given time on, at least through s.Now.
func (c *Copier) readChanges(ctx context.Context, s server.Info, ns pipeline.Namespace, from checkpoint.Time, visit func([]laterChange) error) error {
	command := server.Aggregate(watch.Scope(ns), server.StartAt(from), []bson.M{
		{"$match": bson.M{"operationType": bson.M{"$in": []string{"insert", "update", "replace", "delete"}}}},
		{"$project": bson.M{"operationType": 1, "documentKey": 1, "txnNumber": 1}},
	}, server.CopyComment)
	cursor, err := server.OpenCursor(ctx, c.client, watch.Scope(ns), append(command, server.LatestAfter(s.Now)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for {
		reply, err := cursor.Next(ctx, server.MaxBatch, server.ProbeAwait)
		if err != nil {
			return err
		}
		var changes []laterChange
		err = reply.Each(func(event bson.Raw) error {
			_, at, err := oplog.TokenOrder(nil, rawbson.Document(event.Lookup("_id")))
			op, _ := event.Lookup("operationType").StringValueOK()
			key := rawbson.Document(event.Lookup("documentKey"))
			if id := key.Lookup("_id"); !id.IsZero() {
				changes = append(changes, laterChange{op: pipeline.Op(op), at: at, key: key, id: id, inTransaction: !event.Lookup("txnNumber").IsZero()})
			}
			return err
		})
		if err == nil {
			err = visit(changes)
		}
		if err != nil {
			return err
		}
		if reply.Last {
			return errCollectionGone
		}
		_, reached, err := oplog.TokenOrder(nil, reply.Token)
		if err != nil || reached > s.Now || (reply.Empty() && !s.Sharded) {
			return err
		}
		if reply.Empty() {
			c.client.AdvanceShards(ctx)
		}
	}
}
