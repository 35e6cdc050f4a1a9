// Package origins gives each collection that fills a shared table its origin, which is the value that keeps its rows
// apart from those of the other collections. It does no I/O.
package origins

import (
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxCached bounds the cache, since collections can be created without end.
const maxCached = 100_000

// Rules select collections and give them their origins. They are safe for concurrent use.
type Rules struct {
	names    map[string]bool
	patterns []*regexp.Regexp

	// unique says that no two collections can have one origin. A collection's name is then its origin between prefix
	// and suffix.
	unique         bool
	prefix, suffix string

	cache  sync.Map // the origin of each collection that the patterns have been tried on
	cached atomic.Int64
}

// New returns the rules for the collections that have one of the names or match one of the patterns.
func New(names []string, patterns []*regexp.Regexp) *Rules {
	r := &Rules{names: map[string]bool{}, patterns: patterns}
	for _, name := range names {
		r.names[name] = true
	}
	switch {
	case !slices.ContainsFunc(patterns, func(re *regexp.Regexp) bool { return re.NumSubexp() > 0 }):
		r.unique = true
	case len(patterns) == 1 && len(names) == 0:
		r.prefix, r.suffix, r.unique = textAroundGroup(patterns[0])
	}
	return r
}

// textAroundGroup reports whether a pattern has the form ^PREFIX(GROUP)SUFFIX$, where the prefix and the suffix are
// literal and the group cannot be empty.
func textAroundGroup(re *regexp.Regexp) (prefix, suffix string, ok bool) {
	parsed, err := syntax.Parse(re.String(), syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat {
		return "", "", false
	}
	parts := parsed.Sub
	if parts[0].Op != syntax.OpBeginText || parts[len(parts)-1].Op != syntax.OpEndText {
		return "", "", false
	}
	afterGroup := false
	for _, part := range parts[1 : len(parts)-1] {
		switch literal := part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0; {
		case literal && afterGroup:
			suffix += string(part.Rune)
		case literal:
			prefix += string(part.Rune)
		case part.Op == syntax.OpCapture && !afterGroup:
			afterGroup = true
		default:
			return "", "", false
		}
	}
	return prefix, suffix, !re.MatchString(prefix + suffix)
}

// Of returns a collection's origin, or "" if the rules do not select the collection. A named collection's origin is its
// name. For any other it is the first group of the first pattern that matches, or the name if that group is missing or
// empty.
func (r *Rules) Of(collection string) string {
	if r.names[collection] {
		return collection
	}
	cached, _ := r.cache.Load(collection)
	if origin, known := cached.(string); known {
		return origin
	}
	origin := r.match(collection)
	added := r.cached.Add(1)
	if added%maxCached == 0 {
		r.cache.Clear()
	}
	r.cache.Store(collection, origin)
	return origin
}

func (r *Rules) match(collection string) string {
	for _, re := range r.patterns {
		switch groups := re.FindStringSubmatch(collection); {
		case len(groups) > 1 && groups[1] != "":
			return groups[1]
		case groups != nil:
			return collection
		}
	}
	return ""
}

// Selects reports whether the collection has an origin.
func (r *Rules) Selects(collection string) bool { return r.Of(collection) != "" }

// Names returns the collections that are selected by name, in no particular order.
func (r *Rules) Names() []string { return slices.Collect(maps.Keys(r.names)) }

// Unique reports whether it is certain that no two collections have the same origin, whatever their names.
func (r *Rules) Unique() bool { return r.unique }

// Collections returns the names of the collections that would have these origins. The rules must be Unique.
func (r *Rules) Collections(origins []string) (names []string) {
	for _, origin := range origins {
		if name := r.prefix + origin + r.suffix; r.Of(name) == origin {
			names = append(names, name)
		}
	}
	return names
}

// Owners returns the collection that has each origin. It returns a fault if two of the collections have the same one.
// target names what they fill.
func (r *Rules) Owners(target string, collections []string) (map[string]string, error) {
	owners := map[string]string{}
	for _, collection := range slices.Compact(slices.Sorted(slices.Values(collections))) {
		origin := r.Of(collection)
		if first, taken := owners[origin]; taken {
			return nil, SharedFault(target, origin, first, collection)
		}
		if origin != "" {
			owners[origin] = collection
		}
	}
	return owners, nil
}

// SharedFault returns the fault for two collections that have the same origin.
func SharedFault(target, origin, first, second string) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.Misconfigured,
		Err: fmt.Errorf("the collections %s and %s both have the origin %q in %s, so documents with equal _ids would overwrite each other",
			first, second, origin, target),
		Remedy: "Change from, so that it selects only one of them or the first group of its pattern tells them apart; " +
			"or drop or rename one of them. Then run again",
	}
}

// Changed returns the sorted origins that any of the collections has under only one of two sets of rules. Each function
// returns a collection's origin, or "".
func Changed(before, after func(collection string) string, collections []string) []string {
	changed := map[string]bool{}
	for _, collection := range collections {
		if was, now := before(collection), after(collection); was != now {
			changed[was], changed[now] = true, true
		}
	}
	delete(changed, "")
	return slices.Sorted(maps.Keys(changed))
}
