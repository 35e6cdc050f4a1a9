// Package ledger reads and writes the schema tidemark, which holds all that the Postgres sink stores about a stream: its
// lease, lanes and gaps, the requests to its holder, its parked events, its walks, and the tables that it has reserved.
// The package migrations defines the schema.
package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// TargetsVersion is the first version of the schema with walks, requests and parked events.
	TargetsVersion = 2

	// LockSchema takes the advisory lock that the migrations take. Without it, two processes that both find a table
	// missing would both create it.
	LockSchema = `select pg_advisory_xact_lock(8388346167743836779)`

	beginTransaction = `begin isolation level read committed`
)

// Version returns the version of the schema, or 0 if there is none. It fails if the schema is newer than this release.
func Version(ctx context.Context, s *wire.Session) (version int, err error) {
	rows, err := s.Query(ctx, `select where to_regclass('tidemark.migrations') is not null`)
	if len(rows) == 0 {
		return 0, err
	}
	err = s.Exec(ctx, wire.SQL(`select max(version) from tidemark.migrations`).Each(func(row wire.Row) { version = int(wire.Int(row[0])) }))
	if version > migrations.Latest() {
		return 0, fmt.Errorf("%w: the schema is at version %d, and this tidemark knows %d", checkpoint.ErrFormat, version, migrations.Latest())
	}
	return version, err
}

// readSchema runs read on a connection from the pool, unless the schema's version is below oldest.
func readSchema(ctx context.Context, pool *pgxpool.Pool, oldest int, read func(s *wire.Session, version int) error) error {
	return wire.Use(ctx, pool, func(s *wire.Session) error {
		version, err := Version(ctx, s)
		if err != nil || version < oldest {
			return err
		}
		return read(s, version)
	})
}

// Migrate creates or upgrades the schema, unless it is up to date.
func Migrate(ctx context.Context, s *wire.Session) error {
	version, err := Version(ctx, s)
	if err == nil && version < migrations.Latest() {
		// A single message runs as one transaction that never waits for the client, so a frozen process holds no lock.
		_, err = s.Conn.Exec(ctx, migrations.Script(), pgx.QueryExecModeSimpleProtocol)
	}
	return wire.Wrap("prepare the schema tidemark", err)
}

// Encode returns a record as JSON. The record must consist of types that cannot fail to encode.
func Encode[T any](record T) string {
	data, _ := json.Marshal(record)
	return string(data)
}

// Decode reads a JSON record that has a field "format". If the record is malformed, or its format is newer than known,
// the error wraps checkpoint.ErrFormat and says that it is about what.
func Decode[T any](data []byte, into *T, known int, what string) error {
	var header struct {
		Format int `json:"format"`
	}
	err := cmp.Or(json.Unmarshal(data, &header), json.Unmarshal(data, into))
	if header.Format > known {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", header.Format)
	}
	if err != nil {
		return fmt.Errorf("%w: %s: %w", checkpoint.ErrFormat, what, err)
	}
	return nil
}
