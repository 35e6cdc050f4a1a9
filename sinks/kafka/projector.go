package kafka

import (
	"context"
	"fmt"
	"reflect"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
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

// Projector turns changes into records. Make one with [Bridge] or [Project].
type Projector struct {
	spec publisher.Projector
}

// ProjectorOption is an option of [Project].
type ProjectorOption func(*Projector)

// NeedsImages gives the projector each change's exact Document and Before. The collection must keep
// them (changeStreamPreAndPostImages); a change without them halts the stream.
func NeedsImages() ProjectorOption {
	return func(p *Projector) {
		for i := range p.spec.Needs {
			p.spec.Needs[i].Images = true
		}
	}
}

// NoCopy gives the projector only changes. Without it, the projector also gets each existing document as an OpCopy,
// when the stream starts and again in a rebuild.
func NoCopy() ProjectorOption {
	return func(p *Projector) {
		for i := range p.spec.Needs {
			p.spec.Needs[i].NoCopy = true
		}
	}
}

// Project returns a projector that calls f for each change to the collection's documents, in order,
// with the documents decoded as T. When the source watches a cluster, collection is DATABASE.COLLECTION.
//
// The records that f returns commit once, together with the checkpoint. But after a fault, f is called again with the
// same change. If f returns an error or panics, the span is retried until it succeeds.
//
// A change is a bad event if f's error is pipeline.Permanent, if a document does not decode as T, or if a record has an
// invalid topic, is too large for its topic, or has no key for a compacted topic. A bad event halts the stream. If the
// stream parks bad events, it is instead stored with its documents in the checkpoint topic, and the document's later
// changes wait behind it.
//
// A field that one of the sink's bridges excludes is never parked, and its value is removed from f's errors. If T is a
// struct with that field, or another bridge publishes it, a bad event halts the stream. If T accepts any field, as
// bson.Raw does, f gets the retry without that field. If a field is excluded later, the next holder removes it from
// the events that are already parked.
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
		}
		if err != nil {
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
	p := Projector{spec: publisher.Projector{Needs: []pipeline.Need{{Collection: collection}}, Project: project, DecodesDifferently: decodesDifferently[T]}}
	for _, option := range options {
		option(&p)
	}
	return p
}

// decodesDifferently reports whether the struct T has a field for something that the redacted event lacks. A type that
// accepts any field, such as bson.Raw, does not show which fields its projector reads.
func decodesDifferently[T any](e, redacted *pipeline.Event) bool {
	if reflect.TypeFor[T]().Kind() != reflect.Struct {
		return false
	}
	a, errA := decoding.Decoder[T]{}.Change(e)
	b, errB := decoding.Decoder[T]{}.Change(redacted)
	return (errA == nil) != (errB == nil) || !reflect.DeepEqual([]*T{a.Document, a.Before, a.Survivor}, []*T{b.Document, b.Before, b.Survivor})
}
