package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
)

// byKey is a stage that computes a block again for the keys that a change may have affected.
//
// The keys are never too few. Take a row that affected some key before the change or does so after it, and follow its route
// to the anchor. If no row on that route has changed, the row's effect is the same. Otherwise the changed row nearest to the
// anchor is in a table of changes, and the rows after it are still in their tables. So it is enough to follow the route
// of each changed row, old and new, through the tables as they are now.
type byKey struct {
	target *table
	// whole is the block, and part is the block for one key k.
	whole, part string
	// storedPart is the condition that a row t of the target has the key k.
	storedPart string
	// keys returns the keys, and changed lists the tables whose changes it reads.
	keys    []string
	changed []*table
	// unrouted has a query for each relation with no route. If one of them returns a row, the whole block is computed again.
	unrouted []string
	// inPlace says that each key has one row, which can be updated.
	inPlace bool
}

func (c *compiler) keepByKey(q *selectStmt, a anchor, view *table) *table {
	c.storeSubqueries(q)
	columns := width(q)
	if view != nil && !hasKey(q, a) {
		relation, _ := c.relation(c.keepByKey(q, a, nil))
		return c.keepByRow([]*selectStmt{selectFrom(relation, columns)}, nil, view)
	}
	positions := mapped(references(a.alias, a.key), func(n *node) string { return targetFor(q, n) })
	t := c.tableFor(selectText(q), width(q), view)
	for i, position := range positions {
		name := t.columns[slices.Index(positionals(width(q)), position)].Name
		t.key = append(t.key, name)
		if slices.Contains(c.stored[a.alias].primary, a.key[i]) {
			t.primary = append(t.primary, name)
		}
	}
	t.unique = a.unique
	// An update could swap the declared keys of two rows, which a unique index does not allow.
	s := &byKey{target: t, whole: selectText(q), inPlace: a.unique && (view == nil || len(c.view.Key) == 0 || containsAll(c.view.Key, t.key))}
	if len(a.key) > 0 {
		part, values := proto.CloneOf(q), qualified("k", positionals(len(a.key)))
		part.WhereClause = and(part.WhereClause, parseExpression(c.lookup(c.stored[a.alias], a.alias, a.key, values)))
		s.part, s.storedPart = selectText(part), c.lookup(t, "t", t.key, values)
	}
	c.addRoutes(s, q, a)
	c.stages = append(c.stages, s)
	return t
}

// addRoutes decides for each stored relation how its changes lead to keys, and asks for the indexes that this needs.
func (c *compiler) addRoutes(s *byKey, q *selectStmt, a anchor) {
	g := c.newGraph(q)
	routes, neverMatch := g.routes(a.alias), g.neverMatch()
	small := !slices.ContainsFunc(aliases(q.FromClause...), func(alias string) bool { return c.stored[alias] == nil || !c.stored[alias].small })
	s.target.small = small || a.unique && len(a.key) == 0
	for _, alias := range storedAliases(q) {
		t, used := c.stored[alias], columnsUsed(q, alias)
		if slices.Contains(neverMatch, alias) {
			continue
		}
		t.used = appendNew(t.used, used...)
		s.target.dependsOn(t)
		if l := routes[alias]; l != nil {
			c.indexLink(l.from, l.fromValues, l.toValues)
		} else if i := slices.IndexFunc(g.links, func(l *link) bool { return l.from == alias }); i >= 0 && alias != a.alias {
			c.indexLink(alias, g.links[i].fromValues, g.links[i].toValues)
		}
		routed := alias == a.alias || routes[alias] != nil
		if routed && len(a.key) > 0 {
			s.keys, s.changed = append(s.keys, c.follow(alias, used, routes, a)), append(s.changed, t)
			continue
		}
		s.unrouted = append(s.unrouted, changedValues(t, nil, used))
		if !small || !routed && !t.small {
			t.costsWholePass()
		}
	}
}

// changedValues returns a query for some columns of the rows that have changed in one of the used columns.
func changedValues(t *table, columns, used []string) string {
	return fmt.Sprintf("select %s from %s group by %s having sum(%s) <> 0",
		list(quoteAll(columns)), t.changesName(), list(append(quoteAll(columns), image(quoteAll(used)))), sign)
}

// follow returns a query for the keys that the changes to one relation lead to.
func (c *compiler) follow(alias string, used []string, routes map[string]*link, a anchor) string {
	// outgoing returns the values that are needed from a relation's rows.
	outgoing := func(alias string) []*node {
		if alias == a.alias {
			return references(alias, a.key)
		}
		return routes[alias].fromValues
	}
	values := outgoing(alias)
	changes := changedValues(c.stored[alias], columnsUsed(group(values...), alias), used)
	sql := fmt.Sprintf("select %s from (%s) %s", list(mapped(values, text)), changes, alias)
	for alias != a.alias {
		l := routes[alias]
		c.indexLink(l.to, l.toValues, l.fromValues)
		conditions := mapped(l.conditions, proto.CloneOf)
		for i, condition := range conditions {
			side := condition.GetAExpr().Rexpr
			if equal(condition.GetAExpr().Lexpr, l.fromValues[i]) {
				side = condition.GetAExpr().Lexpr
			}
			replace(side, reference("previous", positional(i)))
		}
		// "offset 0" keeps Postgres from turning the lookups into a scan of the whole table.
		sql = fmt.Sprintf("select found.* from (select distinct * from (%s) previous(%s)) previous, lateral (select %s from %s %s where %s offset 0) found(%s)",
			sql, list(positionals(len(conditions))), list(mapped(outgoing(l.to), text)), c.stored[l.to].name, l.to, text(and(conditions...)),
			list(positionals(len(outgoing(l.to)))))
		alias = l.to
	}
	return sql
}

func (s *byKey) method() string { return "by key" }

func (s *byKey) steps() []step {
	var steps []step
	t := s.target
	if len(s.unrouted) > 0 {
		fresh := fmt.Sprintf("select null::tid, 1, %s from (%s) q(%s)", list(t.cast()), s.whole, list(t.positions()))
		stored := fmt.Sprintf("select t.ctid, -1, %s from %s t", list(qualified("t", t.columnNames())), t.name)
		steps = append(steps, step{when: anyExists(s.unrouted), sql: "with " + t.difference(fresh, stored) + t.writeRows(), scans: true})
	}
	if len(s.keys) == 0 {
		return steps
	}
	keyColumns := list(positionals(len(t.key)))
	sql := fmt.Sprintf("with keys as materialized (select distinct * from (%s) k(%s)),\n", strings.Join(s.keys, "\nunion all "), keyColumns)
	if s.inPlace {
		fresh := fmt.Sprintf("select true, %s from (%s) q(%s) offset 0", list(t.cast()), s.part, list(t.positions()))
		sql += t.pairs("keys k", s.storedPart, fresh) + t.writePairs()
	} else {
		fresh := fmt.Sprintf("select null::tid, 1, %s from keys k, lateral (select * from (%s) q(%s) offset 0) q", list(t.cast()), s.part, list(t.positions()))
		stored := fmt.Sprintf("select t.* from keys k, lateral (select t.ctid, -1, %s from %s t where %s offset 0) t",
			list(qualified("t", t.columnNames())), t.name, s.storedPart)
		sql += t.difference(fresh, stored) + t.writeRows()
	}
	return append(steps, step{when: anyChanges(s.changed), sql: sql})
}
