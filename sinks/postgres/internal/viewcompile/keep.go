package viewcompile

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// keep adds the stages that keep the result of a select that is not correlated, and returns the table that holds it. That
// is view, unless view is nil. Otherwise it is a hidden table, which may have more columns after the select's.
func (c *compiler) keep(q *selectStmt, view *table) *table {
	switch {
	case len(storedAliases(q)) == 0 && view == nil:
		return c.keepConstant(q)
	case hasLimit(q):
		refuse("limit or offset outside a correlated subquery",
			"Put the limit into the query that reads the view, or filter on row_number() over (partition by ... order by ...)")
	case isSetOperation(q):
		return c.keepSetOperation(q, view)
	case len(q.ValuesLists) > 0:
		refuse("a subquery in a list of values", "Write a select for each row, and join them with union all")
	case contains(group(q.GroupClause...), func(n *node) bool { return n.GetGroupingSet() != nil }):
		refuse("grouping sets, rollup or cube", "Write a select for each grouping, and join them with union all")
	}
	if !hasDistinctOn(q) {
		q.SortClause = nil // A table has no order.
	}
	c.storeRelations(q)
	switch {
	case hasDistinctOn(q):
		return c.keepDistinctOn(q, view)
	case len(q.DistinctClause) > 0:
		q.DistinctClause = nil
		return c.keep(c.distinctRows(q, len(q.TargetList)), view)
	case len(windowCalls(q)) > 0:
		return c.keepWindows(q, view)
	case c.isGrouped(q):
		return c.keepGroups(q, view)
	case c.soleFullJoin(q) != nil:
		return c.keepByRow(c.rowSources(withColumn(q)), nil, view)
	}
	return c.keepRows(q, view)
}

// keepConstant stores a select that reads no table, so that it can be the anchor of a join.
func (c *compiler) keepConstant(q *selectStmt) *table {
	t := c.hiddenTable(selectText(q), width(q))
	t.key, t.small = c.hashable(t, t.columnNames()), true
	return t
}

// width returns the number of a select's columns, after withColumn.
func width(q *selectStmt) int {
	switch {
	case isSetOperation(q):
		return width(q.Larg)
	case len(q.ValuesLists) > 0:
		return len(q.ValuesLists[0].GetList().Items)
	}
	return len(withColumn(q).TargetList)
}

// withColumn gives a block a constant column if it has none, because a table needs one.
func withColumn(q *selectStmt) *selectStmt {
	if len(q.TargetList) == 0 {
		addTarget(q, parseExpression("true"))
	}
	return q
}

// selectFrom returns a select of the first columns of a relation.
func selectFrom(relation *node, columns int) *selectStmt {
	q := newSelect(nil, []*node{relation})
	for _, value := range references(aliasOf(relation), positionals(columns)) {
		addTarget(q, value)
	}
	return q
}

// distinctRows returns a select that groups by the first columns of another.
func (c *compiler) distinctRows(q *selectStmt, columns int) *selectStmt {
	outer := selectFrom(subqueryItem(q, positionalAlias(c.newAlias(), width(q))), columns)
	outer.GroupClause = references(aliasOf(outer.FromClause[0]), positionals(columns))
	return outer
}

func (c *compiler) keepSetOperation(q *selectStmt, view *table) *table {
	columns := width(q)
	q.SortClause = nil
	switch {
	case q.Op == pg.SetOperation_SETOP_UNION && q.All:
		types := c.describe(selectText(q), columns) // before the stages add their keys to the branches
		return c.keepByRow(c.unionSources(q), types, view)
	case q.Op == pg.SetOperation_SETOP_UNION:
		q.All = true
		return c.keep(c.distinctRows(q, columns), view)
	case q.All:
		refuse("intersect all or except all", "Leave out all, or use exists")
	}
	// Each side's rows get a column that says whether they are from the left.
	union := &selectStmt{Op: pg.SetOperation_SETOP_UNION, All: true, LimitOption: q.LimitOption, Larg: c.tagged(q.Larg, "true"), Rarg: c.tagged(q.Rarg, "false")}
	outer := c.distinctRows(union, columns)
	onRight := "> 0"
	if q.Op == pg.SetOperation_SETOP_EXCEPT {
		onRight = "= 0"
	}
	fromLeft := aliasOf(outer.FromClause[0]) + "." + positional(columns)
	outer.HavingClause = parseExpression(fmt.Sprintf("count(*) filter (where %[1]s) > 0 and count(*) filter (where not %[1]s) %[2]s", fromLeft, onRight))
	return c.keep(outer, view)
}

// tagged returns the select with one more column, which has a constant.
func (c *compiler) tagged(q *selectStmt, constant string) *selectStmt {
	if !c.isPlain(q) {
		q = selectFrom(subqueryItem(q, positionalAlias(c.newAlias(), width(q))), width(q))
	}
	addTarget(q, parseExpression(constant))
	return q
}

func (c *compiler) unionSources(q *selectStmt) []*selectStmt {
	switch {
	case q.Op == pg.SetOperation_SETOP_UNION && q.All && !hasLimit(q):
		return append(c.unionSources(q.Larg), c.unionSources(q.Rarg)...)
	case c.isPlain(q) && len(storedAliases(q)) > 0:
		q.SortClause = nil
		return c.rowSources(q)
	}
	return []*selectStmt{c.storedSelect(q)}
}

// split cuts a block in two. The inner block keeps the from and where clauses, and computes the expressions that isInner
// accepts and the columns that the rest needs. The block itself then reads the inner one, which split returns.
func (c *compiler) split(q *selectStmt, isInner func(*node) bool) *selectStmt {
	inner := newSelect(nil, q.FromClause)
	inner.WhereClause = q.WhereClause
	own, alias := aliases(q.FromClause...), c.newAlias()
	visit(group(outputs(q), group(q.GroupClause...)), func(n *node) bool {
		if of, _ := asReference(n); !slices.Contains(own, of) && !isInner(n) {
			return true
		}
		replace(n, reference(alias, targetFor(inner, n)))
		return false
	})
	q.FromClause, q.WhereClause = []*node{subqueryItem(inner, positionalAlias(alias, width(inner)))}, nil
	return inner
}

// among returns a function that accepts the nodes that equal one of these now.
func among(expressions []*node) func(*node) bool {
	copies := mapped(expressions, proto.CloneOf)
	return func(n *node) bool { return indexOf(copies, n) >= 0 }
}

// splitAboveGroups is split for an inner block that also does the grouping, if there is any. It computes the given
// expressions too. Without keepHaving, the having clause becomes the outer block's where clause.
func (c *compiler) splitAboveGroups(q *selectStmt, expressions []*node, keepHaving bool) {
	isGiven, isGroupKey, aggregates := among(expressions), among(c.varying(q.GroupClause)), c.aggregateCalls(q)
	groups, having := q.GroupClause, q.HavingClause
	grouped := c.isGrouped(q)
	q.GroupClause = nil
	if keepHaving {
		q.HavingClause = nil
	}
	inner := c.split(q, func(n *node) bool { return isGiven(n) || isGroupKey(n) || slices.Contains(aggregates, n) })
	inner.GroupClause = groups
	if keepHaving {
		inner.HavingClause = having
	}
	if grouped && !c.isGrouped(inner) {
		inner.HavingClause = parseExpression("true")
	}
	q.WhereClause, q.HavingClause = q.HavingClause, nil
}

func (c *compiler) keepDistinctOn(q *selectStmt, view *table) *table {
	keys := c.varying(q.DistinctClause)
	if len(keys) == 0 {
		refuse("distinct on a constant", "")
	}
	if a, ok := c.anchorFor(q, keys); ok && !c.isGrouped(q) && len(windowCalls(q)) == 0 && !c.returnsSets(q) {
		a.unique = len(a.key) == len(keys)
		return c.keepByKey(q, a, view)
	}
	sorted := mapped(q.SortClause, func(n *node) *node { return n.GetSortBy().Node })
	whole := slices.Concat(targets(q), q.DistinctClause, sorted)
	c.splitAboveGroups(q, append(c.varying(whole), ownNodes(group(whole...), c.isSetFunction)...), true)
	return c.keep(q, view)
}

// keepWindows keeps a block by the partitions of its windows. Windows whose partitions have nothing in common get a stage each.
func (c *compiler) keepWindows(q *selectStmt, view *table) *table {
	var keys, sharing []*node
	calls := windowCalls(q)
	for i, call := range calls {
		partition := c.varying(call.GetFuncCall().Over.PartitionClause)
		if len(partition) == 0 {
			refuse("a window without partition by, in "+functionName(call)+"()", "Partition the window, or compute it in the query that reads the view")
		}
		if i > 0 {
			partition = slices.DeleteFunc(partition, func(n *node) bool { return indexOf(keys, n) < 0 })
		}
		if len(partition) > 0 {
			keys, sharing = partition, append(sharing, call)
		}
	}
	switch a, ok := c.anchorFor(q, keys); {
	case len(sharing) < len(calls):
		c.splitAboveGroups(q, sharing, true)
	case ok && !c.isGrouped(q):
		return c.keepByKey(q, a, view)
	default:
		c.splitAboveGroups(q, keys, true)
	}
	return c.keep(q, view)
}

func (c *compiler) keepGroups(q *selectStmt, view *table) *table {
	keys, calls := c.varying(q.GroupClause), c.aggregateCalls(q)
	isKey := among(keys)
	// A subquery over the groups gets a stage of its own, so that a change to it does not compute the groups again.
	subLinks := ownNodes(outputs(q), func(n *node) bool { return isSubLink(n) || isKey(n) || slices.Contains(calls, n) })
	if slices.ContainsFunc(subLinks, func(n *node) bool { return isSubLink(n) && !isKey(n) && len(storedAliases(n)) > 0 }) {
		c.splitAboveGroups(q, nil, false)
		return c.keep(q, view)
	}
	dependent := c.dependentColumns(q)
	if t := c.keepByArithmetic(q, dependent, view); t != nil {
		return t
	}
	a, ok := c.anchorFor(q, keys)
	if len(keys) > 0 && (!ok || hasSubLink(group(keys...))) || c.soleFullJoin(q) != nil {
		q.GroupClause = append(q.GroupClause, dependent...)
		c.split(q, isKey)
		return c.keep(q, view)
	}
	if hasSubLink(group(keys...)) || len(keys) == 0 {
		a = anchor{}
	}
	a.unique = !c.returnsSets(q) && c.determinesAll(q, a, keys)
	return c.keepByKey(q, a, view)
}

// dependentColumns returns the columns that a block uses without grouping by them. Postgres allows that if it groups by
// their table's primary key.
func (c *compiler) dependentColumns(q *selectStmt) []*node {
	isKey, calls, own := among(q.GroupClause), c.aggregateCalls(q), aliases(q.FromClause...)
	var found []*node
	visit(outputs(q), func(n *node) bool {
		if isKey(n) || slices.Contains(calls, n) {
			return false
		}
		if alias, _ := asReference(n); slices.Contains(own, alias) && indexOf(found, n) < 0 {
			found = append(found, proto.CloneOf(n))
		}
		return true
	})
	return found
}
