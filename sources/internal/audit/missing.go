package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxMissingFields bounds the warnings for a table that is mapped to the wrong collection.
const maxMissingFields = 50

// targetField is a field that a target reads.
type targetField struct {
	pipeline.Field
	target string
}

// fieldSearch is the search for a field in all the collections of its target. It is enough that one of them has it.
type fieldSearch struct {
	targetField
	needs []*pipeline.Need
	pathResult
}

func searchesFor(needs []pipeline.Need) (searches []*fieldSearch) {
	byField := map[targetField]*fieldSearch{}
	for i, need := range needs {
		for _, field := range need.Fields {
			key := targetField{field, need.Target}
			if byField[key] == nil {
				byField[key] = &fieldSearch{targetField: key}
				searches = append(searches, byField[key])
			}
			byField[key].needs = append(byField[key].needs, &needs[i])
		}
	}
	return searches
}

func (s *fieldSearch) covers(c Collection) bool {
	return c.Selected && slices.ContainsFunc(s.needs, func(need *pipeline.Need) bool { return need.Selects(c.Name) })
}

// MissingFields samples the collections until the budget is spent, and returns a warning for each of the needs' Fields
// that no sampled document has. It says nothing of an empty collection.
func MissingFields(needs []pipeline.Need, collections []Collection, budget time.Duration, sample SampleFunc) (warnings []string) {
	searches, hidden, began := searchesFor(needs), ExclusionsOf(needs), time.Now()
	for _, c := range collections {
		open := slices.DeleteFunc(slices.Clone(searches), func(s *fieldSearch) bool { return s.found || !s.covers(c) })
		if len(open) == 0 {
			continue
		}
		if time.Since(began) >= budget {
			for _, s := range open {
				s.failed = true
			}
			continue
		}
		var fields Fields
		for _, s := range open {
			fields.expect(s.Path)
		}
		documents, err := sample(c.Namespace, &fields, func() bool {
			return !slices.ContainsFunc(open, func(s *fieldSearch) bool { return !fields.Has(s.Path) })
		})
		for _, s := range open {
			s.record(s.Path, &fields, documents, err, hidden)
		}
	}
	return describeMissing(searches)
}

func describeMissing(searches []*fieldSearch) (warnings []string) {
	var unchecked []string
	for _, s := range searches {
		// If a child's array is missing, its columns need no warnings of their own.
		explained := slices.ContainsFunc(searches, func(other *fieldSearch) bool {
			return !other.found && other.target == s.target &&
				(other.Path == s.Within || strings.HasPrefix(s.Within, other.Path+"."))
		})
		switch {
		case s.found || explained:
		case s.missed:
			warnings = append(warnings, s.warning())
		case s.failed:
			unchecked = append(unchecked, s.collections()...)
		}
	}
	if extra := len(warnings) - maxMissingFields; extra > 0 {
		warnings = append(warnings[:maxMissingFields], fmt.Sprintf("No sampled document has %d more of the mapped fields. "+
			"Correct those above, and check again.", extra))
	}
	if len(unchecked) > 0 {
		warnings = append(warnings, fmt.Sprintf("No documents of %s could be sampled in time, so the spelling of the mapped fields is unchecked. "+
			"Check again, or compare the paths with a document yourself.", namelist.Join(unchecked)))
	}
	return warnings
}

// collections returns the names and the patterns of the target's collections.
func (s *fieldSearch) collections() (names []string) {
	for _, need := range s.needs {
		names = append(names, entryText(pipeline.Exclusion{Collection: need.Collection, Pattern: need.Pattern}))
	}
	return names
}

func (s *fieldSearch) warning() string {
	text := fmt.Sprintf("No sampled document of %s has the field %s, which %s reads",
		namelist.Join(s.collections()), s.Path, cmp.Or(s.Reader, "the sink"))
	if s.nearest == "" {
		return text + ". Correct the path, unless the field is rare or is yet to be written."
	}
	text += "; a similar field is " + s.nearest
	path, reachable := s.nearest, true
	if s.Within != "" {
		path, reachable = strings.CutPrefix(s.nearest, s.Within+".")
	}
	if !reachable || strings.Contains(path, hiddenName) {
		return text + ". If that field is meant, correct the path."
	}
	return text + ". If that field is meant, write path: " + path
}
