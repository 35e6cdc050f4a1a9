package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// The types of an entry of listCollections, other than a view.
const (
	TypeCollection = "collection"
	TypeTimeSeries = "timeseries"
)

var listDatabases = bson.D{{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}}

// Collection is an entry of listCollections.
type Collection struct {
	Name    string `bson:"name"`
	Type    string `bson:"type"`
	Options struct {
		Images struct {
			Enabled bool `bson:"enabled"`
		} `bson:"changeStreamPreAndPostImages"`
	} `bson:"options"`
	Info struct {
		UUID bson.Binary `bson:"uuid"`
	} `bson:"info"`
}

// LacksImages reports whether this is an ordinary collection that keeps no pre- and post-images.
func (c Collection) LacksImages() bool { return c.Type == TypeCollection && !c.Options.Images.Enabled }

// EnableImages returns the mongosh command that turns them on. It quotes with JSON, since Go's quoting is not valid JavaScript.
func EnableImages(ns pipeline.Namespace) string {
	database, _ := json.Marshal(ns.Database) // a string cannot fail
	name, _ := json.Marshal(ns.Collection)
	return fmt.Sprintf("db.getSiblingDB(%s).runCommand({collMod: %s, changeStreamPreAndPostImages: {enabled: true}})", database, name)
}

// DescribeCollections returns the entries of those collections that exist. complete is false if the user may not
// list some of them.
func (c *Client) DescribeCollections(ctx context.Context, names []pipeline.Namespace) (found map[pipeline.Namespace]Collection, complete bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	byDatabase := map[string][]string{}
	for _, ns := range names {
		byDatabase[ns.Database] = append(byDatabase[ns.Database], ns.Collection)
	}
	found, complete = map[pipeline.Namespace]Collection{}, true
	for database, collections := range byDatabase {
		var entries []Collection
		cursor, err := c.Mongo.Database(database).ListCollections(ctx, bson.M{"name": bson.M{"$in": collections}})
		if err == nil {
			entries, err = decodeAll[Collection](ctx, cursor)
		}
		if errcode.IgnoreUnsupported(err) != nil {
			return nil, false, err
		}
		complete = complete && err == nil
		for _, entry := range entries {
			found[pipeline.Namespace{Database: database, Collection: entry.Name}] = entry
		}
	}
	return found, complete, nil
}

// ListCollections returns the names and types of a database's collections and views, sorted by name and without the
// server's own. It takes no lock on the server. A user without the listCollections privilege gets those on which it has
// any privilege. It is sent as a command, so that it goes to the primary whatever the URL prefers.
func (c *Client) ListCollections(ctx context.Context, database string) ([]Collection, error) {
	all, err := RunAll[Collection](ctx, c, database, bson.D{
		{Key: "listCollections", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "authorizedCollections", Value: true},
	})
	all = slices.DeleteFunc(all, func(c Collection) bool { return watchlist.ServerCollection.MatchString(c.Name) })
	slices.SortFunc(all, func(a, b Collection) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

// ListCollectionNames returns the names of a database's collections, without its views.
func (c *Client) ListCollectionNames(ctx context.Context, database string) ([]string, error) {
	all, err := RunAll[Collection](ctx, c, database, bson.D{
		{Key: "listCollections", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "filter", Value: bson.M{"type": TypeCollection}},
	})
	names := make([]string, len(all))
	for i, collection := range all {
		names[i] = collection.Name
	}
	return names, err
}

// ListDatabases returns the databases in a scope. For a whole cluster, those are the ones on which the user has a
// privilege, other than the server's own.
func (c *Client) ListDatabases(ctx context.Context, in watch.Scope) (names []string, err error) {
	if in.Database != "" {
		return []string{in.Database}, nil
	}
	reply, err := Run[struct {
		Databases []struct {
			Name string `bson:"name"`
		} `bson:"databases"`
	}](ctx, c, "admin", listDatabases)
	for _, database := range reply.Databases {
		if !slices.Contains(watchlist.ServerDatabases, database.Name) {
			names = append(names, database.Name)
		}
	}
	return names, err
}

// ListNamespaces returns the ordinary collections of the databases in the source's scope.
func (c *Client) ListNamespaces(ctx context.Context) (names []pipeline.Namespace, err error) {
	databases, err := c.ListDatabases(ctx, c.Scope)
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		entries, err := c.ListCollections(ctx, database)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Type == TypeCollection {
				names = append(names, pipeline.Namespace{Database: database, Collection: entry.Name})
			}
		}
	}
	return names, nil
}
