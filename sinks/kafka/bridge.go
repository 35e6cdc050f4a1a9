package kafka

import (
	"regexp"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/ledgers"
)

// Format names a layout of topics, keys and values.
type Format string

// The formats.
const (
	FormatTidemark   Format = "tidemark"
	FormatDebezium   Format = "debezium"    // as Debezium's MongoDB connector writes
	FormatMongoKafka Format = "mongo-kafka" // as MongoDB's own connector writes
)

// Unwrap makes the document itself a record's value, and says what a delete then becomes.
type Unwrap string

// What a delete becomes.
const (
	UnwrapTombstone Unwrap = "tombstone" // a record with no value
	UnwrapDrop      Unwrap = "drop"      // no record
	UnwrapRewrite   Unwrap = "rewrite"   // for FormatDebezium, a record that is marked as deleted
)

// BridgeConfig says what a bridge publishes, and how.
type BridgeConfig struct {
	// Collections are names in the source's database, or DATABASE.COLLECTION if it watches a cluster.
	// The drop of one halts the stream, unless its policy says otherwise.
	Collections []string
	// Patterns select collections that may come and go. With no Collections and no Patterns, all are
	// selected. A collection that matches one of Exclude is left out, however it was selected.
	// No pattern selects tidemark_streams, which holds the ledgers that are kept in MongoDB.
	Patterns, Exclude []*regexp.Regexp

	// Format is FormatTidemark by default.
	Format Format
	// TopicPrefix begins each topic's name: PREFIX.DATABASE.COLLECTION. It may be empty.
	TopicPrefix string
	// Canonical spells FormatTidemark's values as canonical Extended JSON, and not as relaxed.
	Canonical bool
	// Tombstones says whether one follows each delete. Nil is the format's own default.
	Tombstones *bool
	// Schemas wraps keys and values as Kafka Connect's JsonConverter does with schemas.enable.
	Schemas bool
	// Unwrap is off when empty.
	Unwrap Unwrap
	// DocumentKey keys each record by MongoDB's whole document key, shard key included, and not by the _id.
	// It is for a sharded collection in which two shards may hold the same _id.
	DocumentKey bool
	// ExcludeCollections lists collections to leave out. Each is a name, DATABASE.COLLECTION, a
	// /regular expression/ or * for all, whether or not the source has a database.
	ExcludeCollections []string
	// ExcludeFields lists the dotted paths whose values appear in no record. Its keys are written as
	// ExcludeCollections are, and entries that cover the same collection add up.
	ExcludeFields map[string][]string
}

// Bridge returns a projector that publishes each collection's changes to a topic of its own.
// Of two collections whose names give one topic, the first to be published keeps it for as long as it
// is selected, and a change to the other halts the stream.
func Bridge(config BridgeConfig) Projector {
	options := format.Options{
		Format: string(config.Format), TopicPrefix: config.TopicPrefix, Canonical: config.Canonical,
		Tombstones: config.Tombstones, Schemas: config.Schemas, Unwrap: string(config.Unwrap),
		DocumentKey: config.DocumentKey, ExcludeCollections: config.ExcludeCollections, ExcludeFields: config.ExcludeFields,
	}
	p := Projector{bridge: true, format: options, needs: options.Needs(config.Collections, config.Patterns, config.Exclude)}
	for i := range p.needs {
		p.needs[i].Mapping = options.Fingerprint()
		ledgers.Exclude(&p.needs[i])
	}
	p.start = func(w *writer) (projection, error) {
		encoder, err := format.New(options)
		if err != nil {
			return nil, err
		}
		return (&bridge{writer: w, encoder: encoder, prefix: config.TopicPrefix, needs: p.needs}).project, nil
	}
	return p
}
