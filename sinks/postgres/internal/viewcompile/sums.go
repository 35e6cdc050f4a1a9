package viewcompile

import (
	"fmt"
	"slices"
	"strings"
)

// sums is a stage that keeps a row for each group of its sources' rows: the group's values, its number of rows, and its
// measures. Values that are equal but look different, such as 1.0 and 1.00, are different groups here, so that a result
// never shows a value that has gone.
type sums struct {
	target *table
	// groups are expressions over a source's row r. The first keys of them are what the query groups by.
	groups   []string
	keys     int
	measures []measure

	// changes returns the sources' changes, and changed lists the tables that they come from.
	changes string
	changed []*table
	// storedGroup is the condition that a row t of the target is that of the group d.
	storedGroup string
	// groupRows returns the sources' rows that have the keys of d. It is set only if a measure is a minimum or a maximum.
	groupRows string
}

// measure is the sum, the min or the max of an expression over a source's row r.
type measure struct{ kind, value string }

func (m measure) isExtreme() bool { return m.kind != "sum" }

// keepSums completes the stage for the rows of a plain block, whose first columns are the keys.
func (c *compiler) keepSums(s *sums, rows *selectStmt) {
	columns := list(positionals(width(rows)))
	hasExtremes := slices.ContainsFunc(s.measures, measure.isExtreme)
	sources := c.cutOuterJoins(rows, maxJoinCuts)
	var changes []string
	var copies []stage
	for i, q := range sources {
		if a, ok := c.lookupJoin(q); ok && !hasExtremes {
			sql, stages := c.joinChanges(q, a)
			changes, copies = append(changes, sql), append(copies, stages...)
			continue
		}
		// To find an extreme again takes an index on the keys, and an index cannot compute every expression.
		if keys := targets(q)[:s.keys]; !c.isRowSource(q) || hasExtremes && len(plainColumns(keys)) < len(keys) {
			sources[i] = c.storedSelect(q)
		}
		changes = append(changes, c.sourceChanges(sources[i]))
	}
	selected := append(slices.Clone(s.groups), "count(*)")
	for _, m := range s.measures {
		aggregate := m.kind + "(" + m.value + ")"
		if !m.isExtreme() {
			aggregate = "coalesce(" + aggregate + ", 0)"
		}
		selected = append(selected, aggregate)
	}
	all := strings.Join(mapped(sources, selectText), " union all ")
	t := c.hiddenTable(fmt.Sprintf("select %s from (%s) r(%s) %s having count(*) > 0", list(selected), all, columns, s.groupBy()), len(selected))
	t.key, t.small = positionals(s.keys), s.keys == 0

	s.target, s.changed = t, c.readSources(t, sources)
	s.changes = fmt.Sprintf("(%s) r(%s, %s)", strings.Join(changes, "\nunion all "), columns, sign)
	groups, keys := positionals(len(s.groups)), qualified("d", t.key)
	s.storedGroup = c.hashLookup(t, "t", t.key, keys) + " and " + image(qualified("t", groups)) + " = " + image(qualified("d", groups))
	if hasExtremes {
		parts := mapped(sources, func(q *selectStmt) string {
			alias := aliasOf(q.FromClause[0])
			if s.keys == 0 {
				c.stored[alias].costsWholePass()
			}
			found := c.lookup(c.stored[alias], alias, plainColumns(targets(q)[:s.keys]), keys)
			q.WhereClause = and(q.WhereClause, parseExpression(found))
			return selectText(q)
		})
		s.groupRows = fmt.Sprintf("(%s) r(%s) where %s = %s", strings.Join(parts, " union all "), columns, image(s.groups), image(qualified("d", groups)))
	}
	c.stages = slices.Concat(c.stages, []stage{s}, copies)
}

func (s *sums) groupBy() string {
	if len(s.groups) == 0 {
		return ""
	}
	return "group by " + list(append(slices.Clone(s.groups), image(s.groups)))
}

func (s *sums) method() string { return "by arithmetic" }

func (s *sums) steps() []step {
	t := s.target
	// moved is what the changes add to each group, and fresh is the group's new row.
	var moved, fresh []string
	for i, group := range s.groups {
		moved, fresh = append(moved, group+" as "+positional(i)), append(fresh, "d."+positional(i))
	}
	count := positional(len(s.groups))
	for i, m := range append([]measure{{kind: "sum", value: "1"}}, s.measures...) {
		column := positional(len(s.groups) + i)
		if !m.isExtreme() {
			moved = append(moved, fmt.Sprintf("coalesce(sum(r.%s * %s), 0) as %s", sign, m.value, column))
			fresh = append(fresh, fmt.Sprintf("coalesce(old.old_%[1]s, 0) + d.%[1]s", column))
			continue
		}
		moved = append(moved, fmt.Sprintf("%[1]s(%[2]s) filter (where r.%[3]s > 0) as added_%[4]s, %[1]s(%[2]s) filter (where r.%[3]s < 0) as removed_%[4]s",
			m.kind, m.value, sign, column))
		beyond, choose := ">", "greatest"
		if m.kind == "min" {
			beyond, choose = "<", "least"
		}
		// The group's rows are read again only if its extreme has been removed, and nothing as extreme has been added.
		fresh = append(fresh, fmt.Sprintf(
			"case when d.added_%[1]s %[2]s= old.old_%[1]s then d.added_%[1]s when d.removed_%[1]s %[2]s= old.old_%[1]s then (select %[3]s(%[4]s) from %[5]s) else %[6]s(old.old_%[1]s, d.added_%[1]s) end",
			column, beyond, m.kind, m.value, s.groupRows, choose))
	}
	newRow := fmt.Sprintf("select true, %s from (select %s where coalesce(old.old_%[3]s, 0) + d.%[3]s > 0) q(%[4]s) offset 0",
		list(t.cast()), list(fresh), count, list(t.positions()))
	sql := fmt.Sprintf("with moved as materialized (select %s from %s %s having count(*) > 0),\n", list(moved), s.changes, s.groupBy())
	return []step{{when: anyChanges(s.changed), sql: sql + t.pairs("moved d", s.storedGroup, newRow) + t.writePairs()}}
}
