// Package server sends the source's commands to a replica set or a sharded cluster, and gives their errors a cause.
// What to do with the answers is decided by its callers.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// commandTimeout bounds the requests that scan nothing.
const commandTimeout = 30 * time.Second

// Client is one stream's access to MongoDB.
type Client struct {
	Mongo  *mongo.Client
	Scope  watch.Scope // what the source watches
	Stream string      // its name, for the comments on commands
	Reader string      // the change stream reader that was asked for: auto, v1 or v2
	Log    *slog.Logger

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

// runAll sends a command that returns a cursor, and decodes all of its documents.
func runAll[Document any](ctx context.Context, c *Client, database string, command bson.D) (all []Document, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cursor, err := c.Mongo.Database(database).RunCommandCursor(ctx, command)
	if err == nil {
		err = cursor.All(ctx, &all)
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
	fault := &recovery.Fault{Cause: recovery.SourceFailed, Err: fmt.Errorf("MongoDB: %w", err)}
	switch errcode.Of(err) {
	case errcode.Authentication, errcode.Atlas:
		fault.Cause, fault.Remedy = recovery.SourceRefused, "Check the user, password and authSource in the MongoDB URL"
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
