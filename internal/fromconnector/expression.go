package fromconnector

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
)

// expression is one of a connector's regular expressions, which must match the whole of a name.
type expression struct {
	tree       *syntax.Regexp // without the effect of ignoreCase
	ignoreCase bool
	// whole matches all of a text, and anywhere its first match.
	whole, anywhere *regexp.Regexp
}

var errJavaOnly = errors.New("has a regular expression that is not in RE2's syntax, such as one with a lookahead")

func compile(text string, ignoreCase bool) (*expression, error) {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil || strings.Contains(text, "&&") { // In Java, && intersects two classes of characters.
		return nil, errJavaOnly
	}
	e := &expression{tree: tree, ignoreCase: ignoreCase}
	e.whole, err = regexp.Compile(e.anchored(tree))
	if err == nil {
		e.anywhere, err = regexp.Compile(e.flags() + text)
	}
	if err != nil {
		return nil, errJavaOnly
	}
	return e, nil
}

// compileSearch compiles an expression that may match any piece of a name.
func compileSearch(text string, ignoreCase bool) (*expression, error) {
	e, err := compile(text, ignoreCase)
	if err != nil {
		return nil, err
	}
	before, after := ".*", ".*"
	if items := sequence(e.tree); len(items) > 0 {
		if items[0].Op == syntax.OpBeginText {
			before = ""
		}
		if items[len(items)-1].Op == syntax.OpEndText {
			after = ""
		}
	}
	return compile(before+"(?:"+write(e.tree, ".")+")"+after, ignoreCase)
}

func (e *expression) flags() string {
	if e.ignoreCase {
		return "(?i)"
	}
	return ""
}

func (e *expression) anchored(tree *syntax.Regexp) string {
	return e.flags() + "^" + write(withoutAnchors(tree), ".") + "$"
}

// within returns the expression as a piece of a longer one, in which its dots match only the given class of characters.
func (e *expression) within(class string) (string, error) {
	tree := withoutAnchors(e.tree)
	if contains(tree, func(node *syntax.Regexp) bool { return node.Op == syntax.OpBeginText || node.Op == syntax.OpEndText }) {
		return "", errors.New("has a regular expression with ^ or $ inside it")
	}
	if e.ignoreCase {
		return "(?i:" + write(tree, class) + ")", nil
	}
	return write(tree, class), nil
}

// sequence returns the items of a concatenation, or else the one item.
func sequence(tree *syntax.Regexp) []*syntax.Regexp {
	if tree.Op == syntax.OpConcat {
		return tree.Sub
	}
	return []*syntax.Regexp{tree}
}

func concat(items []*syntax.Regexp) *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpConcat, Sub: items}
}

// withoutAnchors always returns a concatenation, so that an alternation is written in parentheses.
func withoutAnchors(tree *syntax.Regexp) *syntax.Regexp {
	items := sequence(tree)
	if len(items) > 0 && items[0].Op == syntax.OpBeginText {
		items = items[1:]
	}
	if len(items) > 0 && items[len(items)-1].Op == syntax.OpEndText {
		items = items[:len(items)-1]
	}
	return concat(items)
}

func contains(tree *syntax.Regexp, is func(*syntax.Regexp) bool) bool {
	return is(tree) || slices.ContainsFunc(tree.Sub, func(sub *syntax.Regexp) bool { return contains(sub, is) })
}

func isAnyCharacter(node *syntax.Regexp) bool {
	return node.Op == syntax.OpAnyChar || node.Op == syntax.OpAnyCharNotNL
}

// write spells a tree with unnamed groups, and with dot for each "any character". Package syntax would surround a dot
// with flags that make the file hard to read, so a character of Unicode's private use area stands in for it.
func write(tree *syntax.Regexp, dot string) string {
	var rewrite func(node *syntax.Regexp) *syntax.Regexp
	rewrite = func(node *syntax.Regexp) *syntax.Regexp {
		if isAnyCharacter(node) {
			return &syntax.Regexp{Op: syntax.OpLiteral, Rune: []rune{0xe000}}
		}
		changed := *node
		changed.Name, changed.Sub = "", nil
		for _, sub := range node.Sub {
			changed.Sub = append(changed.Sub, rewrite(sub))
		}
		return &changed
	}
	return strings.ReplaceAll(rewrite(tree).String(), `\x{e000}`, dot)
}

// match is what an expression has matched. Its texts are templates of a route's topic.
type match struct {
	groups []string
	// before and after are the text that Java's replaceFirst keeps.
	before, after string
}

// unknownGroup is the text of a group that a route cannot refer to.
const unknownGroup = "\x00"

// matchText matches all of a text. Connect's routers then search it again, and replace only the first match.
func (e *expression) matchText(text string) (m match, ok bool) {
	if !e.whole.MatchString(text) {
		return m, false
	}
	at := e.anywhere.FindStringIndex(text)
	return match{e.anywhere.FindStringSubmatch(text), text[:at[0]], text[at[1]:]}, true
}

// stopsEarly reports whether the first match in a text can be shorter than the text, even if all of it matches.
func stopsEarly(tree *syntax.Regexp) bool {
	switch tree.Op {
	case syntax.OpConcat, syntax.OpCapture:
		return len(tree.Sub) > 0 && stopsEarly(tree.Sub[len(tree.Sub)-1])
	case syntax.OpAlternate:
		isEmpty := func(sub *syntax.Regexp) bool { return sub.Op == syntax.OpEmptyMatch }
		return slices.ContainsFunc(tree.Sub[:len(tree.Sub)-1], isEmpty) || slices.ContainsFunc(tree.Sub, stopsEarly)
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		return tree.Flags&syntax.NonGreedy != 0
	}
	return false
}

// replacementToken matches what is not plain text in a Java replacement.
var replacementToken = regexp.MustCompile(`\\.?|\$\{[^}]*\}|\$\d*|\{`)

// replace expands a Java replacement, in which $1 and ${name} stand for groups.
func (e *expression) replace(m match, replacement string) (string, error) {
	var err error
	text := replacementToken.ReplaceAllStringFunc(replacement, func(token string) string {
		group, rest := -1, ""
		switch {
		case strings.HasPrefix(token, "${"):
			group = e.anywhere.SubexpIndex(token[2 : len(token)-1])
		case strings.HasSuffix(token, "{"): // It is illegal in a topic, and a route would read it as a placeholder.
		case token[0] == '\\':
			return token[1:]
		case len(token) > 1:
			// Java takes as many digits as give the number of a group.
			for end := 2; end <= len(token); end++ {
				if n, _ := strconv.Atoi(token[1:end]); n < len(m.groups) {
					group, rest = n, token[end:]
				}
			}
		}
		if group < 0 || m.groups[group] == unknownGroup {
			err = errors.New("has a replacement with a placeholder, or with a group that is missing or repeated")
			return ""
		}
		return m.groups[group] + rest
	})
	return m.before + text + m.after, err
}
