package viewtest

import (
	"fmt"
	"slices"
	"strings"
)

// fromWhere draws a select's from and where clauses, and returns them with the columns that they offer. If there are outer
// values, one of the clauses refers to them.
func (d *queryDrawer) fromWhere(outer []value) (string, []value) {
	items := min(oneOf(d.random, 1, 1, 1, 2, 2, 2, 3, 4), max(1, d.tablesLeft))
	from := reserving(d, d.random.IntN(max(0, d.tablesLeft-items)+1), func() joined { return d.joins(items, outer) })
	var conditions []string
	if len(outer) > 0 {
		d.use("correlated subquery")
	}
	if len(outer) > 0 && (!from.correlated || d.oneIn(2)) {
		conditions = append(conditions, d.link(from.columns, outer))
	}
	if d.oneIn(3) {
		conditions = append(conditions, d.condition(slices.Concat(from.columns, outer)))
	}
	if d.canNest() && !d.oneIn(3) {
		conditions = append(conditions, d.subqueryCondition(slices.Concat(from.columns, outer)))
	}
	if len(conditions) == 0 {
		return "from " + from.sql, from.columns
	}
	return "from " + from.sql + " where " + strings.Join(conditions, " and "), from.columns
}

// joined is a from clause, or a part of one.
type joined struct {
	sql     string
	columns []value
	// names lists the tables and views that are its items.
	names []string
	// correlated says that a join's condition refers to an outer value.
	correlated bool
}

// joins draws a tree of joins with that many items.
func (d *queryDrawer) joins(items int, outer []value) joined {
	if items == 1 {
		return d.item()
	}
	onRight := 1
	if d.oneIn(3) {
		onRight += d.random.IntN(items - 1)
	}
	left := reserving(d, onRight, func() joined { return d.joins(items-onRight, outer) })
	if onRight == 1 && d.oneIn(6) {
		return d.lateralJoin(left)
	}
	right := d.joins(onRight, outer)
	if onRight > 1 {
		right.sql = "(" + right.sql + ")"
	}
	if slices.ContainsFunc(right.names, func(name string) bool { return slices.Contains(left.names, name) }) {
		d.use("self-join")
	}
	both := joined{columns: slices.Concat(left.columns, right.columns), names: slices.Concat(left.names, right.names)}
	join := d.use(oneOf(d.random, "join", "join", "left join", "left join", "right join", "full join"))
	on := d.link(left.columns, right.columns)
	if join == "full join" { // Postgres needs an equality for it.
		on = d.equality(left.columns, right.columns)
	}
	both.correlated = left.correlated || right.correlated
	// A second equality gives the compiler a choice of ways from one table to another, and some of those miss rows.
	switch {
	case len(outer) > 0 && d.oneIn(2):
		on, both.correlated = on+" and "+d.equality(both.columns, outer), true
	case items > 2 && d.oneIn(3):
		on += " and " + d.equality(left.columns, right.columns)
	}
	if d.oneIn(3) {
		on += " and " + d.condition(oneOf(d.random, left.columns, right.columns, both.columns))
	}
	both.sql = fmt.Sprintf("%s %s %s on %s", left.sql, join, right.sql, on)
	return both
}

func (d *queryDrawer) lateralJoin(left joined) joined {
	var q relation
	if d.oneIn(2) {
		q = d.firstRows(d.kinds(), left.columns, 1+d.random.IntN(2))
	} else {
		q = d.query(d.kinds(), left.columns)
	}
	right := d.aliased("("+q.sql+")", q.columns)
	left.sql = fmt.Sprintf("%s %s %s %s on true", left.sql, oneOf(d.random, "join", "left join"), d.use("lateral"), right.sql)
	left.columns = slices.Concat(left.columns, right.columns)
	return left
}

// item draws a table, a view, a CTE or a subquery.
func (d *queryDrawer) item() joined {
	var r relation
	switch {
	case len(d.ctes) > 0 && !d.oneIn(4):
		r = oneOf(d.random, d.ctes...)
	case len(d.views) > 0 && d.oneIn(6):
		d.use("view on a view")
		r = oneOf(d.random, d.views...)
	case d.canNest() && d.oneIn(6):
		d.use("subquery in from")
		q := d.query(d.kinds(), nil)
		return d.aliased("("+q.sql+")", q.columns)
	default:
		r = oneOf(d.random, shopTables...)
		if r.sql == "items" {
			d.use("child table")
		}
	}
	d.tablesLeft -= r.tables
	item := d.aliased(r.sql, r.columns)
	item.names = []string{r.sql}
	return item
}

func (d *queryDrawer) aliased(sql string, columns []value) joined {
	alias := d.alias("t")
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].sql = alias + "." + columns[i].sql
	}
	return joined{sql: sql + " " + alias, columns: columns}
}

// pair draws a value of each side, of one kind.
func (d *queryDrawer) pair(left, right []value) (string, string) {
	k := oneOf(d.random, integer, integer, integer, integer, text, numeric)
	if len(ofKind(k, left)) == 0 || len(ofKind(k, right)) == 0 {
		k = integer
	}
	if d.oneIn(8) {
		return d.expression(k, left).sql, d.expression(k, right).sql
	}
	return d.column(k, left).sql, d.column(k, right).sql
}

func (d *queryDrawer) equality(left, right []value) string {
	a, b := d.pair(left, right)
	return a + " = " + b
}

// link draws a condition between two sides. Most are equalities.
func (d *queryDrawer) link(left, right []value) string {
	a, b := d.pair(left, right)
	switch d.random.IntN(16) {
	case 0:
		return a + " is not distinct from " + b
	case 1:
		return a + " < " + b
	case 2:
		return fmt.Sprintf("(%s = %s or %s)", a, b, d.equality(left, right))
	case 3:
		return fmt.Sprintf("%s = %s and %s", a, b, d.equality(left, right))
	default:
		return a + " = " + b
	}
}

// sometimes returns the values or, one time in three, none. It decides whether a subquery is correlated.
func (d *queryDrawer) sometimes(values []value) []value {
	if d.oneIn(3) {
		return nil
	}
	return values
}

func (d *queryDrawer) subqueryCondition(columns []value) string {
	k := oneOf(d.random, integer, integer, text, numeric)
	var condition string
	switch d.random.IntN(5) {
	case 0, 1:
		q := oneOf(d.random, d.plain, d.plain, d.query)([]kind{integer, k}, d.sometimes(columns))
		condition = fmt.Sprintf("%s (%s)", d.use(oneOf(d.random, "exists", "not exists")), q.sql)
	case 2, 3:
		kinds := oneOf(d.random, []kind{k}, []kind{k}, []kind{integer, k})
		var left []value
		for _, k := range kinds {
			left = append(left, d.column(k, columns))
		}
		operator := oneOf(d.random, "in", "not in")
		if len(kinds) == 1 && d.oneIn(5) {
			operator = oneOf(d.random, ">= all", "< any")
		}
		q := oneOf(d.random, d.plain, d.plain, d.grouped)(kinds, oneOf(d.random, nil, nil, columns))
		condition = fmt.Sprintf("(%s) %s (%s)", sqlList(left), d.use(operator), q.sql)
	default:
		condition = fmt.Sprintf("%s %s %s", d.column(k, columns).sql, oneOf(d.random, "=", "<", ">=", "<>"), d.scalarSubquery(k, columns).sql)
	}
	if d.oneIn(5) {
		return fmt.Sprintf("(%s or %s)", condition, d.condition(columns))
	}
	return condition
}

func (d *queryDrawer) scalarSubquery(k kind, outer []value) value {
	d.use("scalar subquery")
	outer = d.sometimes(outer)
	var q relation
	if len(outer) > 0 && d.oneIn(4) {
		q = d.firstRows([]kind{k}, outer, 1)
	} else {
		q = d.total([]kind{k}, outer)
	}
	return value{"(" + q.sql + ")", k, q.columns[0].anyScale}
}
