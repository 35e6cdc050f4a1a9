package view

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A query can be compiled only against tables that exist, but a view may read one that has not been made yet, or that is
// about to get other columns. This file makes stand-ins for those, in a savepoint that is rolled back. A table that exists
// cannot be altered for that, because its readers would wait. So its stand-in is a temporary table with the same name.

const (
	// layoutSQL is a digest of the columns of the table c.
	layoutSQL = `md5(array(
    select row(attname, atttypid::regtype, atttypmod, attnotnull, attcollation::regcollation)::text
    from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum)::text)`

	// readInputTable returns a table's schema, whether it exists, the numbers of the columns in $3 that it lacks, and its
	// shape, which covers all that a plan may rely on.
	readInputTable = `
select coalesce(nspname, nullif($2, ''), current_schema(), ''), c.oid is not null,
       array_to_string(array(select n from unnest($3) with ordinality wanted (name, n)
                             where not exists (select from pg_attribute where attrelid = c.oid and attname = name)), ' '),
       md5(` + layoutSQL + ` || array(select indkey::text from pg_index where indrelid = c.oid and indisunique and indisvalid order by 1)::text)
from (select to_regclass($1) as oid) given left join pg_class c using (oid) left join pg_namespace n on n.oid = relnamespace`
)

// inputTable is one of the mirrors' tables.
type inputTable struct {
	mirror   *table.Mirror
	relation table.Relation
	indexes  []mapper.Index
	name     pgx.Identifier // with its schema
	exists   bool
	// lacking holds the definitions of the mapped columns that the table does not have.
	lacking []string
	shape   string
}

func readInputTables(ctx context.Context, s *wire.Session, set *table.Set) (map[string]*inputTable, error) {
	tables := map[string]*inputTable{}
	var statements []wire.Statement
	for _, m := range set.Mirrors {
		for i, r := range m.Relations {
			read := wire.SQL(readInputTable, wire.Text(r.Name.String()), wire.Text(r.Name.Schema()), wire.Texts(r.ColumnNames))
			statements = append(statements, read.Each(func(row wire.Row) {
				t := &inputTable{
					mirror: m, relation: r, indexes: m.Mapping.Indexes(i),
					name: pgx.Identifier{string(row[0]), r.Name.Bare()}, exists: wire.IsTrue(row[1]), shape: string(row[3]),
				}
				for number := range strings.FieldsSeq(string(row[2])) {
					column := r.Columns[wire.Int([]byte(number))-1]
					t.lacking = append(t.lacking, wire.Quote(column.Name)+" "+column.SQLType)
				}
				if len(t.lacking) > 0 {
					t.shape = digest(t.shape + strings.Join(t.lacking, ", "))
				}
				tables[t.name.Sanitize()] = t
			}))
		}
	}
	return tables, s.Exec(ctx, statements...)
}

type standIns struct {
	session *wire.Session
	// used says that a query has been given to the compiler.
	used bool
	// views holds those that have their tables or stand-ins.
	views []*View
	// shadowed holds the names of the tables that have temporary stand-ins.
	shadowed []pgx.Identifier
}

// make gives each mirror, and each view that has a plan, a table with its columns.
func (si *standIns) make(ctx context.Context, r *resolution) error {
	var statements []wire.Statement
	if !si.used {
		si.used, statements = true, append(statements, createSchema(ledgerSchema))
		for _, t := range r.tables {
			switch {
			case !t.exists:
				statements = append(statements, createSchema(t.name[0]), wire.SQL("create table "+t.name.Sanitize()+" "+t.relation.Definition()))
			case len(t.lacking) > 0:
				statements = append(statements, wire.SQL(fmt.Sprintf("create table %s (like %s including indexes, %s)",
					si.shadow(t.name).Sanitize(), t.name.Sanitize(), strings.Join(t.lacking, ", "))))
			}
		}
		if err := si.session.Exec(ctx, statements...); err != nil {
			return err
		}
	}
	for _, v := range r.set.Views {
		if r.plans[v] == nil || slices.Contains(si.views, v) {
			continue
		}
		si.views = append(si.views, v)
		if err := si.makeForView(ctx, v, r.plans[v], r.store.of(v)); err != nil {
			return err
		}
	}
	return nil
}

func (si *standIns) makeForView(ctx context.Context, v *View, c *compiled, stored *record) error {
	layout, err := readLayout(ctx, si.session, c.table)
	if err != nil || stored.fits(v.shape(c), layout) {
		return err
	}
	name := c.table
	if layout != "" {
		name = si.shadow(name)
	} else if err := si.session.Exec(ctx, createSchema(name[0])); err != nil {
		return err
	}
	return c.exec(ctx, si.session, slices.Concat(createTable(name, c.Columns), createKey(si.session, name, v.spec.Key))...)
}

// shadow returns the name for a table's temporary stand-in.
func (si *standIns) shadow(name pgx.Identifier) pgx.Identifier {
	si.shadowed = append(si.shadowed, name)
	return pgx.Identifier{"pg_temp", name[1]}
}

// redirect makes a query read the temporary stand-ins even where it names their schemas. A mistake here can do no harm,
// because a plan that reads one is never run.
func (si *standIns) redirect(query string) string {
	for _, name := range si.shadowed {
		query = regexp.MustCompile(schemaPattern(name)+"("+namePattern(name[1])+")").ReplaceAllString(query, "pg_temp.$1")
	}
	return query
}

// original returns the name of the table that an input stands in for, or the input's own.
func (si *standIns) original(input pgx.Identifier) (name pgx.Identifier, isStandIn bool) {
	for _, name := range si.shadowed {
		if name[1] == input[1] && (input[0] == name[0] || strings.HasPrefix(input[0], "pg_temp")) {
			return name, true
		}
	}
	return input, false
}
