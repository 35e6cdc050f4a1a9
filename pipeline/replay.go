package pipeline

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// documentsOf returns what a stream's walks read from, or nil.
func documentsOf(feed Feed, p Partition) Copier {
	if log, ok := feed.(Replayer); ok {
		return replay{log, p.Collection}
	}
	copier, _ := feed.(Copier)
	return copier
}

// walkedAs returns the collection in which a walk comes to the changes that name this one. A partition is
// replayed as one collection, whatever its records call theirs.
func walkedAs(documents Copier, collection string) string {
	if log, ok := documents.(replay); ok {
		return log.collection
	}
	return collection
}

// replay is a copy whose chunks are a log's changes. Every new change is beyond its cursor, so the target
// gets them all in order, once the replay has caught up with the stream.
type replay struct {
	Replayer
	collection string
}

func (replay) CopiesAtStart() bool { return false }

func (replay) Now(context.Context) (checkpoint.Checkpoint, error) {
	return checkpoint.Checkpoint{}, errors.New("a log cannot be passed over and rebuilt")
}

func (r replay) Collections(context.Context, []Need) (map[string]int64, error) {
	return map[string]int64{r.collection: 0}, nil
}

func (r replay) Chunk(ctx context.Context, at checkpoint.Checkpoint, _ string, cursor []byte, limit int) (Chunk, error) {
	chunk, err := r.Replay(ctx, at, cursor, limit)
	for i := range chunk.Events {
		chunk.Events[i].LogPosition = chunk.Events[i].Position.String()
	}
	return chunk, err
}

func (replay) Beyond(_ context.Context, _ string, _ []byte, ids []bson.RawValue) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(ids)), nil
}
