package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has the SQL that all stages share. A stage's statement ends with a CTE that says what differs, and with
// the writes that follow from it. Inside a statement, a table's columns have positional names.

const sign = viewplan.SignColumn

// image returns an expression that is equal for two rows only if they look the same. Unlike the operator =, it works for
// every type, and it tells 1.0 from 1.00.
func image(values []string) string { return `(row(` + list(values) + `)::text collate "C")` }

// netChanges returns a query for the rows of a relation with a sign that remain once equal rows with opposite signs have
// cancelled out. It has the sign, the columns that are compared, and then the carried ones.
func netChanges(from string, columns []string, carried ...string) string {
	kept := list(slices.Concat([]string{sign}, columns, carried))
	return fmt.Sprintf(`select %[1]s from (
  select %[1]s, row_number() over w as tidemark_number, count(*) over w as tidemark_rows, sum(%[2]s) over w as tidemark_net
  from %[3]s window w as (partition by %[4]s order by %[2]s rows between unbounded preceding and unbounded following)) counted
where tidemark_number <= -tidemark_net or tidemark_number > tidemark_rows - tidemark_net`, kept, sign, from, image(columns))
}

func (t *table) positions() []string { return positionals(len(t.columns)) }

// cast returns the positional columns of the relation q, in the table's types.
func (t *table) cast() []string {
	values := qualified("q", t.positions())
	for i, column := range t.columns {
		values[i] += "::" + column.Type
	}
	return values
}

// difference returns the CTE for writeRows. Both queries have a row's place in the table, its sign and its columns.
func (t *table) difference(fresh, stored string) string {
	columns := t.positions()
	both := fmt.Sprintf("(%s\nunion all %s) both_states(place, %s, %s)", fresh, stored, sign, list(columns))
	return fmt.Sprintf("difference as materialized (%s),\n", netChanges(both, columns, "place"))
}

// writeRows ends a statement whose CTE difference has the rows to remove, with their places, and those to add.
func (t *table) writeRows() string {
	columns := list(t.positions())
	sql := fmt.Sprintf("removed as (delete from %s where ctid = any (array(select place from difference where %s < 0)) returning 1)\n", t.name, sign)
	if t.changes != "" {
		sql += fmt.Sprintf(", recorded as (insert into %s select %s, %s from difference)\n", t.changesName(), columns, sign)
	}
	// The subquery makes the deletes come first, which a unique index needs.
	return sql + fmt.Sprintf("insert into %s (%s) select %s from difference where %s > 0 and (select count(*) from removed) >= 0",
		t.name, list(quoteAll(t.columnNames())), columns, sign)
}

func (t *table) oldPositions() []string {
	return mapped(t.positions(), func(name string) string { return "old_" + name })
}

// pairs returns the CTE for writePairs. For each row of from, the condition finds the table's row t, if there is one.
// fresh returns whether there should be a row, and its columns. It can refer to the stored row as old.
func (t *table) pairs(from, condition, fresh string) string {
	return fmt.Sprintf(`pairs as materialized (
  select old.*, fresh.* from %s
  left join lateral (select t.ctid, %s from %s t where %s offset 0) old(place, %s) on true
  left join lateral (%s) fresh(present, %s) on true
  where (old.place is not null) <> (fresh.present is true) or fresh.present and row(%s)::record *<> row(%s)::record),
`,
		from, list(qualified("t", t.columnNames())), t.name, condition, list(t.oldPositions()), fresh, list(t.positions()),
		list(qualified("old", t.oldPositions())), list(qualified("fresh", t.positions())))
}

// writePairs ends a statement whose CTE pairs has the old and the new state of each row that differs.
func (t *table) writePairs() string {
	columns := list(t.positions())
	var assignments []string
	for i, name := range t.columnNames() {
		assignments = append(assignments, wire.Quote(name)+" = p."+positional(i))
	}
	sql := fmt.Sprintf(`removed as (delete from %[1]s where ctid = any (array(select place from pairs where present is not true))),
updated as (update %[1]s t set %[2]s from pairs p where p.present and t.ctid = p.place)
`, t.name, list(assignments))
	if t.changes != "" {
		sql += fmt.Sprintf(", recorded as (insert into %s select %s, -1 from pairs where place is not null union all select %s, 1 from pairs where present)\n",
			t.changesName(), list(t.oldPositions()), columns)
	}
	return sql + fmt.Sprintf("insert into %s (%s) select %s from pairs where present and place is null", t.name, list(quoteAll(t.columnNames())), columns)
}

func anyExists(queries []string) string {
	return strings.Join(mapped(appendNew(nil, queries...), func(query string) string { return "exists (" + query + ")" }), " or ")
}

func anyChanges(tables []*table) string {
	return anyExists(mapped(tables, func(t *table) string { return "select from " + t.changesName() }))
}
