// Package audit finds the names and paths in a configuration that match nothing in the source. It tells a likely
// misspelling from the name of a collection that may be created later. It does no I/O.
package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// OtherSpelling returns the first of the existing names that differs from name only in letter case, in
// width (such as full-width Latin letters), or in how its accents are encoded.
func OtherSpelling(name string, existing []string) (string, bool) {
	folded := fold(name)
	for _, other := range existing {
		if other != name && fold(other) == folded {
			return other, true
		}
	}
	return "", false
}

// UnmatchedPatterns returns each pattern of the needs that has no match, once and as a configuration file spells it.
func UnmatchedPatterns(needs []pipeline.Need, hasMatch func(pipeline.Need) bool) (unmatched []string) {
	for _, need := range needs {
		if need.Pattern != nil && !hasMatch(need) && !slices.Contains(unmatched, "/"+need.Pattern.String()+"/") {
			unmatched = append(unmatched, "/"+need.Pattern.String()+"/")
		}
	}
	return unmatched
}

// fold returns the same text for all names that differ only as OtherSpelling allows.
func fold(name string) string {
	return norm.NFC.String(cases.Fold().String(width.Fold.String(name)))
}

// withinOneLetter reports whether two names are equal, once folded, but for one letter that was added,
// removed or replaced.
func withinOneLetter(a, b string) bool {
	return levenshtein.ComputeDistance(fold(a), fold(b)) <= 1
}

// Collection is a collection of the source.
type Collection struct {
	Namespace pipeline.Namespace
	Name      string // what the sink calls it
	Selected  bool   // one of the sink's needs names or matches it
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
			id := identity{e.Setting, entryText(e), strings.Join(e.Paths, "\x00")}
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
			if c.Selected && all.mayBeMeantFor(e, c) {
				return nil, misspelledExclusion(e, c.Namespace)
			}
		}
		if unmatched[e.Setting] == nil {
			settings = append(settings, e.Setting)
		}
		unmatched[e.Setting] = append(unmatched[e.Setting], entryText(e))
	}
	for _, setting := range settings {
		warnings = append(warnings, fmt.Sprintf("Under %s, no collection that the sink reads matches %s, so nothing is excluded by that. "+
			"Correct the spelling, unless the collection is yet to be created.", setting, namelist.Join(unmatched[setting])))
	}
	return warnings, nil
}

// CloseTo reports whether an entry's name is close to the collection's. If it is, the source must run Check on the
// collection before it publishes any of its documents.
func (all Exclusions) CloseTo(c Collection) bool {
	return slices.ContainsFunc(all, func(e pipeline.Exclusion) bool { return all.mayBeMeantFor(e, c) })
}

// matchesAny reports whether the entry matches a collection. An entry with paths must match a selected one.
func matchesAny(e pipeline.Exclusion, collections []Collection) bool {
	return slices.ContainsFunc(collections, func(c Collection) bool {
		return (c.Selected || len(e.Paths) == 0) && e.Matches(c.Namespace, c.Name)
	})
}

// mayBeMeantFor reports whether the entry's name is close to the collection's, and the collection publishes
// something that the entry would exclude.
func (all Exclusions) mayBeMeantFor(e pipeline.Exclusion, c Collection) bool {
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

func misspelledExclusion(e pipeline.Exclusion, published pipeline.Namespace) error {
	meant := published.String()
	if withinOneLetter(e.Collection, published.Collection) {
		meant = published.Collection
	}
	return &recovery.Fault{Cause: recovery.Misconfigured,
		Err: fmt.Errorf("%s names %s, which matches no collection that the sink reads, but is close to %s, which it publishes",
			e.Setting, e.Collection, published),
		Remedy: fmt.Sprintf("Write %s in its place. If another collection is meant, write /^%s$/", meant, regexp.QuoteMeta(e.Collection))}
}

// entryText returns an exclusion's name or pattern as a configuration file spells it.
func entryText(e pipeline.Exclusion) string {
	if e.Pattern != nil {
		return "/" + e.Pattern.String() + "/"
	}
	return e.Collection
}
