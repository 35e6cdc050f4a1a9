package postgres

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Projector turns one collection's changes into writes. Make one with Project, ProjectBatch or Mirror.
type Projector struct {
	need pipeline.Need
	// One of these three is set.
	one     func(context.Context, Tx, *pipeline.Event) error
	batch   func(context.Context, Tx, []*pipeline.Event) error
	mirrors bool

	into    table
	mapping *mapping.Spec
	named   bool
	reset   func(context.Context, Tx) error
}

// ProjectorOption says more about a projector.
type ProjectorOption func(*Projector)

// NeedsImages gives the projector each change's exact Document and Before. The collection must keep
// them (changeStreamPreAndPostImages); a change without them halts the stream.
func NeedsImages() ProjectorOption { return func(p *Projector) { p.need.Images = true } }

// Named says what a projector fills. Projectors of one name, over any collections, are one target: they
// are copied, rebuilt and parked together, and Version, OnReset or NoCopy on one of them counts for all.
// Without a name, a collection's projectors are the target "projector(COLLECTION)". A Mirror's target is
// always its table. A new name is a new target, which gets every document again.
func Named(name string) ProjectorOption {
	return func(p *Projector) { p.need.Target, p.named = name, true }
}

// Version declares how the target is filled. Raise it when the projector would make something else of
// the same documents: the target must then be rebuilt, and a process with a lower one writes no more.
func Version(version int) ProjectorOption { return func(p *Projector) { p.need.Version = version } }

// OnReset lets the target be rebuilt: f empties it, and the projectors then get every document again as
// an OpCopy. It is called before every copy, the first included, in the transaction that begins it.
// If several of a target's projectors have one, each is called, in the order given to New.
func OnReset(f func(context.Context, Tx) error) ProjectorOption {
	return func(p *Projector) { p.reset = f }
}

// NoCopy gives the target changes only, and never the documents that existed before it.
func NoCopy() ProjectorOption { return func(p *Projector) { p.need.NoCopy = true } }

// Project returns a projector that calls f for each change to the collection, in order, with its
// documents decoded as T. When the source watches a cluster, collection is DATABASE.COLLECTION.
//
// Do all the work through tx: it commits once, but after a rollback f is called again with the same
// change, and with several lanes it is called concurrently. If f returns an error or panics, the span
// is rolled back and retried for ever. If Postgres refuses the data (SQLSTATE classes 22, 23 and 54),
// a document does not decode as T, or f's error is marked by pipeline.Permanent, the change is a bad
// event: the stream halts and names it, or parks it, and its document's later changes behind it.
func Project[T any](collection string, f func(context.Context, Tx, pipeline.Change[T]) error, options ...ProjectorOption) Projector {
	return configure(Projector{
		need: pipeline.Need{Collection: collection},
		one: func(ctx context.Context, tx Tx, event *pipeline.Event) error {
			change, err := decoding.Decoder[T]{}.Change(event)
			if err != nil {
				return err
			}
			if err := f(ctx, tx, change); err != nil {
				return fmt.Errorf("project %s: %w", event, err)
			}
			return nil
		},
	}, options)
}

// ProjectBatch is like Project, but calls f once with all of a span's changes to the collection, in
// order, so that it can write them in one statement. A document may change several times in a batch.
// Where bad events are parked, a span may come in several batches.
func ProjectBatch[T any](collection string, f func(context.Context, Tx, []pipeline.Change[T]) error, options ...ProjectorOption) Projector {
	return configure(Projector{
		need: pipeline.Need{Collection: collection},
		batch: func(ctx context.Context, tx Tx, events []*pipeline.Event) error {
			changes, shared := make([]pipeline.Change[T], len(events)), decoding.Decoder[T]{}
			for i, event := range events {
				var err error
				changes[i], err = shared.Change(event)
				if err != nil {
					return err
				}
			}
			if err := f(ctx, tx, changes); err != nil {
				return fmt.Errorf("project %s: %w", events[0].Namespace, err)
			}
			return nil
		},
	}, options)
}

func configure(p Projector, options []ProjectorOption) Projector {
	for _, option := range options {
		option(&p)
	}
	return p
}
