package format

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// These are the configuration keys of exclusions.
const (
	excludeFields      = "exclude_fields"
	excludeCollections = "exclude_collections"
)

// maxCachedCollections bounds an excluder's cache, in case new collections keep appearing.
const maxCachedCollections = 10_000

var everyCollection = regexp.MustCompile(".*")

// ParseExclusion parses the collections that an entry of exclude_fields or exclude_collections applies to: a name,
// DATABASE.COLLECTION, a /regular expression/, or * for all. Its error does not quote the text.
func ParseExclusion(text string) (pipeline.Exclusion, error) {
	switch {
	case text == "*":
		return pipeline.Exclusion{Pattern: everyCollection}, nil
	case len(text) > 1 && text[0] == '/' && text[len(text)-1] == '/':
		pattern, err := regexp.Compile(text[1 : len(text)-1])
		if err != nil {
			return pipeline.Exclusion{}, errors.New("is not a regular expression; expected one in RE2's syntax between the slashes")
		}
		return pipeline.Exclusion{Pattern: pattern}, nil
	case text == "" || strings.Contains(text, "*") || text[0] == '/' || text[0] == '^':
		// As a name it would match nothing, and the data would be published.
		return pipeline.Exclusion{}, errors.New(`is neither a name nor a pattern; expected a name, "*" alone, or a regular expression between slashes, such as /^cust/`)
	}
	return pipeline.Exclusion{Collection: text}, nil
}

// exclusions returns the entries of ExcludeCollections and ExcludeFields, in an order that is always the same.
func (o Options) exclusions() ([]pipeline.Exclusion, error) {
	var all []pipeline.Exclusion
	for _, text := range o.ExcludeCollections {
		entry, err := ParseExclusion(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %q %w", excludeCollections, text, err)
		}
		entry.Setting = excludeCollections
		all = append(all, entry)
	}
	for _, text := range slices.Sorted(maps.Keys(o.ExcludeFields)) {
		entry, err := ParseExclusion(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %q %w", excludeFields, text, err)
		}
		entry.Setting, entry.Paths = excludeFields, slices.Clone(o.ExcludeFields[text])
		for _, path := range entry.Paths {
			if problem := pathProblem(strings.Split(path, ".")); problem != "" {
				return nil, fmt.Errorf("%s of %s: %q %s", excludeFields, text, path, problem)
			}
		}
		if len(entry.Paths) > 0 { // An Exclusion without paths would exclude the whole collection.
			all = append(all, entry)
		}
	}
	return all, nil
}

// excluded combines all the entries that apply to one collection.
type excluded struct {
	whole  bool
	fields *pathNode // nil if no field is excluded
}

// excluder finds what is excluded from each collection. It caches its answers, because patterns are slow.
type excluder struct {
	entries []pipeline.Exclusion
	cache   map[pipeline.Namespace]excluded
}

// of returns what is excluded from a collection. name is how a pipeline.Need spells the collection.
func (x *excluder) of(ns pipeline.Namespace, name string) excluded {
	if len(x.entries) == 0 || ns.Collection == "" {
		return excluded{}
	}
	sum, known := x.cache[ns]
	if known {
		return sum
	}
	for _, entry := range x.entries {
		if !entry.Matches(ns, name) {
			continue
		}
		sum.whole = sum.whole || len(entry.Paths) == 0
		for _, path := range entry.Paths {
			if sum.fields == nil {
				sum.fields = new(pathNode)
			}
			sum.fields.add(strings.Split(path, "."))
		}
	}
	if x.cache == nil || len(x.cache) == maxCachedCollections {
		x.cache = map[pipeline.Namespace]excluded{}
	}
	x.cache[ns] = sum
	return sum
}
