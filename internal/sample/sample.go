// Package sample finds out which fields and types a database's collections hold, in bounded time and
// memory. It keeps names and counts, and never a value.
package sample

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	// $sample is cheap only for less than a twentieth of a collection. For more it reads and sorts all
	// of it, so a collection that small is simply read.
	randomDocuments = 1000
	wholeDocuments  = 20 * randomDocuments

	maxBytes       = 64 << 20 // of one collection
	collectionTime = 5 * time.Second
	databaseTime   = time.Minute
	listTime       = 10 * time.Second // the driver would look for a server for 30
)

// Collection is what was seen of one collection.
type Collection struct {
	Name string
	// Unwatchable says what it is, if a change stream shows no writes to it. Then it was not read.
	Unwatchable string
	Estimated   int64 // documents in all
	Documents   int   // that were read
	TimedOut    bool
	ID          Tally
	Fields      []*Field // top-level ones but _id, in the order of their first appearance
	MoreFields  bool     // than Fields has room for

	byName map[string]*Field
	bytes  int
}

// Database samples each collection, and returns them by name. Those that there was no time for are
// TimedOut.
func Database(ctx context.Context, db *mongo.Database) ([]*Collection, error) {
	collections, err := list(ctx, db)
	if err != nil {
		return nil, fmt.Errorf("list the collections of %s: %w", db.Name(), err)
	}
	budget, cancel := context.WithTimeout(ctx, databaseTime)
	defer cancel()
	for _, c := range collections {
		if c.Unwatchable != "" {
			continue
		}
		err := c.read(budget, db.Collection(c.Name))
		c.TimedOut = mongo.IsTimeout(err)
		if err != nil && (!c.TimedOut || ctx.Err() != nil) {
			return nil, fmt.Errorf("sample the collection %q: %w", c.Name, err)
		}
	}
	return collections, nil
}

func list(ctx context.Context, db *mongo.Database) ([]*Collection, error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	cursor, err := db.ListCollections(ctx, bson.D{}, options.ListCollections().SetNameOnly(true))
	if err != nil {
		return nil, err
	}
	var entries []struct{ Name, Type string }
	if err := cursor.All(ctx, &entries); err != nil {
		return nil, err
	}
	var collections []*Collection
	for _, e := range entries {
		c := &Collection{Name: e.Name}
		switch {
		case e.Type == "view":
			c.Unwatchable = "a view"
		case e.Type == "timeseries":
			c.Unwatchable = "a time-series collection"
		case e.Type != "collection", strings.HasPrefix(e.Name, "system."), strings.HasPrefix(e.Name, "tmp.agg_out."):
			c.Unwatchable = "one of the server's own"
		}
		collections = append(collections, c)
	}
	slices.SortFunc(collections, func(a, b *Collection) int { return cmp.Compare(a.Name, b.Name) })
	return collections, nil
}

func (c *Collection) read(ctx context.Context, from *mongo.Collection) (err error) {
	ctx, cancel := context.WithTimeout(ctx, collectionTime)
	defer cancel()
	c.Estimated, err = from.EstimatedDocumentCount(ctx)
	if err != nil {
		return err
	}
	// The index on _id is ordered by type, so a single odd _id among millions is at one of its ends.
	// With ObjectIds these are also the oldest document and the newest.
	var ends []bson.Raw
	for _, direction := range []int{1, -1} {
		end, err := from.FindOne(ctx, bson.D{}, options.FindOne().SetSort(bson.D{{Key: "_id", Value: direction}})).Raw()
		switch {
		case errors.Is(err, mongo.ErrNoDocuments):
			return nil
		case err != nil:
			return err
		case !slices.ContainsFunc(ends, sameID(end)):
			ends = append(ends, end)
			if err := c.Add(end); err != nil {
				return err
			}
		}
	}

	stage := bson.D{{Key: "$limit", Value: wholeDocuments}}
	if c.Estimated > wholeDocuments {
		stage = bson.D{{Key: "$sample", Value: bson.D{{Key: "size", Value: randomDocuments}}}}
	}
	cursor, err := from.Aggregate(ctx, mongo.Pipeline{stage})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx) //nolint:errcheck // the server drops an idle cursor by itself
	for err == nil && c.bytes < maxBytes && cursor.Next(ctx) {
		if !slices.ContainsFunc(ends, sameID(cursor.Current)) {
			err = c.Add(cursor.Current)
		}
	}
	return cmp.Or(err, cursor.Err())
}

func sameID(doc bson.Raw) func(bson.Raw) bool {
	id := doc.Lookup("_id")
	return func(other bson.Raw) bool { return id.Equal(other.Lookup("_id")) }
}
