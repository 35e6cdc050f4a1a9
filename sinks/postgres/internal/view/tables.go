package view

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has the statements that create a view's tables, and that make one equal to a query.

const (
	saveSettings    = `select set_config('tidemark.settings', json_object_agg(name, current_setting(name))::text, true) from unnest($1) name`
	setSettings     = `select set_config(name, value, true) from unnest($1, $2) settings (name, value)`
	restoreSettings = `select set_config(key, value, true) from json_each_text(current_setting('tidemark.settings')::json)`

	// syncRows writes the difference between two multisets. Rows are compared as text, since some types have no equality
	// and others call different values equal. The count makes the deletes run first, so that a key is free before another
	// row takes it. Its arguments are the table, the query, the columns' aliases and their names.
	syncRows = `
with difference as materialized (
    select stored.place, %[3]s
    from (select place, image, row_number() over (partition by image) as copy
          from (select ctid as place, sha256(textsend(row(%[4]s)::text)) as image from %[1]s) found) stored
    full join (select *, row_number() over (partition by image) as copy
               from (select *, sha256(textsend(row(%[3]s)::text)) as image from (%[2]s) query (%[3]s)) found) wanted using (image, copy)
    where stored.place is null or wanted.image is null
), gone as (
    delete from %[1]s where ctid in (select place from difference where place is not null) returning 1
)
insert into %[1]s (%[4]s) select %[3]s from difference where place is null and (select count(*) from gone) >= 0`

	// nullsNotDistinctSince is the first major version of Postgres whose unique indexes can take NULLs as equal.
	nullsNotDistinctSince = 15
)

// exec runs statements under the plan's settings.
func (c *compiled) exec(ctx context.Context, s *wire.Session, statements ...wire.Statement) error {
	return execWith(ctx, s, c.Settings, statements...)
}

func execWith(ctx context.Context, s *wire.Session, settings map[string]string, statements ...wire.Statement) error {
	var names, values []string
	for name, value := range settings {
		names, values = append(names, name), append(values, value)
	}
	before := []wire.Statement{wire.SQL(saveSettings, wire.Texts(names)), wire.SQL(setSettings, wire.Texts(names), wire.Texts(values))}
	return s.Exec(ctx, append(append(before, statements...), wire.SQL(restoreSettings))...)
}

// readLayout returns a digest of a relation's columns, or "" if it does not exist.
func readLayout(ctx context.Context, s *wire.Session, name pgx.Identifier) (layout string, err error) {
	read := wire.SQL(`select relkind::text || `+layoutSQL+` from pg_class c where oid = to_regclass($1)`, wire.Text(name.Sanitize()))
	err = s.Exec(ctx, read.Each(func(row wire.Row) { layout = string(row[0]) }))
	return layout, err
}

// fits reports whether the view's table, which now has this layout, was made for a plan with this shape. The record may be nil.
func (r *record) fits(shape, layout string) bool {
	return r != nil && r.Shape == shape && r.Layouts[r.Table.Sanitize()] == layout
}

// createSchema does nothing if the schema exists. CREATE SCHEMA IF NOT EXISTS would need a privilege even then.
func createSchema(name string) wire.Statement {
	return wire.SQL(wire.DoBlock(fmt.Sprintf("if to_regnamespace(%s) is null then create schema %s; end if;\n", wire.Literal(wire.Quote(name)), wire.Quote(name))))
}

// createTable leaves room in each page, since rows are updated in place. It gives the table a replica identity, without which
// a publication of all tables would forbid deletes.
func createTable(name pgx.Identifier, columns []viewplan.Column) []wire.Statement {
	return []wire.Statement{
		wire.SQL(fmt.Sprintf("create table %s (%s) with (fillfactor = 80)", name.Sanitize(), definitions(columns))),
		wire.SQL("alter table " + name.Sanitize() + " replica identity full"),
	}
}

// createKey returns the statements that enforce a declared key, in which NULLs count as equal.
func createKey(s *wire.Session, name pgx.Identifier, key []string) []wire.Statement {
	if len(key) == 0 {
		return nil
	}
	create := "create unique index on " + name.Sanitize()
	major, _, _ := strings.Cut(s.Conn.Conn().PgConn().ParameterStatus("server_version"), ".")
	if version, _ := strconv.Atoi(major); version >= nullsNotDistinctSince {
		return []wire.Statement{wire.SQL(fmt.Sprintf("%s (%s) nulls not distinct", create, quoteAll(key)))}
	}
	var arrays, nulls []string // two arrays are equal if they have NULLs in the same places
	for _, column := range key {
		arrays, nulls = append(arrays, "(array["+wire.Quote(column)+"])"), append(nulls, wire.Quote(column)+" is null")
	}
	return []wire.Statement{
		wire.SQL(fmt.Sprintf("%s (%s)", create, quoteAll(key))),
		wire.SQL(fmt.Sprintf("%s (%s) where %s", create, strings.Join(arrays, ", "), strings.Join(nulls, " or "))),
	}
}

// relation is a view's table or a hidden one, with the query that it must equal.
type relation struct {
	name    pgx.Identifier
	columns []viewplan.Column
	query   string
}

func (c *compiled) visible() relation { return relation{c.table, c.Columns, c.Query} }

func hidden(h viewplan.HiddenTable) relation {
	return relation{pgx.Identifier{ledgerSchema, h.Name}, h.Columns, h.Query}
}

// insert returns the statement that fills the table if it is empty.
func (r relation) insert() wire.Statement {
	return wire.SQL(fmt.Sprintf("insert into %s select * from (%s) query", r.name.Sanitize(), r.query))
}

// sync returns the statement that deletes the rows that the query does not give, and inserts those that are missing.
func (r relation) sync() wire.Statement {
	return wire.SQL(fmt.Sprintf(syncRows, r.name.Sanitize(), r.query, r.aliases(), quoteAll(namesOf(r.columns))))
}

// aliases lists a name for each column, which cannot be that of a column which a statement adds.
func (r relation) aliases() string {
	aliases := make([]string, len(r.columns))
	for i := range aliases {
		aliases[i] = alias(i)
	}
	return strings.Join(aliases, ", ")
}

func alias(column int) string { return "c" + strconv.Itoa(column) }

func namesOf(columns []viewplan.Column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}

func definitions(columns []viewplan.Column) string {
	var parts []string
	for _, c := range columns {
		parts = append(parts, wire.Quote(c.Name)+" "+c.Type)
	}
	return strings.Join(parts, ", ")
}

func quoteAll(names []string) string {
	quoted := slices.Clone(names)
	for i, name := range names {
		quoted[i] = wire.Quote(name)
	}
	return strings.Join(quoted, ", ")
}
