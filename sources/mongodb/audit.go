package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/audit"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// auditor compares the names in a stream's configuration with the collections that the source has.
type auditor struct {
	feed       *feed
	exclusions audit.Exclusions
	listings   listings
	sampler    sampler
	// admitted holds the collections that no misspelt exclusion was meant for.
	admitted map[pipeline.Namespace]bool
}

func newAuditor(f *feed) *auditor {
	return &auditor{feed: f, exclusions: audit.ExclusionsOf(f.request.Needs), listings: listings{}, admitted: map[pipeline.Namespace]bool{}}
}

var _ pipeline.Auditor = (*feed)(nil)

// Audit implements pipeline.Auditor.
func (f *feed) Audit(ctx context.Context) (warnings []string, err error) {
	defer func() { err = f.classify(err) }()
	if _, err := f.hello(ctx); err != nil { // it tells soonest, and best, why a server cannot be used
		return nil, err
	}
	a := f.auditor
	warnings, err = a.checkNames(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.noteShards(ctx); err != nil {
		return nil, err
	}
	return append(warnings, a.sampler.check(ctx, f, a.exclusions, a.existing())...), nil
}

// checkNames lists the collections again and judges the names. Only listings that are all fresh lead to a refusal.
func (a *auditor) checkNames(ctx context.Context) ([]string, error) {
	all, err := a.listings.refresh(ctx, a.feed, databasesPerAudit)
	if err != nil {
		return nil, err
	}
	warnings, err := a.judge(ctx)
	if err == nil || all {
		return warnings, err
	}
	if _, err := a.listings.refresh(ctx, a.feed, math.MaxInt); err != nil {
		return nil, err
	}
	return a.judge(ctx)
}

func (a *auditor) judge(ctx context.Context) ([]string, error) {
	if err := a.checkDatabases(ctx); err != nil {
		return nil, err
	}
	named, err := a.checkNamed()
	if err != nil {
		return nil, err
	}
	unmatched, err := a.exclusions.Check(a.withNamed(a.existing()))
	if err != nil {
		return nil, err
	}
	return slices.Concat(named, a.checkPatterns(), unmatched), nil
}

// checkDatabases refuses a database that shows no collections, if the source has one that is spelt almost the same.
func (a *auditor) checkDatabases(ctx context.Context) error {
	empty := slices.DeleteFunc(slices.Sorted(maps.Keys(a.listings)), func(name string) bool { return len(a.listings[name].collections) > 0 })
	if len(empty) == 0 {
		return nil
	}
	visible, err := a.feed.visibleDatabases(ctx)
	if err != nil {
		return optional(err)
	}
	for _, name := range empty {
		if meant, ok := audit.Respelling(name, visible); ok && !slices.Contains(visible, name) {
			return &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("MongoDB has no database %s, but it has %s, and names must match exactly", name, meant),
				Remedy: fmt.Sprintf("Write %s in its place", meant)}
		}
	}
	return nil
}

// checkNamed refuses a named collection that is misspelt or cannot be watched, and warns of those that are missing.
func (a *auditor) checkNamed() (warnings []string, err error) {
	var missing []string
	for _, w := range a.feed.watched.all {
		ns, listed := w.namespace, a.listings[w.namespace.Database]
		if c, exists := listed.find(ns.Collection); exists {
			if err := c.refusal(ns); err != nil {
				return nil, err
			}
			continue
		}
		if meant, ok := audit.Respelling(ns.Collection, listed.names()); ok {
			existing := pipeline.Namespace{Database: ns.Database, Collection: meant}
			name, _ := a.feed.scope.name(existing)
			return nil, &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("MongoDB has no collection %s, but it has %s, and names must match exactly", ns, existing),
				Remedy: fmt.Sprintf("Write %s in its place (for a table, as its from). If another collection is meant, create it first", name)}
		}
		if !listed.refused {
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
	refused := slices.DeleteFunc(slices.Sorted(maps.Keys(a.listings)), func(name string) bool { return !a.listings[name].refused })
	if len(refused) > 0 {
		warnings = append(warnings, fmt.Sprintf("The user may not list the collections of %s, so a misspelt name there goes unnoticed. "+
			"Grant it the role read on that database.", audit.List(refused)))
	}
	return warnings, nil
}

// checkPatterns warns of patterns that match nothing, and of matches whose writes a change stream does not show.
// A view is no such match, since it holds no data of its own.
func (a *auditor) checkPatterns() (warnings []string) {
	var timeSeries []string
	var watchable []audit.Collection
	a.each(func(c audit.Collection, kind string) {
		switch {
		case kind == typeCollection:
			watchable = append(watchable, c)
		case kind == typeTimeSeries && c.Selected:
			timeSeries = append(timeSeries, c.Namespace.String())
		}
	})
	if len(timeSeries) > 0 {
		warnings = append(warnings, fmt.Sprintf("A change stream shows no writes to a time-series collection, so nothing comes from %s. "+
			"Narrow the selection, or add that to exclude_collections.", audit.List(timeSeries)))
	}
	where := "MongoDB"
	if a.feed.scope.database != "" {
		where = "The database " + a.feed.scope.database
	}
	var unmatched []string
	for _, need := range a.feed.watched.patterns {
		switch {
		case slices.ContainsFunc(watchable, func(c audit.Collection) bool { return need.Pattern.MatchString(c.Name) }):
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

// each visits all that was listed, in the order of the names.
func (a *auditor) each(visit func(c audit.Collection, kind string)) {
	for _, database := range slices.Sorted(maps.Keys(a.listings)) {
		for _, c := range a.listings[database].collections {
			visit(a.describe(pipeline.Namespace{Database: database, Collection: c.Name}), c.Type)
		}
	}
}

// existing returns all that was listed. Only an ordinary collection counts as selected, since no other is read.
func (a *auditor) existing() (all []audit.Collection) {
	a.each(func(c audit.Collection, kind string) {
		c.Selected = c.Selected && kind == typeCollection
		all = append(all, c)
	})
	return all
}

// withNamed adds the named collections that do not exist yet.
func (a *auditor) withNamed(existing []audit.Collection) []audit.Collection {
	for _, w := range a.feed.watched.all {
		if _, exists := a.listings[w.namespace.Database].find(w.namespace.Collection); !exists {
			existing = append(existing, a.describe(w.namespace))
		}
	}
	return existing
}

func (a *auditor) describe(ns pipeline.Namespace) audit.Collection {
	name, _ := a.feed.scope.name(ns)
	watch := a.feed.watched.find(rawNamespace{[]byte(ns.Database), []byte(ns.Collection)})
	return audit.Collection{Namespace: ns, Name: name, Selected: watch != nil}
}

// admitEvents halts the stream before a change to a collection that a misspelt exclusion may have been meant for.
// Such a collection can appear, and be written, between two audits.
func (a *auditor) admitEvents(ctx context.Context, events []pipeline.Event) error {
	if len(a.exclusions) == 0 {
		return nil
	}
	var last pipeline.Namespace
	for i := range events {
		if e := &events[i]; e.Namespace != last && e.Op.OnDocument() {
			if err := a.admit(ctx, e.Namespace); err != nil {
				return err
			}
			last = e.Namespace
		}
	}
	return nil
}

// admit asks the server only about a collection whose name is close to an exclusion's, and only once.
func (a *auditor) admit(ctx context.Context, ns pipeline.Namespace) error {
	if len(a.exclusions) == 0 || a.admitted[ns] {
		return nil
	}
	if c := a.describe(ns); a.exclusions.CloseTo(c) {
		if _, err := a.listings.refresh(ctx, a.feed, math.MaxInt); err != nil {
			return err
		}
		// The collection may be gone again, and its changes are still to come.
		_, err := a.exclusions.Check(append(a.withNamed(a.existing()), c))
		if refusal, ok := errors.AsType[*recovery.Fault](err); ok {
			return &recovery.Fault{Cause: recovery.Unwatchable, Err: refusal.Err, Remedy: refusal.Remedy}
		}
	}
	if len(a.admitted) >= maxMatched {
		clear(a.admitted)
	}
	a.admitted[ns] = true
	return nil
}
