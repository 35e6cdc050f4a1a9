package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/audit"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// A sample is a collection's newest documents and, if they lack a path, more at random. Each part is one
	// reply, so it holds 16 MB at most.
	newestDocuments = 100
	randomDocuments = 1000
	sampleTimeout   = 2 * time.Second

	// No further collection is sampled once an audit has spent this long. The first has longer, since
	// `tidemark check` makes no other.
	firstSampleBudget = 5 * time.Second
	sampleBudget      = 100 * time.Millisecond

	// The wait before a collection is sampled again doubles between these.
	minResample = 5 * time.Second
	maxResample = 10 * time.Minute
)

// sampler looks in documents for the paths that are excluded or masked. A path that it has seen once is not looked
// for again, so a stream whose paths are all right takes no more samples.
type sampler struct {
	searches []*pathSearch
	visits   map[pipeline.Namespace]visit // nil before the first audit
}

// pathSearch is the search for one path of an exclusion, in all the collections that the exclusion matches.
type pathSearch struct {
	exclusion pipeline.Exclusion
	path      string
	found     bool
	missed    bool // there were documents without it
	failed    bool // a collection could not be read
	nearest   string
	distance  int
}

// visit says when a collection is sampled next.
type visit struct {
	due  time.Time
	wait time.Duration
}

// check samples the collections that are due, and returns a warning for the paths that no document has had.
func (s *sampler) check(ctx context.Context, f *feed, exclusions audit.Exclusions, collections []audit.Collection) []string {
	budget := sampleBudget
	if s.visits == nil {
		budget, s.visits = firstSampleBudget, map[pipeline.Namespace]visit{}
		for _, e := range exclusions {
			for _, path := range e.Paths {
				s.searches = append(s.searches, &pathSearch{exclusion: e, path: path})
			}
		}
	}
	s.searches = slices.DeleteFunc(s.searches, func(search *pathSearch) bool { return search.found })
	if len(s.searches) == 0 {
		return nil
	}
	selected := map[pipeline.Namespace]bool{}
	for _, c := range collections {
		selected[c.Namespace] = c.Selected
	}
	maps.DeleteFunc(s.visits, func(ns pipeline.Namespace, _ visit) bool { return !selected[ns] })
	slices.SortStableFunc(collections, func(a, b audit.Collection) int {
		return s.visits[a.Namespace].due.Compare(s.visits[b.Namespace].due)
	})
	began := time.Now()
	for _, c := range collections {
		if time.Since(began) >= budget || s.visits[c.Namespace].due.After(began) {
			break
		}
		if searches := s.openSearches(c); len(searches) > 0 {
			s.sample(ctx, f, c.Namespace, searches, exclusions)
		}
	}
	return s.warnings()
}

func (s *sampler) openSearches(c audit.Collection) (open []*pathSearch) {
	for _, search := range s.searches {
		if c.Selected && !search.found && search.exclusion.Matches(c.Namespace, c.Name) {
			open = append(open, search)
		}
	}
	return open
}

// sample does not fail the stream if the collection cannot be read now, since that would stop it for a mere warning.
func (s *sampler) sample(ctx context.Context, f *feed, ns pipeline.Namespace, searches []*pathSearch, hidden audit.Exclusions) {
	var fields audit.Fields
	lacks := func(search *pathSearch) bool { return !fields.Has(search.path) }
	read, err := f.readFields(ctx, ns, &fields, field("$sort", field("_id", -1)), field("$limit", newestDocuments))
	if read == newestDocuments && slices.ContainsFunc(searches, lacks) {
		_, err = f.readFields(ctx, ns, &fields, field("$sample", field("size", randomDocuments)))
	}
	if err != nil {
		f.log.Debug("a collection could not be sampled", "collection", ns.String(), "error", err)
	}
	for _, search := range searches {
		search.found, search.failed = !lacks(search), err != nil
		if search.found || read == 0 {
			continue
		}
		search.missed = true
		if nearest, distance := fields.Nearest(search.path, hidden); nearest != "" && (search.nearest == "" || distance < search.distance) {
			search.nearest, search.distance = nearest, distance
		}
	}
	wait := minResample
	if read > 0 || err != nil { // an empty collection costs nothing, and its first documents should be seen soon
		wait = min(max(2*s.visits[ns].wait, minResample), maxResample)
	}
	s.visits[ns] = visit{due: time.Now().Add(wait), wait: wait}
}

// readFields adds the paths of the documents in an aggregation's first reply, and returns how many those were.
func (f *feed) readFields(ctx context.Context, ns pipeline.Namespace, into *audit.Fields, stages ...bson.D) (read int, err error) {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	cursor, err := f.client.Database(ns.Database).RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: ns.Collection}, {Key: "pipeline", Value: stages},
		{Key: "cursor", Value: field("batchSize", randomDocuments+1)}, {Key: "comment", Value: "tidemark sample"},
	})
	if err != nil {
		return 0, err
	}
	defer cursor.Close(ctx) //nolint:errcheck // a cursor that is not killed times out
	for inReply := cursor.RemainingBatchLength(); read < inReply && cursor.Next(ctx); read++ {
		into.Add(cursor.Current)
	}
	return read, cursor.Err()
}

func (s *sampler) warnings() (warnings []string) {
	var missed, unread []string
	for _, search := range s.searches {
		where := search.exclusion.Setting + " of " + audit.Entry(search.exclusion)
		switch {
		case search.found:
		case search.missed && search.nearest != "":
			missed = append(missed, fmt.Sprintf("%s (%s; the nearest is %s)", search.path, where, search.nearest))
		case search.missed:
			missed = append(missed, fmt.Sprintf("%s (%s)", search.path, where))
		case search.failed:
			unread = append(unread, fmt.Sprintf("%s (%s)", search.path, where))
		}
	}
	if len(missed) > 0 {
		warnings = append(warnings, fmt.Sprintf("No sampled document has %s. If that is misspelt, the field that was meant is not kept out: "+
			"correct the path.", audit.List(missed)))
	}
	if len(unread) > 0 {
		warnings = append(warnings, fmt.Sprintf("No documents could be sampled to check the spelling of %s. "+
			"It is tried again; if this lasts, check the path yourself.", audit.List(unread)))
	}
	return warnings
}
