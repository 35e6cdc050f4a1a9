package mongodb

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The types of an entry of listCollections, other than a view.
const (
	typeCollection = "collection"
	typeTimeSeries = "timeseries"
)

// collection is an entry of listCollections.
type collection struct {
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

// listCollections returns those of the named collections that exist. It reports false if the user may
// not list some of them.
func (f *feed) listCollections(ctx context.Context, names []pipeline.Namespace) (map[pipeline.Namespace]collection, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	found, complete := map[pipeline.Namespace]collection{}, true
	databases, collections := byDatabase(names)
	for _, database := range databases {
		entries, err := f.client.Database(database).ListCollections(ctx, field("name", field("$in", collections[database])))
		for err == nil && entries.Next(ctx) {
			var c collection
			if err = bson.Unmarshal(entries.Current, &c); err == nil {
				found[pipeline.Namespace{Database: database, Collection: c.Name}] = c
			}
		}
		if entries != nil {
			err = cmp.Or(err, entries.Err(), entries.Close(ctx))
		}
		if optional(err) != nil {
			return nil, false, err
		}
		complete = complete && err == nil
	}
	return found, complete, nil
}

// someWatched returns the named collections, and a few of those that patterns select: the ones whose
// UUIDs are known already, or else the first that the database lists.
func (f *feed) someWatched(ctx context.Context, known map[string]string) (names []pipeline.Namespace, err error) {
	var candidates []string
	if len(f.watched.patterns) > 0 && len(known) == 0 && f.scope.database != "" {
		candidates, err = f.client.Database(f.scope.database).ListCollectionNames(ctx, field("type", typeCollection))
		for i, name := range candidates {
			candidates[i] = f.scope.database + "." + name
		}
	}
	for _, name := range slices.AppendSeq(candidates, maps.Keys(known)) {
		ns := parseNamespace(name)
		if w := f.watched.find(rawNamespace{[]byte(ns.Database), []byte(ns.Collection)}); w != nil && !w.named && len(names) < maxUUIDs {
			names = append(names, ns)
		}
	}
	return append(names, f.watched.namespaces()...), optional(err)
}

func uuidsOf(collections map[pipeline.Namespace]collection) map[string]string {
	uuids := map[string]string{}
	byName := func(a, b pipeline.Namespace) int { return cmp.Compare(a.String(), b.String()) }
	for _, ns := range slices.SortedFunc(maps.Keys(collections), byName) {
		if uuid := collections[ns].Info.UUID.Data; len(uuid) > 0 && len(uuids) < maxUUIDs {
			uuids[ns.String()] = hex.EncodeToString(uuid)
		}
	}
	return uuids
}

// warnOfImages says, once, which named collections lack the images that the stream needs.
func (f *feed) warnOfImages(collections map[pipeline.Namespace]collection) {
	for _, w := range f.watched.all {
		if c := collections[w.namespace]; !f.surveyed && c.lacksImagesFor(w) {
			f.log.Warn("the collection keeps no images, so its first update will halt the stream; run "+enableImages(w.namespace),
				"collection", w.namespace.String())
		}
	}
	f.surveyed = true
}

func (c collection) lacksImagesFor(w *watch) bool {
	return c.Type == typeCollection && w.needsAfter && !c.Options.Images.Enabled
}

// enableImages returns a command for mongosh. JSON's quoting is JavaScript's, which Go's is not.
func enableImages(ns pipeline.Namespace) string {
	database, _ := json.Marshal(ns.Database) // a string cannot fail
	name, _ := json.Marshal(ns.Collection)
	return fmt.Sprintf("db.getSiblingDB(%s).runCommand({collMod: %s, changeStreamPreAndPostImages: {enabled: true}})", database, name)
}

func (c collection) refusal(ns pipeline.Namespace) error {
	if c.Type == typeCollection {
		return nil
	}
	return &recovery.Fault{Cause: recovery.Misconfigured,
		Err:    fmt.Errorf("%s is a %s, and a change stream shows no writes to a view or a time-series collection", ns, c.Type),
		Remedy: "Name an ordinary collection instead"}
}

// byDatabase groups the names of collections, keeping their order.
func byDatabase(names []pipeline.Namespace) (databases []string, collections map[string][]string) {
	collections = map[string][]string{}
	for _, ns := range names {
		if collections[ns.Database] == nil {
			databases = append(databases, ns.Database)
		}
		collections[ns.Database] = append(collections[ns.Database], ns.Collection)
	}
	return databases, collections
}
