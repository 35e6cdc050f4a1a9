package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Source is where changes come from. One Source can serve many streams.
//
// Source, Sink and the interfaces that they return will not gain methods. New abilities come as optional
// interfaces, such as Seeker and Counter.
type Source interface {
	// Feed returns one stream's view of the source. It does no I/O.
	Feed(Request) (Feed, error)
}

// Request says what a stream wants from its source.
type Request struct {
	// Stream is the name that Run was given.
	Stream string
	// Partition is set if the stream reads one partition of a Splitter.
	Partition Partition
	// MarkOf is set together with Partition. It reads the mark of another partition's stream, which is zero if that
	// stream has no checkpoint.
	MarkOf func(ctx context.Context, other Partition) (checkpoint.Checkpoint, error)
	Needs  []Need
	// Hurry asks the source to reach Facts.Head as soon as it can, even at some cost to its servers.
	Hurry bool
	// ReadOnly says that the source must write nothing, not even a no-op that would make it faster.
	ReadOnly bool
	// AmongMany says that the process may run dozens of streams, so an idle Reader should take longer to return a span
	// without events. A change must still end that wait at once.
	AmongMany bool
	// Checking says that the request is for the audit of Check, which also reports what is too uncertain to be a
	// running stream's warning, such as a mapped field that no sampled document has.
	Checking bool
	Logger   *slog.Logger
}

// Feed is one stream's view of a source. Its methods are not called concurrently.
type Feed interface {
	// Start returns the first checkpoint of a new stream.
	Start(ctx context.Context) (checkpoint.Checkpoint, error)
	// Inspect returns the facts about the source that decide how to resume from the mark. It is called before Reader.
	Inspect(ctx context.Context, mark checkpoint.Checkpoint) (recovery.Facts, error)
	// Reader returns a reader that will resume as the intent says. It does no I/O.
	Reader(intent recovery.Intent) (Reader, error)
}

// Reader reads through one cursor. It never resumes by itself: after any error the stream closes it, reads the
// ledger again and makes a new one.
type Reader interface {
	// Opening describes the request that the first call of Next will send, so that the stream can check it.
	Opening() recovery.Opening
	// Next returns the next span. If no events come soon, it returns a span without any. Its first return shows
	// that the cursor is open. The caller owns the span's Events.
	Next(ctx context.Context) (Span, error)
	// Close frees the cursor.
	Close(ctx context.Context)
}

// ErrReopen is returned by a Reader that wants to be replaced although nothing is wrong. The stream applies what it
// has read, and at once opens the source again from the ledger. Many in a row without progress count as a fault.
var ErrReopen = errors.New("the reader asks to be opened again")

// Seeker is a Feed that can resume from somewhere other than the mark.
type Seeker interface {
	// At returns a checkpoint just before the changes at t.
	At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error)
	// Past returns the earliest checkpoint, at or after the mark, from which the source can be read despite a fault
	// with the given cause, and says what is lost by resuming there. A Replayer is also asked about SourceChanged,
	// and may then return a checkpoint before the mark.
	Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (to checkpoint.Checkpoint, lost string, err error)
}

// Counter is a Feed or a Sink with counts to show in Status.Counters. It is called concurrently.
type Counter interface {
	Counters() map[string]int64
}

// HeadReader is a Feed that can report the newest position of its source.
type HeadReader interface {
	// Head returns a position, in the mark's generation, that a reader reaches once it has delivered everything
	// that is committed now.
	Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error)
	// Nudge tries to make the readers of all processes advance past everything that is committed now.
	Nudge(ctx context.Context)
}

// OldestReader is a Feed that can tell how far back its source's history reaches.
type OldestReader interface {
	// Oldest returns the time of the oldest change that can still be read, or zero if the source cannot tell.
	// It is called concurrently with the Feed's other methods.
	Oldest(ctx context.Context) (checkpoint.Time, error)
}

// Resolver is a Feed that can tell which collections a sink's names refer to. Its methods do no I/O, and are called
// concurrently with the Feed's other methods.
type Resolver interface {
	// Scope returns the database in which names are looked up, and the collection if only one can be read.
	// If the database is empty, names have the form DATABASE.COLLECTION.
	Scope() Namespace
	// Origin returns where a checkpoint was read: an id of the deployment, and the database of a collection that
	// was read there. Either is empty if the checkpoint does not record it.
	Origin(mark checkpoint.Checkpoint) (cluster, database string)
}

// EventDescriber is a Feed that can name an event in the source's own terms, for messages to an operator.
type EventDescriber interface {
	// DescribeEvent names the event at a position, as in "offset 1 of cdc.shop.orders, partition 0". It does no
	// I/O, and the text must contain nothing from a document.
	DescribeEvent(event checkpoint.Position) string
}

// MarkListener is a Feed that wants to publish its stream's progress, for example as a consumer group's offset.
// Correctness must not depend on it.
type MarkListener interface {
	// Applied is called with the mark every few seconds while the lease is held, and before the lease is released.
	// It is called concurrently with the Feed's other methods, and should return when ctx ends.
	Applied(ctx context.Context, mark checkpoint.Checkpoint)
}

// Auditor is a Feed that can find mistakes that make a sink empty or wrong although no request fails, such as a
// misspelled collection.
type Auditor interface {
	// Audit is called before a holder applies anything, then every few seconds between spans, and by Check. Its
	// warnings replace those of the last call, and appear in the log, the status and the status page. Each is a
	// whole sentence followed by its remedy, and contains no value from a document.
	//
	// An error with the cause Misconfigured fails a first start, and halts a running stream. Any other error is
	// handled like an error of the Reader.
	Audit(ctx context.Context) (warnings []string, err error)
}

// Copier is a Feed that can read the existing documents as they were at a checkpoint that its Reader has returned.
// It spells the names of collections as a Need does.
type Copier interface {
	HeadReader
	// CopiesAtStart reports whether a new stream begins with a copy of its targets.
	CopiesAtStart() bool
	// Now returns the checkpoint after everything that is committed now.
	Now(ctx context.Context) (checkpoint.Checkpoint, error)
	// Collections returns the collections that the needs select, each with its estimated number of documents.
	// It includes every collection that a need names, whether or not that exists.
	Collections(ctx context.Context, needs []Need) (map[string]int64, error)
	// Chunk returns up to limit documents after a cursor, in the collection's own order. A nil cursor is before the
	// first document. The Reader's next call should not wait for changes, since more chunks are due.
	Chunk(ctx context.Context, at checkpoint.Checkpoint, collection string, cursor []byte, limit int) (Chunk, error)
	// Beyond reports, for each _id, whether it comes after the cursor, so that a later chunk would include it.
	Beyond(ctx context.Context, collection string, cursor []byte, ids []bson.RawValue) ([]bool, error)
	// Find looks up the first n of the _ids, and returns the documents that exist by key. It chooses n to be at
	// least 1, and as many as fit in a few megabytes.
	Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error)
}

// WaitSkipper is a Copier that can be told that a walk has further steps to take, although it has read no chunk just now.
type WaitSkipper interface {
	// SkipNextWait asks that the Reader's next call not wait for changes. It does no I/O.
	SkipNextWait()
}

// ErrNoSnapshot is returned by a Copier that cannot read documents exactly as they were at the checkpoint. The
// stream continues, and asks again at a later checkpoint. To say why waiting will not help, wrap it: the wrapping
// error becomes the stream's warning at once. See also recovery.ErrCopyBlocked.
var ErrNoSnapshot = errors.New("the source has no snapshot at the checkpoint")

// Chunk is a run of consecutive documents of a collection, or of changes replayed from a log.
type Chunk struct {
	// Events get their Position and Walk from the stream. A Copier's events have the op OpCopy.
	Events []Event
	// Bytes is the memory that the events keep alive.
	Bytes int
	// Cursor points after the last event. It is stored, so later releases must be able to read it.
	Cursor []byte
	// Last says that the collection has no more documents.
	Last bool
	// Waited is how long the source had to wait before it could read at the checkpoint, as for a replica that lags. The
	// stream reads further chunks at that checkpoint for as long again, because the next one would cost the same wait.
	Waited time.Duration
}

// Replayer is the Feed of a log, which can deliver its past changes again. It takes the place of a Copier when a
// target is added later or rebuilt.
type Replayer interface {
	HeadReader
	// Replay returns up to about limit changes to documents that come after a cursor and not after the checkpoint.
	// A nil cursor is at the start of the log. The chunk is Last once it reaches the checkpoint. An event's Position
	// need only differ from those of the same document's other events, and be the same in every replay.
	// The Reader's next call should not wait for changes, since more chunks are due.
	Replay(ctx context.Context, at checkpoint.Checkpoint, cursor []byte, limit int) (Chunk, error)
	// Find works like Copier.Find. If the log cannot tell the state of a document, its key is present with a nil
	// document, and its parked event stays parked.
	Find(ctx context.Context, at checkpoint.Checkpoint, collection string, ids []bson.RawValue) (found map[string]bson.Raw, n int, err error)
}

// Splitter is a Source that is divided into partitions. Each partition is a stream of its own, named
// NAME/PARTITION. Its Feed is requested with Request.Partition set, and must be a Replayer.
type Splitter interface {
	Source
	// Partitions lists the partitions that hold what the request needs, in a stable order. There may be none yet.
	Partitions(ctx context.Context, request Request) ([]Partition, error)
	// Share divides the partitions, including new ones, among the processes that run the stream, until ctx ends.
	// It calls hold with each set that is assigned to this process, which may be empty. The context of that call
	// ends when the set must be given up, and Share waits for hold to return before it asks for another set.
	// If the process has lost its share, the cause of that context's end should be a *recovery.Fault that says why.
	// Share retries during outages, and returns early only if its first start fails.
	Share(ctx context.Context, request Request, hold func(ctx context.Context, partitions []Partition)) error
}

// Partition is one ordered part of a Splitter's log.
type Partition struct {
	Name string
	// Collection is the collection whose changes the partition holds, as a Need spells it.
	Collection string
	// Trimmed says that retention has deleted the partition's first changes.
	Trimmed bool
}

// PartitionAuditor is a Splitter that audits the source as a whole, like an Auditor. That is needed because there
// may be no partition, and so no Feed to ask.
type PartitionAuditor interface {
	AuditPartitions(ctx context.Context, request Request) (warnings []string, err error)
}
