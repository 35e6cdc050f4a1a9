package viewcompile

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Resolving rewrites a query, as Postgres prints it, so that the other steps need no rules about names:
//
//   - Every relation has an alias that no other has, and every column is written as alias.column.
//   - The columns of a subquery are called c1, c2 and so on.
//   - Each use of a CTE is a subquery, and each window is written out.
//   - Every join has an on clause or none, and a right join has become a left join.
//   - A reference to a whole row has become a subquery over its columns.

// scope holds the names that one block can see.
type scope struct {
	parent *scope
	// relations holds the block's relations and named joins. columns holds what a name without a relation can mean.
	relations    map[string]*namedRelation
	columns      []namedColumn
	commonTables map[string]commonTable
	// subLinks is not nil once the where clause is resolved. It holds the subqueries since then, before and after.
	// Postgres requires an expression in the select list to equal the one in group by, aliases included.
	subLinks [][2]*node
}

type commonTable struct {
	definition *pg.CommonTableExpr
	// scope is what the definition can see.
	scope *scope
	// name is unique in the query.
	name string
}

type namedColumn struct {
	name  string
	value *node
	// joinValue is what a later using clause compares. It equals value, but may have another type.
	joinValue *node
}

// resolve rewrites a select in place, and returns the names that its columns had.
func (c *compiler) resolve(q *selectStmt, outer *scope) []string {
	outer = c.declareCommonTables(q, outer)
	s := &scope{parent: outer, relations: map[string]*namedRelation{}}
	c.resolveExpressions(group(q.LimitCount, q.LimitOffset), outer)
	switch {
	case isSetOperation(q):
		c.resolve(q.Rarg, outer)
		return c.resolve(q.Larg, outer)
	case len(q.ValuesLists) > 0:
		c.resolveExpressions(group(q.ValuesLists...), s)
		if len(q.SortClause) > 0 {
			refuse("order by on a list of values", "")
		}
		names := make([]string, len(q.ValuesLists[0].GetList().Items))
		for i := range names {
			names[i] = fmt.Sprintf("column%d", i+1)
		}
		return names
	}
	for _, item := range q.FromClause {
		s.columns = append(s.columns, c.resolveFromItem(item, s)...)
	}
	c.resolveExpressions(group(q.WhereClause), s)
	writeOutWindows(q)
	names := mapped(q.TargetList, targetName)
	s.subLinks = [][2]*node{}
	c.resolveExpressions(group(outputs(q), group(q.GroupClause...)), s)
	for i, target := range q.TargetList {
		target.GetResTarget().Name = positional(i)
	}
	return names
}

func targetName(target *node) string {
	fields := words(target.GetResTarget().Val.GetColumnRef().GetFields())
	switch name := target.GetResTarget().Name; {
	case name != "":
		return name
	case len(fields) > 0:
		return fields[len(fields)-1]
	}
	return "?column?"
}

func (c *compiler) declareCommonTables(q *selectStmt, outer *scope) *scope {
	if q.WithClause.GetRecursive() {
		refuse("with recursive", "")
	}
	for _, n := range q.WithClause.GetCtes() {
		definition := n.GetCommonTableExpr()
		declared := commonTable{definition: definition, scope: outer, name: c.newAlias()}
		if definition.Ctematerialized == pg.CTEMaterialize_CTEMaterializeAlways {
			c.materialized = append(c.materialized, declared.name)
		}
		outer = &scope{parent: outer, commonTables: map[string]commonTable{definition.Ctename: declared}}
	}
	q.WithClause = nil
	return outer
}

// writeOutWindows replaces the names of windows with their definitions.
func writeOutWindows(q *selectStmt) {
	named := map[string]*pg.WindowDef{}
	inherit := func(w *pg.WindowDef) {
		if base := proto.CloneOf(named[w.Refname]); base != nil {
			w.Refname, w.PartitionClause, w.OrderClause = "", base.PartitionClause, append(base.OrderClause, w.OrderClause...)
		}
	}
	for _, n := range q.WindowClause {
		w := n.GetWindowDef()
		inherit(w)
		named[w.Name], w.Name = w, ""
	}
	q.WindowClause = nil
	for _, n := range windowCalls(q) {
		call := n.GetFuncCall()
		if call.Over.Name != "" {
			call.Over = proto.CloneOf(named[call.Over.Name])
		}
		inherit(call.Over)
	}
}

func (c *compiler) resolveExpressions(root *node, s *scope) {
	visit(root, func(n *node) bool {
		switch {
		case n.GetColumnRef() != nil:
			replace(n, c.resolveReference(words(n.GetColumnRef().Fields), s))
		case isSubLink(n):
			c.resolveSubLink(n, s)
		case n.GetJsonArrayAgg() != nil, n.GetJsonObjectAgg() != nil, n.GetJsonArrayQueryConstructor() != nil:
			refuse("json_arrayagg, json_objectagg or json_array of a query", "Use jsonb_agg or jsonb_object_agg")
		default:
			return true
		}
		return false
	})
}

func (c *compiler) resolveSubLink(n *node, s *scope) {
	if s != nil {
		if i := slices.IndexFunc(s.subLinks, func(pair [2]*node) bool { return equal(pair[0], n) }); i >= 0 {
			replace(n, s.subLinks[i][1])
			return
		}
	}
	before := proto.CloneOf(n)
	c.resolveExpressions(group(n.GetSubLink().Testexpr), s)
	c.resolve(n.GetSubLink().Subselect.GetSelectStmt(), s)
	if s != nil && s.subLinks != nil {
		s.subLinks = append(s.subLinks, [2]*node{before, n})
	}
}

func (c *compiler) resolveReference(name []string, s *scope) *node {
	for ; s != nil; s = s.parent {
		columns := s.columns
		if len(name) == 2 {
			relation := s.relations[name[0]]
			if relation == nil {
				continue
			}
			if name[1] == "" {
				return c.wholeRow(relation)
			}
			columns = relation.columns
		}
		if column, ok := findColumn(columns, name[len(name)-1]); ok {
			return column.value
		}
	}
	refuse(fmt.Sprintf("a reference to %q that tidemark cannot follow", name[len(name)-1]), "Give each table and each column of a subquery a name of its own")
	return nil
}

func findColumn(columns []namedColumn, name string) (namedColumn, bool) {
	i := slices.IndexFunc(columns, func(column namedColumn) bool { return column.name == name })
	if i < 0 {
		return namedColumn{}, false
	}
	return columns[i], true
}

// wholeRow returns an expression for a relation's whole row that refers only to its columns.
func (c *compiler) wholeRow(r *namedRelation) *node {
	if r.rowAlias == "" {
		r.rowAlias = c.newAlias()
	}
	value, condition := r.rowAlias, "true"
	if r.table != nil {
		value += "::" + r.table.name
	}
	if r.nullable {
		condition = r.presence()
	}
	columns := mapped(r.columns, func(column namedColumn) string { return text(column.value) + " as " + wire.Quote(column.name) })
	return parseExpression(fmt.Sprintf("(select %s from (select %s) %s where %s)", value, list(columns), r.rowAlias, condition))
}

// presence returns a condition that is true unless an outer join has replaced the relation's row with NULLs.
func (r *namedRelation) presence() string {
	switch {
	case r.table != nil && r.table.hasPrimaryKey():
		return r.alias + "." + wire.Quote(r.table.key[0]) + " is not null"
	case r.subquery != nil && !isSetOperation(r.subquery) && len(r.subquery.ValuesLists) == 0:
		return r.alias + "." + targetFor(r.subquery, parseExpression("true"))
	}
	refuse("the whole row of a view, a function or a union on the optional side of an outer join", "Name its columns, as in jsonb_build_object")
	return ""
}
