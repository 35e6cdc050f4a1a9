package pipeline

import (
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// Matches reports whether the entry is about a collection, which a Need calls name. An entry may give the
// collection with its database or without, whichever way the source names it.
func (e Exclusion) Matches(ns Namespace, name string) bool {
	if e.Pattern == nil {
		return e.Collection == ns.Collection || e.Collection == ns.String()
	}
	return reconcile.PatternMatches(e.Pattern, ns.Database, ns.Collection, name != ns.Collection)
}

// Excludes reports whether one of the need's Exclusions leaves the whole collection out. A source does not read
// such a collection for this need, even if the need selects its name.
func (n Need) Excludes(ns Namespace, name string) bool {
	return slices.ContainsFunc(n.Exclusions, func(e Exclusion) bool { return len(e.Paths) == 0 && e.Matches(ns, name) })
}

// Hides returns the Setting that leaves out or masks the field at a dotted path, or a part of it. It returns ""
// if there is none. The value of a hidden field may appear in no key and no message.
func (n Need) Hides(ns Namespace, name, field string) (setting string) {
	overlaps := func(path string) bool {
		return path == field || strings.HasPrefix(field, path+".") || strings.HasPrefix(path, field+".")
	}
	for _, e := range n.Exclusions {
		if slices.ContainsFunc(e.Paths, overlaps) && e.Matches(ns, name) {
			return e.Setting
		}
	}
	return ""
}
