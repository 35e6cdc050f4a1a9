package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.OldestReader = (*feed)(nil)

// Oldest implements pipeline.OldestReader. mongos, and a server whose user may not read local.oplog.rs, refuse.
// Of the feed it uses only the client, so it is safe beside the reader.
func (f *feed) Oldest(ctx context.Context) (checkpoint.Time, error) {
	reply, err := run[struct {
		Cursor struct {
			Entries []opTime `bson:"firstBatch"`
		} `bson:"cursor"`
	}](ctx, f, "local", bson.D{
		{Key: "find", Value: "oplog.rs"}, {Key: "sort", Value: field("$natural", 1)}, {Key: "projection", Value: field("ts", 1)},
		{Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
	})
	if err != nil || len(reply.Cursor.Entries) == 0 {
		return 0, f.classify(optional(err))
	}
	return clusterTime(reply.Cursor.Entries[0].TS), nil
}
