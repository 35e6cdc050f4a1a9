package config

import (
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const wantFrom = "the name of a collection, a /regular expression/, or a list of them"

// Selection is the collections of a table that many of them fill. Its names are spelled as in the file.
type Selection struct {
	Names    []string
	Patterns []*regexp.Regexp
}

// decodeFrom sets the table's one collection, or else its Selection.
func decodeFrom(f field, t *Table, watched sourceScope) {
	names, patterns := decodeSelection(f, wantFrom, watched)
	if len(names) == 1 && len(patterns) == 0 && f.node.Kind != yaml.SequenceNode {
		ns := watched.namespace(names[0])
		t.Database, t.Collection = ns.Database, ns.Collection
		return
	}
	if len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
		f.fail("names a collection twice", "each collection once")
	}
	t.Selection = &Selection{Names: names, Patterns: patterns}
}

// checkOrigin reports a table that many collections fill, and that has no column to tell them apart.
func checkOrigin(table field, t Table) {
	if t.Selection != nil && t.Mapping.Origin == "" {
		table.lookup("from").fail("is a pattern or a list, and the table has no origin",
			"a column that keeps the collections' rows apart, as in origin: tenant")
	}
}

// decodeSelection reads one or more names and /regular expressions/.
func decodeSelection(f field, expected string, watched sourceScope) (names []string, patterns []*regexp.Regexp) {
	for _, item := range f.list(expected, 1) {
		text, ok := item.text(expected)
		switch {
		case !ok:
		case len(text) > 1 && text[0] == '/' && text[len(text)-1] == '/':
			if re, err := regexp.Compile(text[1 : len(text)-1]); err == nil {
				patterns = append(patterns, re)
			} else {
				item.fail("is not a regular expression", "one in RE2's syntax between the slashes")
			}
		default:
			watched.resolve(item, text)
			names = append(names, text)
		}
	}
	return names, patterns
}
