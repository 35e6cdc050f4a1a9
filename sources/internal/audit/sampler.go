package audit

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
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

// record adds the outcome of one more sample, which had this many documents or failed with err.
func (r *pathResult) record(path string, fields *Fields, documents int, err error, hidden Exclusions) {
	r.found, r.failed = fields.Has(path), err != nil
	if r.found || documents == 0 {
		return
	}
	r.missed = true
	if nearest, distance := fields.Nearest(path, hidden); nearest != "" && (r.nearest == "" || distance < r.distance) {
		r.nearest, r.distance = nearest, distance
	}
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
	for _, p := range paths {
		fields.expect(p.path)
	}
	documents, err := sample(ns, &fields, func() bool {
		return !slices.ContainsFunc(paths, func(p excludedPath) bool { return !fields.Has(p.path) })
	})
	for _, p := range paths {
		result := s.results[p]
		result.record(p.path, &fields, documents, err, exclusions)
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
			"still reaches the sink: correct the path.", namelist.Join(missed)))
	}
	if len(unread) > 0 {
		warnings = append(warnings, fmt.Sprintf("No documents could be sampled to check the spelling of %s. "+
			"Sampling will be retried; if this warning stays, check the path yourself.", namelist.Join(unread)))
	}
	return warnings
}
