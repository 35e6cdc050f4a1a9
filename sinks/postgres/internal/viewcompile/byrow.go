package viewcompile

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// byRow is a stage that adds a row for each row that one of its sources gains, and removes an equal one for each that a
// source loses. So its table needs no key.
type byRow struct {
	target *table
	// changes returns the sources' changes, and changed lists the tables that they come from.
	changes string
	changed []*table
	// candidates is a condition that holds for the rows t that equal a row g, and for few others.
	candidates string
}

// keepByRow keeps all the rows of some selects that rowSources has made. The types may be nil if all have the same ones.
func (c *compiler) keepByRow(sources []*selectStmt, types []viewplan.Column, view *table) *table {
	if types == nil {
		types = c.describe(selectText(sources[0]), width(sources[0]))
	}
	shape := &table{columns: types}
	selects := mapped(sources, func(q *selectStmt) string {
		return fmt.Sprintf("select %s from (%s) q(%s)", list(shape.cast()), selectText(q), list(shape.positions()))
	})
	t := c.tableFor(strings.Join(selects, " union all "), len(types), view)
	t.key = c.hashable(t, t.columnNames())
	if view != nil && len(c.view.Key) > 0 {
		t.key = c.view.Key
	}
	s := &byRow{target: t}
	values := mapped(t.key, func(name string) string { return "g." + positional(slices.Index(t.columnNames(), name)) })
	s.candidates = c.hashLookup(t, "t", t.key, values)
	s.changes = strings.Join(mapped(sources, func(q *selectStmt) string {
		return fmt.Sprintf("select q.%s, %s from (%s) q(%s, %[1]s)", sign, list(t.cast()), c.sourceChanges(q), list(t.positions()))
	}), "\nunion all ")
	s.changed = c.readSources(t, sources)
	t.small = !slices.ContainsFunc(s.changed, func(source *table) bool { return !source.small })
	c.stages = append(c.stages, s)
	return t
}

// readSources records that a table is computed from these sources, and returns their tables.
func (c *compiler) readSources(t *table, sources []*selectStmt) []*table {
	var tables []*table
	for _, q := range sources {
		for _, alias := range aliases(q.FromClause...) {
			source := c.stored[alias]
			source.used = appendNew(source.used, columnsUsed(q, alias)...)
			t.dependsOn(source)
			tables = append(tables, source)
		}
	}
	return tables
}

// sourceChanges returns a query for the rows that a source has gained and lost, with the sign as the last column. Changes
// that cancel out are dropped first, so that no expression is computed for a row that has come and gone.
func (c *compiler) sourceChanges(q *selectStmt) string {
	q = proto.CloneOf(q)
	alias := aliasOf(q.FromClause[0])
	net := netChanges(c.stored[alias].changesName(), quoteAll(columnsUsed(q, alias)))
	q.FromClause[0] = parseFromItem("(" + net + " offset 0) " + alias)
	addTarget(q, reference(alias, sign))
	return selectText(q)
}

func (s *byRow) method() string { return "by row" }

func (s *byRow) steps() []step {
	t := s.target
	columns := t.positions()
	rowImage := image(columns)
	sql := fmt.Sprintf(`with changes as materialized (%[1]s),
gone as (select distinct on (%[2]s) %[3]s, count(*) over (partition by %[2]s) as copies from changes where %[4]s < 0),
difference(place, %[4]s, %[3]s) as materialized (
  select t.* from gone g, lateral (select t.ctid, -1, %[5]s from %[6]s t where %[7]s and %[8]s = %[9]s limit g.copies) t
  union all select null, 1, %[3]s from changes where %[4]s > 0),
`,
		netChanges(fmt.Sprintf("(%s) changes(%s, %s)", s.changes, sign, list(columns)), columns), rowImage, list(columns), sign,
		list(qualified("t", t.columnNames())), t.name, s.candidates, image(qualified("t", t.columnNames())), image(qualified("g", columns)))
	return []step{{when: anyChanges(s.changed), sql: sql + t.writeRows()}}
}
