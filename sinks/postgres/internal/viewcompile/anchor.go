package viewcompile

import (
	"slices"
)

// anchor says how a block's result is divided, so that each part can be computed alone: by some columns of a stored
// relation that is in each of the block's rows. With no key, the result has one part.
type anchor struct {
	alias string
	key   []string
	// unique says that each part has at most one row.
	unique bool
}

func (c *compiler) anchorCandidates(q *selectStmt) []string {
	return slices.DeleteFunc(preserved(q.FromClause...), func(alias string) bool { return c.stored[alias] == nil })
}

// keepRows keeps a plain block.
func (c *compiler) keepRows(q *selectStmt, view *table) *table {
	c.storeSubqueries(q)
	g := c.newGraph(q)
	a := c.bestAnchor(q, g)
	a.unique = !c.returnsSets(q) && len(q.FromClause) == 0
	if a.alias != "" {
		a.unique = !c.returnsSets(q) && c.stored[a.alias].unique && containsAll(g.determined(a.alias), aliases(q.FromClause...))
	}
	if view != nil && c.isRowSource(q) && !hasKey(q, a) {
		return c.keepByRow([]*selectStmt{q}, nil, view)
	}
	return c.keepByKey(q, a, view)
}

// hasKey reports whether the anchor's key is among a block's columns.
func hasKey(q *selectStmt, a anchor) bool {
	return !slices.ContainsFunc(references(a.alias, a.key), func(n *node) bool { return indexOf(targets(q), n) < 0 })
}

// bestAnchor chooses the relation that divides a plain block into the smallest parts.
func (c *compiler) bestAnchor(q *selectStmt, g *graph) anchor {
	var best anchor
	var bestScore []int
	for _, alias := range c.anchorCandidates(q) {
		t, determined := c.stored[alias], g.determined(alias)
		a := anchor{alias: alias, key: t.key}
		open := slices.DeleteFunc(aliases(q.FromClause...), func(other string) bool { return slices.Contains(determined, other) })
		score := []int{oneIf(len(t.key) > 0), -len(open), oneIf(!t.small), len(g.routes(alias)), oneIf(t.unique), oneIf(hasKey(q, a))}
		if slices.Compare(score, bestScore) > 0 {
			best, bestScore = a, score
		}
	}
	return best
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// anchorFor returns an anchor under which rows with the same values are in the same part. It reports false unless the
// values are all columns of one relation, or include a unique key.
func (c *compiler) anchorFor(q *selectStmt, values []*node) (anchor, bool) {
	for _, alias := range c.anchorCandidates(q) {
		own := slices.DeleteFunc(slices.Clone(values), func(value *node) bool {
			of, _ := asReference(value)
			return of != alias
		})
		switch t, columns := c.stored[alias], plainColumns(own); {
		case len(own) == 0:
		case t.unique && len(t.key) > 0 && containsAll(columns, t.key):
			return anchor{alias: alias, key: t.key}, true
		case len(own) == len(values):
			return anchor{alias: alias, key: columns}, true
		}
	}
	return anchor{}, false
}

// determinesAll reports whether the values are the same in all the rows of a part.
func (c *compiler) determinesAll(q *selectStmt, a anchor, values []*node) bool {
	if !slices.ContainsFunc(values, func(value *node) bool { return indexOf(references(a.alias, a.key), value) < 0 }) {
		return true
	}
	g := c.newGraph(q)
	if !g.identifies(a.alias, references(a.alias, a.key)) {
		return false
	}
	// An inline relation has one row only for each row of those that it refers to, so it does not count.
	determined := slices.DeleteFunc(g.determined(a.alias), func(alias string) bool { return c.stored[alias] == nil })
	own := outerAliases(group(values...))
	return containsAll(preserved(q.FromClause...), own) && containsAll(determined, own) && len(g.single) == 0
}
