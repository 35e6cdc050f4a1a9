package table

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// While DDL waits for a lock, every reader waits behind it.
const limitLocks = `select set_config('lock_timeout', '2s', true)`

// Prepare creates the tables that are missing, and makes the checks that apply whatever the mapping is.
func (m *Mirror) Prepare(ctx context.Context, s *wire.Session) error {
	_, err := m.ensureTables(ctx, s, false)
	return err
}

// ensureTables is Prepare, and also returns what inspect finds.
func (m *Mirror) ensureTables(ctx context.Context, s *wire.Session, inDetail bool) ([]*storedTable, error) {
	tables, err := m.inspect(ctx, s, inDetail)
	if err == nil && slices.ContainsFunc(tables, func(t *storedTable) bool { return !t.exists }) {
		err = s.Conn.Conn().PgConn().Exec(ctx, ledger.LockSchema+";"+limitLocks+";"+m.creation()).Close()
		if err == nil {
			tables, err = m.inspect(ctx, s, inDetail)
		}
	}
	err = wire.WithRemedy(wire.Wrap("prepare the table "+m.Name().String(), err))
	for _, t := range tables {
		err = cmp.Or(err, t.check())
	}
	return tables, err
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
    insert into tidemark.tables (name, incarnation) values (%s, gen_random_uuid())
        on conflict (name) do update set incarnation = excluded.incarnation;
end if;
`, r.keyList(), strings.Replace(parentName, "$1", wire.Literal(m.Name().String()), 1))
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
	name := wire.Literal(r.Name.String())
	for _, c := range r.Columns[r.Keys:] {
		fmt.Fprintf(&body, "if not "+column+" then\n    %s\nend if;\n", name, wire.Literal(c.Name), "", r.addColumn(c))
	}
	if !slices.Contains(r.ColumnNames, docColumn) {
		fmt.Fprintf(&body, "if "+column+" then\n    %s\nend if;\n", name, wire.Literal(docColumn),
			" and attnotnull and not atthasdef and atttypid = 'jsonb'::regtype", r.allowNull(docColumn))
	}
	return wire.DoBlock(body.String())
}
