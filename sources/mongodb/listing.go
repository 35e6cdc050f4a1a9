package mongodb

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// databasesPerAudit bounds how many databases that have been listed before are listed again in one audit.
const databasesPerAudit = 10

// listings holds the collections of each database that a stream reads, as they were last listed.
type listings map[string]listing

type listing struct {
	collections []collection // with only their names and types, in the order of the names
	refused     bool         // the user may not list them
	at          time.Time
}

// refresh lists the databases that are new, and up to limit of the others, oldest listing first. It reports
// whether that was all of them.
func (l listings) refresh(ctx context.Context, f *feed, limit int) (all bool, err error) {
	databases, _ := byDatabase(f.watched.namespaces())
	if len(f.watched.patterns) > 0 {
		inScope, err := f.databases(ctx)
		if optional(err) != nil {
			return false, err
		}
		databases = slices.Compact(slices.Sorted(slices.Values(append(databases, inScope...))))
	}
	maps.DeleteFunc(l, func(database string, _ listing) bool { return !slices.Contains(databases, database) })
	slices.SortStableFunc(databases, func(a, b string) int { return l[a].at.Compare(l[b].at) })
	for _, database := range databases {
		if _, known := l[database]; known {
			if limit == 0 {
				return false, nil
			}
			limit--
		}
		collections, err := f.listNames(ctx, database)
		if optional(err) != nil {
			return false, err
		}
		l[database] = listing{collections: collections, refused: err != nil, at: time.Now()}
	}
	return true, nil
}

// listNames returns the names and types of a database's collections and views. It takes no lock on the server, and
// needs no listCollections privilege: without one, it gives those on which the user has any privilege.
func (f *feed) listNames(ctx context.Context, database string) ([]collection, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	// As a command, so that it goes to the primary whatever the URL prefers.
	entries, err := f.client.Database(database).RunCommandCursor(ctx, bson.D{
		{Key: "listCollections", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "authorizedCollections", Value: true},
	})
	if err != nil {
		return nil, err
	}
	var collections []collection
	if err := entries.All(ctx, &collections); err != nil {
		return nil, err
	}
	collections = slices.DeleteFunc(collections, func(c collection) bool { return serversOwn.MatchString(c.Name) })
	slices.SortFunc(collections, func(a, b collection) int { return cmp.Compare(a.Name, b.Name) })
	return collections, nil
}

// visibleDatabases returns the databases on which the user has a privilege, other than the server's own.
func (f *feed) visibleDatabases(ctx context.Context) (names []string, err error) {
	reply, err := run[struct {
		Databases []struct {
			Name string `bson:"name"`
		} `bson:"databases"`
	}](ctx, f, "admin", bson.D{{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}})
	for _, database := range reply.Databases {
		if !slices.Contains(serversDatabases, database.Name) {
			names = append(names, database.Name)
		}
	}
	return names, err
}

func (l listing) find(name string) (collection, bool) {
	i, found := slices.BinarySearchFunc(l.collections, name, func(c collection, name string) int { return cmp.Compare(c.Name, name) })
	if !found {
		return collection{}, false
	}
	return l.collections[i], true
}

func (l listing) names() []string {
	names := make([]string, len(l.collections))
	for i, c := range l.collections {
		names[i] = c.Name
	}
	return names
}
