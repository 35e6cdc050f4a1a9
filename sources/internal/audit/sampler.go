package audit

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/cenkalti/backoff/v4"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A collection that lacks a path is sampled again after a wait that doubles between these bounds.
const minResample, maxResample = 5 * time.Second, 10 * time.Minute

// Sampler looks in sample documents for the paths that a sink excludes or masks. It stops looking for a path once a
// document has had it, so a stream whose paths are all correct takes no more samples. Its zero value is ready to use,
// and it is safe for concurrent use.
type Sampler struct {
	mu        sync.Mutex
	results   map[excludedPath]pathResult
	schedules map[pipeline.Namespace]schedule
}

// SampleFunc adds some of a collection's documents to fields, and returns how many. hasAll reports whether fields
// already has every path that is being looked for. An error only leads to a warning.
type SampleFunc func(ns pipeline.Namespace, fields *Fields, hasAll func() bool) (documents int, err error)

type excludedPath struct{ setting, entry, path string }

type pathResult struct {
	found    bool
	missed   bool // some sample had documents, and none of them had the path
	failed   bool // the last sample could not be read
	nearest  string
	distance int
}

type schedule struct {
	due   time.Time
	waits backoff.BackOff
}

// Check samples the collections that are due, longest overdue first, until the budget is spent. It returns warnings
// for the paths that no document has had.
func (s *Sampler) Check(exclusions Exclusions, collections []Collection, budget time.Duration, sample SampleFunc) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.results == nil {
		s.results, s.schedules = map[excludedPath]pathResult{}, map[pipeline.Namespace]schedule{}
	}
	if len(s.unseen(exclusions)) == 0 {
		return nil
	}
	selected := map[pipeline.Namespace]bool{}
	for _, c := range collections {
		selected[c.Namespace] = c.Selected
	}
	maps.DeleteFunc(s.schedules, func(ns pipeline.Namespace, _ schedule) bool { return !selected[ns] })
	slices.SortStableFunc(collections, func(a, b Collection) int {
		return s.schedules[a.Namespace].due.Compare(s.schedules[b.Namespace].due)
	})
	began := time.Now()
	for _, c := range collections {
		if time.Since(began) >= budget || s.schedules[c.Namespace].due.After(began) {
			break
		}
		matching := slices.DeleteFunc(slices.Clone(exclusions), func(e pipeline.Exclusion) bool { return !e.Matches(c.Namespace, c.Name) })
		if paths := s.unseen(matching); c.Selected && len(paths) > 0 {
			s.search(c.Namespace, paths, exclusions, sample)
		}
	}
	return s.warnings(exclusions)
}

// unseen returns the paths of the exclusions that no document has had yet.
func (s *Sampler) unseen(exclusions Exclusions) (paths []excludedPath) {
	for _, e := range exclusions {
		for _, path := range e.Paths {
			if p := (excludedPath{e.Setting, entryText(e), path}); !s.results[p].found {
				paths = append(paths, p)
			}
		}
	}
	return paths
}

// search looks for the paths in one sample of a collection, and schedules the next sample.
func (s *Sampler) search(ns pipeline.Namespace, paths []excludedPath, exclusions Exclusions, sample SampleFunc) {
	var fields Fields
	documents, err := sample(ns, &fields, func() bool {
		return !slices.ContainsFunc(paths, func(p excludedPath) bool { return !fields.Has(p.path) })
	})
	for _, p := range paths {
		result := s.results[p]
		result.found, result.failed = fields.Has(p.path), err != nil
		if !result.found && documents > 0 {
			result.missed = true
			if nearest, distance := fields.Nearest(p.path, exclusions); nearest != "" && (result.nearest == "" || distance < result.distance) {
				result.nearest, result.distance = nearest, distance
			}
		}
		s.results[p] = result
	}
	waits := s.schedules[ns].waits
	// An empty collection costs nothing to sample, and its first documents should be seen soon.
	if waits == nil || (documents == 0 && err == nil) {
		waits = backoff.NewExponentialBackOff(backoff.WithInitialInterval(minResample), backoff.WithMaxInterval(maxResample),
			backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	}
	s.schedules[ns] = schedule{due: time.Now().Add(waits.NextBackOff()), waits: waits}
}

func (s *Sampler) warnings(exclusions Exclusions) (warnings []string) {
	var missed, unread []string
	for _, p := range s.unseen(exclusions) {
		result, where := s.results[p], p.setting+" of "+p.entry
		if result.nearest != "" {
			where += "; the nearest is " + result.nearest
		}
		if text := fmt.Sprintf("%s (%s)", p.path, where); result.missed {
			missed = append(missed, text)
		} else if result.failed {
			unread = append(unread, text)
		}
	}
	if len(missed) > 0 {
		warnings = append(warnings, fmt.Sprintf("No sampled document has %s. If that is misspelled, the field that was meant "+
			"still reaches the sink: correct the path.", List(missed)))
	}
	if len(unread) > 0 {
		warnings = append(warnings, fmt.Sprintf("No documents could be sampled to check the spelling of %s. "+
			"Sampling will be retried; if this warning stays, check the path yourself.", List(unread)))
	}
	return warnings
}

// maxFields bounds the memory for documents whose field names are data, such as a map by user.
const maxFields = 20_000

var (
	unescape     = strings.NewReplacer(`\.`, `.`, `\\`, `\`)
	noSeparators = strings.NewReplacer("_", "", "-", "", " ", "")
	// ordinaryName matches the field names that a program is likely to have chosen, unlike an address or an id.
	ordinaryName = regexp.MustCompile(`^[\pL_]{1,40}[0-9]{0,2}$`)
)

// Fields holds the dotted paths of some documents, and none of their values. Its zero value is empty.
type Fields struct {
	// isArray has an entry for each path. The elements of an array share the array's path.
	isArray map[string]bool
}

// Add records the paths of a document. It stops at malformed BSON.
func (f *Fields) Add(doc bson.Raw) {
	if f.isArray == nil {
		f.isArray = map[string]bool{}
	}
	f.addChildren(nil, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, 0)
}

func (f *Fields) addChildren(path []byte, parent bson.RawValue, depth int) {
	if depth >= bsonjson.MaxDepth || (parent.Type != bson.TypeEmbeddedDocument && parent.Type != bson.TypeArray) {
		return
	}
	if parent.Type == bson.TypeEmbeddedDocument && depth > 0 {
		path = append(path, '.')
	}
	for children := bsonjson.Open(parent.Value); children.Next(); {
		below := path
		if parent.Type == bson.TypeEmbeddedDocument {
			below = append(below, children.Name...)
			f.addPath(below, children.Value.Type == bson.TypeArray)
		}
		f.addChildren(below, children.Value, depth+1)
	}
}

func (f *Fields) addPath(path []byte, array bool) {
	wasArray, known := f.isArray[string(path)]
	if (known && array && !wasArray) || (!known && len(f.isArray) < maxFields) {
		f.isArray[string(path)] = array
	}
}

// Has reports whether a document had the path. It may name an array's element by number, and escape a dot in a
// field's name with a backslash.
func (f *Fields) Has(path string) bool {
	_, asWritten := f.isArray[f.withoutIndexes(path)]
	_, unescaped := f.isArray[f.withoutIndexes(unescape.Replace(path))]
	return asWritten || unescaped
}

func (f *Fields) withoutIndexes(path string) string {
	var steps []string
	for step := range strings.SplitSeq(path, ".") {
		if strings.Trim(step, "0123456789") != "" || !f.isArray[strings.Join(steps, ".")] {
			steps = append(steps, step)
		}
	}
	return strings.Join(steps, ".")
}

// Nearest returns the path that is most like the given one, or "" if no path ends in a similar name. A lower
// distance is nearer. A parent field whose name may be data, such as an email address, is returned as "*".
// Paths inside a masked or excluded field are never returned, since their names are part of that field's value.
func (f *Fields) Nearest(path string, hidden Exclusions) (nearest string, distance int) {
	wanted := f.withoutIndexes(unescape.Replace(path))
	var prefixes []string
	for _, e := range hidden {
		for _, p := range e.Paths {
			prefixes = append(prefixes, f.withoutIndexes(p)+".", f.withoutIndexes(unescape.Replace(p))+".")
		}
	}
	for _, candidate := range slices.Sorted(maps.Keys(f.isArray)) {
		inside := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(candidate, prefix) })
		if inside || !similar(lastStep(wanted), lastStep(candidate)) {
			continue
		}
		if d := levenshtein.ComputeDistance(fold(wanted), fold(candidate)); nearest == "" || d < distance {
			nearest, distance = candidate, d
		}
	}
	steps, given := strings.Split(nearest, "."), strings.Split(wanted, ".")
	for i, step := range steps[:len(steps)-1] {
		if !ordinaryName.MatchString(step) && !slices.Contains(given, step) {
			steps[i] = "*"
		}
	}
	return strings.Join(steps, "."), distance
}

func lastStep(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// similar reports whether wanted could be a typing mistake for name. The two may differ in case and separators, in
// two letters (one in a short name), in the order of two letters, or by an added word.
func similar(wanted, name string) bool {
	a, b := noSeparators.Replace(fold(wanted)), noSeparators.Replace(fold(name))
	length := min(utf8.RuneCountInString(a), utf8.RuneCountInString(b))
	switch distance := levenshtein.ComputeDistance(a, b); {
	case distance == 0, distance == 1 && length > 1, distance == 2 && length > 4:
		return true
	case distance == 2 && slices.Equal(sortedLetters(a), sortedLetters(b)):
		return true
	}
	return length > 2 && ordinaryName.MatchString(name) && (strings.Contains(a, b) || strings.Contains(b, a))
}

func sortedLetters(name string) []rune { return slices.Sorted(slices.Values([]rune(name))) }
