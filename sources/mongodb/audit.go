package mongodb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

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
	exclusions audit.Exclusions
	listings   map[string]listing // by database
	// cleared holds the collections that no misspelled exclusion can have been meant for.
	cleared map[pipeline.Namespace]bool

	sampler      audit.Sampler
	sampleBudget time.Duration // for the next audit
}

func newAuditor(client *server.Client, watched *watchlist.List, needs []pipeline.Need) *auditor {
	return &auditor{
		client: client, watched: watched, exclusions: audit.ExclusionsOf(needs),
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
	if err != nil {
		return nil, f.client.Classify(err)
	}
	return append(warnings, f.auditor.checkPaths(ctx)...), nil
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
		if !listed.denied {
			missing = append(missing, ns.String())
		}
	}
	switch {
	case len(missing) == 1:
		warnings = append(warnings, fmt.Sprintf("The collection %s does not exist, so nothing comes from it. "+
			"Check the spelling of both names; otherwise it is followed once it is created.", missing[0]))
	case len(missing) > 1:
		warnings = append(warnings, fmt.Sprintf("The collections %s do not exist, so nothing comes from them. "+
			"Check the spelling of their names; otherwise each is followed once it is created.", audit.List(missing)))
	}
	if denied := a.databasesWhere(func(l listing) bool { return l.denied }); len(denied) > 0 {
		warnings = append(warnings, fmt.Sprintf("The user may not list the collections of %s, so a misspelled name there goes unnoticed. "+
			"Grant it the role read on that database.", audit.List(denied)))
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
			"Narrow the selection, or add that to exclude_collections.", audit.List(timeSeries)))
	}
	where := "MongoDB"
	if a.watched.Scope.Database != "" {
		where = "The database " + a.watched.Scope.Database
	}
	var unmatched []string
	for _, need := range a.watched.Patterns {
		switch {
		case slices.ContainsFunc(watchable, need.Pattern.MatchString):
		case need.Pattern.String() == "":
			return append(warnings, where+" has no collection to read. Check the database's name; a collection is followed once it is created.")
		case !slices.Contains(unmatched, "/"+need.Pattern.String()+"/"):
			unmatched = append(unmatched, "/"+need.Pattern.String()+"/")
		}
	}
	if len(unmatched) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s has no collection that matches %s. "+
			"Check the database's name and the pattern; a collection is followed once it is created.", where, audit.List(unmatched)))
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
