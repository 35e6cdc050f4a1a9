package viewcompile

import (
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// listAggregate matches the aggregates whose result shows the order of their rows.
var listAggregate = regexp.MustCompile(`^(array_agg|string_agg|xmlagg|any_value|jsonb?_(object_)?agg.*)$`)

// eachBlock calls f for every block of a select, including those of its subqueries. A block comes before its subqueries.
func eachBlock(q *selectStmt, f func(*selectStmt)) {
	if isSetOperation(q) {
		eachBlock(q.Larg, f)
		eachBlock(q.Rarg, f)
		return
	}
	f(q)
	for _, n := range ownNodes(q, func(n *node) bool { return n.GetSelectStmt() != nil }) {
		eachBlock(n.GetSelectStmt(), f)
	}
}

// orderAggregates gives an order to each aggregate that depends on the order of its rows and has none: a list, or a sum
// of floats. Its result would otherwise depend on Postgres's plan, and verify would find differences in a correct view.
// It reports whether it has changed the query.
func (c *compiler) orderAggregates(query *selectStmt) (changed bool) {
	eachBlock(query, func(q *selectStmt) {
		unordered := slices.DeleteFunc(ownNodes(outputs(q), c.isAggregate), func(n *node) bool { return !c.needsOrder(n) })
		if len(unordered) == 0 {
			return
		}
		for _, item := range relations(q.FromClause...) {
			switch sub := item.GetRangeSubselect().GetSubquery().GetSelectStmt(); {
			case len(sub.GetSortClause()) == 0 || hasDistinctOn(sub):
			case isCorrelated(sub):
				return // The subquery stays inline, and its order reaches the aggregate.
			case !hasLimit(sub):
				refuse("an aggregate that takes its order from a subquery", "Put the order by inside the aggregate's call")
			}
		}
		// All of a block's lists get the same order, so that their elements correspond.
		order := c.rowOrder(q, unordered)
		for _, n := range unordered {
			n.GetFuncCall().AggOrder = proto.CloneOf(group(order...)).GetList().Items
		}
		changed = true
	})
	return changed
}

func (c *compiler) needsOrder(n *node) bool {
	call := n.GetFuncCall()
	if call.AggDistinct || len(call.AggOrder) > 0 || !isCorrelated(n) {
		return false
	}
	switch name := functionName(n); name {
	case "count", "min", "max", "bool_and", "bool_or", "every":
		return false
	default:
		return listAggregate.MatchString(name) || contains(group(call.Args...), c.isFloat)
	}
}

func (c *compiler) isFloat(n *node) bool {
	if cast := words(n.GetTypeCast().GetTypeName().GetNames()); len(cast) > 0 {
		return strings.HasPrefix(cast[len(cast)-1], "float")
	}
	alias, name := asReference(n)
	t := c.stored[alias]
	return t != nil && (t.column(name).Type == "real" || t.column(name).Type == "double precision")
}

// rowOrder orders a block's rows by their tables' primary keys, which lists a child's rows by their position. If some
// relation has none, it orders them by the aggregates' arguments.
func (c *compiler) rowOrder(q *selectStmt, calls []*node) []*node {
	var values []*node
	for _, alias := range aliases(q.FromClause...) {
		if t := c.stored[alias]; t != nil && t.hasPrimaryKey() {
			values = append(values, references(alias, t.key)...)
			continue
		}
		values = nil
		for _, call := range calls {
			for _, argument := range c.varying(call.GetFuncCall().Args) {
				// An argument of a call with a filter may fail for the rows of another call, so only its columns are used.
				values = append(values, mapped(ownColumns(q, argument), func(n *node) *node { return parseExpression(text(n) + "::text") })...)
			}
		}
		break
	}
	return mapped(values, func(value *node) *node {
		return pg.MakeSortByNode(value, pg.SortByDir_SORTBY_DEFAULT, pg.SortByNulls_SORTBY_NULLS_DEFAULT, 0)
	})
}

// ownColumns returns the references in root to the block's relations, each once.
func ownColumns(q *selectStmt, root proto.Message) []*node {
	var found []*node
	for _, alias := range aliases(q.FromClause...) {
		found = append(found, references(alias, columnsUsed(root, alias))...)
	}
	return found
}
