package copier

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file reads each of a log's documents once although it has no single place in the index, because its key or its
// sequence is an array. Each is a bad event, so their order does not matter.

// maxPlacelessBytes bounds the _ids of the documents without a place in a cursor, which every commit stores.
const maxPlacelessBytes = 16 << 10

// addPlaceless notes that a document without a place is read. It reports false if there is no room for its _id, and
// searchForPlaceless will then find it.
func (c *logCursor) addPlaceless(id bson.RawValue) bool {
	if c.ManyPlaceless {
		return false
	}
	size := len(id.Value)
	for _, listed := range c.Placeless {
		size += len(listed.Value)
	}
	c.ManyPlaceless = size > maxPlacelessBytes
	if !c.ManyPlaceless {
		c.Placeless = append(c.Placeless, id)
	}
	return !c.ManyPlaceless
}

// withoutPlaceless returns the filter that omits the documents without a place that have been read, or all if they are many.
func (c *logCursor) withoutPlaceless(paths logPaths) bson.M {
	switch {
	case c.ManyPlaceless:
		var arrays []bson.M
		for _, path := range paths {
			for i := range path {
				arrays = append(arrays, bson.M{strings.Join(path[:i+1], "."): bson.M{"$type": "array"}})
			}
		}
		return bson.M{"$nor": arrays}
	case len(c.Placeless) > 0:
		return bson.M{"_id": bson.M{"$nin": c.Placeless}}
	}
	return bson.M{}
}

// searchForPlaceless reads the next page by _id, moves the cursor past it, and returns its documents without a place that
// have not been read. The server does not filter them, because the time that it took to fill a page would have no bound.
func (c *Copier) searchForPlaceless(ctx context.Context, at Snapshot, ns pipeline.Namespace, paths logPaths, cursor *logCursor, limit int) (page, error) {
	after, err := decodeCursor(cursor.Searched)
	if err != nil {
		return page{}, err
	}
	p, err := c.readPage(ctx, at, ns, after, limit)
	if !p.end.IsZero() {
		cursor.Searched = encodeCursor(p.end)
	}
	p.docs = slices.DeleteFunc(p.docs, func(doc bson.Raw) bool {
		return !paths.hasArray(doc) || slices.ContainsFunc(cursor.Placeless, doc.Lookup("_id").Equal)
	})
	return p, err
}
