package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

const (
	// A sample is a collection's newest documents and, if they lack a path, more at random. Each part is one
	// reply, so it holds 16 MB at most.
	newestDocuments = 100
	randomDocuments = 1000
	sampleTimeout   = 2 * time.Second

	// No further collection is sampled once an audit has spent this long. The first audit gets longer, because
	// `tidemark check` runs only that one.
	firstSampleBudget = 5 * time.Second
	sampleBudget      = 100 * time.Millisecond
)

// checkPaths warns of the masked or excluded paths that no sampled document has.
func (a *auditor) checkPaths(ctx context.Context) []string {
	budget := a.sampleBudget
	a.sampleBudget = sampleBudget
	return a.sampler.Check(a.exclusions, a.existing(), budget, func(ns pipeline.Namespace, fields *audit.Fields, hasAll func() bool) (int, error) {
		read, err := a.readFields(ctx, ns, fields, bson.M{"$sort": bson.M{"_id": -1}}, bson.M{"$limit": newestDocuments})
		if read == newestDocuments && !hasAll() {
			_, err = a.readFields(ctx, ns, fields, bson.M{"$sample": bson.M{"size": randomDocuments}})
		}
		if err != nil {
			a.client.Log.Debug("a collection could not be sampled", "collection", ns.String(), "error", err)
		}
		return read, err
	})
}

// readFields adds the paths of the documents in an aggregation's first reply, and returns how many documents it had.
func (a *auditor) readFields(ctx context.Context, ns pipeline.Namespace, into *audit.Fields, stages ...bson.M) (read int, err error) {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	cursor, err := a.client.Mongo.Database(ns.Database).RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: ns.Collection}, {Key: "pipeline", Value: stages},
		{Key: "cursor", Value: bson.M{"batchSize": randomDocuments + 1}}, {Key: "comment", Value: "tidemark sample"},
	})
	if err != nil {
		return 0, err
	}
	defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
	for inReply := cursor.RemainingBatchLength(); read < inReply && cursor.Next(ctx); read++ {
		into.Add(cursor.Current)
	}
	return read, cursor.Err()
}
