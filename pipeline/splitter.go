package pipeline

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Splitter is a Source that is a log in partitions. Each is a stream of its own, called NAME/PARTITION, whose
// Feed is asked for with Request.Partition set and is a Replayer.
type Splitter interface {
	Source
	// Partitions lists those that hold what the request needs, in a stable order. There may be none yet.
	Partitions(ctx context.Context, request Request) ([]Partition, error)
	// Share joins the processes that run the stream, until ctx ends, and picks up partitions as they appear.
	// It calls hold with each set that falls to this process, which may be empty. The context that it passes
	// ends when the set is to be given up, and Share waits for hold to return before it asks for another.
	// It waits out outages, and returns early only if it cannot make its first start.
	Share(ctx context.Context, request Request, hold func(ctx context.Context, partitions []Partition)) error
}

// Partition is one ordered part of a Splitter's log.
type Partition struct {
	Name string
	// Collection is the one whose changes it holds, as a Need would call it.
	Collection string
	// Trimmed says that its first changes are gone.
	Trimmed bool
}

// Replayer is the Feed of a log, which can give its changes again. That is how a target is filled later than
// the others, or rebuilt.
type Replayer interface {
	HeadReader
	// Replay returns the next changes to documents after a cursor, up to about limit of them and none after
	// the checkpoint. A nil cursor is at the log's start. The chunk is Last once it reaches the checkpoint.
	// An event's Position need only tell it from its document's others, and be the same in every replay.
	// The Reader's next call should not wait for changes, since more chunks are due.
	Replay(ctx context.Context, at checkpoint.Checkpoint, cursor []byte, limit int) (Chunk, error)
	// Find is a Copier's. A key is there with no document if the log cannot say what has become of that,
	// and its parked event then stays parked.
	Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error)
}

// MarkListener is a Feed that wants to know how far its stream has come, to tell others. Nothing may depend on it.
type MarkListener interface {
	// Applied is called with the mark every few seconds while the lease is held, and before it is released.
	// It is called beside the Feed's other methods, and should return when ctx ends.
	Applied(ctx context.Context, mark checkpoint.Checkpoint)
}
