package pipeline

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// HeadReader is a Feed that can say how far its source has come.
type HeadReader interface {
	// Head returns a position, in the mark's generation, that a reader reaches once it has delivered all
	// that is committed now.
	Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error)
	// Nudge does what it can to bring readers, in any process, past all that is committed now.
	Nudge(ctx context.Context)
}

// Copier is a Feed that can read the documents that exist, as they were at a checkpoint that its Reader
// has given. It calls collections what a Need would.
type Copier interface {
	HeadReader
	// CopiesAtStart reports whether a new stream copies its targets.
	CopiesAtStart() bool
	// Now returns the checkpoint after all that is committed now.
	Now(ctx context.Context) (checkpoint.Checkpoint, error)
	// Collections returns those that the needs select, each with an estimate of its documents. It has every
	// one that a need names, whether or not it exists.
	Collections(ctx context.Context, needs []Need) (map[string]int64, error)
	// Chunk returns up to limit of the documents after a cursor, in the collection's own order. A nil cursor
	// is before them all. The Reader's next call should not wait for changes, since more chunks are due.
	Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (Chunk, error)
	// Beyond reports, for each _id, whether a chunk after the cursor would come to it.
	Beyond(ctx context.Context, collection string, cursor []byte, ids []bson.RawValue) ([]bool, error)
	// Find returns, by key, the documents with the first n of the _ids. It takes as many as it can hold in a
	// few megabytes, and at least one.
	Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error)
}

// ErrNoSnapshot is returned by a Copier that cannot read documents as they are at that checkpoint: with all
// the events before it and none after. The stream goes on, and asks again at a later one. An error
// that wraps it says why waiting will not help, and becomes the stream's warning at once.
var ErrNoSnapshot = errors.New("the source has no snapshot at the checkpoint")

// Chunk is a run of a collection's documents.
type Chunk struct {
	// Events have neither Position nor Walk yet. A Copier's are of OpCopy.
	Events []Event
	// Bytes is the memory that the events keep alive.
	Bytes int
	// Cursor stands after the last of them. It is stored, so later releases must read it.
	Cursor []byte
	// Last says that the collection has no more.
	Last bool
}
