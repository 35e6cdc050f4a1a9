package format

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
)

// pathNode is a node in the tree of one collection's excluded paths.
type pathNode struct {
	children map[string]*pathNode
	excluded bool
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
	n.excluded = true
}

// pathSet holds the nodes that a value's path may have reached. There can be several, because an excluded path may name
// an array index or omit it. A number in an excluded path matches both an index and a field name.
type pathSet []*pathNode

func (p pathSet) excluded() bool {
	return slices.ContainsFunc(p, func(n *pathNode) bool { return n.excluded })
}

// matcher follows paths through a tree. The sets that it returns are slices of its stack.
type matcher struct{ stack []*pathNode }

// step goes down by one field name or array index.
func (m *matcher) step(from pathSet, name []byte, index bool) pathSet {
	start := len(m.stack)
	for _, node := range from {
		if index || node.excluded {
			m.push(start, node)
		}
		if child := node.children[string(name)]; child != nil {
			m.push(start, child)
		}
	}
	return m.stack[start:]
}

func (m *matcher) push(start int, node *pathNode) {
	if !slices.Contains(m.stack[start:], node) {
		m.stack = append(m.stack, node)
	}
}

// dotted goes down by each part of a dotted path. If indexes is set, a number after the first part may be an array
// index.
func (m *matcher) dotted(from pathSet, path []byte, indexes bool) pathSet {
	for first, more := true, true; more && len(from) > 0; first = false {
		var name []byte
		name, path, more = bytes.Cut(path, []byte("."))
		from = m.step(from, name, indexes && !first && isNumber(name))
	}
	return from
}

func isNumber(name []byte) bool {
	return len(name) > 0 && !slices.ContainsFunc(name, func(c byte) bool { return c < '0' || c > '9' })
}
