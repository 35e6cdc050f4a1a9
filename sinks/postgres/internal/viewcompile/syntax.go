package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

type (
	node       = pg.Node
	selectStmt = pg.SelectStmt
)

// parseSelect parses a select. It clears the positions in the text, so that equal expressions have equal trees.
func parseSelect(sql string) *selectStmt {
	parsed, err := pgquery.Parse(sql)
	if err != nil {
		refuse("syntax that tidemark's parser does not know ("+err.Error()+")", "")
	}
	q := parsed.Stmts[0].Stmt.GetSelectStmt()
	clearLocations(q.ProtoReflect())
	return q
}

func clearLocations(m protoreflect.Message) {
	if location := m.Descriptor().Fields().ByName("location"); location != nil {
		m.Clear(location)
	}
	eachField(m, clearLocations)
}

// eachField calls f for each message directly below m, in the order of the fields.
func eachField(m protoreflect.Message, f func(protoreflect.Message)) {
	if n, ok := m.Interface().(*node); ok { // A node has hundreds of fields, of which one is set.
		if n.Node != nil {
			f(m.Get(m.WhichOneof(m.Descriptor().Oneofs().Get(0))).Message())
		}
		return
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Message() == nil || !m.Has(field):
		case field.IsList():
			items := m.Get(field).List()
			for j := range items.Len() {
				f(items.Get(j).Message())
			}
		default:
			f(m.Get(field).Message())
		}
	}
}

// visit calls f for root, if it is a node, and for the nodes below it. It skips those below a node for which f returns false.
func visit(root proto.Message, f func(*node) bool) {
	var descend func(protoreflect.Message)
	descend = func(m protoreflect.Message) {
		if n, ok := m.Interface().(*node); !ok || f(n) {
			eachField(m, descend)
		}
	}
	if root.ProtoReflect().IsValid() {
		descend(root.ProtoReflect())
	}
}

// contains reports whether root has a node that matches.
func contains(root proto.Message, matches func(*node) bool) bool {
	found := false
	visit(root, func(n *node) bool {
		found = found || matches(n)
		return !found
	})
	return found
}

// group makes one node of several, to visit them together.
func group(nodes ...*node) *node {
	return pg.MakeListNode(slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n == nil }))
}

func equal(a, b *node) bool { return proto.Equal(a, b) }

func indexOf(nodes []*node, n *node) int {
	return slices.IndexFunc(nodes, func(other *node) bool { return equal(other, n) })
}

// replace puts a copy of replacement in the place of n.
func replace(n, replacement *node) { n.Node = proto.CloneOf(replacement).Node }

func selectNode(q *selectStmt) *node { return &node{Node: &pg.Node_SelectStmt{SelectStmt: q}} }

// parserVersion is the version of Postgres whose trees the parser makes.
const parserVersion = 170000

func selectText(q *selectStmt) string {
	sql, err := pgquery.Deparse(&pg.ParseResult{Version: parserVersion, Stmts: []*pg.RawStmt{{Stmt: selectNode(q)}}})
	if err != nil {
		refuse("syntax that tidemark's parser cannot print ("+err.Error()+")", "")
	}
	return sql
}

// text returns an expression as SQL, in parentheses.
func text(expression *node) string {
	return "(" + strings.TrimPrefix(selectText(newSelect([]*node{expression}, nil)), "SELECT ") + ")"
}

func parseExpression(sql string) *node { return targets(parseSelect("select " + sql))[0] }

func parseFromItem(sql string) *node { return parseSelect("select from " + sql).FromClause[0] }

func newSelect(values []*node, from []*node) *selectStmt {
	q := &selectStmt{FromClause: from, Op: pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT}
	for _, value := range values {
		q.TargetList = append(q.TargetList, pg.MakeResTargetNodeWithVal(value, 0))
	}
	return q
}

// targets returns the expressions of a select list.
func targets(q *selectStmt) []*node {
	values := make([]*node, len(q.TargetList))
	for i, target := range q.TargetList {
		values[i] = target.GetResTarget().Val
	}
	return values
}

// addTarget appends an expression to a select list, and returns the name of its column.
func addTarget(q *selectStmt, value *node) string {
	name := positional(len(q.TargetList))
	q.TargetList = append(q.TargetList, pg.MakeResTargetNodeWithNameAndVal(name, proto.CloneOf(value), 0))
	return name
}

// targetFor returns the name of the column that has the expression, and adds one if there is none.
func targetFor(q *selectStmt, value *node) string {
	if i := indexOf(targets(q), value); i >= 0 {
		return positional(i)
	}
	return addTarget(q, value)
}

// positional returns the name that the column at this index has in a subquery or a hidden table.
func positional(index int) string { return fmt.Sprintf("c%d", index+1) }

func positionals(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = positional(i)
	}
	return names
}

func reference(alias, column string) *node {
	return pg.MakeColumnRefNode([]*node{pg.MakeStrNode(alias), pg.MakeStrNode(column)}, 0)
}

func references(alias string, columns []string) []*node {
	return mapped(columns, func(column string) *node { return reference(alias, column) })
}

// asReference returns the parts of a resolved reference to a column. The alias is empty for any other node.
func asReference(n *node) (alias, column string) {
	if fields := words(n.GetColumnRef().GetFields()); len(fields) == 2 {
		return fields[0], fields[1]
	}
	return "", ""
}

// words returns the parts of a name. A star becomes the empty string.
func words(nodes []*node) []string {
	return mapped(nodes, func(n *node) string { return n.GetString_().GetSval() })
}

// conjuncts returns the conditions that and joins.
func conjuncts(condition *node) []*node {
	if condition == nil {
		return nil
	}
	if condition.GetBoolExpr().GetBoolop() != pg.BoolExprType_AND_EXPR {
		return []*node{condition}
	}
	return slices.Concat(mapped(condition.GetBoolExpr().Args, conjuncts)...)
}

// and joins conditions, of which any may be nil.
func and(conditions ...*node) *node {
	all := slices.Concat(mapped(conditions, conjuncts)...)
	switch len(all) {
	case 0:
		return nil
	case 1:
		return all[0]
	}
	return pg.MakeBoolExprNode(pg.BoolExprType_AND_EXPR, all, 0)
}

func equals(left, right *node) *node {
	return pg.MakeAExprNode(pg.A_Expr_Kind_AEXPR_OP, []*node{pg.MakeStrNode("=")}, proto.CloneOf(left), proto.CloneOf(right), 0)
}

func mapped[From, To any](items []From, f func(From) To) []To {
	result := make([]To, len(items))
	for i, item := range items {
		result[i] = f(item)
	}
	return result
}

func list(items []string) string { return strings.Join(items, ", ") }

func quoteAll(names []string) []string { return mapped(names, wire.Quote) }

// qualified returns the columns as SQL, each after the alias.
func qualified(alias string, columns []string) []string {
	return mapped(columns, func(column string) string { return alias + "." + wire.Quote(column) })
}
