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
	// Name is what a need calls it.
	Name string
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
			id := identity{e.Setting, Entry(e), strings.Join(e.Paths, "\x00")}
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
			if c.Selected && all.mayHaveMeant(e, c) {
				return nil, misspeltExclusion(e, c.Namespace)
			}
		}
		if unmatched[e.Setting] == nil {
			settings = append(settings, e.Setting)
		}
		unmatched[e.Setting] = append(unmatched[e.Setting], Entry(e))
	}
	for _, setting := range settings {
		warnings = append(warnings, fmt.Sprintf("Under %s, no collection that the sink reads matches %s, so nothing is kept out by that. "+
			"Correct the spelling, unless the collection is yet to be created.", setting, List(unmatched[setting])))
	}
	return warnings, nil
}

// CloseTo reports whether an entry has a name close to the collection's, so that Check must see the collection
// before any of its documents is published.
func (all Exclusions) CloseTo(c Collection) bool {
	return slices.ContainsFunc(all, func(e pipeline.Exclusion) bool { return all.mayHaveMeant(e, c) })
}

// matchesAny counts a collection that is not selected only for an entry that leaves whole collections out.
func matchesAny(e pipeline.Exclusion, collections []Collection) bool {
	return slices.ContainsFunc(collections, func(c Collection) bool {
		return (c.Selected || len(e.Paths) == 0) && e.Matches(c.Namespace, c.Name)
	})
}

// mayHaveMeant reports whether the entry's name is close to that of a collection which publishes something
// that the entry would keep out.
func (all Exclusions) mayHaveMeant(e pipeline.Exclusion, c Collection) bool {
	if e.Pattern != nil || e.Matches(c.Namespace, c.Name) {
		return false
	}
	if !withinOneLetter(e.Collection, c.Namespace.Collection) && !withinOneLetter(e.Collection, c.Namespace.String()) {
		return false
	}
	return len(e.Paths) == 0 || slices.ContainsFunc(e.Paths, func(path string) bool { return !all.excludes(c, path) })
}

func (all Exclusions) excludes(c Collection, path string) bool {
	return slices.ContainsFunc(all, func(e pipeline.Exclusion) bool {
		return slices.Contains(e.Paths, path) && e.Matches(c.Namespace, c.Name)
	})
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

// Entry returns an exclusion's name or pattern as a configuration file spells it.
func Entry(e pipeline.Exclusion) string {
	if e.Pattern != nil {
		return "/" + e.Pattern.String() + "/"
	}
	return e.Collection
}
