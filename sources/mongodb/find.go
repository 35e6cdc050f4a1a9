package mongodb

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxIDBytes keeps a find under the 16 MB of a command, even with one more large _id.
const maxIDBytes = 1 << 20

// The server keeps snapshots for five minutes, and mongos loses them when data is moved in some ways.
var snapshotGone = []int32{codeSnapshotTooOld, codeSnapshotUnavailable, codeStaleChunkHistory, codeMigrationConflict, codeShardNotFound}

// fetch fills in the lookups' documents, with one find for each query. It gives up with errOverflow
// once several of them take more than budget.
func (f *feed) fetch(ctx context.Context, events []pipeline.Event, l *lookups, budget int) error {
	for q, asked := range l.asked {
		if err := f.fetchQuery(ctx, events, l, q, asked, budget); err != nil {
			return err
		}
	}
	return nil
}

func (f *feed) fetchQuery(ctx context.Context, events []pipeline.Event, l *lookups, q query, asked *asked, budget int) error {
	asked.documents, asked.more = make(map[string]*bson.Raw, len(asked.indexes)), map[string][]bson.Raw{}
	rest, found := make([]bson.RawValue, 0, len(asked.indexes)), make([]bson.Raw, len(asked.indexes))
	for i, at := range asked.indexes {
		if event := &events[at]; asked.documents[event.Key] == nil {
			asked.documents[event.Key], rest = &found[i], append(rest, event.ID)
		}
	}
	// Under a collation, $in can return an _id that differs from the one asked for.
	var key []byte
	keep := func(doc bson.Raw) (err error) {
		key, err = bsonjson.AppendKey(key[:0], doc.Lookup("_id"))
		if err != nil {
			return err
		}
		switch place := asked.documents[string(key)]; {
		case place == nil:
		case *place == nil || !f.server.sharded:
			*place = doc
		default:
			asked.more[string(key)] = append(asked.more[string(key)], doc)
		}
		l.count, l.bytes = l.count+1, l.bytes+len(doc)
		if l.bytes > budget && l.events > 1 {
			return errOverflow
		}
		return nil
	}
	for late := false; len(rest) > 0; {
		in, n := idArray(rest)
		err := f.find(ctx, q, in, n, late, keep)
		if !late && slices.Contains(snapshotGone, code(err)) {
			// What the snapshot gave before it went would be taken for second documents of the same _ids.
			asked.forget(rest[:n])
			late, asked.late, q.capped = true, true, isCappedRefusal(err)
			continue
		}
		if err != nil {
			return fmt.Errorf("look up documents of %s: %w", q.watch.namespace, err)
		}
		rest = rest[n:]
	}
	return nil
}

func (a *asked) forget(ids []bson.RawValue) {
	for _, id := range ids {
		key := idText(id)
		*a.documents[key] = nil
		delete(a.more, key)
	}
}

// idArray returns as many of the first ids as fit in one find, and their number.
func idArray(ids []bson.RawValue) (array bson.RawValue, n int) {
	start, data := bsoncore.AppendArrayStart(nil)
	for ; n < len(ids) && len(data) < maxIDBytes; n++ {
		data = bsoncore.AppendValueElement(data, strconv.Itoa(n), bsoncore.Value{Type: bsoncore.Type(ids[n].Type), Data: ids[n].Value})
	}
	data, _ = bsoncore.AppendArrayEnd(data, start) // start is where it was put
	return bson.RawValue{Type: bson.TypeArray, Value: data}, n
}

// find reads documents in the snapshot at the query's time, or as they are now if it is too late for that.
func (f *feed) find(ctx context.Context, q query, ids bson.RawValue, n int, late bool, keep func(bson.Raw) error) error {
	session, err := f.client.StartSession(options.Session().SetCausalConsistency(false))
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	reading := mongo.NewSessionContext(ctx, session)
	read := func(level, when string, more ...bson.E) error {
		if q.idsOnly {
			// New _ids mostly rise. In a backlog, a shard that seeks upwards for one that it lacks steps over all the
			// later inserts, which its snapshot does not show.
			more = append(more, bson.E{Key: "projection", Value: field("_id", 1)}, bson.E{Key: "sort", Value: field("_id", -1)})
		}
		cursor, err := f.client.Database(q.watch.namespace.Database).RunCommandCursor(reading, append(bson.D{
			{Key: "find", Value: q.watch.namespace.Collection},
			{Key: "filter", Value: field("_id", field("$in", ids))},
			{Key: "batchSize", Value: n + 1}, // one more, so that the server sees the end and needs no getMore
			{Key: "readConcern", Value: bson.D{{Key: "level", Value: level}, {Key: when, Value: timestamp(q.at)}}},
			{Key: "comment", Value: "tidemark lookup"},
		}, more...))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
		for cursor.Next(ctx) {
			if err := keep(cursor.Current); err != nil {
				return err
			}
		}
		return cursor.Err()
	}
	if !late {
		return read("snapshot", "atClusterTime")
	}
	if q.idsOnly { // nothing of these reaches the sink
		return read("majority", "afterClusterTime")
	}
	// By now the name may belong to another collection, whose documents must not be taken for these.
	if q.uuid == "" {
		f.needUUIDs = true
		return pipeline.ErrReopen
	}
	err = read("majority", "afterClusterTime", bson.E{Key: "collectionUUID", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte(q.uuid)}})
	if code(err) == codeOtherCollection {
		var ended bool
		ended, err = f.hasEnded(ctx, q)
		if err == nil && !ended {
			err = read("majority", "afterClusterTime")
		}
	}
	if err != nil {
		return err
	}
	f.lateLookups.Add(int64(n))
	// The copy of a capped collection reads the latest state too, so it need not wait for the stream to pass this read.
	if at := session.OperationTime(); at != nil && !q.capped {
		f.lateUntil = max(f.lateUntil, clusterTime(*at))
	}
	return nil
}

// hasEnded reports whether a collection that no longer has the query's UUID has taken its documents
// with it. Only resharding keeps them.
func (f *feed) hasEnded(ctx context.Context, q query) (bool, error) {
	ended, known := f.ended[q.uuid]
	if known {
		return ended, nil
	}
	ns := q.watch.namespace
	ended = !f.server.sharded
	if !ended {
		now, err := f.clusterNow(ctx)
		if err == nil {
			ends := field("operationType", field("$in", []string{"drop", "rename", "invalidate"}))
			_, ended, err = f.firstEvent(ctx, scope{ns.Database, ns.Collection}, ends, q.at, now, leniently(f.plan.lenient)...)
		}
		if err != nil {
			return false, err
		}
	}
	f.ended[q.uuid] = ended
	if ended {
		f.log.Warn("the collection has since been dropped or renamed, so its last updates come without their documents",
			"collection", ns.String(), "from", q.at)
	}
	return ended, nil
}
