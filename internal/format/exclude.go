package format

import (
	"bytes"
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

// maxCachedCollections bounds an Encoder's cache, in case new collections keep appearing.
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

// pathNode is a node in the tree of one collection's excluded paths, or of its included ones.
type pathNode struct {
	children map[string]*pathNode
	// listed says that a path ends here.
	listed bool
}

func pathProblem(steps []string) string {
	switch {
	case slices.Contains(steps, ""):
		return "has an empty field name; write a path such as cards.number"
	case steps[0] == "_id":
		return "cannot be excluded, because the _id is every record's key"
	case slices.ContainsFunc(steps, isWildcard):
		// As a field name it would match nothing, and the value would be published.
		return "has a wildcard; name each field, and omit array indexes from the path: cards.number covers every element of cards"
	case slices.ContainsFunc(steps, bracketedIndex.MatchString):
		return "has an index in brackets; write phones.0 for phones[0]"
	case slices.ContainsFunc(steps[:len(steps)-1], func(step string) bool { return strings.HasSuffix(step, `\`) }):
		return "has a backslash before a dot; remove it, since price.usd also covers a field with that dot in its name"
	}
	return ""
}

var bracketedIndex = regexp.MustCompile(`\[[0-9]+\]$`)

func isWildcard(step string) bool {
	return step == "$" || strings.Contains(step, "*") || strings.HasPrefix(step, "$[") || strings.HasSuffix(step, "[]")
}

func (n *pathNode) add(steps []string) {
	for _, step := range steps {
		if n.children == nil {
			n.children = map[string]*pathNode{}
		}
		if n.children[step] == nil {
			n.children[step] = new(pathNode)
		}
		n = n.children[step]
	}
	n.listed = true
}

// pathSet holds the nodes that a value's path may have reached. There can be several, because an excluded path may name
// an array index or omit it. A number in an excluded path matches both an index and a field name.
type pathSet []*pathNode

func (p pathSet) listed() bool {
	return slices.ContainsFunc(p, func(n *pathNode) bool { return n.listed })
}

// step goes down by one field name or array index. Its result is a slice of s.stack.
func (s *scrubber) step(from pathSet, name []byte, index bool) pathSet {
	start := len(s.stack)
	for _, node := range from {
		if index || node.listed {
			s.push(start, node)
		}
		if child := node.children[string(name)]; child != nil {
			s.push(start, child)
		}
	}
	return s.stack[start:]
}

func (s *scrubber) push(start int, node *pathNode) {
	if !slices.Contains(s.stack[start:], node) {
		s.stack = append(s.stack, node)
	}
}

// dotted goes down by each part of a dotted path. If indexes is set, a number after the first part may be an array
// index.
func (s *scrubber) dotted(from pathSet, path []byte, indexes bool) pathSet {
	for first, more := true, true; more && len(from) > 0; first = false {
		var name []byte
		name, path, more = bytes.Cut(path, []byte("."))
		from = s.step(from, name, indexes && !first && isNumber(name))
	}
	return from
}

func isNumber(name []byte) bool {
	return len(name) > 0 && !slices.ContainsFunc(name, func(c byte) bool { return c < '0' || c > '9' })
}
