package pipeline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// Need says that a sink wants the changes of a collection. Several needs may name the same collection.
type Need struct {
	// Collection is a name in the source's database, or DATABASE.COLLECTION if the source watches a cluster.
	Collection string
	// Pattern takes the place of Collection. It selects every collection whose name matches it and none of Except,
	// apart from the server's system and temporary collections. Dropping such a collection does not halt the stream.
	Pattern *regexp.Regexp
	Except  []*regexp.Regexp
	// Documents says that the sink needs the whole document with each update.
	Documents bool
	// Images says that the sink needs the exact document before and after each change.
	Images bool
	// DocumentKey says that a document is identified by its whole document key, including the shard key, and not
	// by its _id alone. An event's ID is then that key as a document, and its Key is that document as text.
	DocumentKey bool
	// Exclusions are the entries of the sink's configuration that keep collections or fields out of the sink.
	// For a need with no Target, changing the excluded paths of a collection counts as changing its mapping.
	Exclusions []Exclusion

	// Target names what the sink fills from the collection: a table, or a projector's output. Needs with the same
	// Target are copied and rebuilt together, and must agree on the fields below. A sink that names its targets
	// must check Event.For. If Target is empty, a named collection is a target with that name, and the collections
	// that only patterns select are the target "*".
	Target string
	// Mapping and Version say how the target is filled. If either differs from the one that filled the target, it
	// must be rebuilt. A process with a lower Version, or with a Mapping that has been replaced, is outdated.
	Mapping string
	Version int
	// Refill says how the target is rebuilt. If it is empty, the target cannot be rebuilt.
	Refill Refill
	// NoCopy says that the target wants only changes, and never a copy of the existing documents.
	NoCopy bool
}

// Selects reports whether the need covers the collection with this name, spelled as in Collection.
func (n Need) Selects(name string) bool {
	if !n.isPattern() {
		return name == n.Collection
	}
	return n.Pattern.MatchString(name) && !slices.ContainsFunc(n.Except, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

func (n Need) isPattern() bool { return n.Pattern != nil }

// Excludes reports whether one of the need's Exclusions excludes the whole collection. A source does not read
// such a collection for this need, even if the need selects its name.
func (n Need) Excludes(ns Namespace, name string) bool {
	return slices.ContainsFunc(n.Exclusions, func(e Exclusion) bool { return len(e.Paths) == 0 && e.Matches(ns, name) })
}

// Hides returns the Setting that excludes or masks all or part of the field at a dotted path, or "" if none does.
// The value of a hidden field must not appear in any key or message.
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

// Exclusion is an entry of the configuration that keeps a collection or some of its fields out of a sink.
// An entry that matches nothing may be a mistake that lets private data through, so an Auditor checks each one.
type Exclusion struct {
	// Setting is the entry's configuration key, for messages: exclude_fields, exclude_collections or mask.
	Setting string
	// Collection is a name, or DATABASE.COLLECTION. Pattern takes its place in an entry that covers many.
	Collection string
	Pattern    *regexp.Regexp
	// Paths are the dotted paths that are excluded or masked. If there are none, the whole collection is excluded.
	Paths []string
}

// Matches reports whether the entry applies to the collection ns, which a Need spells as name. An entry may name
// the collection with or without its database, however the source names it.
func (e Exclusion) Matches(ns Namespace, name string) bool {
	if e.Pattern == nil {
		return e.Collection == ns.Collection || e.Collection == ns.String()
	}
	return reconcile.PatternMatches(e.Pattern, ns.Database, ns.Collection, name != ns.Collection)
}
