package changestream

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A span with updates in many collections would take a round trip for every few of them. So on a replica set it first asks
// for all collections at once: with one command for each database, and many commands in parallel. Those commands return
// only small documents, so that their replies together are bounded. Whatever they do not return, for any reason, is left
// to the collection's own query.

const (
	parallelCommands = 32
	// maxUnion is how many collections share a command. A pipeline may have 1,000 stages.
	maxUnion = 250
	// maxWideBytes bounds the documents that these commands return for one span.
	maxWideBytes = maxTimeBytes
)

// part is one collection's share of a command.
type part struct {
	query
	*result
}

// askAllCollections finds most of the documents of a span that has many queries.
func (r *Reader) askAllCollections(ctx context.Context, l *lookups, budget int) error {
	if len(l.results) <= parallelQueries || r.buffer.sharded || r.stream.tuning.plainLookups || r.last.Through < r.stream.LateUntil {
		return nil
	}
	err := inParallel(ctx, parallelCommands, groupParts(l), func(parts []part) error {
		return r.client.Lookups.Run(ctx, func(ctx context.Context) error { return r.askCollections(ctx, l, parts, budget) })
	})
	if errcode.Of(err) == 0 {
		return err
	}
	// The error's text may repeat the command, with its _ids.
	r.client.Log.Debug("the server rejected a lookup in several collections, so each is asked by itself", "code", errcode.Of(err))
	r.stream.tuning.plainLookups = errcode.NoCappedSnapshot(err) || !errcode.Retryable(err)
	return nil
}

// groupParts returns the parts of each command.
func groupParts(l *lookups) (commands [][]part) {
	type snapshot struct {
		database string
		at       checkpoint.Time
	}
	unions := map[snapshot][]part{}
	for q, res := range l.results {
		if slices.ContainsFunc(res.ids, needsOwnCommand) {
			commands = append(commands, []part{{q, res}})
			continue
		}
		key := snapshot{q.collection.Namespace.Database, q.at}
		unions[key] = append(unions[key], part{q, res})
	}
	for _, parts := range unions {
		commands = slices.AppendSeq(commands, slices.Chunk(parts, maxUnion))
	}
	return commands
}

// needsOwnCommand reports whether an _id may hold text, or is long. A command has one collation, which is its first
// collection's, and under another one text cannot use the _id index. Long _ids could make the command too large.
func needsOwnCommand(id bson.RawValue) bool {
	const maxIDBytes = 64
	return id.Type == bson.TypeString || id.Type == bson.TypeSymbol || id.Type == bson.TypeEmbeddedDocument || len(id.Value) > maxIDBytes
}

// askCollections sends one command, and keeps the documents that it returns.
func (r *Reader) askCollections(ctx context.Context, l *lookups, parts []part, budget int) error {
	cursor, err := r.client.Mongo.Database(parts[0].collection.Namespace.Database).RunCommandCursor(ctx, wideCommand(parts, len(l.wanted)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
	for cursor.Next(ctx) {
		res, doc := parts[0].result, cursor.Current
		if len(parts) > 1 {
			res, doc = parts[doc.Lookup("part").AsInt64()].result, doc.Lookup("document").Document()
		}
		if err := r.keep(l, res, doc, budget); err != nil {
			return err
		}
	}
	return cursor.Err()
}

// wideCommand returns a find for one part, and otherwise an aggregate that says which part each document belongs to.
// wanted is the number of documents that the whole span needs.
func wideCommand(parts []part, wanted int) bson.D {
	// A document of the largest size would be too large with the part's number beside it.
	small := bson.M{"$lte": bson.A{bson.M{"$bsonSize": "$$ROOT"}, min(maxWideBytes/wanted, maxLookupBytes)}}
	filter := func(p part) bson.D {
		ids, _ := rawbson.IDArray(p.ids)
		return bson.D{{Key: "_id", Value: bson.M{"$in": ids}}, {Key: "$expr", Value: small}}
	}
	first, common := parts[0], bson.D{server.SnapshotAt(parts[0].at), {Key: "comment", Value: lookupComment}}
	if len(parts) == 1 {
		return append(bson.D{
			{Key: "find", Value: first.collection.Namespace.Collection}, {Key: "filter", Value: filter(first)}, {Key: "batchSize", Value: wanted + 1},
		}, common...)
	}
	var pipeline []bson.M
	for i, p := range parts {
		stages := []bson.M{{"$match": filter(p)}, {"$replaceWith": bson.M{"part": bson.M{"$literal": i}, "document": "$$ROOT"}}}
		if i > 0 {
			stages = []bson.M{{"$unionWith": bson.M{"coll": p.collection.Namespace.Collection, "pipeline": stages}}}
		}
		pipeline = append(pipeline, stages...)
	}
	return append(bson.D{
		{Key: "aggregate", Value: first.collection.Namespace.Collection}, {Key: "pipeline", Value: pipeline},
		{Key: "cursor", Value: bson.M{"batchSize": wanted + 1}},
	}, common...)
}
