package viewtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// kind is the type of a drawn value.
type kind int

const (
	integer kind = iota
	text
	numeric
	// float values are multiples of a quarter, so that their sums do not depend on the order of the rows.
	float
)

// value is an SQL expression, such as a column.
type value struct {
	sql  string
	kind kind
	// anyScale says that a numeric's scale depends on the order in which Postgres reads the rows. The minimum of 1.0 and
	// 1.00 is an example. All other values must be equal as text.
	anyScale bool
}

// relation is a table, a view, a CTE or a subquery. The sql of each column is its name.
type relation struct {
	sql     string
	columns []value
	// tables counts the tables that it reads, which bounds the number of its rows.
	tables int
}

// queryDrawer draws one query whose result is fully determined by the tables, apart from the values with anyScale.
type queryDrawer struct {
	random *rand.Rand
	// views and ctes are what the query can read besides the shop's tables.
	views, ctes []relation
	// tablesLeft is how many more tables the query should read.
	tablesLeft int
	aliases    int
	// constructs holds the names of those that the query has. See allConstructs.
	constructs map[string]bool
}

// allConstructs are what an incremental view must support.
var allConstructs = []string{
	"join", "left join", "right join", "full join", "self-join", "group by", "having", "aggregate without groups",
	"count", "sum", "avg", "min", "max", "distinct aggregate", "filter", "jsonb_agg", "array_agg", "string_agg",
	"scalar subquery", "exists", "not exists", "in", "not in", "correlated subquery", "lateral", "top-n",
	"subquery in from", "cte", "distinct", "union all", "window", "child table", "view on a view",
}

func oneOf[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

func (d *queryDrawer) oneIn(n int) bool { return d.random.IntN(n) == 0 }

// use records that the query has a construct, and returns its name.
func (d *queryDrawer) use(construct string) string {
	d.constructs[construct] = true
	return construct
}

func (d *queryDrawer) alias(prefix string) string {
	d.aliases++
	return fmt.Sprint(prefix, d.aliases)
}

// kinds draws the types of a query's columns. The first is an integer, so that the query can be joined with any other.
func (d *queryDrawer) kinds() []kind {
	kinds := []kind{integer}
	for range 1 + d.random.IntN(3) {
		kinds = append(kinds, oneOf(d.random, integer, integer, text, text, numeric, numeric, numeric, float))
	}
	return kinds
}

func (d *queryDrawer) canNest() bool { return d.tablesLeft > 0 }

// query draws a select whose columns c1, c2 and so on have the given kinds. It may refer to the outer values.
func (d *queryDrawer) query(kinds []kind, outer []value) relation {
	before := d.tablesLeft
	var q relation
	switch {
	case d.tablesLeft > 1 && d.oneIn(4):
		q = oneOf(d.random, d.withCTE, d.unionAll)(kinds, outer)
	default:
		q = oneOf(d.random, d.plain, d.plain, d.plain, d.distinct, d.grouped, d.grouped, d.grouped, d.total, d.windowed)(kinds, outer)
	}
	q.tables = before - d.tablesLeft
	return q
}

// reserving draws a part of a query, and keeps that many tables for the later parts.
func reserving[T any](d *queryDrawer, tables int, draw func() T) T {
	d.tablesLeft -= tables
	defer func() { d.tablesLeft += tables }()
	return draw()
}

func (d *queryDrawer) withCTE(kinds []kind, outer []value) relation {
	name := d.alias(d.use("cte"))
	cte := reserving(d, d.tablesLeft/2, func() relation { return d.query(d.kinds(), nil) })
	d.tablesLeft += cte.tables // They are counted each time that the CTE is read.
	d.ctes = append(d.ctes, relation{name, cte.columns, cte.tables})
	body := oneOf(d.random, d.plain, d.grouped)(kinds, outer)
	d.ctes = d.ctes[:len(d.ctes)-1]
	body.sql = fmt.Sprintf("with %s as %s(%s) %s", name, oneOf(d.random, "", "", "materialized "), cte.sql, body.sql)
	return body
}

func (d *queryDrawer) unionAll(kinds []kind, outer []value) relation {
	first := reserving(d, d.tablesLeft/2, func() relation { return d.query(kinds, outer) })
	second := d.query(kinds, outer)
	for i, c := range second.columns {
		first.columns[i].anyScale = first.columns[i].anyScale || c.anyScale
	}
	first.sql = fmt.Sprintf("(%s) %s (%s)", first.sql, d.use("union all"), second.sql)
	return first
}

// selectOf returns the query "HEAD outputs TAIL".
func selectOf(outputs []value, tail string) relation {
	var q relation
	var list []string
	for i, output := range outputs {
		name := fmt.Sprint("c", i+1)
		list = append(list, output.sql+" as "+name)
		q.columns = append(q.columns, value{name, output.kind, output.anyScale})
	}
	q.sql = "select " + strings.Join(list, ", ") + " " + tail
	return q
}

func sqlList(values []value) string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.sql
	}
	return strings.Join(list, ", ")
}

// withAnyScale returns the values as they are when Postgres picks one of several equal rows.
func withAnyScale(values ...value) []value {
	values = slices.Clone(values)
	for i := range values {
		values[i].anyScale = values[i].kind == numeric
	}
	return values
}

func (d *queryDrawer) plain(kinds []kind, outer []value) relation {
	rows, columns := d.fromWhere(outer)
	var outputs []value
	for _, k := range kinds {
		if d.canNest() && d.oneIn(3) {
			outputs = append(outputs, d.scalarSubquery(k, columns))
		} else {
			outputs = append(outputs, d.expression(k, columns))
		}
	}
	return selectOf(outputs, rows)
}

func (d *queryDrawer) distinct(kinds []kind, outer []value) relation {
	q := d.plain(kinds, outer)
	q.sql, q.columns = strings.Replace(q.sql, "select", "select "+d.use("distinct"), 1), withAnyScale(q.columns...)
	return q
}

// grouped draws a query with groups. Some of its keys may be missing from its columns.
func (d *queryDrawer) grouped(kinds []kind, outer []value) relation {
	rows, columns := d.fromWhere(outer)
	var keys, outputs []value
	for i, k := range kinds {
		switch {
		case i < len(kinds)-1 && d.oneIn(1+i):
			keys = append(keys, withAnyScale(d.expression(k, columns))...)
			outputs = append(outputs, keys[len(keys)-1])
		case d.oneIn(6):
			outputs = append(outputs, d.expression(k, []value{d.aggregate(k, columns), d.aggregate(integer, columns)}))
		default:
			outputs = append(outputs, d.aggregate(k, columns))
		}
	}
	if len(keys) == 0 || d.oneIn(5) {
		keys = append(keys, oneOf(d.random, columns...))
	}
	return selectOf(outputs, fmt.Sprintf("%s %s %s%s", rows, d.use("group by"), sqlList(keys), d.having(columns)))
}

func (d *queryDrawer) total(kinds []kind, outer []value) relation {
	d.use("aggregate without groups")
	rows, columns := d.fromWhere(outer)
	return selectOf(d.aggregates(kinds, columns), rows+d.having(columns))
}

func (d *queryDrawer) having(columns []value) string {
	if !d.oneIn(4) {
		return ""
	}
	k := oneOf(d.random, integer, integer, numeric)
	left, right := d.aggregate(k, columns).sql, d.literal(k)
	if d.canNest() && d.oneIn(2) {
		right = d.scalarSubquery(k, nil).sql
	}
	return fmt.Sprintf(" %s %s %s %s", d.use("having"), left, oneOf(d.random, ">", ">=", "<=", "<>"), right)
}

// windowed draws a query with one window. It is ordered by all that the query shows, so it does not matter how ties fall.
func (d *queryDrawer) windowed(kinds []kind, outer []value) relation {
	rows, columns := d.fromWhere(outer)
	var shown []value
	for _, k := range kinds {
		shown = append(shown, withAnyScale(d.expression(k, columns))...)
	}
	partition := "partition by " + oneOf(d.random, shown[0], shown[0], oneOf(d.random, columns...)).sql
	ordered := partition + " order by " + sqlList(shown[1:]) + oneOf(d.random, "", " desc", " nulls first") + ", " + shown[0].sql
	outputs := slices.Clone(shown)
	last := &outputs[len(outputs)-1]
	options := []string{
		"lag(%[1]s) over (%[3]s)", "first_value(%[1]s) over (%[3]s)", "max(%[1]s) over (%[2]s)",
		"min(%[1]s) over (%[3]s rows between 1 preceding and 1 following)",
	}
	if last.kind != text {
		options = append(options, "sum(%[1]s) over (%[2]s)", "sum(%[1]s) over (%[3]s)")
	}
	if last.kind == integer {
		options = []string{"row_number() over (%[3]s)", "rank() over (%[3]s)", "count(%[1]s) over (%[2]s)", options[0]}
	}
	last.sql = fmt.Sprintf(oneOf(d.random, options...), last.sql, partition, ordered)
	d.use("window")
	return selectOf(outputs, rows)
}

// firstRows draws a query with a limit, for use in a subquery that is correlated with the outer values.
func (d *queryDrawer) firstRows(kinds []kind, outer []value, limit int) relation {
	d.use("top-n")
	q := d.plain(kinds, outer)
	order := slices.Clone(q.columns)
	slices.Reverse(order)
	order[0].sql += oneOf(d.random, "", " desc", " desc nulls last")
	q.sql, q.columns = fmt.Sprintf("%s order by %s limit %d", q.sql, sqlList(order), limit), withAnyScale(q.columns...)
	return q
}
