package watermill

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// Format names a layout of keys and payloads. The formats are the same as the Kafka sink's.
type Format string

// The formats.
const (
	FormatTidemark   Format = format.Tidemark
	FormatDebezium   Format = format.Debezium   // as Debezium's MongoDB connector writes
	FormatMongoKafka Format = format.MongoKafka // as MongoDB's own connector writes
)

// Unwrap makes the document itself a message's payload, and says what a delete then becomes.
type Unwrap string

// What a delete becomes.
const (
	UnwrapTombstone Unwrap = format.DeletesTombstone // a message with no payload
	UnwrapDrop      Unwrap = format.DeletesDrop      // no message
	UnwrapRewrite   Unwrap = format.DeletesRewrite   // for FormatDebezium, a message that is marked as deleted
)

// Config says what a sink publishes, and how. The zero Config publishes every collection. If there are projectors, they
// decide that instead, and only the last three fields may be set.
type Config struct {
	// Collections are names in the source's database, or DATABASE.COLLECTION if it watches a cluster.
	// The drop of one halts the stream, unless its policy says otherwise.
	Collections []string
	// Patterns select collections that may come and go. With no Collections and no Patterns, all are
	// selected. A collection that matches one of Exclude is excluded, however it was selected. No pattern
	// selects tidemark_streams, the collection of MongoLedger.
	Patterns, Exclude []*regexp.Regexp

	// Format is FormatTidemark by default.
	Format Format
	// TopicPrefix begins each topic's name: PREFIX.DATABASE.COLLECTION. It may be empty.
	TopicPrefix string
	// Topic, if set, turns that name, or the one that a route gives, into the one to publish to. It may give several collections one topic.
	// A stream cannot tell that the function has changed, so call pipeline.Rebuild after changing it.
	Topic func(name string) string
	// Canonical writes FormatTidemark's values as canonical Extended JSON instead of relaxed. For FormatMongoKafka
	// it matches the formatter ExtendedJson.
	Canonical bool
	// Tombstones says whether a message with no payload follows each delete. Nil is the format's own default.
	Tombstones *bool
	// Schemas wraps keys and payloads as Kafka Connect's JsonConverter does with schemas.enable.
	Schemas bool
	// Unwrap is off when empty.
	Unwrap Unwrap
	// DocumentKey keys each message by MongoDB's whole document key, shard key included, and not by the _id.
	// It is for a sharded collection in which two shards may hold the same _id.
	DocumentKey bool
	// ExcludeCollections lists collections to exclude. Each is a name, DATABASE.COLLECTION, a
	// /regular expression/ or * for all, whether or not the source has a database.
	ExcludeCollections []string
	// ExcludeFields lists the dotted paths whose values appear in no message. Its keys are written as
	// ExcludeCollections are, and entries that cover the same collection add up.
	ExcludeFields map[string][]string
	// Compat has the further options that match a connector's converters and transforms.
	Compat compat.Options
	// Routes give some of the collections other topics, keys, filters or headers, or make them outboxes. The first that
	// applies decides. A route that may give one key to several documents keeps the stream to one lane, unless they
	// are the events of one log with a Sequence.
	Routes []route.Route
	// Avro writes keys and payloads as Avro, in Confluent's framing. It needs SchemaRegistry, as the converter Avro does.
	Avro           bool
	SchemaRegistry *schemaregistry.Config

	// UUIDs makes each message's id a UUID, which is still the same on every delivery. Some publishers, such as
	// watermill-sql, take no id of more than 36 characters. A projector's ids are UUIDs in any case.
	UUIDs bool
	// Timeout bounds the publishing of one batch, which has up to 100 messages and about 1 MiB, or a Subscriber's
	// delivery of one change. It is 30 seconds by default. When it runs out, the messages' context ends, and the stream
	// delivers nothing more until the publisher or the handler has answered.
	Timeout time.Duration
	// Handlers says, for a Subscriber, how many subscriptions a topic has if that is not one. A message waits until all
	// exist, and goes to each in turn. With 0 it is discarded.
	Handlers map[string]int
}

func (c Config) validate() error {
	if slices.Contains(c.Patterns, nil) || slices.Contains(c.Exclude, nil) {
		return errors.New("one of Patterns or Exclude is nil")
	}
	return c.options().Validate()
}

// validateWithProjectors refuses the settings that projectors would ignore, such as an exclusion of private fields.
func (c Config) validateWithProjectors() error {
	c.UUIDs, c.Timeout, c.Handlers = false, 0, nil
	if !reflect.ValueOf(c).IsZero() {
		return errors.New("projectors choose their own collections and messages, so their Config may set only UUIDs, Timeout and Handlers")
	}
	return nil
}

func (c Config) options() format.Options {
	return format.Options{
		Format: string(c.Format), TopicPrefix: c.TopicPrefix, ShareTopics: true, Canonical: c.Canonical,
		Tombstones: c.Tombstones, Schemas: c.Schemas, Unwrap: string(c.Unwrap),
		DocumentKey: c.DocumentKey, ExcludeCollections: c.ExcludeCollections, ExcludeFields: c.ExcludeFields,
		Compat: c.Compat, Routes: c.Routes, Avro: c.Avro,
	}
}

// newRegistry returns nil if no key or payload is Avro.
func (c Config) newRegistry() (*avro.Registry, error) {
	switch usesAvro := c.options().UsesAvro(); {
	case usesAvro != (c.SchemaRegistry != nil):
		return nil, errors.New("set both Avro and SchemaRegistry, or neither")
	case !usesAvro:
		return nil, nil
	}
	return avro.NewRegistry(*c.SchemaRegistry)
}

func (c Config) needs() []pipeline.Need {
	exclude := slices.DeleteFunc(slices.Clone(c.Exclude), func(re *regexp.Regexp) bool { return re == nil }) // New reports a nil.
	if c.Topic != nil {
		// The fingerprint can record that there is a function, but not what it does.
		return c.options().Needs(c.Collections, c.Patterns, exclude, "renamed-topics")
	}
	return c.options().Needs(c.Collections, c.Patterns, exclude)
}
