// Package server sends the source's commands to a replica set or a sharded cluster, and gives their errors a cause.
// What to do with the answers is decided by its callers.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// Client is one stream's access to MongoDB.
type Client struct {
	Mongo  *mongo.Client
	Scope  watch.Scope // what the source watches
	Stream string      // its name, for the comments on commands
	Reader string      // the change stream reader that was asked for: auto, v1 or v2
	Log    *slog.Logger

	// Replies bounds the change stream's getMores, Lookups the queries for updates' documents, and Reads those of Read.
	// Their users report progress.
	Replies, Lookups, Reads GrowingTimeout

	probes      GrowingTimeout
	nudgeDenied bool
}

// Run sends a command that scans nothing to the primary, and decodes its reply.
func Run[Reply any](ctx context.Context, c *Client, database string, command bson.D) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	raw, err := c.Mongo.Database(database).RunCommand(ctx, command).Raw()
	if err == nil {
		err = bson.Unmarshal(raw, &reply)
	}
	return reply, err
}

// findOne returns the first document that a find with the given options gives, or nil.
func (c *Client) findOne(ctx context.Context, database, collection string, options ...bson.E) (bson.Raw, error) {
	command := bson.D{{Key: "find", Value: collection}, {Key: "limit", Value: 1}, {Key: "singleBatch", Value: true}}
	reply, err := Run[bson.Raw](ctx, c, database, append(command, options...))
	return rawbson.Document(reply.Lookup("cursor", "firstBatch", "0")), err
}

// RunAll sends a command that returns a cursor, and decodes all of its documents.
func RunAll[Document any](ctx context.Context, c *Client, database string, command bson.D) (all []Document, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cursor, err := c.Mongo.Database(database).RunCommandCursor(ctx, command)
	if err == nil {
		all, err = decodeAll[Document](ctx, cursor)
	}
	return all, err
}

// SnapshotAt is the read concern for the data as it was at t.
func SnapshotAt(t checkpoint.Time) bson.E {
	return bson.E{Key: "readConcern", Value: bson.D{{Key: "level", Value: "snapshot"}, {Key: "atClusterTime", Value: oplog.Timestamp(t)}}}
}

// LatestAfter is the read concern for the latest committed data, no earlier than t. A shard that has no write as
// late as t writes a no-op to satisfy it.
func LatestAfter(t checkpoint.Time) bson.E {
	return bson.E{Key: "readConcern", Value: bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: oplog.Timestamp(t)}}}
}

// Classify gives an error its cause and remedy. An unknown error gets a cause that is retried.
func (c *Client) Classify(err error) error {
	if _, known := errors.AsType[*recovery.Fault](err); known || err == nil {
		return err
	}
	if refused := refusal(err); refused != nil {
		return refused
	}
	fault := &recovery.Fault{Cause: recovery.SourceFailed, Err: fmt.Errorf("MongoDB: %w", err)}
	switch errcode.Of(err) {
	case errcode.Unauthorized:
		fault.Err = fmt.Errorf("MongoDB: %w", redactCommand(err))
		fault.Cause, fault.Remedy = recovery.SourceRefused, "Put a user in the MongoDB URL, and grant it the role readAnyDatabase"
		if c.Scope.Database != "" {
			fault.Remedy = "Put a user in the MongoDB URL, and grant it the role read on " + c.Scope.Database
		}
	case errcode.InvalidNamespace, errcode.NotSupportedOnView:
		fault.Cause = recovery.Misconfigured
	case errcode.HistoryLost:
		fault.Cause, fault.Err = recovery.HistoryLost, fmt.Errorf("history is lost: the oplog no longer reaches the checkpoint: %w", err)
	case errcode.ShardRemoved:
		fault = ShardRemoved(err, "")
	case errcode.TokenNotFound:
		fault.Cause = recovery.SourceChanged
		fault.Err = fmt.Errorf("the source does not have the checkpoint's event, so it is another cluster or was restored from a backup: %w", err)
	}
	return fault
}

// ShardRemoved returns the fault for a shard that was removed after the checkpoint.
func ShardRemoved(evidence error, remedy string) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.ShardRemoved, Err: fmt.Errorf("a shard was removed after the checkpoint: %w", evidence), Remedy: remedy}
}

// redactCommand shortens an error that repeats the whole command, including its _ids and resume token.
func redactCommand(err error) error {
	before, command, found := strings.Cut(err.Error(), " to execute command { ")
	if !found {
		return err
	}
	name, _, _ := strings.Cut(command, ":")
	return mongo.CommandError{Code: errcode.Of(err), Message: before + " to run " + name}
}

// CopyComment marks the commands of a copy in the server's log and profiler.
const CopyComment = "tidemark copy"

// Query asks for documents in the order of their _ids, as they were at one time.
type Query struct {
	Namespace pipeline.Namespace
	At        checkpoint.Time
	Filter    bson.M
	Limit     int
	Skip      int
	// From, if set, takes the place of the primary.
	From *Secondaries
	// Order, if set, has the options of a find that choose another order, such as sort, hint and min.
	Order bson.D
	// EveryReply reads up to the limit, and not only what fits in one reply.
	EveryReply bool
	// OrLatest reads a capped collection as it is now, which is no earlier than At, if the server has no snapshots of it.
	OrLatest bool
	// Latest reads any collection in that way.
	Latest bool
}

// Documents is the answer to a Query.
type Documents struct {
	Docs     []bson.Raw
	Complete bool // false if the server had more documents within the limit than fit in one reply
	Latest   bool // they are not from the snapshot, but as they were when they were read
}

// Read runs a query. The error is pipeline.ErrNoSnapshot if the server no longer has the query's time.
func (c *Client) Read(ctx context.Context, q Query) (Documents, error) {
	if q.Order == nil {
		q.Order = bson.D{{Key: "sort", Value: bson.M{"_id": 1}}}
	}
	find := func(concern bson.E) (found Documents, err error) {
		command := append(bson.D{
			{Key: "find", Value: q.Namespace.Collection}, {Key: "filter", Value: q.Filter},
			{Key: "limit", Value: q.Limit}, {Key: "batchSize", Value: q.Limit + 1}, concern, {Key: "comment", Value: CopyComment},
		}, q.Order...)
		if q.Skip > 0 {
			command = append(command, bson.E{Key: "skip", Value: q.Skip})
		}
		err = c.Reads.Run(ctx, func(ctx context.Context) (err error) {
			if q.From != nil {
				found, err = q.From.readCursor(ctx, c, q.Namespace.Database, q.EveryReply, command)
			} else {
				found, err = c.ReadCursor(ctx, q.Namespace.Database, q.EveryReply, command)
			}
			return err
		})
		return found, err
	}
	var found Documents
	var err error
	if !q.Latest {
		found, err = find(SnapshotAt(q.At))
	}
	if q.Latest || (q.OrLatest && errcode.NoCappedSnapshot(err)) {
		found, err = find(LatestAfter(q.At))
		found.Latest = true
	}
	if errcode.NoSnapshot(err) {
		return Documents{}, pipeline.ErrNoSnapshot
	}
	return found, err
}

// ReadIDs runs a query for as many of the first ids as fit in one command and one reply, and returns their number.
// It sets the query's filter and its limit, which allows for shards that share an _id.
func (c *Client) ReadIDs(ctx context.Context, q Query, ids []bson.RawValue) (docs []bson.Raw, n int, err error) {
	for {
		in, n := rawbson.IDArray(ids)
		q.Filter, q.Limit, q.EveryReply = bson.M{"_id": bson.M{"$in": in}}, n+MaxBatch, n == 1
		found, err := c.Read(ctx, q)
		if err != nil || found.Complete {
			return found.Docs, n, err
		}
		ids = ids[:max(1, min(len(found.Docs), n/2))]
	}
}

// ReadCursor sends a command that returns a cursor. It returns the documents of the first reply, or of every reply.
func (c *Client) ReadCursor(ctx context.Context, database string, everyReply bool, command bson.D, how ...options.Lister[options.RunCmdOptions]) (Documents, error) {
	cursor, err := c.Mongo.Database(database).RunCommandCursor(ctx, command, how...)
	if err != nil {
		return Documents{}, err
	}
	defer closeCursor(ctx, cursor)
	complete, docs := everyReply || cursor.ID() == 0, make([]bson.Raw, 0, cursor.RemainingBatchLength())
	for (everyReply || len(docs) < cap(docs)) && cursor.Next(ctx) {
		docs = append(docs, cursor.Current)
	}
	return Documents{Docs: docs, Complete: complete}, cursor.Err()
}
