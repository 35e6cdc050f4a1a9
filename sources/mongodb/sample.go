package mongodb

import (
	"context"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Sampler = (*feed)(nil)

// Sample implements pipeline.Sampler.
func (f *feed) Sample(ctx context.Context, mark checkpoint.Checkpoint, collection string, limit int) ([]pipeline.Event, bool, error) {
	ns, err := f.watched.Resolve(collection)
	w := f.watched.Find(ns)
	if err != nil || w == nil { // w is nil if the sink excludes the collection
		return nil, true, err
	}
	at := f.snapshot(mark)
	if w.DocumentKey { // only then does it matter whether the collection has a shard key
		info, err := f.client.Hello(ctx)
		if err != nil {
			return nil, false, f.copyFault(ns, err)
		}
		at.Sharded = info.Sharded
	}
	events, whole, err := f.copier.Sample(ctx, at, w, limit)
	return events, whole, f.copyFault(ns, err)
}
