package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func (env *setup) addPostgresSink(ctx context.Context, s *stream, sink config.Sink) error {
	pool, release, err := s.file.clients.postgresPool(ctx, s)
	if err != nil {
		return fmt.Errorf("postgres.url: %w", err)
	}
	env.closers = append(env.closers, release)
	maskKey, err := chooseMaskKey(ctx, pool, sink)
	if err != nil {
		return err
	}
	var projectors []postgres.Projector
	for _, table := range sink.Postgres.Tables {
		table.Mapping.MaskKey = []byte(maskKey.Reveal())
		projectors = append(projectors, mirrorOf(table, s.file.config.Source))
	}
	for _, view := range sink.Postgres.Views {
		projectors = append(projectors, projectorOfView(view))
	}
	tables := postgres.New(pool, projectors...)
	s.sink, s.migrate = tables, tables.Prepare
	s.script = func() string {
		return fmt.Sprintf("-- For the database of the stream %s.\n%s", printable(s.name), tables.Script())
	}
	return nil
}

func mirrorOf(table config.Table, source config.Source) postgres.Projector {
	into, mapped := identifier(table.Schema, table.Name), postgres.Mapped(table.Mapping)
	switch {
	case table.Selection != nil:
		return postgres.MirrorMany(postgres.Collections(*table.Selection), into, mapped)
	case source.Database() == "":
		return postgres.Mirror(table.Database+"."+table.Collection, into, mapped)
	}
	return postgres.Mirror(table.Collection, into, mapped)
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
	cluster.SchemaRegistry, err = connect.SchemaRegistry(k.SchemaRegistry)
	if err != nil {
		return err
	}
	client, release := s.file.clients.kafkaClient(s, cluster)
	cluster.Client = client
	topics := kafka.New(cluster, kafka.Bridge(kafka.BridgeConfig{
		Collections: k.Collections, Patterns: k.Patterns, DocumentKey: k.Format.DocumentKey,
		ExcludeCollections: k.Format.ExcludeCollections, ExcludeFields: k.Format.ExcludeFields, Routes: k.Format.Routes,
		Format: kafka.Format(k.Format.Format), TopicPrefix: k.Format.TopicPrefix, Canonical: k.Format.Canonical, Avro: k.Format.Avro,
		Tombstones: k.Format.Tombstones, Schemas: k.Format.Schemas, Unwrap: kafka.Unwrap(k.Format.Unwrap), Compat: k.Format.Compat,
	}))
	env.closers = append(env.closers, func(ctx context.Context) {
		topics.Close()
		release(ctx)
	})
	s.sink = topics
	s.migrate = func(ctx context.Context) error { return topics.Create(ctx, s.name) }
	s.script = func() string { return topics.Script(s.name) }
	return nil
}

const maskKeyTimeout = 30 * time.Second

// errLedgerUnreadable marks an error during setup that is caused by an outage, and not by the configuration.
var errLedgerUnreadable = errors.New("the ledger cannot be read")

// chooseMaskKey returns the key that a sink masks with. Normally that is the raw bytes of mask_key.
//
// The first release decoded a key file that begins with a byte order mark as text, which gives a different key. A sink
// whose tables were filled with that key keeps it, because its digests may have been joined with others. The ledger is
// read only for such a file. A wrong choice cannot mix two keys in one table, because the key is part of the mapping's
// fingerprint, which every holder checks.
func chooseMaskKey(ctx context.Context, pool *pgxpool.Pool, sink config.Sink) (config.Secret, error) {
	p := sink.Postgres
	fingerprints := fingerprintsWithTextKey(p)
	if len(fingerprints) == 0 {
		return p.MaskKey, nil
	}
	filled, err := ledgerHasAny(ctx, pool, fingerprints)
	if err != nil {
		return "", fmt.Errorf("postgres.mask_key: its file begins with a byte order mark, so the key depends on how the tables were masked, but %w: %w",
			errLedgerUnreadable, err)
	}
	if filled {
		slog.Warn("the file of mask_key begins with a byte order mark. The tables were masked with the decoded text, which remains the key "+
			"as long as one of them keeps its mapping. To keep this key permanently, save the text as UTF-8 without the mark", "sink", sink.Name)
		return p.MaskKeyAsText, nil
	}
	slog.Warn("the file of mask_key begins with a byte order mark, which is part of the key, like every other byte of the file. "+
		"If the key is meant to be text, save it as UTF-8 without the mark", "sink", sink.Name)
	return p.MaskKey, nil
}

// fingerprintsWithTextKey returns the fingerprints that the tables with a keyed mask would have under MaskKeyAsText.
func fingerprintsWithTextKey(p config.Postgres) (fingerprints []string) {
	if p.MaskKeyAsText == "" {
		return nil
	}
	for _, table := range p.Tables {
		spec := table.Mapping
		if _, err := mapper.Compile(spec); !errors.Is(err, mapper.ErrNoMaskKey) {
			continue
		}
		spec.MaskKey = []byte(p.MaskKeyAsText.Reveal())
		compiled, _ := mapper.Compile(spec) // package config has checked it
		fingerprints = append(fingerprints, compiled.Fingerprint())
	}
	return fingerprints
}

// ledgerHasAny reports whether any stored plan has one of the fingerprints. It searches the plans of all streams, so
// that it also finds those of a renamed stream and of Kafka partitions.
func ledgerHasAny(ctx context.Context, pool *pgxpool.Pool, fingerprints []string) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, maskKeyTimeout)
	defer cancel()
	for table, column := range map[string]string{"tidemark.lanes": "state", "tidemark.plans": "plan"} {
		var exists bool
		err = pool.QueryRow(ctx, `select to_regclass($1) is not null`, table).Scan(&exists)
		if err == nil && exists {
			const search = `select exists (select from %s, unnest($1::text[]) fingerprint where strpos(%s::text, '"' || fingerprint) > 0)`
			err = pool.QueryRow(ctx, fmt.Sprintf(search, table, column), fingerprints).Scan(&found)
		}
		if err != nil || found {
			break
		}
	}
	return found, err
}
