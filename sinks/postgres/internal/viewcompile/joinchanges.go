package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// Sums need only the changes of a join, and not its rows. If each row of one relation has at most one match in each of the
// others, as an order has one customer, those changes can be computed without storing the join. The other tables get hidden
// copies, which are brought up to date last and so hold their earlier state. An affected row is then joined twice: as it was
// with the copies, and as it is with the tables.

// lookupJoin returns the anchor of a plain block that is such a join.
func (c *compiler) lookupJoin(q *selectStmt) (anchor, bool) {
	own := aliases(q.FromClause...)
	if len(own) < 2 || len(storedAliases(q)) != len(own) || slices.ContainsFunc(own, func(alias string) bool { return c.stored[alias] == nil }) {
		return anchor{}, false
	}
	g := c.newGraph(q)
	a := c.bestAnchor(q, g)
	routed := len(g.routes(a.alias)) == len(own)-1
	return a, routed && len(a.key) > 0 && c.stored[a.alias].unique && containsAll(g.determined(a.alias), own)
}

// joinChanges returns a query for the rows that such a join has gained and lost, with the sign as the last column. It also
// returns the stages of the copies, which must run after that query.
func (c *compiler) joinChanges(q *selectStmt, a anchor) (sql string, copies []stage) {
	t, routes := c.stored[a.alias], c.newGraph(q).routes(a.alias)
	used := appendNew(columnsUsed(q, a.alias), a.key...)
	t.used = appendNew(t.used, used...)
	columns, key := list(quoteAll(used)), list(quoteAll(a.key))

	now, before, firstCopy := proto.CloneOf(q), proto.CloneOf(q), len(c.stages)
	var reached []string
	for i, item := range relations(now.FromClause...) {
		alias, earlier := aliasOf(item), relations(before.FromClause...)[i]
		if alias == a.alias {
			row := parseFromItem(fmt.Sprintf("(select %s) %s", list(qualified("affected", used)), alias))
			replace(item, row)
			replace(earlier, row)
			continue
		}
		c.indexLink(alias, routes[alias].fromValues, routes[alias].toValues)
		reached = append(reached, c.follow(alias, columnsUsed(q, alias), routes, a))
		replace(earlier, c.copyOf(item, columnsUsed(q, alias)))
	}
	copies = slices.Clone(c.stages[firstCopy:])
	c.stages = c.stages[:firstCopy]

	joined := func(block *selectStmt, rowSign int) string {
		return fmt.Sprintf("select q.*, %[1]d from (select %[2]s from own where %[3]s = %[1]d union all table others) affected, lateral (%[4]s offset 0) q",
			rowSign, columns, sign, selectText(block))
	}
	sql = fmt.Sprintf(`(with own as materialized (%s),
others as materialized (
  select found.* from (select * from (%s) reached except select %s from own) k(%s), lateral (select %s from %s t where %s offset 0) found)
%s
union all %s)`,
		netChanges(t.changesName(), quoteAll(used)), strings.Join(reached, "\nunion all "), key, list(positionals(len(a.key))), columns, t.name,
		c.lookup(t, "t", a.key, qualified("k", positionals(len(a.key)))), joined(now, 1), joined(before, -1))
	return sql, copies
}

// copyOf keeps some columns of a relation in a hidden table. It returns a relation of that table with the same names.
func (c *compiler) copyOf(item *node, columns []string) *node {
	alias := aliasOf(item)
	source := c.stored[alias]
	columns = appendNew(slices.Clone(source.key), columns...)
	copied := c.keepByKey(newSelect(references(alias, columns), []*node{proto.CloneOf(item)}), anchor{alias: alias, key: source.key, unique: source.unique}, nil)
	// Nothing reads the copy's changes. The join finds its rows by =, which an index on a hash does not serve.
	copied.changes = ""
	_, copyAlias := c.relation(copied)
	c.indexLink(copyAlias, references(copyAlias, copied.key), references(alias, source.key))
	relation := parseFromItem(copied.name + " " + alias)
	relation.GetRangeVar().Alias.Colnames = mapped(columns, pg.MakeStrNode)
	return relation
}
