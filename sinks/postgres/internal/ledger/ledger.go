// Package ledger reads and writes the schema tidemark, which holds all that the Postgres sink stores about a stream: its
// lease, lanes and gaps, the requests to its holder, its parked and waiting changes, its walks, and the tables that it has reserved.
// The package migrations defines the schema.
package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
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

const readVersion = `select max(version) from tidemark.migrations`

// Version returns the version of the schema, or 0 if there is none. It fails if the schema is newer than this release. The
// session must not be in a transaction.
func Version(ctx context.Context, s *wire.Session) (version int, err error) {
	err = s.Exec(ctx, wire.SQL(readVersion).Each(func(row wire.Row) { version = int(wire.Int(row[0])) }))
	if wire.Code(err) == wire.CodeNoTable {
		return 0, nil
	}
	if version > migrations.Latest() {
		return 0, fmt.Errorf("%w: the schema is at version %d, and this tidemark knows %d", checkpoint.ErrFormat, version, migrations.Latest())
	}
	return version, err
}

// readSchema runs read on a connection from the pool, unless the schema's version is below oldest.
func readSchema(ctx context.Context, pool *wire.Pool, oldest int, read func(s *wire.Session, version int) error) error {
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

// readRecord is one statement, so that it sees the lease, the lanes and the gaps at the same moment. Older gaps stay in
// their table.
const readRecord = `
select case when expires_at > clock_timestamp() then owner else '' end, report::text,
       (select coalesce(json_agg(state order by lane), '[]')::text from tidemark.lanes where stream = name and state is not null),
       (select coalesce(json_agg(gap order by id), '[]')::text
        from (select id, gap from tidemark.gaps where stream = name order by id desc limit %d) recent),
       %s, %s, %s
from tidemark.streams where name = $1`

const parkedByTarget = `
(select coalesce(json_object_agg(target, events), '{}')::text
 from (select target, count(*) as events from tidemark.parked where stream = name group by target) counted)`

// Read returns what is committed for a stream. It works with any version of the schema, and with none. With the latest, it
// takes one round trip.
func Read(ctx context.Context, pool *wire.Pool, stream string) (record pipeline.Record, err error) {
	var versions, rows wire.Result
	err = wire.Use(ctx, pool, func(s *wire.Session) error {
		err := s.Exec(ctx, wire.SQL(readVersion).Into(&versions), recordQuery(stream, migrations.Latest()).Into(&rows))
		if !s.Usable() || (err == nil && wire.Int(versions[0][0]) == int64(migrations.Latest())) {
			return err
		}
		rows = nil
		version, err := Version(ctx, s)
		if err != nil || version == 0 {
			return err
		}
		return s.Exec(ctx, recordQuery(stream, version).Into(&rows))
	})
	if err != nil || len(rows) == 0 {
		return record, err
	}
	return decodeRecord(rows[0])
}

// recordQuery returns readRecord for a version of the schema.
func recordQuery(stream string, version int) wire.Statement {
	parked, waiting, plan := "'{}'", "false", "null"
	if version >= TargetsVersion {
		parked = parkedByTarget
	}
	if version >= waitingVersion {
		waiting = "exists (select from tidemark.waiting where stream = name)"
	}
	if version >= plansVersion {
		plan = "(" + readPlan + ")"
	}
	return wire.SQL(fmt.Sprintf(readRecord, limits.MaxGaps, parked, waiting, plan), wire.Text(stream))
}

func decodeRecord(row wire.Row) (record pipeline.Record, err error) {
	owner, report, lanes, gaps, parked, waiting, plan := row[0], row[1], row[2], row[3], row[4], row[5], row[6]
	if err := json.Unmarshal(gaps, &record.Gaps); err != nil {
		return record, fmt.Errorf("%w: gaps: %w", checkpoint.ErrFormat, err)
	}
	if err := json.Unmarshal(parked, &record.ParkedByTarget); err != nil {
		return record, fmt.Errorf("count the parked events: %w", err)
	}
	for _, events := range record.ParkedByTarget {
		record.Parked += events
	}
	record.Owner, record.Report, record.Waiting = string(owner), report, wire.IsTrue(waiting)
	if err := json.Unmarshal(lanes, &record.Ledger); err != nil {
		return record, err
	}
	err = resolvePlans(record.Ledger, plan)
	return record, err
}

const postRequest = `
insert into tidemark.requests (stream, request) select name, $2::json from tidemark.streams where name = $1
on conflict (stream) do update set request = excluded.request`

// Post stores a request to the stream's holder in place of the last one.
func Post(ctx context.Context, pool *wire.Pool, stream string, request json.RawMessage) error {
	return wire.Use(ctx, pool, func(s *wire.Session) error {
		tag, err := s.Conn.Exec(ctx, postRequest, wire.Unprepared, stream, string(request))
		if err == nil && tag.RowsAffected() == 0 {
			err = errors.New("it has never run")
		}
		return wire.Wrap("post a request to the stream "+stream, err)
	})
}

// Posted returns the last request, or nil. It works before the schema exists.
func Posted(ctx context.Context, pool *wire.Pool, stream string) (request json.RawMessage, err error) {
	read := wire.SQL(`select request::text from tidemark.requests where stream = $1`, wire.Text(stream))
	err = wire.Use(ctx, pool, func(s *wire.Session) error {
		return s.Exec(ctx, read.Each(func(row wire.Row) { request = row[0] }))
	})
	if wire.Code(err) == wire.CodeNoTable {
		return nil, nil
	}
	return request, err
}
