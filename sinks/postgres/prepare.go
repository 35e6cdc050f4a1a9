package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/migrations"
)

const (
	// targetsVersion is the first version of the ledger with walks, requests and parked events.
	targetsVersion = 2

	// DDL that waits for a lock makes every reader wait behind it.
	limitLocks = `select set_config('lock_timeout', '2s', true)`
	// The lock is the migrations'. Without it, two processes that both find no table collide.
	lockCreation = `select pg_advisory_xact_lock(8388346167743836779)`

	qualifiedName = `(pg_identify_object('pg_class'::regclass, to_regclass(%s), 0)).identity`
)

// Prepare creates or upgrades the ledger, and creates the mirrors' tables that do not exist. It changes
// no table that does, and leaves their columns to Fit, since another process may be filling them by
// another mapping. Where all is in place it needs no right to create anything.
func (s *Sink) Prepare(ctx context.Context) error {
	if s.invalid != nil {
		return s.invalid
	}
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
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
	for _, m := range s.mirrors {
		if _, err := m.prepare(ctx, newSession(ctx, conn.Conn())); err != nil {
			return err
		}
	}
	return nil
}

// prepare creates the tables that are missing, and makes the checks that hold for any mapping.
func (m *mirror) prepare(ctx context.Context, s *session) ([]storedTable, error) {
	tables, missing, err := m.inspectTables(ctx, s)
	if err == nil && missing {
		if err = s.wire.Exec(ctx, lockCreation+";"+limitLocks+";"+m.creation()).Close(); err == nil {
			tables, _, err = m.inspectTables(ctx, s)
		}
	}
	if err != nil {
		return nil, ledgerFault(fmt.Errorf("prepare the table %s: %w", m.name(), err))
	}
	for i, t := range tables {
		if err := t.check(m.relations[i]); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// creation returns the SQL that creates what is missing of the tables, and records that it had to.
func (m *mirror) creation() string {
	var body strings.Builder
	body.WriteString("perform from tidemark.tables limit 0; -- taking a lock brings the catalog's cache up to date\n")
	for _, r := range m.relations {
		fmt.Fprintf(&body, "if to_regclass(%s) is null then\n", literal(r.name.String()))
		if schema := quote(r.name.schema()); r.name.schema() != "" { // even "if not exists" needs the right to create one
			fmt.Fprintf(&body, "    if to_regnamespace(%s) is null then create schema %s; end if;\n", literal(schema), schema)
		}
		fmt.Fprintf(&body, "    create table if not exists %s (", r.name)
		for _, c := range r.columns {
			body.WriteString(quote(c.Name) + " " + c.SQLType)
			if c.NotNull {
				body.WriteString(" not null")
			}
			body.WriteString(", ")
		}
		fmt.Fprintf(&body, `primary key (%s));
    insert into tidemark.tables (name, incarnation) values (`+qualifiedName+`, gen_random_uuid())
        on conflict (name) do update set incarnation = excluded.incarnation;
end if;
`, r.keyList(), literal(m.name().String()))
	}
	return block(body.String())
}

// Script returns the SQL that Prepare and Fit may need to run, for an administrator to run instead, with
// the grants that the pool's user then needs. It can be run again, and after a mapping has changed.
func (s *Sink) Script() string {
	user := quote(s.pool.Config().ConnConfig.User)
	grant := func(schema, tables string) (sql string) {
		if schema != "" {
			sql = fmt.Sprintf("grant usage on schema %s to %s;\n", quote(schema), user)
		}
		return sql + fmt.Sprintf("grant select, insert, update, delete on %s to %s;\n", tables, user)
	}
	parts := []string{"begin;\n", migrations.Script(), "set local lock_timeout = '2s';\n", grant("tidemark", "all tables in schema tidemark")}
	for _, m := range s.mirrors {
		part := m.creation()
		for _, r := range m.relations {
			part += r.alteration() + grant(r.name.schema(), r.name.String())
		}
		parts = append(parts, part)
	}
	return strings.Join(append(parts, "commit;\n"), "\n")
}

// alteration returns SQL that does to a table, whatever it has now, what Fit would.
func (r relation) alteration() string {
	const column = "exists (select from pg_attribute where attrelid = to_regclass(%s) and attname = %s%s)"
	var body strings.Builder
	name, hasDoc := literal(r.name.String()), false
	for _, c := range r.columns[r.keys:] {
		hasDoc = hasDoc || c.Name == docColumn
		fmt.Fprintf(&body, "if not "+column+" then\n    %s\nend if;\n", name, literal(c.Name), "", r.addColumn(c))
	}
	if !hasDoc {
		fmt.Fprintf(&body, "if "+column+" then\n    %s\nend if;\n", name, literal(docColumn),
			" and attnotnull and not atthasdef and atttypid = 'jsonb'::regtype", r.allowNull(docColumn))
	}
	return block(body.String())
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
