package viewcompile

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// A stage by key needs a relation that is in each of its rows, and a full join has none. So an outer join can be cut into
// two selects: one of the rows that match, and one of those that do not.

func isFullJoin(n *node) bool { return n.GetJoinExpr().GetJointype() == pg.JoinType_JOIN_FULL }

// soleFullJoin returns the block's only item if that is a full join which can be cut where it is.
func (c *compiler) soleFullJoin(q *selectStmt) *node {
	if len(q.FromClause) != 1 || !isFullJoin(q.FromClause[0]) || hasSubLink(group(outputs(q), q.WhereClause)) || isCorrelated(q) {
		return nil
	}
	return q.FromClause[0]
}

// storeFullJoins gives a hidden table to each of the block's other full joins, unless it is correlated.
func (c *compiler) storeFullJoins(q *selectStmt) {
	var store func(item *node)
	store = func(item *node) {
		switch join := item.GetJoinExpr(); {
		case join == nil:
		case isFullJoin(item) && item != c.soleFullJoin(q) && !isCorrelated(item):
			c.storeJoin(q, item)
		default:
			store(join.Larg)
			store(join.Rarg)
		}
	}
	for _, item := range q.FromClause {
		store(item)
	}
}

// storeJoin replaces one of a block's joins with a hidden table of the columns that the block uses.
func (c *compiler) storeJoin(q *selectStmt, item *node) {
	if c.isGrouped(q) {
		q.GroupClause = append(q.GroupClause, c.dependentColumns(q)...) // The hidden table has no primary key.
	}
	inner := newSelect(nil, []*node{{Node: item.Node}})
	members, alias := aliases(item), c.newAlias()
	item.Node = nil
	visit(q, func(n *node) bool {
		if of, _ := asReference(n); slices.Contains(members, of) {
			replace(n, reference(alias, targetFor(inner, n)))
		}
		return true
	})
	item.Node = subqueryItem(inner, positionalAlias(alias, width(inner))).Node
	c.storeRelation(item)
}

// maxJoinCuts bounds how many left joins of one block are cut, since each can double its stages.
const maxJoinCuts = 3

// rowSources returns selects that together have the rows of a plain block. Each reads one table and has no subquery, so it
// can be run on that table's changes.
func (c *compiler) rowSources(q *selectStmt) []*selectStmt {
	return mapped(c.cutOuterJoins(q, 0), c.rowSource)
}

// rowSource is rowSources for a block without a full join.
func (c *compiler) rowSource(q *selectStmt) *selectStmt {
	if c.isRowSource(q) {
		return q
	}
	return c.storedSelect(q)
}

// cutOuterJoins returns blocks without full joins that together have the rows of a plain block. It also cuts up to that many
// left joins that can have many matches for a row, so that a change to one match does not compute all the others again.
func (c *compiler) cutOuterJoins(q *selectStmt, cuts int) []*selectStmt {
	c.storeRelations(q)
	if item := c.soleFullJoin(q); item != nil {
		join := item.GetJoinExpr()
		unmatched := c.unmatched(q, item, join.Rarg, join.Larg)
		join.Jointype = pg.JoinType_JOIN_LEFT
		return append(c.cutOuterJoins(q, cuts), c.cutOuterJoins(unmatched, cuts)...)
	}
	if item := c.leftJoinToMany(q); item != nil && cuts > 0 {
		join := item.GetJoinExpr()
		unmatched := c.unmatched(q, item, join.Larg, join.Rarg)
		join.Jointype = pg.JoinType_JOIN_INNER
		return append(c.cutOuterJoins(q, cuts-1), c.cutOuterJoins(unmatched, cuts-1)...)
	}
	return []*selectStmt{q}
}

func (c *compiler) isRowSource(q *selectStmt) bool {
	return len(q.FromClause) == 1 && q.FromClause[0].GetRangeVar() != nil && len(storedAliases(q)) == 1
}

// leftJoinToMany returns the block's first left join whose right side can have many matches, if the block can be cut there.
func (c *compiler) leftJoinToMany(q *selectStmt) *node {
	from := group(q.FromClause...)
	if hasSubLink(group(outputs(q), from)) || len(q.FromClause) == 0 {
		return nil
	}
	own := aliases(q.FromClause...)
	if slices.ContainsFunc(own, func(alias string) bool { return c.stored[alias] == nil }) {
		return nil
	}
	g := c.newGraph(q)
	determined := g.determined(c.bestAnchor(q, g).alias)
	// A subquery that refers to the right side would no longer be correlated in the select of the unmatched rows.
	inSubqueries := outerAliases(group(ownNodes(group(q.WhereClause), isSubLink)...))
	var find func(item *node) *node
	find = func(item *node) *node {
		join := item.GetJoinExpr()
		if join == nil {
			return nil
		}
		if found := find(join.Larg); found != nil {
			return found
		}
		if join.Jointype == pg.JoinType_JOIN_INNER {
			return find(join.Rarg)
		}
		right := aliases(join.Rarg)
		if containsAll(determined, right) || slices.ContainsFunc(right, func(alias string) bool { return slices.Contains(inSubqueries, alias) }) {
			return nil
		}
		return item
	}
	for _, item := range q.FromClause {
		if found := find(item); found != nil {
			return found
		}
	}
	return nil
}

// unmatched returns a copy of a plain block with only those rows in which one side of a join has no match. No other outer
// join may replace that join with NULLs.
func (c *compiler) unmatched(q *selectStmt, item, kept, absent *node) *selectStmt {
	join := item.GetJoinExpr()
	matches := newSelect(nil, []*node{absent})
	matches.WhereClause = join.Quals
	noMatch := parseExpression("not exists (" + selectText(c.withNewAliases(matches)) + ")")

	whole := item.Node
	item.Node = kept.Node
	result := proto.CloneOf(q)
	item.Node = whole

	absentColumns := ownColumns(matches, result)
	if len(absentColumns) > 0 {
		types := c.describe(selectText(newSelect(absentColumns, q.FromClause)), len(absentColumns))
		visit(result, func(n *node) bool {
			if i := indexOf(absentColumns, n); i >= 0 {
				replace(n, parseExpression("null::"+types[i].Type))
			}
			return true
		})
	}
	result.WhereClause = and(result.WhereClause, noMatch)
	return result
}
