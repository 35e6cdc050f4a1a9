package viewcompile

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewquery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// table is an input, a hidden table or the view's own table.
type table struct {
	// name is SQL. A hidden table has no schema in it, because it is a temporary table during the compilation.
	name    string
	columns []viewplan.Column
	// key lists the columns by which rows are looked up, and unique says that no two rows have the same key. A table with
	// unique set and no key has at most one row.
	key    []string
	unique bool
	// primary lists the columns that come from a primary key. They are never NULL, and they fit into a B-tree.
	primary []string
	// small says that the number of rows does not grow with the inputs.
	small   bool
	indexes []viewplan.Index

	// changes names the temporary table of its changes. It is empty if no stage reads them.
	changes string
	// used lists the columns that stages read, and so the columns of an input's changes.
	used []string
	// identifier is set for an input. The other tables have a query for their rows.
	identifier pgx.Identifier
	query      string
	// inputs lists the inputs whose changes can reach it.
	inputs []*table
	// wholePass is viewplan.Input.WholePass.
	wholePass bool
}

func columnNames(columns []viewplan.Column) []string {
	return mapped(columns, func(column viewplan.Column) string { return column.Name })
}

func (t *table) columnNames() []string { return columnNames(t.columns) }

func (t *table) column(name string) viewplan.Column {
	return t.columns[slices.Index(t.columnNames(), name)]
}

func (t *table) isInput() bool { return t.identifier != nil }

func (t *table) hasPrimaryKey() bool { return t.isInput() && len(t.primary) > 0 }

// changesColumns returns the columns of the table of changes.
func (t *table) changesColumns() []viewplan.Column {
	columns := slices.DeleteFunc(slices.Clone(t.columns), func(column viewplan.Column) bool {
		return t.isInput() && !slices.Contains(t.used, column.Name)
	})
	return append(columns, viewplan.Column{Name: viewplan.SignColumn, Type: "integer"})
}

func (t *table) changesName() string { return "pg_temp." + t.changes }

// dependsOn records that the table is computed from another.
func (t *table) dependsOn(other *table) {
	for _, input := range other.inputs {
		if !slices.Contains(t.inputs, input) {
			t.inputs = append(t.inputs, input)
		}
	}
}

// costsWholePass records that a change to the table can cost a whole pass.
func (t *table) costsWholePass() {
	for _, input := range t.inputs {
		input.wholePass = true
	}
}

func (c *compiler) tablesWithChanges() []*table {
	return slices.DeleteFunc(slices.Concat(c.inputs, c.hidden), func(t *table) bool { return t.changes == "" })
}

const selectPrimaryKey = `
select a.attname::text
from pg_index i cross join unnest(i.indkey) with ordinality k(number, position)
join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.number
where i.indrelid = $1::regclass and i.indisprimary and i.indimmediate and k.position <= i.indnkeyatts
order by k.position`

// input returns the table with this name, and reads it from the catalog the first time.
func (c *compiler) input(identifier pgx.Identifier) *table {
	name := identifier.Sanitize()
	if i := slices.IndexFunc(c.inputs, func(t *table) bool { return t.name == name }); i >= 0 {
		return c.inputs[i]
	}
	t := &table{name: name, identifier: identifier, changes: fmt.Sprintf("view_%s_input_%d", c.view.ID, len(c.inputs)+1)}
	t.inputs, t.columns = []*table{t}, c.columnsOf(name)
	rows, _ := c.conn.Query(c.ctx, selectPrimaryKey, pgx.QueryExecModeExec, name) // CollectRows returns the error.
	primary, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(err)
	switch declared := c.view.InputKeys[name]; {
	case len(primary) > 0:
		t.key, t.primary, t.unique = primary, primary, true
	case len(declared) > 0:
		t.key, t.unique = declared, true
	default:
		t.key = c.hashable(t, t.columnNames())
	}
	c.inputs = append(c.inputs, t)
	return t
}

func (c *compiler) columnsOf(name string) []viewplan.Column {
	columns, err := viewquery.Columns(c.ctx, c.conn, name)
	must(err)
	return columns
}

// describe returns the columns of a select, under positional names.
func (c *compiler) describe(sql string, count int) []viewplan.Column {
	c.exec(fmt.Sprintf("create view pg_temp.tidemark_stage (%s) as %s", list(positionals(count)), sql))
	columns := c.columnsOf("pg_temp.tidemark_stage")
	c.exec("drop view pg_temp.tidemark_stage")
	return columns
}

// hiddenTable adds a table for the rows of a select with this many columns.
func (c *compiler) hiddenTable(sql string, count int) *table {
	name := fmt.Sprintf("view_%s_%d", c.view.ID, len(c.hidden)+1)
	t := &table{name: name, changes: name + "_changes", columns: c.describe(sql, count)}
	t.query = fmt.Sprintf("select * from (%s) q(%s)", sql, list(t.columnNames()))
	c.exec(createTemporary(name, t.columns))
	c.hidden = append(c.hidden, t)
	return t
}

// tableFor returns the table for a stage's rows: the view's, or a new hidden one if view is nil.
func (c *compiler) tableFor(sql string, count int, view *table) *table {
	if view == nil {
		return c.hiddenTable(sql, count)
	}
	view.query = fmt.Sprintf("select %s from (%s) q(%s)", list(view.cast()), sql, list(view.positions()))
	return view
}

// viewTable returns the view's table. It has the name of a temporary table until the statements have been checked.
func (c *compiler) viewTable(columns []viewplan.Column) *table {
	t := &table{name: "tidemark_view", columns: columns}
	c.exec(createTemporary(t.name, columns))
	return t
}

func createTemporary(name string, columns []viewplan.Column) string {
	definitions := mapped(columns, func(column viewplan.Column) string { return wire.Quote(column.Name) + " " + column.Type })
	return fmt.Sprintf("create temporary table %s (%s)", name, list(definitions))
}

// relation returns a new relation of the table, and its alias.
func (c *compiler) relation(t *table) (*node, string) {
	alias := c.newAlias()
	c.stored[alias] = t
	return parseFromItem(t.name + " " + alias), alias
}
