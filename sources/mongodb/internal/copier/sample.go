package copier

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// Sample returns up to limit random documents as they are now, as pipeline.Sampler describes. It reads one reply, so they
// have 16 MB at most.
func (c *Copier) Sample(ctx context.Context, at Snapshot, w *watch.Collection, limit int) (events []pipeline.Event, whole bool, err error) {
	// One more document than the limit shows whether there are others.
	found, err := c.client.ReadCursor(ctx, w.Namespace.Database, false, bson.D{
		{Key: "aggregate", Value: w.Namespace.Collection}, {Key: "pipeline", Value: bson.A{bson.M{"$sample": bson.M{"size": limit + 1}}}},
		{Key: "cursor", Value: bson.M{"batchSize": limit + 2}}, {Key: "allowDiskUse", Value: true}, {Key: "comment", Value: "tidemark sample"},
	})
	if err != nil {
		return nil, false, err
	}
	events, err = c.eventsOf(ctx, at, w, found.Docs[:min(limit, len(found.Docs))])
	seen := map[string]bool{}
	events = slices.DeleteFunc(events, func(e pipeline.Event) bool { // $sample may return a document twice
		repeated := seen[e.Key]
		seen[e.Key] = true
		return repeated
	})
	return events, found.Complete && len(found.Docs) <= limit, err
}
