package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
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
