package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// While DDL waits for a lock, every reader waits behind it.
	limitLocks = `select set_config('lock_timeout', '2s', true)`

	qualifiedName = `(pg_identify_object('pg_class'::regclass, to_regclass(%s), 0)).identity`
)

// Prepare creates the tables that are missing, and makes the checks that apply whatever the mapping is.
func (m *Mirror) Prepare(ctx context.Context, s *wire.Session) error {
	_, err := m.ensureTables(ctx, s)
	return err
}

// ensureTables is Prepare, and also returns what the catalog says about the tables.
func (m *Mirror) ensureTables(ctx context.Context, s *wire.Session) ([]storedTable, error) {
	tables, missing, err := m.inspectTables(ctx, s)
	if err == nil && missing {
		err = s.Conn.Conn().PgConn().Exec(ctx, ledger.LockSchema+";"+limitLocks+";"+m.creation()).Close()
		if err == nil {
			tables, _, err = m.inspectTables(ctx, s)
		}
	}
	if err != nil {
		return nil, wire.WithRemedy(fmt.Errorf("prepare the table %s: %w", m.Name(), err))
	}
	for i, t := range tables {
		if err := t.check(m.Relations[i]); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// creation returns SQL that creates the missing tables. If it creates any, it gives the mirror a new incarnation.
func (m *Mirror) creation() string {
	var body strings.Builder
	body.WriteString("perform from tidemark.tables limit 0; -- taking a lock brings the catalog's cache up to date\n")
	for _, r := range m.Relations {
		fmt.Fprintf(&body, "if to_regclass(%s) is null then\n", wire.Literal(r.Name.String()))
		if schema := wire.Quote(r.Name.Schema()); r.Name.Schema() != "" { // even "if not exists" needs the privilege to create one
			fmt.Fprintf(&body, "    if to_regnamespace(%s) is null then create schema %s; end if;\n", wire.Literal(schema), schema)
		}
		fmt.Fprintf(&body, "    create table if not exists %s (", r.Name)
		for _, c := range r.Columns {
			body.WriteString(wire.Quote(c.Name) + " " + c.SQLType)
			if c.NotNull {
				body.WriteString(" not null")
			}
			body.WriteString(", ")
		}
		fmt.Fprintf(&body, `primary key (%s));
    insert into tidemark.tables (name, incarnation) values (`+qualifiedName+`, gen_random_uuid())
        on conflict (name) do update set incarnation = excluded.incarnation;
end if;
`, r.keyList(), wire.Literal(m.Name().String()))
	}
	return wire.DoBlock(body.String())
}

// Script returns SQL that does what Prepare and Fit would do, and grants the user access to the tables.
func (m *Mirror) Script(user string) string {
	script := m.creation()
	for _, r := range m.Relations {
		script += r.alteration() + wire.Grant(user, r.Name.Schema(), r.Name.String())
	}
	return script
}

// alteration returns SQL that alters a table as Fit would, whatever columns it has now.
func (r Relation) alteration() string {
	const column = "exists (select from pg_attribute where attrelid = to_regclass(%s) and attname = %s%s)"
	var body strings.Builder
	name, hasDoc := wire.Literal(r.Name.String()), false
	for _, c := range r.Columns[r.Keys:] {
		hasDoc = hasDoc || c.Name == docColumn
		fmt.Fprintf(&body, "if not "+column+" then\n    %s\nend if;\n", name, wire.Literal(c.Name), "", r.addColumn(c))
	}
	if !hasDoc {
		fmt.Fprintf(&body, "if "+column+" then\n    %s\nend if;\n", name, wire.Literal(docColumn),
			" and attnotnull and not atthasdef and atttypid = 'jsonb'::regtype", r.allowNull(docColumn))
	}
	return wire.DoBlock(body.String())
}
