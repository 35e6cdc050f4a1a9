package reconcile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/origins"
)

// Selection is the source of a target with origins, and the database in which its names were looked up. Both decide
// the origins, because those depend on how the names are spelled.
type Selection struct {
	Database string
	// Source has its patterns in the order in which they are tried.
	Source Source
}

// originOf returns a function that gives the origin of a DATABASE.COLLECTION, or "" if that is not selected.
func (s Selection) originOf() func(collection string) string {
	prefix := ""
	if s.Database != "" {
		prefix = s.Database + "."
	}
	var names []string
	for _, name := range s.Source.Names {
		names = append(names, strings.TrimPrefix(name, prefix))
	}
	var patterns []*regexp.Regexp
	for _, p := range s.Source.Patterns {
		patterns = append(patterns, compile(p.Match))
	}
	rules := origins.New(names, patterns)
	return func(collection string) string {
		if name, inDatabase := strings.CutPrefix(collection, prefix); inDatabase {
			return rules.Of(name)
		}
		return ""
	}
}

// Reselection is a change of the collections that fill a target with origins.
type Reselection struct{ Was, Now Selection }

// NeedsListing reports whether Origins needs the collections that exist.
func (r Reselection) NeedsListing() bool {
	return len(r.Was.Source.Patterns)+len(r.Now.Source.Patterns) > 0
}

// NeedsStored reports whether Origins needs the origins that the target has. It does unless the old patterns still come
// first, since one of them may have selected a collection which was dropped after the mark. The stream will either not be
// told of that drop, or give the collection another origin than its rows have.
func (r Reselection) NeedsStored() bool {
	was, now := r.Was.Source.Patterns, r.Now.Source.Patterns
	return len(now) < len(was) || !slices.EqualFunc(was, now[:len(was)], Pattern.sameMatch)
}

func (p Pattern) sameMatch(other Pattern) bool {
	return p.Database == other.Database && p.Match == other.Match
}

// addsAny reports whether the new selection has a name or a pattern that the old one lacks.
func (r Reselection) addsAny() bool {
	was, now := r.Was.Source, r.Now.Source
	return slices.ContainsFunc(now.Names, func(name string) bool { return !was.Selects(name) }) ||
		slices.ContainsFunc(now.Patterns, func(p Pattern) bool { return !slices.ContainsFunc(was.Patterns, p.sameMatch) })
}

// Origins returns the sorted origins that must be repaired. existing lists collections as DATABASE.COLLECTION, and stored
// lists the origins that the target has.
func (r Reselection) Origins(existing, stored []string) []string {
	collections, now := slices.Concat(existing, r.Was.Source.Names, r.Now.Source.Names), r.Now.originOf()
	changed := origins.Changed(r.Was.originOf(), now, collections)
	current := map[string]bool{}
	for _, collection := range collections {
		current[now(collection)] = true
	}
	for _, origin := range stored {
		if !current[origin] {
			changed = append(changed, origin)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(changed)))
}

// compareSelection decides about a target with origins whose mapping is unchanged. Other collections need no rebuild,
// because the rest keep their rows.
func (c *comparison) compareSelection(t Target, was TargetState) {
	change := Reselection{Was: Selection{c.ledger.Database, was.Source}, Now: Selection{c.process.Database, t.Source}}
	if (change.Was.Database == change.Now.Database && was.Source.equal(t.Source)) || c.stopsForSelection(t, was) {
		return
	}
	next := c.decision.Targets[t.Name]
	next.Earlier = []Source{was.Source}
	c.decision.Targets[t.Name] = next
	c.add(Verdict{
		Target: t.Name, Action: RepairOrigins, Reason: Reselected, Why: "other collections are selected for " + t.Name, Reselection: change,
		Widens: change.addsAny() && !slices.ContainsFunc(was.Earlier, t.Source.equal),
	})
}
