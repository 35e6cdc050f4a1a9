package viewcompile

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// storeRelations gives a hidden table to each of a block's relations that is not correlated and is not a table yet.
func (c *compiler) storeRelations(q *selectStmt) {
	for _, item := range relations(q.FromClause...) {
		if item.GetRangeVar() == nil && !isCorrelated(item) {
			c.storeRelation(item)
		}
	}
	c.storeFullJoins(q)
}

func (c *compiler) storeRelation(item *node) {
	alias := aliasOf(item)
	sub := item.GetRangeSubselect().GetSubquery().GetSelectStmt()
	if sub == nil {
		// A function's own columns may have other names than the table's, and its arguments may have subqueries.
		if len(item.GetRangeFunction().Coldeflist) > 0 || len(storedAliases(item)) > 0 {
			return
		}
		sub = selectFrom(proto.CloneOf(item), len(item.GetRangeFunction().Alias.Colnames))
	}
	name := selectText(sub)
	if common := c.commonTables[alias]; common != "" {
		name = fmt.Sprint(common, " ", width(sub))
	}
	if c.subqueries[name] == nil {
		c.subqueries[name] = c.keep(sub, nil)
	}
	c.stored[alias] = c.subqueries[name]
	replace(item, parseFromItem(c.stored[alias].name+" "+alias))
}

// storeSubqueries gives a hidden table to each subquery of a block that is not correlated, at any depth. What then remains
// inline reads only rows that indexes can find, or small results.
func (c *compiler) storeSubqueries(top *selectStmt) {
	eachBlock(top, func(q *selectStmt) {
		if q != top {
			c.storeRelations(q)
		}
		for _, condition := range conjuncts(q.WhereClause) {
			if c.isIn(condition) {
				c.replaceRequiredIn(condition)
			}
		}
		visit(q, func(n *node) bool {
			if isSubLink(n) {
				c.storeSubLink(n)
			}
			return n.GetSelectStmt() == nil
		})
	})
}

func subquery(subLink *node) *selectStmt { return subLink.GetSubLink().Subselect.GetSelectStmt() }

// isIn reports whether n is "value in (subquery)", with a value that can be written inside another subquery.
func (c *compiler) isIn(n *node) bool {
	link := n.GetSubLink()
	if link.GetSubLinkType() != pg.SubLinkType_ANY_SUBLINK || len(link.OperName) > 0 && !slices.Equal(words(link.OperName), []string{"="}) {
		return false
	}
	return !contains(link.Testexpr, func(n *node) bool { return isSubLink(n) || isWindowCall(n) || c.isAggregate(n) || c.isSetFunction(n) })
}

// inValues returns the values on the left of in.
func inValues(n *node) []*node {
	if row := n.GetSubLink().Testexpr.GetRowExpr(); row != nil {
		return row.Args
	}
	return []*node{n.GetSubLink().Testexpr}
}

// replaceRequiredIn replaces an in that a row must meet with an exists, whose comparison can be followed from either side.
func (c *compiler) replaceRequiredIn(n *node) {
	sub := c.withNewAliases(subquery(n))
	if !hasDistinctOn(sub) && !hasLimit(sub) {
		sub.DistinctClause, sub.SortClause = nil, nil
	}
	if !c.isPlain(sub) || c.returnsSets(sub) {
		if isCorrelated(sub) {
			return
		}
		sub = c.storedSelect(sub)
	}
	for i, value := range inValues(n) {
		sub.WhereClause = and(sub.WhereClause, equals(value, targets(sub)[i]))
	}
	sub.TargetList = nil
	replace(n, parseExpression("exists ("+selectText(sub)+")"))
}

// storedSelect keeps a select in a hidden table, and returns a select of that table.
func (c *compiler) storedSelect(q *selectStmt) *selectStmt {
	columns := width(q)
	relation, _ := c.relation(c.keep(q, nil))
	return selectFrom(relation, columns)
}

// readsHiddenTable reports whether a select only returns columns of a hidden table.
func (c *compiler) readsHiddenTable(q *selectStmt) bool {
	if len(q.FromClause) != 1 || q.WhereClause != nil || !c.isPlain(q) || hasSubLink(q) {
		return false
	}
	t := c.stored[aliasOf(q.FromClause[0])]
	return t != nil && !t.isInput()
}

func (c *compiler) storeSubLink(n *node) {
	link, sub := n.GetSubLink(), subquery(n)
	// The order of an array's elements would be lost in a table.
	if isCorrelated(sub) || len(storedAliases(sub)) == 0 || link.SubLinkType == pg.SubLinkType_ARRAY_SUBLINK {
		return
	}
	switch {
	case link.SubLinkType == pg.SubLinkType_EXISTS_SUBLINK:
		link.SubLinkType = pg.SubLinkType_EXPR_SUBLINK
		link.Subselect = selectNode(c.summary(sub, "count(*) > 0"))
	case c.isIn(n) && len(inValues(n)) == 1:
		c.replaceIn(n)
	default:
		link.Subselect = selectNode(c.replacement(sub))
	}
}

// replacement is storedSelect, but gives the same result for the same select.
func (c *compiler) replacement(q *selectStmt) *selectStmt {
	if c.readsHiddenTable(q) {
		return q
	}
	sql := selectText(q)
	if c.replacements[sql] == nil {
		c.replacements[sql] = c.storedSelect(proto.CloneOf(q))
	}
	return proto.CloneOf(c.replacements[sql])
}

// summary returns a select of one stored row, which has an aggregate over a select. In the aggregate, s is that select.
func (c *compiler) summary(q *selectStmt, aggregate string) *selectStmt {
	columns := list(positionals(width(q)))
	sql := fmt.Sprintf("select %s as c1 from (%s) s(%s)", aggregate, selectText(q), columns)
	if c.replacements[sql] == nil {
		c.replacements[sql] = c.storedSelect(c.withNewAliases(parseSelect(sql)))
	}
	return proto.CloneOf(c.replacements[sql])
}

// replaceIn replaces an in whose NULL differs from false, as in not in. Such an in depends on the rows that match, on
// whether there are any rows, and on whether one of them is NULL. The last two seldom change.
func (c *compiler) replaceIn(n *node) {
	value, rows := inValues(n)[0], c.replacement(subquery(n))
	state := c.summary(rows, "case when count(*) = 0 then 'empty' when count(*) > count(s.c1) then 'null' else 'values' end")
	sql := selectText(rows) + " for " + text(value)
	if c.replacements[sql] == nil {
		matches := c.withNewAliases(rows)
		matches.WhereClause, matches.TargetList = equals(value, targets(matches)[0]), nil
		c.replacements[sql] = matches
	}
	replace(n, parseExpression(fmt.Sprintf(
		"case when exists (%s) then true when (%[2]s) = 'empty' then false when (%[2]s) = 'values' and num_nulls(%[3]s) = 0 then false end",
		selectText(c.replacements[sql]), selectText(state), text(value))))
}
