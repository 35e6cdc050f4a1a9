package server

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

const (
	// MaxBatch is the most events or documents that one reply is asked for.
	MaxBatch = 4096
	// ProbeAwait is how long a getMore waits on a short-lived cursor that only looks at history.
	ProbeAwait = 10 * time.Millisecond

	probeComment = "tidemark probe"
	probeTimeout = 2 * time.Second // a rejection comes with the first entry that the server reads
)

// Aggregate returns the command that opens a change stream. Its first batch is empty, so that it returns at
// once however far away the first event is.
func Aggregate(on watch.Scope, options bson.D, stages []bson.M, comment string) bson.D {
	target := bson.E{Key: "aggregate", Value: 1}
	if on.Collection != "" {
		target.Value = on.Collection
	}
	if on.Database == "" {
		options = append(options, bson.E{Key: "allChangesForCluster", Value: true})
	}
	return bson.D{
		target, {Key: "pipeline", Value: append([]bson.M{{"$changeStream": options}}, stages...)},
		{Key: "cursor", Value: bson.M{"batchSize": 0}}, {Key: "comment", Value: comment},
	}
}

func commandDatabase(on watch.Scope) string { return cmp.Or(on.Database, "admin") }

// StartAt returns the options of a change stream that starts at t.
func StartAt(t checkpoint.Time) bson.D {
	return bson.D{{Key: "startAtOperationTime", Value: oplog.Timestamp(t)}}
}

// Probe is a question about the oplog. It is put to a change stream, because a user who may open one is not
// necessarily allowed to read the oplog.
type Probe struct {
	Scope       watch.Scope
	Operations  []string // if there are any, only events of these types count
	From, Until checkpoint.Time
	// IgnoreRemovedShards uses the v2 reader, and lets it start before a shard's removal.
	IgnoreRemovedShards bool
}

// OpenProbe opens the probe's cursor, whose events have only their tokens.
func (c *Client) OpenProbe(ctx context.Context, p Probe) (*Cursor, error) {
	options, filter := append(StartAt(p.From), bson.E{Key: "showExpandedEvents", Value: true}), bson.M{}
	if p.IgnoreRemovedShards {
		options = append(options, bson.E{Key: "version", Value: "v2"}, bson.E{Key: "ignoreRemovedShards", Value: true})
	}
	if len(p.Operations) > 0 {
		filter["operationType"] = bson.M{"$in": p.Operations}
	}
	return OpenCursor(ctx, c, p.Scope, Aggregate(p.Scope, options, []bson.M{{"$match": filter}, {"$project": bson.M{"_id": 1}}}, probeComment))
}

// FirstEvent returns the time of the probe's first event. It stops looking once it is past Until.
func (c *Client) FirstEvent(ctx context.Context, s Info, p Probe) (at checkpoint.Time, found bool, err error) {
	cursor, err := c.OpenProbe(ctx, p)
	if err != nil {
		return 0, false, err
	}
	defer cursor.Close(ctx)
	for {
		var b Batch
		err := c.probes.Run(ctx, func(ctx context.Context) (err error) { // the server may scan much of the oplog
			b, err = cursor.Next(ctx, 1, ProbeAwait)
			return err
		})
		if err != nil {
			return 0, false, err
		}
		if !b.Empty() {
			_, at, err = oplog.TokenOrder(nil, rawbson.Document(b.Events[0].Lookup("_id")))
			return at, err == nil, err
		}
		// mongos replies when the time is up, whether or not its shards have.
		_, at, err = oplog.TokenOrder(nil, b.Token)
		if err != nil || at > p.Until || !s.Sharded || b.Last {
			return 0, false, err
		}
	}
}

// CheckStart returns the error that a change stream of the source's scope gets if it starts at t, or nil.
func (c *Client) CheckStart(ctx context.Context, s Info, t checkpoint.Time, ignoreRemovedShards bool) error {
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, _, err := c.FirstEvent(bounded, s, Probe{Scope: c.Scope, From: t, Until: t, IgnoreRemovedShards: ignoreRemovedShards})
	if mongo.IsTimeout(err) {
		return ctx.Err() // the cursor is scanning or waiting, so it has started
	}
	return err
}
