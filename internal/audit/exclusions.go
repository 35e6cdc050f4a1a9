package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Collection is a collection of the source.
type Collection struct {
	Namespace pipeline.Namespace
	// Selected says that one of the sink's needs names or matches it.
	Selected bool
}

// Exclusions are the entries of a sink's configuration that keep something out of it.
type Exclusions []pipeline.Exclusion

// ExclusionsOf returns each exclusion of the needs once, though several needs may carry it.
func ExclusionsOf(needs []pipeline.Need) Exclusions {
	type identity struct{ setting, entry, paths string }
	seen := map[identity]bool{}
	var all Exclusions
	for _, need := range needs {
		for _, e := range need.Exclusions {
			id := identity{e.Setting, entry(e), strings.Join(e.Paths, "\x00")}
			if !seen[id] {
				seen[id] = true
				all = append(all, e)
			}
		}
	}
	return all
}

// Check returns a warning for each setting with entries that match none of the collections. If such an entry is
// a name close to that of a selected collection, it returns a fault of cause Misconfigured.
//
// The collections are those that exist, and those that a need names whether or not they exist.
func (all Exclusions) Check(collections []Collection) (warnings []string, err error) {
	var settings []string
	unmatched := map[string][]string{}
	for _, e := range all {
		if matchesAny(e, collections) {
			continue
		}
		for _, c := range collections {
			if c.Selected && all.mayHaveMeant(e, c.Namespace) {
				return nil, misspeltExclusion(e, c.Namespace)
			}
		}
		if unmatched[e.Setting] == nil {
			settings = append(settings, e.Setting)
		}
		unmatched[e.Setting] = append(unmatched[e.Setting], entry(e))
	}
	for _, setting := range settings {
		warnings = append(warnings, fmt.Sprintf("Under %s, no collection that the sink reads matches %s, so nothing is kept out by that. "+
			"Correct the spelling, unless the collection is yet to be created.", setting, List(unmatched[setting])))
	}
	return warnings, nil
}

// CloseTo reports whether an entry has a name close to the collection's, so that Check must see the collection
// before any of its documents is published.
func (all Exclusions) CloseTo(ns pipeline.Namespace) bool {
	return slices.ContainsFunc(all, func(e pipeline.Exclusion) bool { return all.mayHaveMeant(e, ns) })
}

// matchesAny counts a collection that is not selected only for an entry that leaves whole collections out.
func matchesAny(e pipeline.Exclusion, collections []Collection) bool {
	return slices.ContainsFunc(collections, func(c Collection) bool {
		return (c.Selected || len(e.Paths) == 0) && e.Covers(c.Namespace)
	})
}

// mayHaveMeant reports whether the entry's name is close to that of a collection which publishes something
// that the entry would keep out.
func (all Exclusions) mayHaveMeant(e pipeline.Exclusion, ns pipeline.Namespace) bool {
	if e.Pattern != nil || e.Covers(ns) {
		return false
	}
	if !withinOneLetter(e.Collection, ns.Collection) && !withinOneLetter(e.Collection, ns.String()) {
		return false
	}
	return len(e.Paths) == 0 || slices.ContainsFunc(e.Paths, func(path string) bool { return !all.excludes(ns, path) })
}

func (all Exclusions) excludes(ns pipeline.Namespace, path string) bool {
	return slices.ContainsFunc(all, func(e pipeline.Exclusion) bool { return slices.Contains(e.Paths, path) && e.Covers(ns) })
}

func misspeltExclusion(e pipeline.Exclusion, published pipeline.Namespace) error {
	meant := published.String()
	if withinOneLetter(e.Collection, published.Collection) {
		meant = published.Collection
	}
	return &recovery.Fault{Cause: recovery.Misconfigured,
		Err: fmt.Errorf("%s names %s, which matches no collection that the sink reads, but is close to %s, which it publishes",
			e.Setting, e.Collection, published),
		Remedy: fmt.Sprintf("Write %s in its place. If another collection is meant, write /^%s$/", meant, regexp.QuoteMeta(e.Collection))}
}

// entry returns an exclusion's name or pattern as a configuration file spells it.
func entry(e pipeline.Exclusion) string {
	if e.Pattern != nil {
		return "/" + e.Pattern.String() + "/"
	}
	return e.Collection
}
