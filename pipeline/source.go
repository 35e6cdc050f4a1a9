package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Source is where changes come from. One Source can serve many streams.
//
// Source, Sink and the interfaces that they return will not gain methods. New abilities come as
// optional interfaces, such as Seeker and Counter.
type Source interface {
	// Feed returns the source as one stream reads it. It does no I/O.
	Feed(Request) (Feed, error)
}

// Request says what a stream wants of its source.
type Request struct {
	// Stream is the name that Run was given.
	Stream string
	// Partition is set for one stream of a Splitter.
	Partition Partition
	// MarkOf, set with Partition, reads the mark of another partition's stream. It is zero if that has none.
	MarkOf func(ctx context.Context, other Partition) (checkpoint.Checkpoint, error)
	Needs  []Need
	// Hurry asks the source to reach Facts.Head as soon as it can, even at some cost to its servers.
	Hurry  bool
	Logger *slog.Logger
}

// Need is a sink's interest in one collection. Several may name the same one.
type Need struct {
	// Collection is a name in the source's database, or DATABASE.COLLECTION if it watches a cluster.
	Collection string
	// Pattern, in place of Collection, selects every collection whose name it matches and none of
	// Except does, other than the server's system and temporary ones. Such a collection may come and
	// go: its drop does not halt the stream.
	Pattern *regexp.Regexp
	Except  []*regexp.Regexp
	// Documents says that an update is of no use without its whole document.
	Documents bool
	// Images says that each change needs its exact document before and after.
	Images bool
	// DocumentKey says that a document is known by its whole document key, shard key included, and not by its
	// _id. An event's ID is then that key as a document, and its Key is that document as text.
	DocumentKey bool
	// Exclusions are the entries of the sink's configuration that keep something of the selected collections out.
	// For a need with no Target, a change in the paths that cover a collection is a change of its mapping.
	Exclusions []Exclusion

	// Target names what the sink fills from the collection: a table, or a projector's output. Needs with
	// one Target are copied and rebuilt together, and must agree on the fields below. A sink that names
	// targets must heed Event.For. Without a name, each collection is a target of its own name, and what
	// only patterns select is the target "*".
	Target string
	// Mapping and Version say how the target is filled. When either differs from what filled it, the
	// target must be rebuilt. A lower Version, or a Mapping that was replaced, marks an outdated process.
	Mapping string
	Version int
	// Refill says how the target is rebuilt. One without it cannot be.
	Refill Refill
	// NoCopy says that the target wants changes only, and never the documents that exist.
	NoCopy bool
}

// Selects reports whether the need covers the collection that it would call name.
func (n Need) Selects(name string) bool {
	if n.Pattern == nil {
		return name == n.Collection
	}
	return n.Pattern.MatchString(name) && !slices.ContainsFunc(n.Except, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

// Feed is one stream's view of a source. Its methods are not called concurrently.
type Feed interface {
	// Start returns the checkpoint of a stream that has none yet.
	Start(ctx context.Context) (checkpoint.Checkpoint, error)
	// Inspect looks at the source before a Reader is made from the mark.
	Inspect(ctx context.Context, mark checkpoint.Checkpoint) (recovery.Facts, error)
	// Reader prepares to read as the intent says. It does no I/O.
	Reader(intent recovery.Intent) (Reader, error)
}

// Reader reads through one cursor. It never resumes by itself: every error ends it.
type Reader interface {
	// Opening returns what the first call of Next will send.
	Opening() recovery.Opening
	// Next returns the next span. It returns without events rather than wait long for some, and its
	// first return says that the cursor is open. The caller owns the span's Events.
	Next(ctx context.Context) (Span, error)
	// Close frees the cursor.
	Close(ctx context.Context)
}

// ErrReopen is returned by a Reader that wants to be replaced, though nothing is wrong. The stream
// applies what it has read, and opens the source again from the ledger at once. Many in a row with no
// progress between them count as a fault.
var ErrReopen = errors.New("the reader asks to be opened again")

// Seeker is a Feed that can go on from somewhere other than the mark.
type Seeker interface {
	// At returns a checkpoint just before the changes at t.
	At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error)
	// Past returns the earliest checkpoint, at or after the mark, from which the source can be read in
	// spite of a fault with the given cause, and says what is lost that way. A Replayer is also asked about
	// SourceChanged, and may then go back.
	Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (to checkpoint.Checkpoint, lost string, err error)
}

// Counter is a Feed or a Sink with counts to show in Status.Counters. It is called concurrently.
type Counter interface {
	Counters() map[string]int64
}
