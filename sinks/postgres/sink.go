// Package postgres is the sink that runs projectors in Postgres. A span's effects and its checkpoint
// commit in one transaction, so a projector needs no idempotence of its own.
//
// The ledger lives in the schema tidemark of the same database.
package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Sink is a pipeline.Sink in one Postgres database.
type Sink struct {
	pool       *pgxpool.Pool
	projectors []Projector
	// perChange holds the projectors made by Project, by collection.
	perChange map[string][]Projector
}

// New returns a sink that runs the projectors on connections from the pool. Each lane uses one while
// it applies a span. The lease has one more, outside the pool and with its settings.
//
// In a span, the projectors made by ProjectBatch and Mirror run first, in the order given here. Then
// those made by Project get the changes one by one, in the source's order across all collections.
func New(pool *pgxpool.Pool, projectors ...Projector) *Sink {
	s := &Sink{pool: pool, projectors: projectors, perChange: map[string][]Projector{}}
	for _, p := range projectors {
		if p.one != nil {
			s.perChange[p.need.Collection] = append(s.perChange[p.need.Collection], p)
		}
	}
	return s
}

// Needs implements pipeline.Sink.
func (s *Sink) Needs() []pipeline.Need {
	needs := make([]pipeline.Need, len(s.projectors))
	for i, p := range s.projectors {
		needs[i] = p.need
	}
	return needs
}

// Counters implements pipeline.Counter. replaced_characters counts each NUL and each invalid UTF-8
// sequence that a Mirror has written as U+FFFD.
func (s *Sink) Counters() map[string]int64 {
	var replaced int64
	for _, m := range s.mirrors() {
		replaced += m.replaced.Load()
	}
	return map[string]int64{"replaced_characters": replaced}
}

// Script returns the SQL that Prepare would run on an empty database, for an administrator to run
// instead, with the grants that the pool's user then needs. It can be run again.
func (s *Sink) Script() string {
	user := pgx.Identifier{s.pool.Config().ConnConfig.User}.Sanitize()
	grant := func(schema, tables string) (sql string) {
		if schema != "" {
			sql = fmt.Sprintf("grant usage on schema %s to %s;\n", schema, user)
		}
		return sql + fmt.Sprintf("grant select, insert, update, delete on %s to %s;\n", tables, user)
	}
	parts := []string{"begin;\n", migrations.Script(), grant("tidemark", "all tables in schema tidemark")}
	for _, m := range s.mirrors() {
		parts = append(parts, m.table.script()+grant(m.table[:len(m.table)-1].String(), m.table.String()))
	}
	return strings.Join(append(parts, "commit;\n"), "\n")
}

// Prepare creates or upgrades the ledger, and creates the mirrors' tables that do not exist. Where all
// is in place it needs no right to create anything.
func (s *Sink) Prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	for _, m := range s.mirrors() {
		if err := m.table.validate(); err != nil {
			return &recovery.Fault{Cause: recovery.Misconfigured, Err: err}
		}
	}
	conn, err := acquire(ctx, s.pool)
	if err != nil {
		return err
	}
	defer conn.Release()
	version, err := ledgerVersion(ctx, conn)
	if err == nil && version < migrations.Latest() {
		// One message is one transaction that waits for no client, so a frozen process holds no lock.
		_, err = conn.Exec(ctx, migrations.Script(), pgx.QueryExecModeSimpleProtocol)
	}
	if err != nil {
		return ledgerFault(fmt.Errorf("prepare the schema tidemark: %w", err))
	}
	for _, m := range s.mirrors() {
		found, err := m.table.prepare(ctx, conn)
		if err != nil {
			return ledgerFault(fmt.Errorf("prepare the table %s: %w", m.table, err))
		}
		m.traits.Store(&found)
	}
	return nil
}

func (s *Sink) mirrors() []*mirror {
	var mirrors []*mirror
	for _, p := range s.projectors {
		if p.mirror != nil {
			mirrors = append(mirrors, p.mirror)
		}
	}
	return mirrors
}

// ledgerVersion returns 0 where there is no ledger, and refuses one that is newer than this release.
func ledgerVersion(ctx context.Context, conn *pgxpool.Conn) (int, error) {
	var exists bool
	var version int
	err := conn.QueryRow(ctx, `select to_regclass('tidemark.migrations') is not null`, unprepared).Scan(&exists)
	if err == nil && exists {
		err = conn.QueryRow(ctx, `select coalesce(max(version), 0) from tidemark.migrations`, unprepared).Scan(&version)
	}
	if version > migrations.Latest() {
		return 0, fmt.Errorf("%w: the schema is at version %d, and this tidemark knows %d",
			checkpoint.ErrFormat, version, migrations.Latest())
	}
	return version, err
}
