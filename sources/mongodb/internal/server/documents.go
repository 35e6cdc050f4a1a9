package server

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// CopyComment marks the commands of a copy in the server's log and profiler.
const CopyComment = "tidemark copy"

// ErrCapped is returned by Read for a capped collection on a server that has no snapshots of one.
var ErrCapped = errors.New("MongoDB before 8.0 has no snapshots of a capped collection")

// Query asks for documents in the order of their _ids, as they were at one time.
type Query struct {
	Namespace pipeline.Namespace
	At        checkpoint.Time
	Filter    bson.M
	Limit     int
	// EveryReply reads up to the limit, and not only what fits in one reply.
	EveryReply bool
	// Latest reads the documents as they are now, which is no earlier than At.
	Latest bool
}

// QueryIDs returns the query for as many of the first ids as fit in one command, and their number. Its limit allows
// for shards that share an _id. A query for one _id is always answered completely.
func QueryIDs(ns pipeline.Namespace, at checkpoint.Time, ids []bson.RawValue) (Query, int) {
	in, n := rawbson.IDArray(ids)
	return Query{Namespace: ns, At: at, Filter: bson.M{"_id": bson.M{"$in": in}}, Limit: n + MaxBatch, EveryReply: n == 1}, n
}

// Read runs a query. complete is false if the server had more documents within the limit than fit in one reply.
// The error is pipeline.ErrNoSnapshot if the server no longer has the query's time.
func (c *Client) Read(ctx context.Context, q Query) (docs []bson.Raw, complete bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	concern := SnapshotAt(q.At)
	if q.Latest {
		concern = LatestAfter(q.At)
	}
	docs, complete, err = c.ReadCursor(ctx, q.Namespace.Database, q.EveryReply, bson.D{
		{Key: "find", Value: q.Namespace.Collection}, {Key: "filter", Value: q.Filter}, {Key: "sort", Value: bson.M{"_id": 1}},
		{Key: "limit", Value: q.Limit}, {Key: "batchSize", Value: q.Limit + 1}, concern, {Key: "comment", Value: CopyComment},
	})
	switch {
	case errcode.NoCappedSnapshot(err):
		return nil, false, ErrCapped
	case errcode.NoSnapshot(err):
		return nil, false, pipeline.ErrNoSnapshot
	}
	return docs, complete, err
}

// ReadCursor sends a command that returns a cursor. It returns the documents of the first reply, or of every reply, and
// whether those were all.
func (c *Client) ReadCursor(ctx context.Context, database string, everyReply bool, command bson.D) (docs []bson.Raw, complete bool, err error) {
	cursor, err := c.Mongo.Database(database).RunCommandCursor(ctx, command)
	if err != nil {
		return nil, false, err
	}
	defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
	complete, docs = everyReply || cursor.ID() == 0, make([]bson.Raw, 0, cursor.RemainingBatchLength())
	for (everyReply || len(docs) < cap(docs)) && cursor.Next(ctx) {
		docs = append(docs, cursor.Current)
	}
	return docs, complete, cursor.Err()
}
