package viewtest

import (
	"fmt"
	"slices"
)

func ofKind(k kind, values []value) []value {
	return slices.DeleteFunc(slices.Clone(values), func(v value) bool { return v.kind != k })
}

func (d *queryDrawer) literal(k kind) string {
	return oneOf(d.random, map[kind][]string{
		integer: {"0", "1", "2", "3"}, text: {"'a'", "'b'", "''"}, numeric: {"1.0", "2.50", "0.000"}, float: {"0.5::float8", "2::float8"},
	}[k]...)
}

// column draws one of the values. If none has the kind, it converts one.
func (d *queryDrawer) column(k kind, values []value) value {
	if fitting := ofKind(k, values); len(fitting) > 0 {
		return oneOf(d.random, fitting...)
	}
	if k == integer {
		return value{sql: "num_nulls(" + oneOf(d.random, values...).sql + ")"}
	}
	return value{sql: fmt.Sprintf("(%s)::%s", d.column(integer, values).sql, map[kind]string{text: "text", numeric: "numeric", float: "float8"}[k]), kind: k}
}

// expression draws a value that is computed from the given ones. It is never a constant, and raises no error.
func (d *queryDrawer) expression(k kind, values []value) value {
	a := d.column(k, values)
	if !d.oneIn(4) {
		return a
	}
	b := d.column(k, values)
	forms := []string{"coalesce(%[1]s, %[3]s)", "coalesce(%[1]s, %[2]s)", "nullif(%[1]s, %[3]s)", "case when %[4]s then %[1]s else %[2]s end"}
	forms = append(forms, map[kind][]string{
		integer: {"(%[1]s %% 2)", "(%[1]s + %[2]s)"}, text: {"lower(%[1]s)", "(%[1]s || %[2]s)"},
		numeric: {"(%[1]s * %[2]s)", "(%[1]s - %[3]s)"}, float: {"(%[1]s + %[2]s)"},
	}[k]...)
	return value{fmt.Sprintf(oneOf(d.random, forms...), a.sql, b.sql, d.literal(k), d.condition(values)), k, a.anyScale || b.anyScale}
}

// condition draws a condition without a subquery. Some are true for NULLs, which matters above an outer join.
func (d *queryDrawer) condition(values []value) string {
	a := oneOf(d.random, values...)
	form := oneOf(d.random,
		"%[1]s is null", "%[1]s is not null", "%[1]s > %[3]s", "%[1]s <= %[3]s", "%[1]s <> %[3]s", "%[1]s >= %[2]s",
		"%[1]s is distinct from %[3]s", "(%[1]s is null or %[2]s > %[3]s)", "coalesce(%[1]s, %[3]s) >= %[3]s")
	return fmt.Sprintf(form, a.sql, d.column(a.kind, values).sql, d.literal(a.kind))
}

func (d *queryDrawer) aggregates(kinds []kind, columns []value) (all []value) {
	for _, k := range kinds {
		all = append(all, d.aggregate(k, columns))
	}
	return all
}

// aggregate draws an aggregate with a result of that kind.
func (d *queryDrawer) aggregate(k kind, columns []value) value {
	function := d.use(oneOf(d.random, map[kind][]string{
		integer: {"count", "count", "count", "min", "max", "bool_or"},
		text:    {"min", "max", "string_agg", "array_agg", "jsonb_agg"},
		numeric: {"sum", "sum", "sum", "sum", "avg", "avg", "min", "max", "var_pop"},
		float:   {"sum", "min", "max"},
	}[k]...))
	distinct, filter := "", ""
	if d.oneIn(6) {
		d.use("distinct aggregate")
		distinct = "distinct "
	}
	if d.oneIn(5) {
		filter = fmt.Sprintf(" %s (where %s)", d.use("filter"), d.condition(columns))
	}
	call := func(argument string) string { return function + "(" + distinct + argument + ")" + filter }

	argument := d.expression(k, columns)
	if k == numeric && function != "min" && function != "max" && d.oneIn(3) {
		argument = d.expression(integer, columns)
		if function == "sum" {
			return value{sql: "(" + call(argument.sql) + ")::numeric", kind: k}
		}
	}
	picksScale := argument.kind == numeric && (argument.anyScale || distinct != "")
	switch function {
	case "count":
		if distinct == "" && d.oneIn(2) {
			return value{sql: call("*")}
		}
		return value{sql: call(oneOf(d.random, columns...).sql)}
	case "bool_or":
		return value{sql: "(" + call(d.condition(columns)) + ")::integer"}
	case "string_agg":
		return value{sql: call(argument.sql + ", ',' order by " + argument.sql), kind: k}
	case "array_agg", "jsonb_agg":
		element := d.expression(oneOf(d.random, integer, text), columns).sql
		return value{sql: "(" + call(element+" order by "+element+oneOf(d.random, "", " desc")) + ")::text", kind: k}
	case "avg", "var_pop":
		if picksScale { // The digits of a quotient depend on the scale of its operands.
			argument.sql = "trim_scale(" + argument.sql + ")"
		}
		return value{sql: call(argument.sql), kind: k}
	case "sum":
		return value{call(argument.sql), k, picksScale}
	default:
		return withAnyScale(value{sql: call(argument.sql), kind: k})[0]
	}
}
