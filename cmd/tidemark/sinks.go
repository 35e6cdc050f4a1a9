package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func (env *setup) addPostgresSink(ctx context.Context, s *stream, sink config.Sink) error {
	pool, err := connect.Postgres(ctx, sink.Postgres.URL.Reveal(), sink.Lanes)
	if err != nil {
		return fmt.Errorf("postgres.url: %w", err)
	}
	env.closers = append(env.closers, func(context.Context) { pool.Close() })
	maskKey, err := chooseMaskKey(ctx, pool, sink)
	if err != nil {
		return err
	}
	mirrors := make([]postgres.Projector, len(sink.Postgres.Tables))
	for i, table := range sink.Postgres.Tables {
		from := table.Collection
		if env.file.Source.Database() == "" {
			from = table.Database + "." + table.Collection
		}
		table.Mapping.MaskKey = []byte(maskKey.Reveal())
		mirrors[i] = postgres.Mirror(from, identifier(table.Schema, table.Name), postgres.Mapped(table.Mapping))
	}
	tables := postgres.New(pool, mirrors...)
	s.sink, s.migrate = tables, tables.Prepare
	s.script = func() string {
		return fmt.Sprintf("-- For the database of the stream %s.\n%s", printable(s.name), tables.Script())
	}
	return nil
}

func identifier(schema, table string) pgx.Identifier {
	if schema == "" {
		return pgx.Identifier{table}
	}
	return pgx.Identifier{schema, table}
}

func (env *setup) addKafkaSink(s *stream, k *config.Kafka) (err error) {
	cluster := k.Config // a copy, so that the printable configuration never holds the plain password
	cluster.TLS, cluster.SASL, err = connect.Kafka(k.TLS, k.SASL)
	if err != nil {
		return err
	}
	topics := kafka.New(cluster, kafka.Bridge(kafka.BridgeConfig{
		Collections: k.Collections, Patterns: k.Patterns, DocumentKey: k.Format.DocumentKey,
		ExcludeCollections: k.Format.ExcludeCollections, ExcludeFields: k.Format.ExcludeFields,
		Format: kafka.Format(k.Format.Format), TopicPrefix: k.Format.TopicPrefix, Canonical: k.Format.Canonical,
		Tombstones: k.Format.Tombstones, Schemas: k.Format.Schemas, Unwrap: kafka.Unwrap(k.Format.Unwrap),
	}))
	env.closers = append(env.closers, func(context.Context) { topics.Close() })
	s.sink = topics
	s.migrate = func(ctx context.Context) error { return topics.Create(ctx, s.name) }
	s.script = func() string { return topics.Script(s.name) }
	return nil
}
