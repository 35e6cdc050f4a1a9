package kafka

import (
	"context"
	"fmt"
	"reflect"
	"regexp"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
	"github.com/tidemark-cdc/tidemark/sinks/route"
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

// Project returns a projector that calls f for each change to the collection's documents, decoded as T. The documents
// that exist come first, as a copy in the order of their _ids and not in the order in which they were written. Changes
// then come in order. For a log of events, add [EventLog].
// When the source watches a cluster, collection is DATABASE.COLLECTION.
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
	return Projector{spec: p.spec.Indexed()}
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

// Format names a layout of topics, keys and values.
type Format string

// The formats.
const (
	FormatTidemark   Format = format.Tidemark
	FormatDebezium   Format = format.Debezium   // as Debezium's MongoDB connector writes
	FormatMongoKafka Format = format.MongoKafka // as MongoDB's own connector writes
)

// Unwrap makes the document itself a record's value, and says what a delete then becomes.
type Unwrap string

// What a delete becomes.
const (
	UnwrapTombstone Unwrap = format.DeletesTombstone // a record with no value
	UnwrapDrop      Unwrap = format.DeletesDrop      // no record
	UnwrapRewrite   Unwrap = format.DeletesRewrite   // for FormatDebezium, a record that is marked as deleted
)

// BridgeConfig says what a bridge publishes, and how.
type BridgeConfig struct {
	// Collections are names in the source's database, or DATABASE.COLLECTION if it watches a cluster.
	// If one of them is dropped, the stream halts, unless its policy says otherwise.
	Collections []string
	// Patterns select collections that may come and go. With no Collections and no Patterns, all are
	// selected. A collection that matches one of Exclude is skipped, however it was selected.
	// No pattern selects tidemark_streams, which holds the ledgers that are kept in MongoDB.
	Patterns, Exclude []*regexp.Regexp

	// Format is FormatTidemark by default.
	Format Format
	// TopicPrefix begins each topic's name: PREFIX.DATABASE.COLLECTION. It may be empty.
	TopicPrefix string
	// Canonical spells FormatTidemark's values as canonical Extended JSON, and not as relaxed. For FormatMongoKafka
	// it matches the formatter ExtendedJson.
	Canonical bool
	// Tombstones says whether a tombstone follows each delete. Nil stands for the format's default.
	Tombstones *bool
	// Schemas wraps keys and values as Kafka Connect's JsonConverter does with schemas.enable.
	Schemas bool
	// Avro writes keys and values as Avro, with schemas from Config.SchemaRegistry. See docs/avro.md.
	Avro bool
	// Unwrap is off when empty.
	Unwrap Unwrap
	// DocumentKey keys each record by MongoDB's whole document key, shard key included, and not by the _id.
	// It is for a sharded collection in which two shards may hold the same _id.
	DocumentKey bool
	// ExcludeCollections lists collections to skip. Each is a name, DATABASE.COLLECTION, a
	// /regular expression/ or * for all, whether or not the source has a database.
	ExcludeCollections []string
	// ExcludeFields lists the dotted paths whose values appear in no record. Its keys are written as
	// ExcludeCollections are, and entries that cover the same collection add up.
	ExcludeFields map[string][]string
	// Compat has the further options that match a connector's converters and transforms.
	Compat compat.Options
	// Routes give some of the collections other topics, keys, filters or headers. The first that applies decides.
	Routes []route.Route
}

// Bridge returns a projector that publishes each collection's changes to a topic of its own.
// If two collections' names give the same topic, the one that is published first keeps the topic for as long as it
// is selected. A change to the other is a bad event.
func Bridge(config BridgeConfig) Projector {
	options := format.Options{
		Format: string(config.Format), TopicPrefix: config.TopicPrefix, Canonical: config.Canonical, Avro: config.Avro,
		Tombstones: config.Tombstones, Schemas: config.Schemas, Unwrap: string(config.Unwrap),
		DocumentKey: config.DocumentKey, ExcludeCollections: config.ExcludeCollections, ExcludeFields: config.ExcludeFields,
		Routes: config.Routes, Compat: config.Compat,
	}
	spec := publisher.Projector{
		Bridge: true, Format: options, Destinations: options.Destinations(), Needs: options.Needs(config.Collections, config.Patterns, config.Exclude),
	}
	return Projector{spec: spec.Indexed()}
}
