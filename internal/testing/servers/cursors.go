package servers

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// streamCursor is a change stream's cursor as $currentOp describes it.
type streamCursor struct {
	LastRead time.Time `bson:"lastAccessDate"`
	Command  struct {
		Database string `bson:"$db"`
		// Aggregate is a collection's name, or 1 for a wider stream.
		Aggregate bson.RawValue `bson:"aggregate"`
	} `bson:"originatingCommand"`
}

// namespace is the one that the stream's getMore commands name.
func (c streamCursor) namespace() string {
	collection, ok := c.Command.Aggregate.StringValueOK()
	if !ok {
		collection = "$cmd.aggregate"
	}
	return c.Command.Database + "." + collection
}

// changeStreams lists the streams that clients have open on this process,
// whether idle or in a getMore.
func (n *node) changeStreams(ctx context.Context) ([]streamCursor, error) {
	cursor, err := n.client.Database("admin").Aggregate(ctx, []bson.M{
		{"$currentOp": bson.M{"allUsers": true, "idleCursors": true, "localOps": true}},
		{"$match": bson.M{"cursor.tailable": true}},
		{"$replaceWith": "$cursor"},
	})
	var tailable []bson.Raw
	if err == nil {
		err = cursor.All(ctx, &tailable)
	}
	if err != nil {
		return nil, fmt.Errorf("list the cursors of %s: %w", n.name, err)
	}
	var streams []streamCursor
	for _, raw := range tailable {
		if raw.Lookup("originatingCommand", "pipeline", "0", "$changeStream").IsZero() {
			continue
		}
		var stream streamCursor
		if err := bson.Unmarshal(raw, &stream); err != nil {
			return nil, fmt.Errorf("read a cursor of %s: %w", n.name, err)
		}
		streams = append(streams, stream)
	}
	return streams, nil
}
