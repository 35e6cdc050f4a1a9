package fromconnector

import (
	"errors"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A connector's expressions are matched against a topic or a namespace, such as cdc.shop.orders, and a route's against
// the collection's name alone. This file matches an expression against the known start of such a text, and returns the
// expressions that the unknown end must match.

// remainder is one way in which an expression can go on after a prefix.
type remainder struct {
	// pattern is what the end of the text must match. It is empty if every end matches.
	pattern string
	// match refers to the groups of pattern as {1}, {2} and so on.
	match
}

// maxSteps bounds the search, which backtracks.
const maxSteps = 20_000

// after returns the remainders for a text that consists of prefix and an end that is not empty. The template end stands
// for that end. As in the expression itself, the first remainder that matches decides.
func (e *expression) after(prefix, end string) ([]remainder, error) {
	s := &search{expression: e, prefix: []rune(prefix), end: end}
	s.walk([]step{{node: e.tree}}, 0, make([]span, e.tree.MaxCap()+1))
	if s.steps > maxSteps {
		return nil, errors.New("has a regular expression that is too complex to turn into routes")
	}
	return s.found, nil
}

type search struct {
	*expression
	prefix []rune
	end    string
	steps  int
	found  []remainder
}

// step is a node that is yet to be matched, or else the end of a group.
type step struct {
	node   *syntax.Regexp
	closes int
}

// span is the piece of the prefix that a group has matched.
type span struct{ start, end int }

// walk matches the steps from a position in the prefix, and tries the alternatives in the order that Java does.
func (s *search) walk(todo []step, at int, spans []span) {
	s.steps++
	switch {
	case s.steps > maxSteps, len(todo) == 0, len(s.found) > 0 && s.found[len(s.found)-1].pattern == "":
		return
	case at == len(s.prefix):
		s.finish(todo, spans)
		return
	}
	node, rest := todo[0].node, todo[1:]
	first := func(nodes ...*syntax.Regexp) []step {
		var steps []step
		for _, node := range nodes {
			steps = append(steps, step{node: node})
		}
		return append(steps, rest...)
	}
	if node == nil {
		spans = slices.Clone(spans)
		spans[todo[0].closes].end = at
		s.walk(rest, at, spans)
		return
	}

	switch node.Op {
	case syntax.OpEmptyMatch:
		s.walk(rest, at, spans)
	case syntax.OpBeginText, syntax.OpBeginLine:
		if at == 0 {
			s.walk(rest, at, spans)
		}
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		if node.Op == syntax.OpLiteral && len(node.Rune) > 1 {
			rest = first(&syntax.Regexp{Op: syntax.OpLiteral, Flags: node.Flags, Rune: node.Rune[1:]})
		}
		if s.accepts(node, s.prefix[at]) {
			s.walk(rest, at+1, spans)
		}
	case syntax.OpConcat:
		s.walk(first(node.Sub...), at, spans)
	case syntax.OpAlternate:
		for _, sub := range node.Sub {
			s.walk(first(sub), at, spans)
		}
	case syntax.OpCapture:
		spans = slices.Clone(spans)
		spans[node.Cap] = span{at, len(s.prefix)}
		s.walk(append([]step{{node: node.Sub[0]}, {closes: node.Cap}}, rest...), at, spans)
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		for _, nodes := range unroll(node) {
			s.walk(first(nodes...), at, spans)
		}
	case syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		s.steps = maxSteps + 1
	}
}

// accepts reports whether a node's first character matches.
func (s *search) accepts(node *syntax.Regexp, r rune) bool {
	if node.Op == syntax.OpLiteral {
		ignoreCase := s.ignoreCase || node.Flags&syntax.FoldCase != 0
		return node.Rune[0] == r || ignoreCase && strings.EqualFold(string(node.Rune[0]), string(r))
	}
	for bounds := range slices.Chunk(node.Rune, 2) {
		inRange := func(r rune) bool { return bounds[0] <= r && r <= bounds[1] }
		if inRange(r) || s.ignoreCase && (inRange(unicode.ToLower(r)) || inRange(unicode.ToUpper(r))) {
			return true
		}
	}
	return isAnyCharacter(node)
}

// unroll returns the ways to begin a repetition, in the order of their preference.
func unroll(node *syntax.Regexp) [][]*syntax.Regexp {
	once, mayStop := []*syntax.Regexp{node.Sub[0]}, true
	switch node.Op {
	case syntax.OpStar, syntax.OpPlus:
		once = append(once, &syntax.Regexp{Op: syntax.OpStar, Flags: node.Flags, Sub: node.Sub})
		mayStop = node.Op == syntax.OpStar
	case syntax.OpRepeat:
		if node.Max == 0 {
			return [][]*syntax.Regexp{nil}
		}
		fewer := *node
		fewer.Min, fewer.Max = max(node.Min-1, 0), max(node.Max-1, -1)
		once, mayStop = append(once, &fewer), node.Min == 0
	}
	switch {
	case !mayStop:
		return [][]*syntax.Regexp{once}
	case node.Flags&syntax.NonGreedy != 0:
		return [][]*syntax.Regexp{nil, once}
	}
	return [][]*syntax.Regexp{once, nil}
}

// finish adds the remainder that consists of the steps which are left at the end of the prefix.
func (s *search) finish(todo []step, spans []span) {
	var items []*syntax.Regexp
	for _, step := range todo {
		switch {
		case step.node != nil:
			items = append(items, sequence(step.node)...)
		case len(items) > 0: // The group began in the prefix, and goes on after it.
			items = []*syntax.Regexp{{Op: syntax.OpCapture, Cap: step.closes, Sub: []*syntax.Regexp{concat(items)}}}
		}
	}
	tree := withoutAnchors(concat(items))
	if len(tree.Sub) == 0 {
		return
	}

	found := remainder{match: match{groups: make([]string, len(spans))}}
	if !matchesAll(tree) {
		found.pattern = s.anchored(tree)
	}
	found.groups[0] = string(s.prefix) + s.end
	for i := 1; i < len(spans); i++ {
		found.groups[i] = string(s.prefix[spans[i].start:spans[i].end])
	}
	for i, group := range groupsIn(tree) {
		if found.pattern == "" {
			found.groups[group] += s.end
		} else {
			found.groups[group] += "{" + strconv.Itoa(i+1) + "}"
		}
	}
	for _, group := range repeatedGroups(s.tree) {
		found.groups[group] = unknownGroup
	}
	if !slices.ContainsFunc(s.found, func(earlier remainder) bool { return earlier.pattern == found.pattern }) {
		s.found = append(s.found, found)
	}
}

// matchesAll reports whether a tree is .* or .+, perhaps in groups.
func matchesAll(tree *syntax.Regexp) bool {
	switch tree.Op {
	case syntax.OpConcat, syntax.OpCapture:
		return len(tree.Sub) == 1 && matchesAll(tree.Sub[0])
	case syntax.OpStar, syntax.OpPlus:
		return isAnyCharacter(tree.Sub[0])
	}
	return false
}

// groupsIn returns the original numbers of a tree's groups, in the order in which they are written.
func groupsIn(tree *syntax.Regexp) (groups []int) {
	if tree.Op == syntax.OpCapture {
		groups = append(groups, tree.Cap)
	}
	for _, sub := range tree.Sub {
		groups = append(groups, groupsIn(sub)...)
	}
	return groups
}

// repeatedGroups returns the groups that can match more than once, and so on both sides of the end of the prefix.
func repeatedGroups(tree *syntax.Regexp) (groups []int) {
	if tree.Op == syntax.OpStar || tree.Op == syntax.OpPlus || tree.Op == syntax.OpRepeat {
		return groupsIn(tree)
	}
	for _, sub := range tree.Sub {
		groups = append(groups, repeatedGroups(sub)...)
	}
	return groups
}
