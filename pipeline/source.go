package pipeline

import (
	"context"
	"errors"
	"log/slog"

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
	Hurry  bool
	Logger *slog.Logger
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
