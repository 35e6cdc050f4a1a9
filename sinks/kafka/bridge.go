package kafka

import (
	"regexp"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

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
	// Canonical spells FormatTidemark's values as canonical Extended JSON, and not as relaxed.
	Canonical bool
	// Tombstones says whether a tombstone follows each delete. Nil stands for the format's default.
	Tombstones *bool
	// Schemas wraps keys and values as Kafka Connect's JsonConverter does with schemas.enable.
	Schemas bool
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
}

// Bridge returns a projector that publishes each collection's changes to a topic of its own.
// If two collections' names give the same topic, the one that is published first keeps the topic for as long as it
// is selected. A change to the other is a bad event.
func Bridge(config BridgeConfig) Projector {
	options := format.Options{
		Format: string(config.Format), TopicPrefix: config.TopicPrefix, Canonical: config.Canonical,
		Tombstones: config.Tombstones, Schemas: config.Schemas, Unwrap: string(config.Unwrap),
		DocumentKey: config.DocumentKey, ExcludeCollections: config.ExcludeCollections, ExcludeFields: config.ExcludeFields,
	}
	return Projector{spec: publisher.Projector{Bridge: true, Format: options, Needs: options.Needs(config.Collections, config.Patterns, config.Exclude)}}
}
