package viewcompile

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// This file answers questions about a select whose names are resolved.

// aliasOf returns the alias of a relation, or "" for any other node.
func aliasOf(n *node) string {
	return n.GetRangeVar().GetAlias().GetAliasname() + n.GetRangeSubselect().GetAlias().GetAliasname() + n.GetRangeFunction().GetAlias().GetAliasname()
}

// relations returns the relations in these items of a from clause.
func relations(items ...*node) []*node {
	var found []*node
	for _, item := range items {
		if join := item.GetJoinExpr(); join != nil {
			found = append(found, relations(join.Larg, join.Rarg)...)
		} else {
			found = append(found, item)
		}
	}
	return found
}

func aliases(items ...*node) []string { return mapped(relations(items...), aliasOf) }

// preserved returns the aliases of the relations that no outer join among these items replaces with NULLs.
func preserved(items ...*node) []string {
	var found []string
	for _, item := range items {
		switch join := item.GetJoinExpr(); {
		case join == nil:
			found = append(found, aliasOf(item))
		case join.Jointype == pg.JoinType_JOIN_INNER:
			found = append(found, preserved(join.Larg, join.Rarg)...)
		case join.Jointype == pg.JoinType_JOIN_LEFT:
			found = append(found, preserved(join.Larg)...)
		}
	}
	return found
}

// nullable returns the aliases of the other relations.
func nullable(items ...*node) []string {
	kept := preserved(items...)
	return slices.DeleteFunc(aliases(items...), func(alias string) bool { return slices.Contains(kept, alias) })
}

// outerAliases returns the relations that root refers to and does not contain.
func outerAliases(root proto.Message) []string {
	var referred, contained []string
	visit(root, func(n *node) bool {
		alias, _ := asReference(n)
		referred, contained = appendNew(referred, alias), appendNew(contained, aliasOf(n))
		return true
	})
	return slices.DeleteFunc(referred, func(alias string) bool { return alias == "" || slices.Contains(contained, alias) })
}

func isCorrelated(root proto.Message) bool { return len(outerAliases(root)) > 0 }

// columnsUsed returns the columns of a relation that root refers to.
func columnsUsed(root proto.Message, alias string) []string {
	var columns []string
	visit(root, func(n *node) bool {
		if of, column := asReference(n); of == alias {
			columns = appendNew(columns, column)
		}
		return true
	})
	return columns
}

// storedAliases returns the stored relations in root and in its subqueries.
func storedAliases(root proto.Message) []string {
	var found []string
	visit(root, func(n *node) bool {
		if n.GetRangeVar() != nil {
			found = appendNew(found, aliasOf(n))
		}
		return true
	})
	return found
}

func appendNew(items []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func containsAll(items, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(item string) bool { return !slices.Contains(items, item) })
}

// outputs returns the parts of a block that are computed after its rows have been grouped.
func outputs(q *selectStmt) *node {
	return group(slices.Concat(q.TargetList, q.DistinctClause, q.SortClause, []*node{q.HavingClause})...)
}

func isSubLink(n *node) bool { return n.GetSubLink() != nil }

func hasSubLink(root proto.Message) bool { return contains(root, isSubLink) }

func isSetOperation(q *selectStmt) bool { return q.Op != pg.SetOperation_SETOP_NONE }

func hasLimit(q *selectStmt) bool { return q.LimitCount != nil || q.LimitOffset != nil }

// hasDistinctOn tells distinct on from a plain distinct, which the parser gives as one empty node.
func hasDistinctOn(q *selectStmt) bool {
	return len(q.DistinctClause) > 0 && q.DistinctClause[0].GetNode() != nil
}

// functionName returns a call's name without its schema, or "" for any other node.
func functionName(n *node) string {
	name := words(n.GetFuncCall().GetFuncname())
	if len(name) == 0 {
		return ""
	}
	return name[len(name)-1]
}

func isWindowCall(n *node) bool { return n.GetFuncCall().GetOver() != nil }

func (c *compiler) isAggregate(n *node) bool {
	return c.aggregates[functionName(n)] && !isWindowCall(n)
}

func (c *compiler) isSetFunction(n *node) bool { return c.setFunctions[functionName(n)] }

// ownNodes returns the outermost nodes in root that match and are not in a subquery.
func ownNodes(root proto.Message, matches func(*node) bool) []*node {
	var found []*node
	visit(root, func(n *node) bool {
		if matches(n) {
			found = append(found, n)
			return false
		}
		return n.GetSelectStmt() == nil
	})
	return found
}

func windowCalls(q *selectStmt) []*node { return ownNodes(outputs(q), isWindowCall) }

func (c *compiler) returnsSets(q *selectStmt) bool {
	return len(ownNodes(outputs(q), c.isSetFunction)) > 0
}

// aggregateCalls returns a block's aggregates. As in SQL, one in a subquery belongs to the block if it refers only to the block.
func (c *compiler) aggregateCalls(q *selectStmt) []*node {
	own := aliases(q.FromClause...)
	direct := ownNodes(outputs(q), c.isAggregate)
	var found []*node
	visit(outputs(q), func(n *node) bool {
		if !c.isAggregate(n) {
			return true
		}
		referred := outerAliases(n)
		belongs := slices.Contains(direct, n) || len(referred) > 0 && containsAll(own, referred)
		if belongs {
			found = append(found, n)
		}
		return !belongs
	})
	return found
}

func (c *compiler) isGrouped(q *selectStmt) bool {
	return len(q.GroupClause) > 0 || q.HavingClause != nil || len(c.aggregateCalls(q)) > 0
}

// isPlain reports whether a select only joins, filters and computes, so that each of its rows depends on no other.
func (c *compiler) isPlain(q *selectStmt) bool {
	return !isSetOperation(q) && !hasLimit(q) && len(q.ValuesLists) == 0 && len(q.DistinctClause) == 0 &&
		!c.isGrouped(q) && len(windowCalls(q)) == 0
}

// varying returns the expressions that are not constants.
func (c *compiler) varying(expressions []*node) []*node {
	return slices.DeleteFunc(slices.Clone(expressions), func(expression *node) bool {
		return !contains(expression, func(n *node) bool {
			return n.GetColumnRef() != nil || isSubLink(n) || isWindowCall(n) || c.isAggregate(n)
		})
	})
}
