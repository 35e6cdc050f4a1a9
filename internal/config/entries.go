package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entries returns the fields of a YAML mapping in file order, with each merge key (<<) replaced by the fields that it
// brings in. Null counts as an empty mapping.
func (f field) entries(expected string) ([]field, bool) {
	switch {
	case isNull(f.node):
		return nil, true
	case f.node.Kind != yaml.MappingNode:
		f.fail(describe(f.node), expected)
		return nil, false
	}

	written := f.writtenEntries()
	taken := make(map[string]bool, len(written))
	for _, e := range written {
		taken[e.key] = true
	}
	var all []field
	for _, e := range written {
		if !e.isMerge {
			all = append(all, e)
			continue
		}
		for _, merged := range f.mergedEntries(e) {
			if !taken[merged.key] {
				taken[merged.key] = true
				all = append(all, merged)
			}
		}
	}
	return all, true
}

// writtenEntries returns the fields that are written in the mapping itself, and reports invalid and duplicate keys.
func (f field) writtenEntries() []field {
	var fields []field
	lines := map[string]int{}
	afterURL := false
	for i := 0; i+1 < len(f.node.Content); i += 2 {
		line := f.node.Content[i].Line
		key, value := followAlias(f.node.Content[i]), followAlias(f.node.Content[i+1])
		e := f.child(key.Value, line, value)
		e.isMerge = key.ShortTag() == "!!merge"
		first, repeated := lines[e.key]
		switch {
		case key.Kind != yaml.ScalarNode:
			f.child(redacted, line, nil).fail("the key "+describe(key), "a word")
		case afterURL && isNull(value) && value.Value == "":
			// Inside { }, YAML ends a value at a comma, so this key may be a piece of a password.
			f.child("url", line, nil).fail("a comma ends the value inside { }", "quotes around the URL")
			continue
		case strings.Contains(e.key, "${"):
			e.fail("variables are not replaced in keys", "the name itself")
		case repeated:
			e.fail(fmt.Sprintf("repeats the key on line %d", first), "each key once")
		default:
			lines[e.key] = line
			fields = append(fields, e)
		}
		afterURL = f.node.Style&yaml.FlowStyle != 0 && e.key == "url"
	}
	return fields
}

// mergedEntries returns the fields of the mapping, or the list of mappings, under a merge key. If two of them have the
// same key, the earlier one wins.
func (f field) mergedEntries(merge field) []field {
	sources := []*yaml.Node{merge.node}
	if merge.node.Kind == yaml.SequenceNode {
		sources = merge.node.Content
	}
	var fields []field
	for _, source := range sources {
		f.node = followAlias(source)
		if f.node.Kind != yaml.MappingNode {
			merge.fail(describe(f.node), "a mapping to merge, or a list of them")
			continue
		}
		entries, _ := f.entries("")
		fields = append(fields, entries...)
	}
	return fields
}

// namedEntries returns the fields of a mapping whose keys the user chooses. There must be at least one.
func (f field) namedEntries(what string) []field {
	before := len(f.d.problems)
	entries, _ := f.entries("a mapping with a key for each " + what)
	if len(entries) == 0 && len(f.d.problems) == before {
		f.fail("is empty", "at least one "+what)
	}
	return entries
}
