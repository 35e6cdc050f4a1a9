package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// model is a stream and the database that has its tables.
type model struct {
	name   string
	source pipeline.Source
	sink   pipeline.Sink
	pool   *pgxpool.Pool
}

func newModel(shop *mongo.Database, pool *pgxpool.Pool) *model {
	return &model{"orders", mongodb.Watch(shop), postgres.New(pool, summary...), pool}
}

// run keeps the tables up to date until ctx ends. A release with another query fills that view again, and readers see
// its old rows until then.
func (m *model) run(ctx context.Context) error {
	return pipeline.Run(ctx, m.name, m.source, m.sink, pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild}))
}
