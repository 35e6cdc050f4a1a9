package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Record is a record to publish.
type Record struct {
	// Topic is created if it does not exist.
	Topic string
	// Key chooses the partition, as it does in the Java client. If it is nil, the change's Key chooses,
	// so that a document's records stay in order.
	Key []byte
	// Value is nil for a tombstone.
	Value   []byte
	Headers []Header
}

// Header is one header of a record.
type Header struct {
	Key   string
	Value []byte
}

// Projector turns changes into records. Make one with Bridge or Project.
type Projector struct {
	needs []pipeline.Need
	// start is called for each lease, since streams may share a sink and an encoder has state.
	// With a nil writer it only checks the configuration.
	start func(*writer) (projection, error)
	// bridge says that a document as it now is can stand in for the changes that it has missed.
	bridge bool
	format format.Options // a bridge's
	// decodesDifferently is a Project's function of that name, for its type.
	decodesDifferently func(e, kept *pipeline.Event) bool
}

// projection emits an event's records. Their bytes need to last only until emit returns.
type projection func(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error

// ProjectorOption says more about a projector.
type ProjectorOption func(*Projector)

// NeedsImages gives the projector each change's exact Document and Before. The collection must keep
// them (changeStreamPreAndPostImages); a change without them halts the stream.
func NeedsImages() ProjectorOption {
	return func(p *Projector) {
		for i := range p.needs {
			p.needs[i].Images = true
		}
	}
}

// NoCopy gives the projector changes only, and never an OpCopy.
func NoCopy() ProjectorOption {
	return func(p *Projector) {
		for i := range p.needs {
			p.needs[i].NoCopy = true
		}
	}
}

// Project returns a projector that calls f for each change to the collection's documents, in order,
// with the documents decoded as T. When the source watches a cluster, collection is DATABASE.COLLECTION.
//
// The records that f returns commit with the checkpoint, once; but after a fault f is called again
// with the same change. If f returns an error or panics, the span is retried for ever. If the error
// is pipeline.Permanent, a document does not decode as T, or a topic cannot take a record, the change is a
// bad event. It halts the stream, or is parked with its documents in the checkpoint topic.
//
// A field that one of the sink's bridges excludes is never parked. If T is a struct with that field, the
// event halts the stream. If T takes any field, as bson.Raw does, f is given the retry without it.
func Project[T any](collection string, f func(context.Context, pipeline.Change[T]) ([]Record, error), options ...ProjectorOption) Projector {
	project := func(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error {
		if !e.Op.OnDocument() {
			return nil
		}
		change, err := decoding.Decoder[T]{}.Change(e)
		if err != nil {
			return err
		}
		records, err := f(ctx, change)
		if permanent := decoding.AsBadEvent(err); permanent != nil {
			return decoding.BadEvent(e, permanent.Err)
		} else if err != nil {
			return fmt.Errorf("project %s: %w", e, err)
		}
		for _, r := range records {
			record := format.Record{Topic: r.Topic, Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, format.Header(h))
			}
			if err := emit(record); err != nil {
				return err
			}
		}
		return nil
	}
	p := Projector{needs: []pipeline.Need{{Collection: collection}}, start: func(*writer) (projection, error) { return project, nil }}
	p.decodesDifferently = decodesDifferently[T]
	for _, option := range options {
		option(&p)
	}
	return p
}

// validateKeys refuses projectors that would share a collection's events, but want different keys in them.
func validateKeys(projectors []Projector) error {
	var byID, byDocumentKey []pipeline.Need
	for _, p := range projectors {
		if p.format.DocumentKey {
			byDocumentKey = append(byDocumentKey, p.needs...)
		} else {
			byID = append(byID, p.needs...)
		}
	}
	for _, a := range byID {
		for _, b := range byDocumentKey {
			// Whether two patterns overlap cannot be known before their collections exist.
			if (a.Pattern != nil && b.Pattern != nil) || (a.Pattern == nil && b.Selects(a.Collection)) || (b.Pattern == nil && a.Selects(b.Collection)) {
				return errors.New("a Bridge with DocumentKey cannot share a collection with a projector that knows documents by _id; give it a sink of its own")
			}
		}
	}
	return nil
}

// running is a projector in the hands of one lease.
type running struct {
	needs   []pipeline.Need
	project projection
	bridge  bool
	noCopy  bool
	// excluder is set for a bridge that excludes fields, and decodesDifferently for a Project.
	excluder           *format.Encoder
	decodesDifferently func(e, kept *pipeline.Event) bool
	// The last answer of selects. Events come in runs of one collection, and patterns are slow.
	name     string
	selected bool
}

// selects reports whether one of the needs takes a collection, which they call name.
func selects(needs []pipeline.Need, ns pipeline.Namespace, name string) bool {
	return slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Selects(name) && !n.Excludes(ns, name) })
}

func (r *running) selects(e *pipeline.Event) bool {
	if e.Match != r.name {
		r.name, r.selected = e.Match, selects(r.needs, format.Published(e), e.Match)
	}
	return r.selected
}

// wants reports whether the projector takes a change to a document.
func (r *running) wants(e *pipeline.Event) bool {
	if r.noCopy {
		return e.Walk == nil && e.Op != pipeline.OpCopy && r.selects(e)
	}
	return len(e.Except) == 0 && r.selects(e)
}

// offer projects the event if the source would have given it to this projector alone.
func (r *running) offer(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error {
	switch {
	case e.Op == pipeline.OpDropDatabase:
		if !slices.ContainsFunc(r.needs, func(n pipeline.Need) bool { return n.Pattern != nil }) {
			return nil
		}
	case r.wants(e):
	case e.Op == pipeline.OpRename:
		// Match is the old name, for another projector's sake. This one may want the new.
		renamed := *e
		_, renamed.Match = e.Names()
		e = &renamed
		if !r.selects(e) {
			return nil
		}
	default:
		return nil
	}
	return r.project(ctx, e, emit)
}
