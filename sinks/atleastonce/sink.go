package atleastonce

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
	"github.com/tidemark-cdc/tidemark/sinks/internal/mongoledger"
)

// Ledger keeps a sink's leases, checkpoints and parked events. There are two, and other packages cannot add one:
// MongoLedger(db), and a Postgres sink without projectors, postgres.New(pool).
type Ledger interface{ batchledger.Ledger }

// MongoLedger returns a ledger in the collection tidemark_streams of a replica set or a sharded cluster. It always
// uses the primary and a majority, whatever the settings of db.
//
// The database may be the one that is watched. Each write to the ledger then moves the source's position, so an idle
// stream stores its position only when it renews its lease, and pipeline.Wait can take up to three seconds.
func MongoLedger(db *mongo.Database) Ledger { return mongoledger.New(db) }

// Config says which changes a sink gets, and how. It needs at least one collection or pattern.
type Config struct {
	// Collections are names in the source's database, or DATABASE.COLLECTION if it watches a cluster. If one is
	// dropped or renamed, the stream halts. The function gets the Drop only if a rebuild ends the halt.
	Collections []string
	// Patterns select collections that may come and go. The function gets their drops and renames with no halt.
	// They cannot be used with a Kafka source.
	Patterns []*regexp.Regexp
	// Version should be raised when the function would write something else for the same documents. A stream whose
	// policy has OnMappingChange: recovery.Rebuild then rebuilds, and any other halts until pipeline.Rebuild is called.
	// After that, a process with a lower version writes nothing.
	Version int
	// BatchSize is the most changes in one call, and 100 by default. A batch also ends at about 1 MiB of documents,
	// and after a failed call batches start again from one change. Use 1 if the function sends each change by itself.
	BatchSize int
	// Timeout bounds one call. It is 30 seconds by default.
	Timeout time.Duration
}

// WriteFunc writes changes to a store, and returns nil only once the store has all of them. It must apply each
// document's changes in the order given. It is never called with an empty batch. It is called concurrently if the
// stream has several lanes or partitions, but not for the same document.
type WriteFunc[T any] func(ctx context.Context, changes []Change[T]) error

// Sink is a pipeline.Sink that calls a WriteFunc.
type Sink struct{ batchsink.Sink }

// New returns a sink that gives changes to write, with their documents decoded as T. Use bson.Raw to decode them
// yourself. New does no I/O. If an argument is invalid, pipeline.Run returns the error.
func New[T any](write WriteFunc[T], ledger Ledger, config Config) *Sink {
	var invalid error
	switch {
	case write == nil:
		invalid = errors.New("atleastonce.New needs a function that writes the changes")
	case slices.Contains(config.Collections, "") || slices.Contains(config.Patterns, nil):
		invalid = errors.New("one of Collections is empty, or one of Patterns is nil")
	case len(config.Collections)+len(config.Patterns) == 0:
		invalid = errors.New("the Config selects no collection: set Collections or Patterns")
	}
	if invalid != nil {
		// The pipeline checks a sink's needs first, and its complaint about them would hide this error.
		config.Collections, config.Patterns = nil, []*regexp.Regexp{regexp.MustCompile("^$")}
	}
	return &Sink{batchsink.New(ledger, batchsink.Config[Change[T]]{
		Needs: config.needs(), BatchSize: config.BatchSize, Timeout: config.Timeout,
		NewEncoder: func(bid pipeline.Bid) (batchsink.Encoder[Change[T]], error) { return newEncoder[T](config, bid) },
		Write:      write,
		Describe:   func([]Change[T]) string { return "write changes" },
	}, invalid)}
}

func (c Config) needs() (needs []pipeline.Need) {
	for _, name := range c.Collections {
		needs = append(needs, pipeline.Need{Collection: name, Documents: true, Version: c.Version})
	}
	for _, pattern := range c.Patterns {
		need := pipeline.Need{Pattern: pattern, Documents: true, Version: c.Version}
		ledgercollection.Exclude(&need)
		needs = append(needs, need)
	}
	return needs
}
