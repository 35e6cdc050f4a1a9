package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// key declares one key of a YAML mapping, and how to decode it.
type key struct {
	name        string
	present     func(field)
	absent      func(field) // may be nil
	alternative string      // another key whose presence makes this one optional
}

func optional(name string, decode func(field)) key { return key{name: name, present: decode} }

func required(name, expected string, decode func(field)) key {
	return optional(name, decode).ifAbsent(func(f field) { f.fail("is missing", expected) })
}

func (k key) ifAbsent(do func(field)) key {
	k.absent = do
	return k
}

func (k key) unless(alternative string) key {
	k.alternative = alternative
	return k
}

// decode reads a mapping with a fixed set of keys. The keys are decoded in the order of the arguments, so each may
// depend on the earlier ones.
func (f field) decode(keys ...key) {
	var names []string
	for _, k := range keys {
		names = append(names, k.name)
	}
	entries, ok := f.entries("a mapping with " + orList(names))
	if !ok {
		return
	}

	given := map[string]field{}
	misspelled := map[string]bool{} // a misspelled key is not also reported as missing
	for _, e := range entries {
		if slices.Contains(names, e.key) {
			given[e.key] = e
		} else if meant := closestKey(e.key, names); meant != "" {
			misspelled[meant] = true
			e.report(fmt.Errorf("unknown key; did you mean %s?", meant))
		} else {
			e.fail("unknown key", orList(names))
		}
	}

	for _, k := range keys {
		e, isGiven := given[k.name]
		_, hasAlternative := given[k.alternative]
		switch {
		case isGiven:
			k.present(e)
		case k.absent != nil && !hasAlternative && !misspelled[k.name]:
			k.absent(f.child(k.name, f.line, nil))
		}
	}
}

// closestKey returns the name that word is probably a typo of, or "". A typo is at most two edits, which must leave
// at least half of the name unchanged.
func closestKey(word string, names []string) (closest string) {
	if len(word) > maxKeyDisplay {
		return ""
	}
	fewest := 3
	for _, name := range names {
		edits := levenshtein.ComputeDistance(strings.ToLower(word), name)
		if edits < fewest && 2*edits <= len(name) {
			closest, fewest = name, edits
		}
	}
	return closest
}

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
func (f field) writtenEntries() (fields []field) {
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

// lookup returns the field that has the key, or f itself if f has no such field.
func (f field) lookup(key string) field {
	if f.node.Kind != yaml.MappingNode {
		return f
	}
	entries, _ := f.entries("")
	if i := slices.IndexFunc(entries, func(e field) bool { return e.key == key }); i >= 0 {
		return entries[i]
	}
	return f
}
