package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// maxAliases bounds the work, which could otherwise double with each CTE that uses the one before it twice.
const maxAliases = 1000

func (c *compiler) newAlias() string {
	c.aliases++
	if c.aliases > maxAliases {
		refuse(fmt.Sprintf("more than %d tables and subqueries once it is written out", maxAliases), "Move parts of it into views of their own")
	}
	return fmt.Sprintf("t%d", c.aliases)
}

// namedRelation is a relation, or a join with a name, as the query's text sees it.
type namedRelation struct {
	alias   string
	columns []namedColumn
	// At most one of table and subquery is set.
	table    *table
	subquery *selectStmt
	// nullable says that one of the joins that are resolved so far can replace its row with NULLs.
	nullable bool
	// rowAlias is the alias of the subquery that stands for its whole row.
	rowAlias string
}

// resolveFromItem rewrites an item of a from clause, adds its relations to the scope, and returns its columns.
func (c *compiler) resolveFromItem(item *node, s *scope) []namedColumn {
	if item.GetJoinExpr() != nil {
		return c.resolveJoin(item.GetJoinExpr(), s)
	}
	r := &namedRelation{alias: c.newAlias()}
	var written *pg.Alias
	var names, stored []string
	switch {
	case item.GetRangeVar() != nil:
		from := item.GetRangeVar()
		written = &pg.Alias{Aliasname: from.Relname}
		if from.Alias != nil {
			written = from.Alias
		}
		if declared, ok := s.commonTable(from.Relname); ok && from.Schemaname == "" {
			names = c.resolveCommonTable(item, r, declared)
			break
		}
		if !from.Inh {
			refuse("only before a table", "Remove it")
		}
		r.table = c.input(c.identify(from))
		names, stored = r.table.columnNames(), r.table.columnNames()
		from.Alias, c.stored[r.alias] = &pg.Alias{Aliasname: r.alias}, r.table
	case item.GetRangeSubselect() != nil:
		from := item.GetRangeSubselect()
		written, r.subquery = from.Alias, from.Subquery.GetSelectStmt()
		visible := s.parent
		if from.Lateral {
			visible = s
		}
		names = c.resolve(r.subquery, visible)
		from.Alias = positionalAlias(r.alias, len(names))
	case item.GetRangeFunction() != nil:
		from := item.GetRangeFunction()
		c.resolveExpressions(group(from.Functions...), s)
		written = from.Alias
		names = append(words(written.GetColnames()), mapped(from.Coldeflist, func(n *node) string { return n.GetColumnDef().Colname })...)
		from.Alias = positionalAlias(r.alias, len(written.GetColnames()))
		if len(from.Coldeflist) > 0 {
			stored = slices.Clone(names) // These names choose the fields of a JSON object, so they must stay.
		}
	default:
		refuse("json_table or xmltable", "Use jsonb_array_elements or jsonb_to_recordset")
	}
	if stored == nil {
		stored = positionals(len(names))
	}
	copy(names, words(written.GetColnames()))
	for i, name := range names {
		value := reference(r.alias, stored[i])
		r.columns = append(r.columns, namedColumn{name: name, value: value, joinValue: value})
	}
	s.relations[written.GetAliasname()] = r
	return r.columns
}

func positionalAlias(alias string, columns int) *pg.Alias {
	return &pg.Alias{Aliasname: alias, Colnames: mapped(positionals(columns), pg.MakeStrNode)}
}

func subqueryItem(q *selectStmt, alias *pg.Alias) *node {
	return &node{Node: &pg.Node_RangeSubselect{RangeSubselect: &pg.RangeSubselect{Subquery: selectNode(q), Alias: alias}}}
}

// identify returns a table's full name. Postgres prints a temporary table without its schema.
func (c *compiler) identify(from *pg.RangeVar) pgx.Identifier {
	for _, input := range c.described {
		schema, name := input.Table[0], input.Table[1]
		if name == from.Relname && (schema == from.Schemaname || from.Schemaname == "" && strings.HasPrefix(schema, "pg_temp")) {
			return input.Table
		}
	}
	refuse("the system table "+from.Relname, "Read only the sink's tables and views")
	return nil
}

func (s *scope) commonTable(name string) (commonTable, bool) {
	for ; s != nil; s = s.parent {
		if declared, ok := s.commonTables[name]; ok {
			return declared, true
		}
	}
	return commonTable{}, false
}

// resolveCommonTable replaces the name of a CTE with a copy of it, and returns the names of its columns.
func (c *compiler) resolveCommonTable(item *node, r *namedRelation, declared commonTable) []string {
	r.subquery = proto.CloneOf(declared.definition.Ctequery.GetSelectStmt())
	names := c.resolve(r.subquery, declared.scope)
	copy(names, words(declared.definition.Aliascolnames))
	item.Node = subqueryItem(r.subquery, positionalAlias(r.alias, len(names))).Node
	c.commonTables[r.alias] = declared.name
	return names
}

func (c *compiler) resolveJoin(join *pg.JoinExpr, s *scope) []namedColumn {
	left := c.resolveFromItem(join.Larg, s)
	// A lateral subquery and the on clause can name the columns that an earlier using clause has merged.
	earlier := s.columns
	s.columns = slices.Concat(left, earlier)
	right := c.resolveFromItem(join.Rarg, s)
	s.columns = slices.Concat(left, right)
	c.resolveExpressions(group(join.Quals), s)
	s.columns = earlier

	var merged []namedColumn
	using := words(join.UsingClause)
	for _, name := range using {
		l, _ := findColumn(left, name)
		r, _ := findColumn(right, name)
		join.Quals = and(join.Quals, equals(l.joinValue, r.joinValue))
		if join.Jointype == pg.JoinType_JOIN_RIGHT {
			l, r = r, l
		}
		column := namedColumn{name: name, value: parseExpression("coalesce(" + text(l.value) + ", " + text(r.value) + ")"), joinValue: l.joinValue}
		if join.Jointype == pg.JoinType_JOIN_FULL {
			column.joinValue = column.value
		}
		merged = append(merged, column)
	}
	others := slices.DeleteFunc(slices.Concat(left, right), func(column namedColumn) bool { return slices.Contains(using, column.name) })
	columns := slices.Concat(merged, others)

	if join.Jointype == pg.JoinType_JOIN_RIGHT {
		join.Jointype, join.Larg, join.Rarg = pg.JoinType_JOIN_LEFT, join.Rarg, join.Larg
	}
	optional := nullable(&node{Node: &pg.Node_JoinExpr{JoinExpr: join}})
	for _, r := range s.relations {
		r.nullable = r.nullable || slices.Contains(optional, r.alias)
	}
	if join.JoinUsingAlias != nil {
		s.relations[join.JoinUsingAlias.Aliasname] = &namedRelation{columns: merged, nullable: true}
	}
	if join.Alias != nil {
		for i, name := range words(join.Alias.Colnames) {
			columns[i].name = name
		}
		s.relations[join.Alias.Aliasname] = &namedRelation{columns: columns, nullable: true}
	}
	join.UsingClause, join.JoinUsingAlias, join.Alias, join.IsNatural = nil, nil, nil, false
	return columns
}

// withNewAliases returns a copy of a select in which every relation has a new alias.
func (c *compiler) withNewAliases(q *selectStmt) *selectStmt {
	q = proto.CloneOf(q)
	renamed := map[string]string{}
	visit(q, func(n *node) bool {
		for _, alias := range []*pg.Alias{n.GetRangeVar().GetAlias(), n.GetRangeSubselect().GetAlias(), n.GetRangeFunction().GetAlias()} {
			if alias == nil {
				continue
			}
			old := alias.Aliasname
			if renamed[old] == "" {
				renamed[old] = c.newAlias()
				c.stored[renamed[old]], c.commonTables[renamed[old]] = c.stored[old], c.commonTables[old]
			}
			alias.Aliasname = renamed[old]
		}
		return true
	})
	visit(q, func(n *node) bool {
		if fields := n.GetColumnRef().GetFields(); len(fields) > 0 && renamed[words(fields)[0]] != "" {
			fields[0] = pg.MakeStrNode(renamed[words(fields)[0]])
		}
		return true
	})
	return q
}
