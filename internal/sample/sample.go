// Package sample finds out which fields and types a database's collections hold, for `tidemark init`. It uses bounded
// time and memory, and keeps only names, counts and sizes, never a value.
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

	"github.com/tidemark-cdc/tidemark/internal/namelist"
)

const (
	// $sample is cheap only if it takes less than a twentieth of a collection. Otherwise it reads and sorts the whole
	// collection, so one that small is simply read in full.
	sampleSize  = 1000
	maxFullRead = 20 * sampleSize

	maxBytes          = 64 << 20 // the most that is read of one collection
	collectionTimeout = 5 * time.Second
	databaseTimeout   = time.Minute
	listTimeout       = 10 * time.Second // by default the driver would look for a server for 30 seconds
)

// Collection summarizes the sample of one collection.
type Collection struct {
	Name string
	// Unwatchable is set, for example to "a view", if a change stream cannot watch the collection. It is then not
	// sampled.
	Unwatchable string
	Estimated   int64 // the server's estimate of the number of documents
	Documents   int   // the number of documents that were read
	TimedOut    bool
	ID          *Field // nil if no document was read
	Members            // the top-level fields except _id
	// Indexes is set only if the sample is Detailed.
	Indexes []Index

	detailed bool
	// spareFields is how many more nested fields may be recorded.
	spareFields int
	bytes       int
}

// Options says what to sample.
type Options struct {
	// Collections names the collections, each of which must exist. If it is empty, all are sampled.
	Collections []string
	// Detailed adds nested fields, the ways to convert values, and indexes.
	Detailed bool
}

// NewCollection returns an empty sample, to which Add adds documents.
func NewCollection(name string, detailed bool) *Collection {
	return &Collection{Name: name, detailed: detailed, spareFields: maxNestedFields}
}

// MissingError says that the database lacks a collection that Options names.
type MissingError struct {
	Database, Collection string
	Existing             []string
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("the database %s has no collection %s; it has %s", e.Database, e.Collection, cmp.Or(namelist.Join(e.Existing), "none"))
}

// Database samples each collection, and returns them sorted by name. A collection for which the time ran out has
// TimedOut set.
func Database(ctx context.Context, db *mongo.Database, opts Options) ([]*Collection, error) {
	collections, err := list(ctx, db, opts.Detailed)
	if err != nil {
		return nil, fmt.Errorf("list the collections of %s: %w", db.Name(), err)
	}
	collections, err = choose(db.Name(), collections, opts.Collections)
	if err != nil {
		return nil, err
	}
	budget, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	spareFields := maxDatabaseFields
	for _, c := range collections {
		if c.Unwatchable != "" {
			continue
		}
		allowed := min(maxNestedFields, spareFields)
		c.spareFields = allowed
		err := c.read(budget, db.Collection(c.Name))
		c.Finish()
		spareFields -= allowed - c.spareFields
		c.TimedOut = mongo.IsTimeout(err)
		if err != nil && (!c.TimedOut || ctx.Err() != nil) {
			return nil, fmt.Errorf("sample the collection %q: %w", c.Name, err)
		}
	}
	return collections, nil
}

// choose returns the collections that have these names, or all of them if there are no names.
func choose(database string, all []*Collection, names []string) ([]*Collection, error) {
	var existing []string
	for _, c := range all {
		existing = append(existing, c.Name)
	}
	for _, name := range names {
		if !slices.Contains(existing, name) {
			return nil, &MissingError{Database: database, Collection: name, Existing: existing}
		}
	}
	return slices.DeleteFunc(all, func(c *Collection) bool { return len(names) > 0 && !slices.Contains(names, c.Name) }), nil
}

func list(ctx context.Context, db *mongo.Database, detailed bool) ([]*Collection, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	cursor, err := db.ListCollections(ctx, bson.D{}, options.ListCollections().SetNameOnly(true))
	if err != nil {
		return nil, err
	}
	// After an error, cursor.All would close the cursor without a timeout.
	defer cursor.Close(ctx) //nolint:errcheck // the server drops an idle cursor by itself
	var collections []*Collection
	for cursor.Next(ctx) {
		var e struct{ Name, Type string }
		if err := cursor.Decode(&e); err != nil {
			return nil, err
		}
		c := NewCollection(e.Name, detailed)
		switch {
		case e.Type == "view":
			c.Unwatchable = "a view"
		case e.Type == "timeseries":
			c.Unwatchable = "a time-series collection"
		case e.Type != "collection", strings.HasPrefix(e.Name, "system."), strings.HasPrefix(e.Name, "tmp.agg_out."):
			c.Unwatchable = "a system collection"
		}
		collections = append(collections, c)
	}
	slices.SortFunc(collections, func(a, b *Collection) int { return cmp.Compare(a.Name, b.Name) })
	return collections, cursor.Err()
}

func (c *Collection) read(ctx context.Context, from *mongo.Collection) (err error) {
	ctx, cancel := context.WithTimeout(ctx, collectionTimeout)
	defer cancel()
	c.Estimated, err = from.EstimatedDocumentCount(ctx)
	if err == nil && c.detailed {
		c.Indexes, err = listIndexes(ctx, from)
	}
	if err != nil {
		return err
	}
	// The index on _id is ordered by type, so even a single _id of another type among millions is at one of its ends.
	// With ObjectIds, the ends are also the oldest and the newest document.
	var extremeIDs []bson.RawValue
	isCounted := func(doc bson.Raw) bool { return slices.ContainsFunc(extremeIDs, doc.Lookup("_id").Equal) }
	for _, direction := range []int{1, -1} {
		extreme, err := from.FindOne(ctx, bson.D{}, options.FindOne().SetSort(bson.D{{Key: "_id", Value: direction}})).Raw()
		switch {
		case errors.Is(err, mongo.ErrNoDocuments):
			return nil
		case err != nil:
			return err
		case !isCounted(extreme):
			extremeIDs = append(extremeIDs, extreme.Lookup("_id"))
			if err := c.Add(extreme); err != nil {
				return err
			}
		}
	}

	stage := bson.D{{Key: "$limit", Value: maxFullRead}}
	if c.Estimated > maxFullRead {
		stage = bson.D{{Key: "$sample", Value: bson.D{{Key: "size", Value: sampleSize}}}}
	}
	cursor, err := from.Aggregate(ctx, mongo.Pipeline{stage})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx) //nolint:errcheck // the server drops an idle cursor by itself
	for err == nil && c.bytes < maxBytes && ctx.Err() == nil && cursor.Next(ctx) {
		if !isCounted(cursor.Current) {
			err = c.Add(cursor.Current)
		}
	}
	return cmp.Or(err, cursor.Err(), ctx.Err())
}
