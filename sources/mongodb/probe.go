package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Probes ask the change stream about the oplog, because a user who may read the one need not be
// allowed to read the other.

const (
	probeAwait   = 10 * time.Millisecond
	probeTimeout = 2 * time.Second // a refusal comes with the first entry that the server reads
)

func (f *feed) openProbe(ctx context.Context, on scope, filter bson.D, from checkpoint.Time, options ...bson.E) (*cursor, error) {
	options = append(options, bson.E{Key: "startAtOperationTime", Value: timestamp(from)}, bson.E{Key: "showExpandedEvents", Value: true})
	stages := []bson.D{field("$match", filter), field("$project", field("_id", 1))}
	return openCursor(ctx, f, on, on.aggregate(options, stages, "tidemark probe"))
}

// firstEvent returns the time of the first event from the given time on that passes the filter. It
// stops looking once it is past until.
func (f *feed) firstEvent(ctx context.Context, on scope, filter bson.D, from, until checkpoint.Time, options ...bson.E) (at checkpoint.Time, found bool, err error) {
	c, err := f.openProbe(ctx, on, filter, from, options...)
	if err != nil {
		return 0, false, err
	}
	defer c.close(ctx)
	for {
		b, err := c.next(ctx, 1, probeAwait)
		if err != nil {
			return 0, false, err
		}
		if !b.empty() {
			token, _ := bson.Raw(b.events).Lookup("0", "_id").DocumentOK()
			_, at, err = tokenOrder(nil, token)
			return at, err == nil, err
		}
		// mongos replies when the time is up, whether or not its shards have.
		_, at, err = tokenOrder(nil, b.token)
		if err != nil || at > until || !f.server.sharded || b.last {
			return 0, false, err
		}
	}
}

// reaches returns the error with which the stream's own scope refuses to start at t, if it does.
func (f *feed) reaches(ctx context.Context, t checkpoint.Time, v2 bool) error {
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, _, err := f.firstEvent(bounded, f.scope, bson.D{}, t, t, leniently(v2)...)
	if mongo.IsTimeout(err) {
		return ctx.Err() // it is scanning or waiting, so it has started
	}
	return err
}

// leniently returns the options with which the v2 reader overlooks removed shards.
func leniently(v2 bool) []bson.E {
	if !v2 {
		return nil
	}
	return []bson.E{{Key: "version", Value: "v2"}, {Key: "ignoreRemovedShards", Value: true}}
}
