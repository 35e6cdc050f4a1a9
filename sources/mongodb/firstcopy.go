package mongodb

import (
	"context"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// FirstChunk implements pipeline.FirstCopier.
func (f *feed) FirstChunk(ctx context.Context, at checkpoint.Checkpoint, collection string, log *pipeline.EventLog, cursor []byte, limit int) (pipeline.Chunk, error) {
	return f.readChunk(ctx, f.snapshot(at).ForFirstCopy(), collection, cursor, func(w *watch.Collection) (pipeline.Chunk, error) {
		return f.copier.FirstChunk(ctx, f.snapshot(at), w, log, cursor, limit)
	})
}
