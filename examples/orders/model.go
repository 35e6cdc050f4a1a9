package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// model is a stream and its tables, which are in the schema of the same name. So a new name fills new
// tables, from a copy of its own, beside the old ones.
type model struct {
	name   string
	source pipeline.Source
	sink   pipeline.Sink
	pool   *pgxpool.Pool // Its search_path is that schema.
}

func openModel(ctx context.Context, name string, shop *mongo.Database, postgresURL string) (*model, error) {
	config, err := pgxpool.ParseConfig(postgresURL)
	if err != nil {
		return nil, err
	}
	schema := pgx.Identifier{name}.Sanitize()
	config.ConnConfig.RuntimeParams["search_path"] = schema
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &model{name, mongodb.Watch(shop), postgres.New(pool, summary...), pool}, nil
}

// migrate stands in for your migration tool.
func (m *model) migrate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := m.pool.Exec(ctx, `create schema if not exists `+pgx.Identifier{m.name}.Sanitize()+`;`+tables); err != nil {
		return fmt.Errorf("create the tables of %s: %w", m.name, err)
	}
	return nil
}

// run keeps the tables up to date until ctx ends. A release with a higher Version empties and refills them in place. If
// readers must never see them empty, run that release under a new name.
func (m *model) run(ctx context.Context) error {
	return pipeline.Run(ctx, m.name, m.source, m.sink, pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild}))
}

// promote switches readers to this model's tables, once its copy has ended and it has caught up.
func (m *model) promote(ctx context.Context) error {
	if err := pipeline.Wait(ctx, m.name, m.source, m.sink); err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, m.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			set local lock_timeout = '2s'; -- readers queue behind a switch that waits for a long query
			create or replace view public.order_summary as select * from order_summary;
			create or replace view public.revenue as select cents from revenue`)
		return err
	})
}
