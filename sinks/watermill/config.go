package watermill

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/ledgers"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const defaultTimeout = 30 * time.Second

// Format names a layout of keys and payloads. They are those of the Kafka sink.
type Format string

// The formats.
const (
	FormatTidemark   Format = "tidemark"
	FormatDebezium   Format = "debezium"    // as Debezium's MongoDB connector writes
	FormatMongoKafka Format = "mongo-kafka" // as MongoDB's own connector writes
)

// Unwrap makes the document itself a message's payload, and says what a delete then becomes.
type Unwrap string

// What a delete becomes.
const (
	UnwrapTombstone Unwrap = "tombstone" // a message with no payload
	UnwrapDrop      Unwrap = "drop"      // no message
	UnwrapRewrite   Unwrap = "rewrite"   // for FormatDebezium, a message that is marked as deleted
)

// Config says what a sink publishes, and how. The zero Config publishes every collection.
type Config struct {
	// Collections are names in the source's database, or DATABASE.COLLECTION if it watches a cluster.
	// The drop of one halts the stream, unless its policy says otherwise.
	Collections []string
	// Patterns select collections that may come and go. With no Collections and no Patterns, all are
	// selected. A collection that matches one of Exclude is left out, however it was selected, and so
	// is the collection of any MongoLedger.
	Patterns, Exclude []*regexp.Regexp

	// Format is FormatTidemark by default.
	Format Format
	// TopicPrefix begins each topic's name: PREFIX.DATABASE.COLLECTION. It may be empty.
	TopicPrefix string
	// Topic, if set, turns that name into the one to publish to. It may give several collections one topic.
	// A stream cannot tell that the function has changed, so call pipeline.Rebuild after changing it.
	Topic func(name string) string
	// Canonical spells FormatTidemark's values as canonical Extended JSON, and not as relaxed.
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
	// ExcludeCollections lists collections to leave out. Each is a name, DATABASE.COLLECTION, a
	// /regular expression/ or * for all, whether or not the source has a database.
	ExcludeCollections []string
	// ExcludeFields lists the dotted paths whose values appear in no message. Its keys are written as
	// ExcludeCollections are, and entries that cover the same collection add up.
	ExcludeFields map[string][]string

	// Timeout bounds one call of Publish, which has up to 100 messages. It is 30 seconds by default.
	Timeout time.Duration
}

func (c *Config) validate() error {
	for _, name := range c.Collections {
		if ledgers.Matches(name) { // its writes would feed the stream for ever
			return fmt.Errorf("the collection %s holds ledgers, and cannot be published", name)
		}
	}
	switch {
	case slices.Contains(c.Patterns, nil) || slices.Contains(c.Exclude, nil):
		return errors.New("one of Patterns or Exclude is nil")
	case c.Timeout < 0:
		return fmt.Errorf("the Timeout is %s, which is below zero", c.Timeout)
	}
	return nil
}

func (c *Config) options() format.Options {
	return format.Options{
		Format: string(c.Format), TopicPrefix: c.TopicPrefix, ShareTopics: true, Canonical: c.Canonical,
		Tombstones: c.Tombstones, Schemas: c.Schemas, Unwrap: string(c.Unwrap),
		DocumentKey: c.DocumentKey, ExcludeCollections: c.ExcludeCollections, ExcludeFields: c.ExcludeFields,
	}
}

func (c *Config) needs() []pipeline.Need {
	exclude := slices.DeleteFunc(slices.Clone(c.Exclude), func(re *regexp.Regexp) bool { return re == nil }) // which validate reports
	needs := c.options().Needs(c.Collections, c.Patterns, exclude)
	for i := range needs {
		needs[i].Refill, needs[i].Mapping = pipeline.RefillRepeat, c.mapping()
		ledgers.Exclude(&needs[i])
	}
	return needs
}

// mapping can tell only whether there is a Topic function, and not what that does.
func (c *Config) mapping() string {
	if c.Topic != nil {
		return c.options().Fingerprint("renamed-topics")
	}
	return c.options().Fingerprint()
}

// target returns the name that the pipeline gives a collection's target.
func (c *Config) target(collection string) string {
	if slices.Contains(c.Collections, collection) {
		return collection
	}
	return "*"
}
