package copier

import (
	"context"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// This file counts and reads many collections at once, so that each does not cost a round trip of its own.

// maxRequests is how many such requests are open at a time. Each takes a connection.
const maxRequests = 16

// Estimate returns about how many documents each collection has, and notes how large they are.
func (c *Copier) Estimate(ctx context.Context, collections []pipeline.Namespace) ([]int64, error) {
	counts, sizes := make([]int64, len(collections)), make([]int, len(collections))
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(maxRequests)
	for i, ns := range collections {
		requests.Go(func() (err error) {
			counts[i], sizes[i], err = c.estimate(ctx, ns)
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	for i, ns := range collections {
		c.sizes[ns] = sizes[i]
	}
	return counts, nil
}

// estimate asks for the server's own totals, so it reads no document. The mean size is 0 if it is unknown.
func (c *Copier) estimate(ctx context.Context, ns pipeline.Namespace) (count int64, meanSize int, err error) {
	reply, err := server.Run[bson.Raw](ctx, c.client, ns.Database, bson.D{{Key: "dataSize", Value: ns.String()}, {Key: "estimate", Value: true}})
	if errcode.Of(err) != 0 { // some services lack that command, and a missing collection fails it
		reply, err = server.Run[bson.Raw](ctx, c.client, ns.Database, bson.D{{Key: "count", Value: ns.Collection}})
		count, _ = reply.Lookup("n").AsInt64OK()
		return count, 0, errcode.IgnoreUnsupported(err)
	}
	count, _ = reply.Lookup("numObjects").AsInt64OK()
	size, _ := reply.Lookup("size").AsInt64OK()
	if count <= 0 { // after a crash, the server's totals can be wrong
		return 0, 0, err
	}
	return count, int(max(0, size/count)), err
}

// Request asks for up to Limit of the first documents of a collection.
type Request struct {
	Collection *watch.Collection
	Limit      int
}

// Chunks returns the chunks of the first few requests, as pipeline.GroupCopier describes.
func (c *Copier) Chunks(ctx context.Context, at Snapshot, requests []Request) (chunks []pipeline.Chunk, err error) {
	pages, errs := c.readFirstPages(ctx, at, requests)
	for i, p := range pages {
		var chunk pipeline.Chunk
		w, err := requests[i].Collection, errs[i]
		if err == nil {
			chunk, err = c.exactChunk(ctx, at, w, bson.RawValue{}, p)
		}
		switch {
		case err == nil:
			chunks = append(chunks, chunk)
		case i == 0:
			return nil, err
		default: // the error comes again when this collection is the first, and is then reported under its name
			return chunks, nil
		}
	}
	return chunks, nil
}

// readFirstPages reads pages concurrently. It starts no further read once the pages fill a chunk, and the reads that are
// open are together expected to fill no more than another. It returns at least one result.
func (c *Copier) readFirstPages(ctx context.Context, at Snapshot, requests []Request) ([]page, []error) {
	pages, errs := make([]page, len(requests)), make([]error, len(requests))
	room := semaphore.NewWeighted(chunkBytes)
	var reads sync.WaitGroup
	var bytesRead atomic.Int64
	var failed atomic.Bool
	started := 0
	for i, request := range requests {
		expected := c.expectedBytes(request)
		if err := room.Acquire(ctx, expected); err != nil {
			errs[i], started = err, i+1
			break
		}
		if bytesRead.Load() >= chunkBytes || failed.Load() {
			break
		}
		started++
		reads.Go(func() {
			defer room.Release(expected)
			pages[i], errs[i] = c.readPage(ctx, at, request.Collection.Namespace, bson.RawValue{}, request.Limit)
			bytesRead.Add(int64(bytesOf(pages[i].docs)))
			failed.CompareAndSwap(false, errs[i] != nil)
		})
	}
	reads.Wait()
	return pages[:started], errs[:started]
}

// expectedBytes returns how much of a chunk's size a request takes while it is open. Even the smallest takes so much that
// no more than maxRequests are open, and one for documents of unknown size takes a quarter.
func (c *Copier) expectedBytes(r Request) int64 {
	size := c.sizes[r.Collection.Namespace]
	if size == 0 {
		return chunkBytes / 4
	}
	return min(max(int64(size)*int64(r.Limit), chunkBytes/maxRequests), chunkBytes)
}
