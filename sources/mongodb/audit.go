package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// auditor compares the names in a stream's configuration with the collections that the source has.
type auditor struct {
	client     *server.Client
	watched    *watchlist.List
	request    pipeline.Request
	exclusions audit.Exclusions
	listings   map[string]listing // by database
	// cleared holds the collections that no misspelled exclusion can have been meant for.
	cleared map[pipeline.Namespace]bool

	sampler      audit.Sampler
	sampleBudget time.Duration // for the next audit
}

func newAuditor(client *server.Client, watched *watchlist.List, request pipeline.Request) *auditor {
	return &auditor{
		client: client, watched: watched, request: request, exclusions: audit.ExclusionsOf(request.Needs),
		listings: map[string]listing{}, cleared: map[pipeline.Namespace]bool{}, sampleBudget: firstSampleBudget,
	}
}

// Audit implements pipeline.Auditor.
func (f *feed) Audit(ctx context.Context) (warnings []string, err error) {
	_, err = f.client.Hello(ctx) // this gives the quickest and clearest error if the server cannot be used
	if err == nil {
		warnings, err = f.auditor.refreshAndCheck(ctx)
	}
	if err == nil {
		err = f.history.RefreshShards(ctx, f.inspected.Notes.Shards)
	}
	if err == nil && !f.hasImages && !f.auditor.request.Checking { // Check reports missing images itself.
		err = f.checkRequiredImages(ctx)
	}
	var ofIndexes, ofImages []string
	if err == nil {
		ofIndexes, err = f.checkLogIndexes(ctx)
	}
	if err == nil && len(f.watched.Patterns) > 0 {
		ofImages, err = f.auditImages(ctx)
	}
	if err != nil {
		return nil, f.client.Classify(err)
	}
	return slices.Concat(warnings, ofIndexes, ofImages, f.auditor.checkPaths(ctx)), nil
}

// refreshAndCheck lists some databases again and checks the names. It rejects a name only if all listings are fresh.
func (a *auditor) refreshAndCheck(ctx context.Context) ([]string, error) {
	all, err := a.refresh(ctx, databasesPerAudit)
	if err != nil {
		return nil, err
	}
	warnings, err := a.checkNames(ctx)
	if err == nil || all {
		return warnings, err
	}
	if _, err := a.refresh(ctx, math.MaxInt); err != nil {
		return nil, err
	}
	return a.checkNames(ctx)
}

func (a *auditor) checkNames(ctx context.Context) ([]string, error) {
	if err := a.checkDatabases(ctx); err != nil {
		return nil, err
	}
	named, err := a.checkNamedCollections()
	if err != nil {
		return nil, err
	}
	unmatched, err := a.exclusions.Check(a.existingOrNamed())
	if err != nil {
		return nil, err
	}
	return slices.Concat(named, a.checkPatterns(), unmatched), nil
}

// checkDatabases rejects a database that shows no collections, if the source has one that is spelled almost the same.
func (a *auditor) checkDatabases(ctx context.Context) error {
	empty := a.databasesWhere(func(l listing) bool { return len(l.types) == 0 })
	if len(empty) == 0 {
		return nil
	}
	visible, err := a.client.ListDatabases(ctx, watch.Scope{})
	if err != nil {
		return errcode.IgnoreUnsupported(err)
	}
	for _, name := range empty {
		if meant, ok := audit.OtherSpelling(name, visible); ok && !slices.Contains(visible, name) {
			return &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("MongoDB has no database %s, but it has %s, and names must match exactly", name, meant),
				Remedy: fmt.Sprintf("Write %s in its place", meant)}
		}
	}
	return nil
}

// checkNamedCollections rejects one that is misspelled or cannot be watched, and warns of those that are missing.
func (a *auditor) checkNamedCollections() (warnings []string, err error) {
	var missing []string
	for _, w := range a.watched.Named {
		ns, listed := w.Namespace, a.listings[w.Namespace.Database]
		if kind := a.typeOf(ns); kind == server.TypeCollection {
			continue
		} else if kind != "" {
			return nil, notWatchable(ns, kind)
		}
		if meant, ok := audit.OtherSpelling(ns.Collection, listed.names()); ok {
			existing := pipeline.Namespace{Database: ns.Database, Collection: meant}
			name, _ := a.watched.Scope.Name(existing)
			return nil, &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("MongoDB has no collection %s, but it has %s, and names must match exactly", ns, existing),
				Remedy: fmt.Sprintf("Write %s in its place (for a table, as its from). If another collection is meant, create it first", name)}
		}
		if listed.denied {
			continue
		}
		if err := audit.RejectWildcards(a.watched.Scope, w.Name); err != nil {
			return nil, err
		}
		missing = append(missing, ns.String())
	}
	switch {
	case len(missing) == 1:
		warnings = append(warnings, fmt.Sprintf("The collection %s does not exist, so nothing comes from it. "+
			"Check the spelling of both names; otherwise it is followed once it is created.", missing[0]))
	case len(missing) > 1:
		warnings = append(warnings, fmt.Sprintf("The collections %s do not exist, so nothing comes from them. "+
			"Check the spelling of their names; otherwise each is followed once it is created.", namelist.Join(missing)))
	}
	if denied := a.databasesWhere(func(l listing) bool { return l.denied }); len(denied) > 0 {
		warnings = append(warnings, fmt.Sprintf("The user may not list the collections of %s, so a misspelled name there goes unnoticed. "+
			"Grant it the role read on that database.", namelist.Join(denied)))
	}
	return warnings, nil
}

func notWatchable(ns pipeline.Namespace, kind string) error {
	return &recovery.Fault{Cause: recovery.Misconfigured, Remedy: "Name an ordinary collection instead",
		Err: fmt.Errorf("%s is a %s, and a change stream shows no writes to a view or a time-series collection", ns, kind)}
}

// checkPatterns warns of patterns that match nothing, and of matching time-series collections, whose writes a change
// stream does not show. A matching view needs no warning, since it holds no data of its own.
func (a *auditor) checkPatterns() (warnings []string) {
	var timeSeries, watchable []string
	for _, c := range a.existing() {
		switch kind := a.typeOf(c.Namespace); {
		case kind == server.TypeCollection:
			watchable = append(watchable, c.Name)
		case kind == server.TypeTimeSeries && a.watched.Find(c.Namespace) != nil:
			timeSeries = append(timeSeries, c.Namespace.String())
		}
	}
	if len(timeSeries) > 0 {
		warnings = append(warnings, fmt.Sprintf("A change stream shows no writes to a time-series collection, so nothing comes from %s. "+
			"Narrow the selection, or add that to exclude_collections.", namelist.Join(timeSeries)))
	}
	where := "MongoDB"
	if a.watched.Scope.Database != "" {
		where = "The database " + a.watched.Scope.Database
	}
	unmatched := audit.UnmatchedPatterns(a.watched.Patterns, func(need pipeline.Need) bool {
		return slices.ContainsFunc(watchable, need.Pattern.MatchString)
	})
	if slices.Contains(unmatched, "//") { // the empty pattern matches every name
		return append(warnings, where+" has no collection to read. Check the database's name; a collection is followed once it is created.")
	}
	if len(unmatched) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s has no collection that matches %s. "+
			"Check the database's name and the pattern; a collection is followed once it is created.", where, namelist.Join(unmatched)))
	}
	return warnings
}

// checkEvents halts the stream before a change to a collection that a misspelled exclusion may have been meant for.
// Such a collection can be created and written between two audits.
func (a *auditor) checkEvents(ctx context.Context, events []pipeline.Event) error {
	if len(a.exclusions) == 0 {
		return nil
	}
	var last pipeline.Namespace
	for i := range events {
		if e := &events[i]; e.Namespace != last && e.Op.OnDocument() {
			if err := a.checkExclusions(ctx, e.Namespace); err != nil {
				return err
			}
			last = e.Namespace
		}
	}
	return nil
}

// checkExclusions returns a fault if a misspelled exclusion may have been meant for the collection. It asks the server
// only if the collection's name is close to an exclusion's, and only once.
func (a *auditor) checkExclusions(ctx context.Context, ns pipeline.Namespace) error {
	if len(a.exclusions) == 0 || a.cleared[ns] {
		return nil
	}
	if c := a.describe(ns); a.exclusions.CloseTo(c) {
		if _, err := a.refresh(ctx, math.MaxInt); err != nil {
			return err
		}
		// The collection may have been dropped again, while its changes are still ahead of the stream.
		_, err := a.exclusions.Check(append(a.existingOrNamed(), c))
		if fault, ok := errors.AsType[*recovery.Fault](err); ok {
			return &recovery.Fault{Cause: recovery.Unwatchable, Err: fault.Err, Remedy: fault.Remedy}
		}
	}
	if len(a.cleared) >= watchlist.MaxCached {
		clear(a.cleared)
	}
	a.cleared[ns] = true
	return nil
}

// databasesPerAudit bounds how many of the databases that have been listed before are listed again in one audit.
const databasesPerAudit = 10

// listing holds a database's collections, as they were when they were last listed.
type listing struct {
	types  map[string]string // by the collection's name
	denied bool              // the user may not list them
	at     time.Time
}

func (l listing) names() []string { return slices.Sorted(maps.Keys(l.types)) }

// refresh lists the databases that are new, and up to limit of the others, oldest listing first. It reports
// whether that was all of them.
func (a *auditor) refresh(ctx context.Context, limit int) (all bool, err error) {
	var databases []string
	if len(a.watched.Patterns) > 0 {
		databases, err = a.client.ListDatabases(ctx, a.watched.Scope)
		if errcode.IgnoreUnsupported(err) != nil {
			return false, err
		}
	}
	for _, w := range a.watched.Named {
		databases = append(databases, w.Namespace.Database)
	}
	databases = slices.Compact(slices.Sorted(slices.Values(databases)))
	maps.DeleteFunc(a.listings, func(database string, _ listing) bool { return !slices.Contains(databases, database) })
	slices.SortStableFunc(databases, func(x, y string) int { return a.listings[x].at.Compare(a.listings[y].at) })
	for _, database := range databases {
		if _, known := a.listings[database]; known {
			if limit == 0 {
				return false, nil
			}
			limit--
		}
		collections, err := a.client.ListCollections(ctx, database)
		if errcode.IgnoreUnsupported(err) != nil {
			return false, err
		}
		listed := listing{types: map[string]string{}, denied: err != nil, at: time.Now()}
		for _, c := range collections {
			listed.types[c.Name] = c.Type
		}
		a.listings[database] = listed
	}
	return true, nil
}

// databasesWhere returns the sorted names of the databases whose listings pass a test.
func (a *auditor) databasesWhere(test func(listing) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.listings)), func(name string) bool { return !test(a.listings[name]) })
}

// typeOf returns "" for a collection that was not listed.
func (a *auditor) typeOf(ns pipeline.Namespace) string {
	return a.listings[ns.Database].types[ns.Collection]
}

// existing returns all that was listed, sorted by name. Only an ordinary collection counts as selected, since no other is read.
func (a *auditor) existing() (all []audit.Collection) {
	for _, database := range slices.Sorted(maps.Keys(a.listings)) {
		for _, name := range a.listings[database].names() {
			c := a.describe(pipeline.Namespace{Database: database, Collection: name})
			c.Selected = c.Selected && a.typeOf(c.Namespace) == server.TypeCollection
			all = append(all, c)
		}
	}
	return all
}

// existingOrNamed also returns the named collections that do not exist yet.
func (a *auditor) existingOrNamed() []audit.Collection {
	all := a.existing()
	for _, w := range a.watched.Named {
		if a.typeOf(w.Namespace) == "" {
			all = append(all, a.describe(w.Namespace))
		}
	}
	return all
}

func (a *auditor) describe(ns pipeline.Namespace) audit.Collection {
	name, _ := a.watched.Scope.Name(ns)
	return audit.Collection{Namespace: ns, Name: name, Selected: a.watched.Find(ns) != nil}
}

const (
	// A sample is a collection's newest documents and, if they lack a path, more at random. Each part is one
	// reply, so it holds 16 MB at most.
	newestDocuments = 100
	randomDocuments = 1000
	sampleTimeout   = 2 * time.Second

	// No further collection is sampled once an audit has spent this long. The first audit gets longer, because
	// `tidemark check` runs only that one.
	firstSampleBudget = 5 * time.Second
	sampleBudget      = 100 * time.Millisecond
)

// checkPaths warns of the masked or excluded paths that no sampled document has, and for Check also of the mapped ones.
func (a *auditor) checkPaths(ctx context.Context) []string {
	budget := a.sampleBudget
	a.sampleBudget = sampleBudget
	sample := func(ns pipeline.Namespace, fields *audit.Fields, hasAll func() bool) (int, error) {
		read, err := a.readFields(ctx, ns, fields, bson.M{"$sort": bson.M{"_id": -1}}, bson.M{"$limit": newestDocuments})
		if read == newestDocuments && !hasAll() {
			_, err = a.readFields(ctx, ns, fields, bson.M{"$sample": bson.M{"size": randomDocuments}})
		}
		if err != nil {
			a.client.Log.Debug("a collection could not be sampled", "collection", ns.String(), "error", err)
		}
		return read, err
	}
	warnings := a.sampler.Check(a.exclusions, a.existing(), budget, sample)
	if a.request.Checking {
		warnings = append(warnings, audit.MissingFields(a.request.Needs, a.existing(), firstSampleBudget, sample)...)
	}
	return warnings
}

// readFields adds the paths of the documents in an aggregation's first reply, and returns how many documents it had.
func (a *auditor) readFields(ctx context.Context, ns pipeline.Namespace, into *audit.Fields, stages ...bson.M) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	found, err := a.client.ReadCursor(ctx, ns.Database, false, bson.D{
		{Key: "aggregate", Value: ns.Collection}, {Key: "pipeline", Value: stages},
		{Key: "cursor", Value: bson.M{"batchSize": randomDocuments + 1}}, {Key: "comment", Value: "tidemark sample"},
	})
	for _, doc := range found.Docs {
		into.Add(doc)
	}
	return len(found.Docs), err
}
