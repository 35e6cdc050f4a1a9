package reconcile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Source is the collections that a target reads. A collection is always written DATABASE.COLLECTION here,
// however the configuration spells it.
type Source struct {
	// Names is sorted.
	Names    []string  `json:"names,omitempty"`
	Patterns []Pattern `json:"patterns,omitempty"`
	// Origin is set for the stream of a partition whose target has origins, and is the origin of its one collection.
	Origin string `json:"origin,omitempty"`
}

// Pattern selects the collections whose names match Match and none of Except.
type Pattern struct {
	// Database, if set, is the only one that is searched, and the expressions see names without it.
	Database string   `json:"database,omitempty"`
	Match    string   `json:"match"`
	Except   []string `json:"except,omitempty"`
	// Without holds the exclusions of whole collections, which may be spelled with their database or without.
	Without []Exclusion `json:"without,omitempty"`
}

// everything stands for a selection that is not known.
var everything = Source{Patterns: []Pattern{{}}}

// Selects reports whether the source includes the collection.
func (s Source) Selects(collection string) bool {
	_, named := slices.BinarySearch(s.Names, collection)
	return named || slices.ContainsFunc(s.Patterns, func(p Pattern) bool { return p.selects(collection) })
}

// AnySelects reports whether one of the sources includes the collection.
func AnySelects(sources []Source, collection string) bool {
	return slices.ContainsFunc(sources, func(s Source) bool { return s.Selects(collection) })
}

// union returns a source that selects what any of these does.
func union(sources []Source) (all Source) {
	for _, s := range sources {
		all.Names, all.Patterns = append(all.Names, s.Names...), append(all.Patterns, s.Patterns...)
	}
	slices.Sort(all.Names)
	all.Names = slices.Compact(all.Names)
	return all
}

func (p Pattern) selects(collection string) bool {
	name, inDatabase := collection, true
	if p.Database != "" {
		name, inDatabase = strings.CutPrefix(collection, p.Database+".")
	}
	return inDatabase && compile(p.Match).MatchString(name) &&
		!slices.ContainsFunc(p.Except, func(except string) bool { return compile(except).MatchString(name) }) &&
		!slices.ContainsFunc(p.Without, func(e Exclusion) bool { return e.covers(collection) })
}

func (s Source) equal(other Source) bool {
	return s.Origin == other.Origin && slices.Equal(s.Names, other.Names) && slices.EqualFunc(s.Patterns, other.Patterns, func(a, b Pattern) bool {
		return a.Database == b.Database && a.Match == b.Match && slices.Equal(a.Except, b.Except) &&
			slices.EqualFunc(a.Without, b.Without, func(x, y Exclusion) bool { return x.Collection == y.Collection && x.Pattern == y.Pattern })
	})
}

// IsZero reports whether the source is unknown, as it is in a ledger of plan format 1.
func (s Source) IsZero() bool { return len(s.Names)+len(s.Patterns) == 0 }

// String lists the names, and each pattern between slashes.
func (s Source) String() string {
	parts := slices.Clone(s.Names)
	for _, p := range s.Patterns {
		part := "/" + p.Match + "/"
		if p.Match == "" {
			part = "every collection"
		}
		if p.Database != "" {
			part += " in " + p.Database
		}
		parts = append(parts, part)
	}
	if s.Origin != "" {
		return fmt.Sprintf("%s with the origin %q", strings.Join(parts, ", "), s.Origin)
	}
	return strings.Join(parts, ", ")
}

// Exclusion is a set of fields that are excluded from the collections that it names or matches.
type Exclusion struct {
	// Collection is a name with or without its database. Pattern takes its place if it is empty.
	Collection string `json:"collection,omitempty"`
	Pattern    string `json:"pattern,omitempty"`
	// Qualified says that the source names its collections with their databases.
	Qualified bool     `json:"qualified,omitempty"`
	Paths     []string `json:"paths,omitempty"`
}

func (e Exclusion) covers(collection string) bool {
	database, name, _ := strings.Cut(collection, ".")
	if e.Collection != "" {
		return e.Collection == collection || e.Collection == name
	}
	return PatternMatches(compile(e.Pattern), database, name, e.Qualified)
}

// PatternMatches reports whether an exclusion's pattern applies to a collection. Unless the source's names are
// qualified, a match of DATABASE.COLLECTION counts only if the pattern was clearly written for that form. Otherwise
// /log/ would cover every collection of a database named catalog. A pattern with a group named namespace is matched
// only against DATABASE.COLLECTION, which tells the database logs from a collection logs.old.
func PatternMatches(pattern *regexp.Regexp, database, collection string, qualified bool) bool {
	if pattern.SubexpIndex("namespace") >= 0 {
		return pattern.MatchString(database + "." + collection)
	}
	if pattern.MatchString(collection) {
		return true
	}
	match := pattern.FindStringIndex(database + "." + collection)
	if match == nil || qualified {
		return match != nil
	}
	text := pattern.String()
	spellsDot := strings.Contains(text, `\.`) || strings.Contains(text, "[.]") || strings.Contains(text, database+".")
	return spellsDot && match[0] == 0 && match[1] > len(database)
}

// excludedPaths returns the sorted paths that are excluded from one collection.
func excludedPaths(all []Exclusion, collection string) []string {
	var paths []string
	for _, e := range all {
		if e.covers(collection) {
			paths = append(paths, e.Paths...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// compiled caches a *regexp.Regexp for each expression, because a copy matches them for every span.
var compiled sync.Map

var matchNothing = regexp.MustCompile(`[^\s\S]`)

// compile returns the compiled expression. An invalid one, which only an edited ledger can hold, matches nothing.
func compile(expression string) *regexp.Regexp {
	cached, _ := compiled.Load(expression)
	re, ok := cached.(*regexp.Regexp)
	if ok {
		return re
	}
	re, err := regexp.Compile(expression)
	if err != nil {
		return matchNothing
	}
	compiled.Store(expression, re)
	return re
}

// index finds targets by the collections that they select, so that comparing a thousand targets with a thousand
// others does not take a million steps.
type index struct {
	sources map[string]Source
	// byCollection has the targets that name a collection, and withPatterns those that have a pattern.
	byCollection map[string][]string
	withPatterns []string
}

func (x *index) add(target string, source Source) {
	if x.sources == nil {
		x.sources, x.byCollection = map[string]Source{}, map[string][]string{}
	}
	x.sources[target] = source
	for _, collection := range source.Names {
		x.byCollection[collection] = append(x.byCollection[collection], target)
	}
	if len(source.Patterns) > 0 {
		x.withPatterns = append(x.withPatterns, target)
	}
}

// overlapping returns, sorted, the targets that may have a collection in common with a source.
func (x *index) overlapping(source Source) (targets []string) {
	for _, target := range x.withPatterns {
		if len(source.Patterns) > 0 || slices.ContainsFunc(source.Names, x.sources[target].Selects) {
			targets = append(targets, target)
		}
	}
	for _, collection := range source.Names {
		targets = append(targets, x.byCollection[collection]...)
	}
	if len(source.Patterns) > 0 {
		for collection, naming := range x.byCollection {
			if source.Selects(collection) {
				targets = append(targets, naming...)
			}
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}
