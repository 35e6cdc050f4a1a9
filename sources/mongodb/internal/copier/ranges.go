package copier

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A large page is read as several ranges at once, each on its own connection and thread of the server. All of them are
// read from the same snapshot, and are then joined in order. So the chunk and its cursor are those of a single query.
//
// The ranges are cut by counting, and not by values of _id, so their type, collation and distribution do not matter. Each
// range after the first starts at the cursor's place in the _id index, and skips the keys of the ranges before it without
// fetching their documents. It also repeats the end of the range before it, which proves that nothing lies between them.

const (
	// maxRanges also bounds a page's memory, at one reply of 16 MB for each range, if the documents are suddenly far larger.
	maxRanges = 4
	// A smaller range than these would not be worth its request.
	minRangeBytes     = 256 << 10
	minRangeDocuments = 16
	// rangeOverlap is 2 because a range counts the cursor's own document, which may have been deleted.
	rangeOverlap = 2
)

// rangesFor returns in how many ranges a page of this many documents is read. Ranges need a snapshot. mongos reads its
// shards in parallel by itself, and would have to fetch every document that a range skips.
func (c *Copier) rangesFor(at Snapshot, ns pipeline.Namespace, documents int) int {
	if at.latest || at.Sharded || c.noRanges[ns] {
		return 1
	}
	return max(1, min(maxRanges, documents/minRangeDocuments, documents*c.documentSize(ns)/minRangeBytes))
}

// readInRanges returns the page that a query for the documents after an _id would give, or the first part of that page.
func (c *Copier) readInRanges(ctx context.Context, whole server.Query, after bson.RawValue, ranges int) (page, error) {
	size := (whole.Limit + ranges - 1) / ranges
	found, errs := make([]server.Documents, ranges), make([]error, ranges)
	var reads sync.WaitGroup
	for i := range ranges {
		reads.Go(func() { found[i], errs[i] = c.client.Read(ctx, rangeQuery(whole, after, i, size)) })
	}
	reads.Wait()
	// Only the first range can show that the collection has ended, because an index bound never includes the _id MaxKey.
	first := pageOf(found[0], size)
	if errs[0] != nil || first.last || len(first.docs) == 0 {
		return first, errs[0]
	}
	if first.latest || slices.ContainsFunc(errs, isRejection) {
		c.noRanges[whole.Namespace] = true
		return first, nil
	}
	docs := first.docs
	for i := 1; i < ranges && errs[i] == nil && bytesOf(docs) < 2*chunkBytes; i++ {
		rest, follows := withoutOverlap(docs, found[i].Docs)
		if !follows { // the collection has ended, or the range before has not fitted in its reply
			break
		}
		docs = append(docs, rest...)
	}
	docs = docs[:min(len(docs), whole.Limit)]
	return page{docs: docs, end: docs[len(docs)-1].Lookup("_id")}, nil
}

// rangeQuery returns the query for the range with a number, when each has size documents.
func rangeQuery(whole server.Query, after bson.RawValue, number, size int) server.Query {
	q := whole
	if number == 0 {
		q.Limit = size
		return q
	}
	index := bson.M{"_id": 1}
	q.Filter, q.Skip, q.Limit, q.OrLatest = bson.M{}, number*size-1, size+rangeOverlap, false
	q.Order = bson.D{{Key: "sort", Value: index}, {Key: "hint", Value: index}, {Key: "min", Value: bson.M{"_id": after}}}
	return q
}

// withoutOverlap returns the documents of a range that come after those before it. It reports false unless the range
// repeats the last of those.
func withoutOverlap(before, next []bson.Raw) (rest []bson.Raw, follows bool) {
	last := before[len(before)-1]
	i := slices.IndexFunc(next[:min(len(next), rangeOverlap)], func(doc bson.Raw) bool { return bytes.Equal(doc, last) })
	return next[i+1:], i >= 0
}

// isRejection reports whether the server will refuse the same range again.
func isRejection(err error) bool { return errcode.Of(err) != 0 && !errcode.Retryable(err) }

func bytesOf(docs []bson.Raw) (n int) {
	for _, doc := range docs {
		n += len(doc)
	}
	return n
}
