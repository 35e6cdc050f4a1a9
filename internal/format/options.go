package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// Options choose and tune a format. Its fields mean the same as those of kafka.BridgeConfig.
type Options struct {
	// Format is one of Names. Empty means Tidemark.
	Format      string
	TopicPrefix string
	// ShareTopics lets collections share a topic if their names give the same one. It is for brokers other than Kafka.
	ShareTopics bool
	// Canonical writes the tidemark format's values as canonical Extended JSON instead of relaxed, and so
	// mongo-kafka's keys and values.
	Canonical bool
	// Tombstones says whether a tombstone follows each delete. Nil chooses the format's default.
	Tombstones *bool
	// Schemas wraps keys and values as JsonConverter does with schemas.enable.
	Schemas bool
	// Avro gives keys and values a Shape, for package avro to encode.
	Avro bool
	// Unwrap, if set, makes the document itself the value. It is one of UnwrapModes, and says what a delete becomes.
	Unwrap string
	// DocumentKey says that an event's ID is its whole document key, as pipeline.Need.DocumentKey asks.
	DocumentKey bool
	// ExcludeCollections lists the collections that get no record, as ParseExclusion reads them.
	ExcludeCollections []string
	// ExcludeFields lists dotted paths by collection, as ParseExclusion reads one. Entries that cover
	// the same collection add up.
	ExcludeFields map[string][]string
	// Compat holds the further options of the connectors' formats.
	Compat compat.Options
	// Routes change the topics, keys and contents of some collections' records. They add to the Fingerprint in Needs.
	Routes []route.Route
}

// The values of Options.Format.
const (
	Tidemark   = "tidemark"
	Debezium   = "debezium"
	MongoKafka = "mongo-kafka"
)

// The values of Options.Unwrap.
const (
	DeletesTombstone = "tombstone"
	DeletesDrop      = "drop"
	DeletesRewrite   = "rewrite"
)

// Names lists the values of Options.Format, and UnwrapModes those of Options.Unwrap.
var (
	Names       = []string{Tidemark, Debezium, MongoKafka}
	UnwrapModes = []string{DeletesTombstone, DeletesDrop, DeletesRewrite}
)

// DefaultTopicPrefix returns a format's topic prefix for a configuration file that gives none.
func DefaultTopicPrefix(name string) string {
	if name == MongoKafka {
		return ""
	}
	return "cdc"
}

// DefaultUnwrap returns what the format's connector does with a delete when it unwraps documents.
func DefaultUnwrap(name string) string {
	if name == MongoKafka {
		return DeletesDrop
	}
	return DeletesTombstone
}

// Validate returns an error if an option is invalid, or contradicts another.
func (o Options) Validate() error {
	_, exclusionsErr := o.exclusions()
	_, routesErr := o.rules()
	return cmp.Or(CheckName(o.Format), o.checkForFormat(), o.checkCompat(), CheckPrefix(o.TopicPrefix), exclusionsErr, routesErr)
}

// CheckName returns an error unless the name is empty or one of Names.
func CheckName(name string) error {
	if name != "" && !slices.Contains(Names, name) {
		return fmt.Errorf("unknown format %q: use tidemark, debezium or mongo-kafka", name)
	}
	return nil
}

func (o Options) checkForFormat() error {
	connector, deletes := o.Format == Debezium || o.Format == MongoKafka, UnwrapModes
	if o.Format == MongoKafka {
		deletes = []string{DeletesTombstone, DeletesDrop}
	}
	switch {
	case !connector && o.Schemas && !o.hasOutbox():
		return errors.New("schemas is for the formats debezium and mongo-kafka: the tidemark format has none")
	case !connector && o.Unwrap != "":
		return errors.New("unwrap is for the formats debezium and mongo-kafka: in the tidemark format, read the field document")
	case o.Format == Debezium && o.TopicPrefix == "":
		return errors.New("the debezium format needs a topic_prefix: use the connector's topic.prefix")
	case o.Format == MongoKafka && o.Unwrap == "" && o.tombstonesOr(false):
		return errors.New("the mongo-kafka format has tombstones only with unwrap: {deletes: tombstone}")
	case o.Format == Debezium && o.Canonical:
		return errors.New("json: canonical is for the formats tidemark and mongo-kafka: debezium writes values as its connector does")
	case o.Unwrap != "" && !slices.Contains(deletes, o.Unwrap):
		return fmt.Errorf("unwrap's deletes is %q: in the %s format it may be %s", o.Unwrap, o.Format, strings.Join(deletes, " or "))
	case o.Unwrap == DeletesTombstone && !o.tombstonesOr(true), o.Unwrap == DeletesDrop && o.tombstonesOr(false):
		return fmt.Errorf("tombstones: %t contradicts unwrap: {deletes: %s}; remove tombstones", *o.Tombstones, o.Unwrap)
	}
	return nil
}

func (o Options) tombstonesOr(otherwise bool) bool {
	if o.Tombstones == nil {
		return otherwise
	}
	return *o.Tombstones
}

// writesTombstones reports whether a delete gives a tombstone.
func (o Options) writesTombstones() bool {
	return o.tombstonesOr(o.Unwrap == DeletesTombstone || (o.Format == Debezium && o.Unwrap == ""))
}

// fingerprintBytes is short, because a fingerprint is stored with every commit.
const fingerprintBytes = 6

// Fingerprint returns a pipeline.Need's Mapping. Two fingerprints differ exactly when the options give different
// topics, keys or values, whether or not defaults are spelled out. Exclusions do not count, because the pipeline
// compares them for each collection. A sink passes any settings of its own that change its output, as words without
// spaces.
//
// Ledgers store the fingerprint. A new option must therefore add nothing at its default, or every stream would halt.
func (o Options) Fingerprint(sinkSettings ...string) string {
	words := []string{"format=" + cmp.Or(o.Format, Tidemark), "prefix=" + o.TopicPrefix}
	if o.Canonical {
		words = append(words, "canonical")
	}
	words = append(words, o.converterWords()...)
	if o.Unwrap != "" {
		words = append(words, "unwrap="+o.Unwrap)
	}
	if o.DocumentKey {
		words = append(words, "document-key")
	}
	if o.writesTombstones() {
		words = append(words, "tombstones")
	}
	sum := sha256.Sum256([]byte(strings.Join(slices.Concat(words, o.compatWords(), sinkSettings), " ")))
	return hex.EncodeToString(sum[:fingerprintBytes])
}
