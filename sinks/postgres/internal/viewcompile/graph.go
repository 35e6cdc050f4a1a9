package viewcompile

import (
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// graph holds what the equalities of a block and of its subqueries say about which rows can affect each other.
type graph struct {
	compiler *compiler
	links    []*link
	// nullable lists the relations that some outer join can replace with NULLs.
	nullable []string
	// unmatched lists relations whose rows never match anything, because a condition compares with NULL.
	unmatched []string
	// single lists the inline relations that have at most one row.
	single []string
}

// link says that a row of the relation from matters only together with a row of the relation to for which the values
// are equal. A link has a direction: in "a left join b", a row of b needs a row of a, but a row of a needs none of b.
type link struct {
	from, to             string
	fromValues, toValues []*node
	// conditions are the equalities as the query has them.
	conditions []*node
}

func (c *compiler) newGraph(top *selectStmt) *graph {
	g := &graph{compiler: c}
	// A block comes before its subqueries, so that g.nullable has the outer relations when a subquery refers to them.
	eachBlock(top, func(q *selectStmt) {
		outer := slices.Clone(g.nullable)
		g.nullable = append(g.nullable, nullable(q.FromClause...)...)
		filtered := filteredAliases(q)
		g.addConditions(q.WhereClause, aliases(q.FromClause...), g.nullable, filtered)
		var addJoins func(item *node)
		addJoins = func(item *node) {
			join := item.GetJoinExpr()
			if join == nil {
				g.noteSingle(item)
				return
			}
			addJoins(join.Larg)
			addJoins(join.Rarg)
			optional := append(nullable(join.Larg, join.Rarg), outer...)
			switch join.Jointype {
			case pg.JoinType_JOIN_INNER:
				g.addConditions(join.Quals, aliases(item), optional, filtered)
			case pg.JoinType_JOIN_LEFT:
				g.addConditions(join.Quals, aliases(join.Rarg), optional, filtered)
			}
		}
		for _, item := range q.FromClause {
			addJoins(item)
		}
	})
	return g
}

// filteredAliases returns the relations that one of the block's conditions refers to alone.
func filteredAliases(q *selectStmt) []string {
	conditions := conjuncts(q.WhereClause)
	visit(group(q.FromClause...), func(n *node) bool {
		conditions = append(conditions, conjuncts(n.GetJoinExpr().GetQuals())...)
		return n.GetSelectStmt() == nil
	})
	var found []string
	for _, condition := range conditions {
		if referred := outerAliases(condition); len(referred) == 1 {
			found = append(found, referred[0])
		}
	}
	return found
}

func (g *graph) noteSingle(item *node) {
	c, q := g.compiler, item.GetRangeSubselect().GetSubquery().GetSelectStmt()
	if q == nil || isSetOperation(q) || len(q.ValuesLists) > 0 || c.returnsSets(q) {
		return
	}
	limitOne := q.LimitCount.GetAConst().GetIval().GetIval() == 1 && q.LimitOption == pg.LimitOption_LIMIT_OPTION_COUNT
	// An aggregate that refers only to outer relations would not belong to this block.
	ownAggregate := slices.ContainsFunc(c.aggregateCalls(q), func(n *node) bool { return containsAll(aliases(q.FromClause...), outerAliases(n)) })
	if limitOne || len(q.FromClause) == 0 || ownAggregate && len(q.GroupClause) == 0 {
		g.single = append(g.single, aliasOf(item))
	}
}

// addConditions adds the links of a clause that the rows of the restricted relations must meet. optional lists the relations
// that may be NULLs where the clause is evaluated.
func (g *graph) addConditions(clause *node, restricted, optional, filtered []string) {
	for _, condition := range conjuncts(clause) {
		comparison := condition.GetAExpr()
		name := words(comparison.GetName())
		if comparison.GetKind() != pg.A_Expr_Kind_AEXPR_OP || name[len(name)-1] != "=" {
			continue
		}
		left, right := comparison.Lexpr, comparison.Rexpr
		if isNull(left) || isNull(right) {
			g.unmatched = append(g.unmatched, restricted...)
		}
		from, to := g.soleRelation(left, optional, filtered), g.soleRelation(right, optional, filtered)
		if from == "" || to == "" || from == to {
			continue
		}
		if slices.Contains(restricted, from) {
			g.addLink(from, to, left, right, condition)
		}
		if slices.Contains(restricted, to) {
			g.addLink(to, from, right, left, condition)
		}
	}
}

func isNull(n *node) bool {
	switch {
	case n.GetTypeCast() != nil:
		return isNull(n.GetTypeCast().Arg)
	case n.GetCollateClause() != nil:
		return isNull(n.GetCollateClause().Arg)
	}
	return n.GetAConst().GetIsnull()
}

// soleRelation returns the one relation that a value is computed from, or "" if the value cannot be one side of a link.
func (g *graph) soleRelation(value *node, optional, filtered []string) string {
	c, referred := g.compiler, outerAliases(value)
	switch {
	case len(referred) != 1 || value.GetRowExpr() != nil:
		return ""
	case contains(value, func(n *node) bool { return isSubLink(n) || c.isAggregate(n) || n.GetCollateClause() != nil }):
		return ""
	case slices.Contains(optional, referred[0]) && !isStrict(value):
		return "" // The NULLs of a missing row could match, as in coalesce(b.x, 0) = a.x.
	case slices.Contains(filtered, referred[0]) && contains(value, mayFail):
		return "" // The query may compute the value only for the rows that pass its filter, while a link is followed for all.
	}
	return referred[0]
}

var (
	strictOperators = []string{"->", "->>", "#>", "#>>", "+", "-", "*", "/", "%"}
	strictFunctions = []string{"lower", "upper", "btrim", "left", "right", "substr", "substring", "date_trunc", "abs"}
)

// isStrict reports whether a value is certainly NULL if its relation's columns are.
func isStrict(value *node) bool {
	operator := words(value.GetAExpr().GetName())
	switch {
	case value.GetTypeCast() != nil:
		return isStrict(value.GetTypeCast().Arg)
	case value.GetAExpr().GetKind() == pg.A_Expr_Kind_AEXPR_OP && len(operator) == 1 && slices.Contains(strictOperators, operator[0]):
		return isStrict(value.GetAExpr().Lexpr) || isStrict(value.GetAExpr().Rexpr)
	case len(value.GetFuncCall().GetFuncname()) == 1 && slices.Contains(strictFunctions, functionName(value)):
		return slices.ContainsFunc(value.GetFuncCall().Args, isStrict)
	}
	return value.GetColumnRef() != nil
}

// mayFail reports whether a node is a division, or a cast of a row's value to anything but text.
func mayFail(n *node) bool {
	if cast := n.GetTypeCast(); cast != nil {
		return isCorrelated(cast.Arg) && !slices.Equal(words(cast.TypeName.Names), []string{"text"})
	}
	operator := words(n.GetAExpr().GetName())
	return slices.Contains(operator, "/") || slices.Contains(operator, "%")
}

func (g *graph) addLink(from, to string, fromValue, toValue, condition *node) {
	i := slices.IndexFunc(g.links, func(l *link) bool { return l.from == from && l.to == to })
	if i < 0 {
		i, g.links = len(g.links), append(g.links, &link{from: from, to: to})
	}
	if l := g.links[i]; indexOf(l.conditions, condition) < 0 {
		l.fromValues, l.toValues, l.conditions = append(l.fromValues, fromValue), append(l.toValues, toValue), append(l.conditions, condition)
	}
}

// plainColumns returns the columns among the values, each once.
func plainColumns(values []*node) []string {
	var columns []string
	for _, value := range values {
		if alias, column := asReference(value); alias != "" {
			columns = appendNew(columns, column)
		}
	}
	return columns
}

// identifies reports whether at most one row of a relation has given values for these expressions.
func (g *graph) identifies(alias string, values []*node) bool {
	t := g.compiler.stored[alias]
	return t != nil && t.unique && containsAll(plainColumns(values), t.key)
}

// neverMatch returns the relations whose rows cannot affect the result.
func (g *graph) neverMatch() []string {
	found := appendNew(nil, g.unmatched...)
	for count := -1; count != len(found); {
		count = len(found)
		for _, l := range g.links {
			if slices.Contains(found, l.to) {
				found = appendNew(found, l.from)
			}
		}
	}
	return found
}

// determined returns the relations that have at most one row for each row of the given one, which is among them.
func (g *graph) determined(alias string) []string {
	found := slices.Concat([]string{alias}, g.neverMatch(), g.single)
	for _, other := range slices.Sorted(maps.Keys(g.compiler.stored)) {
		if g.identifies(other, nil) {
			found = appendNew(found, other)
		}
	}
	for count := -1; count != len(found); {
		count = len(found)
		known := map[string][]*node{}
		for _, l := range g.links {
			if slices.Contains(found[:count], l.to) {
				known[l.from] = append(known[l.from], l.fromValues...)
			}
		}
		for _, l := range g.links {
			if g.identifies(l.from, known[l.from]) {
				found = appendNew(found, l.from)
			}
		}
	}
	return found
}

// routes returns, for each stored relation that has one, the first link of its cheapest route to the anchor. All routes
// through a relation go on in the same way from there.
func (g *graph) routes(anchor string) map[string]*link {
	first, costs := map[string]*link{}, map[string]int{anchor: 0}
	for improved := true; improved; {
		improved = false
		for _, l := range g.links {
			rest, reaches := costs[l.to]
			if old, known := costs[l.from]; !reaches || known && rest+g.cost(l) >= old || g.compiler.stored[l.from] == nil {
				continue
			}
			if len(g.compiler.linkIndexes(l.to, l.toValues, l.fromValues)) > 0 {
				first[l.from], costs[l.from], improved = l, rest+g.cost(l), true
			}
		}
	}
	return first
}

// cost guesses how many rows a link leads to: one, the rows that refer to one, or all that share some value.
func (g *graph) cost(l *link) int {
	switch {
	case g.identifies(l.to, l.toValues):
		return 1
	case g.identifies(l.from, l.fromValues):
		return 3
	}
	return 10
}
