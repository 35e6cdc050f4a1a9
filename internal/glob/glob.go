// Package glob recognizes a name that was meant to select many collections, so that a message can give the pattern to
// write in its place. The configuration itself has no wildcards: a pattern is a regular expression between slashes.
package glob

import (
	"regexp"
	"strings"
)

var (
	// wildcard matches the wildcards of a shell, and the % of SQL unless it begins a URL's escape.
	wildcard = regexp.MustCompile(`\*+|\?+|\[[!^]?[\w-]+\]|\{[^{},]*(,[^{},]*)+\}|%([[:xdigit:]]{2})?`)
	// regexpSyntax matches what a regular expression is likely to have, and a glob is not.
	regexpSyntax = regexp.MustCompile(`^\^|\\[.dw]|\.\+|[_(-]\.\*|\][+*]|\(.*\|.*\)`)
)

// PatternFor returns the pattern, as a configuration file spells it, for a name that has wildcards or is a regular
// expression without its slashes. A single wildcard becomes a group, which gives a table's origin.
func PatternFor(name string) (pattern string, ok bool) {
	if _, err := regexp.Compile(name); err == nil && regexpSyntax.MatchString(name) {
		return forFile(strings.TrimSuffix(strings.TrimPrefix(name, "^"), "$")), true
	}
	var wildcards [][]int
	for _, at := range wildcard.FindAllStringIndex(name, -1) {
		if text := name[at[0]:at[1]]; text[0] != '%' || text == "%" {
			wildcards = append(wildcards, at)
		}
	}
	var expression strings.Builder
	end := 0
	for _, at := range wildcards {
		part := translate(name[at[0]:at[1]])
		switch {
		case len(wildcards) == 1:
			part = "(" + part + ")"
		case strings.Contains(part, "|"):
			part = "(?:" + part + ")"
		}
		expression.WriteString(regexp.QuoteMeta(name[end:at[0]]) + part)
		end = at[1]
	}
	expression.WriteString(regexp.QuoteMeta(name[end:]))
	if _, err := regexp.Compile(expression.String()); err != nil || len(wildcards) == 0 {
		return "", false
	}
	return forFile(expression.String()), true
}

// translate returns the regular expression for one wildcard.
func translate(wildcard string) string {
	switch wildcard[0] {
	case '?':
		return strings.Repeat(".", len(wildcard))
	case '[':
		return strings.Replace(wildcard, "[!", "[^", 1)
	case '{':
		return strings.ReplaceAll(regexp.QuoteMeta(wildcard[1:len(wildcard)-1]), ",", "|")
	}
	return ".*"
}

// forFile anchors an expression and puts it between slashes. It adds quotes if YAML needs them inside [ ] or { }.
func forFile(expression string) string {
	pattern := "/^" + expression + "$/"
	if strings.ContainsAny(pattern, "[]{},#:?") {
		return "'" + strings.ReplaceAll(pattern, "'", "''") + "'"
	}
	return pattern
}
