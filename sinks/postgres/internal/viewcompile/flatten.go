package viewcompile

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// flatten merges plain subqueries into the blocks that select from them, as Postgres does. That saves their hidden tables,
// and their expressions are then computed only for the rows that the outer block keeps.
func (c *compiler) flatten(query *selectStmt) {
	var blocks []*selectStmt
	eachBlock(query, func(q *selectStmt) { blocks = append(blocks, q) })
	for _, q := range slices.Backward(blocks) {
		for _, item := range relations(q.FromClause...) {
			if c.canFlatten(q, item) {
				flattenItem(q, item)
			}
		}
	}
	for _, q := range blocks {
		// "offset 0" only asks Postgres not to merge a subquery.
		if offset := q.LimitOffset.GetAConst(); offset.GetIval() != nil && offset.GetIval().Ival == 0 && q.LimitCount == nil {
			q.LimitOffset, q.LimitOption = nil, pg.LimitOption_LIMIT_OPTION_DEFAULT
		}
	}
}

func (c *compiler) canFlatten(q *selectStmt, item *node) bool {
	alias, sub := aliasOf(item), item.GetRangeSubselect().GetSubquery().GetSelectStmt()
	if sub == nil || isCorrelated(sub) || !slices.Contains(preserved(q.FromClause...), alias) || c.isMaterialized(alias) {
		return false
	}
	if !c.isPlain(sub) || c.returnsSets(sub) || len(sub.FromClause) == 0 || len(sub.SortClause) > 0 || hasSubLink(outputs(sub)) {
		return false
	}
	// A computed column that is joined on is better in a hidden table, where it can always have an index.
	joinedOn := columnsUsed(group(ownNodes(q, func(n *node) bool {
		return isSubLink(n) || n.GetRangeSubselect() != nil || n.GetAExpr() != nil && len(outerAliases(n)) > 1
	})...), alias)
	for i, value := range targets(sub) {
		// A constant in the place of a column could read as a position in group by.
		if !isCorrelated(value) || value.GetColumnRef() == nil && slices.Contains(joinedOn, positional(i)) {
			return false
		}
	}
	return true
}

// isMaterialized reports whether a relation is a CTE that Postgres computes once, and does not merge.
func (c *compiler) isMaterialized(alias string) bool {
	name, uses := c.commonTables[alias], 0
	for _, other := range c.commonTables {
		uses += oneIf(other == name)
	}
	return name != "" && (uses > 1 || slices.Contains(c.materialized, name))
}

func flattenItem(q *selectStmt, item *node) {
	alias, sub := aliasOf(item), item.GetRangeSubselect().Subquery.GetSelectStmt()
	values := targets(sub)
	visit(q, func(n *node) bool {
		if of, column := asReference(n); of == alias {
			replace(n, values[slices.Index(positionals(len(values)), column)])
		}
		return true
	})
	joined := sub.FromClause[0]
	for _, next := range sub.FromClause[1:] {
		joined = pg.MakeJoinExprNode(pg.JoinType_JOIN_INNER, joined, next, nil)
	}
	item.Node, q.WhereClause = joined.Node, and(sub.WhereClause, q.WhereClause)
}
