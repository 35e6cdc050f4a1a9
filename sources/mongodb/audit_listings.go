package mongodb

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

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
