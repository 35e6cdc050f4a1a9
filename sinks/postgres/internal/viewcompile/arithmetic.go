package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
)

// keepByArithmetic keeps a grouped block in two stages: one of sums, and one by key that adds up a group's few rows of sums
// and computes the block's columns. It returns nil if one of the aggregates cannot be kept so.
func (c *compiler) keepByArithmetic(q *selectStmt, dependent []*node, view *table) *table {
	calls, keys := c.aggregateCalls(q), c.varying(q.GroupClause)
	if len(q.FromClause) == 0 || slices.ContainsFunc(calls, func(n *node) bool { return !isArithmetic(n) }) {
		return nil
	}
	// rows has the values that are grouped by, and then the aggregates' arguments.
	rows := newSelect(nil, q.FromClause)
	rows.WhereClause = q.WhereClause
	s := &sums{}
	for _, key := range keys {
		s.groups = appendNew(s.groups, "r."+targetFor(rows, key))
	}
	s.keys = len(s.groups)
	for _, column := range dependent {
		s.groups = appendNew(s.groups, "r."+targetFor(rows, column))
	}
	grouped := slices.Clone(targets(rows))
	arguments := mapped(calls, func(n *node) string { return targetFor(rows, filteredArgument(n)) })
	described := &table{columns: c.describe(selectText(proto.CloneOf(rows)), width(rows))}

	alias := c.newAlias()
	results := make([]func() string, len(calls))
	for i, call := range calls {
		results[i] = s.add(functionName(call), "r."+arguments[i], described.column(arguments[i]).Type, alias)
		if results[i] == nil {
			return nil
		}
	}
	c.keepSums(s, rows)

	c.stored[alias] = s.target
	visit(outputs(q), func(n *node) bool {
		if i := slices.Index(calls, n); i >= 0 {
			replace(n, parseExpression(results[i]()))
			return false
		}
		if i := indexOf(grouped, n); i >= 0 {
			replace(n, reference(alias, positional(i)))
			return false
		}
		return true
	})
	constants := slices.DeleteFunc(q.GroupClause, among(keys))
	q.FromClause, q.WhereClause = []*node{parseFromItem(s.target.name + " " + alias)}, nil
	q.GroupClause = append(references(alias, positionals(len(grouped))), constants...)
	return c.keepByKey(q, anchor{alias: alias, key: positionals(s.keys), unique: !c.returnsSets(q)}, view)
}

func isArithmetic(n *node) bool {
	call := n.GetFuncCall()
	switch functionName(n) {
	case "min", "max", "bool_and", "bool_or", "every":
		return len(call.Funcname) == 1
	case "count", "sum", "avg":
		return len(call.Funcname) == 1 && !call.AggDistinct
	}
	return false
}

// filteredArgument returns an aggregate's argument, which is NULL for the rows that its filter leaves out. Of the argument
// of count, only whether it is NULL remains.
func filteredArgument(n *node) *node {
	call, argument := n.GetFuncCall(), "true"
	switch {
	case call.AggStar:
	case functionName(n) == "count":
		argument = "nullif(num_nonnulls(" + text(call.Args[0]) + "), 0)"
	default:
		argument = text(call.Args[0])
	}
	if call.AggFilter != nil {
		argument = fmt.Sprintf("case when %s then %s end", text(call.AggFilter), argument)
	}
	return parseExpression(argument)
}

// add adds what an aggregate needs to the sums. It returns a function that gives the aggregate's result over their rows, once
// all have been added. It returns nil if the argument's type cannot be subtracted exactly.
func (s *sums) add(name, argument, argumentType, alias string) func() string {
	total := func(kind, value string) func() string {
		m := measure{kind: kind, value: value}
		if !slices.Contains(s.measures, m) {
			s.measures = append(s.measures, m)
		}
		return func() string { return alias + "." + positional(len(s.groups)+1+slices.Index(s.measures, m)) }
	}
	count := func(condition string) func() string {
		column := total("sum", "case when "+condition+" then 1 else 0 end")
		return func() string { return "coalesce(sum(" + column() + "), 0)::bigint" }
	}
	switch name {
	case "min", "max":
		extreme := total(name, argument)
		return func() string { return name + "(" + extreme() + ")" }
	case "count":
		return count(argument + " is not null")
	case "bool_and", "every":
		yes, no := count(argument), count("not "+argument)
		return func() string {
			return fmt.Sprintf("case when %s > 0 then false when %s > 0 then true end", no(), yes())
		}
	case "bool_or":
		yes, no := count(argument), count("not "+argument)
		return func() string {
			return fmt.Sprintf("case when %s > 0 then true when %s > 0 then false end", yes(), no())
		}
	}

	var sum func() string
	values := count(argument + " is not null")
	switch {
	case argumentType == "smallint" || argumentType == "integer" || argumentType == "bigint":
		column := total("sum", argument+"::numeric")
		sum = func() string { return fmt.Sprintf("case when %s > 0 then sum(%s) end", values(), column()) }
	case argumentType == "numeric" || strings.HasPrefix(argumentType, "numeric(") && strings.HasSuffix(argumentType, ")"):
		// A sum has the largest scale among its values, and NaN and the infinities cannot be subtracted. So values are summed
		// apart for each scale. Those three have no scale, and stand for themselves.
		class := fmt.Sprintf("coalesce(scale(%[1]s), %[1]s)", argument)
		s.groups = appendNew(s.groups, class)
		classColumn := alias + "." + positional(slices.Index(s.groups, class))
		column := total("sum", fmt.Sprintf("case when scale(%[1]s) is not null then %[1]s end", argument))
		sum = func() string {
			return fmt.Sprintf("sum(case when scale(%[1]s) is null then %[1]s else %[2]s end)", classColumn, column())
		}
	default:
		return nil
	}
	switch {
	case name == "avg":
		return func() string { return fmt.Sprintf("(%s) / nullif(%s, 0)", sum(), values()) }
	case argumentType == "smallint" || argumentType == "integer":
		return func() string { return "(" + sum() + ")::bigint" }
	}
	return sum
}
