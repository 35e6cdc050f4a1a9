package format

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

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
	_, err := New(o)
	return err
}

// CheckName returns an error unless the name is empty or one of Names.
func CheckName(name string) error {
	if name != "" && !slices.Contains(Names, name) {
		return fmt.Errorf("unknown format %q: use tidemark, debezium or mongo-kafka", name)
	}
	return nil
}

func newLayout(opts Options) (layout, error) {
	switch opts.Format {
	case Tidemark, "":
		return newTidemark(opts), opts.checkTidemark()
	case Debezium:
		return newDebezium(opts), opts.checkDebezium()
	case MongoKafka:
		return &mongoKafka{schemas: opts.Schemas, unwrap: opts.Unwrap}, opts.checkMongoKafka()
	}
	return nil, CheckName(opts.Format)
}

func (o Options) checkTidemark() error {
	switch {
	case o.Schemas:
		return errors.New("schemas is for the formats debezium and mongo-kafka: the tidemark format has none")
	case o.Unwrap != "":
		return errors.New("unwrap is for the formats debezium and mongo-kafka: in the tidemark format, read the field document")
	}
	return nil
}

func (o Options) checkDebezium() error {
	if o.TopicPrefix == "" {
		return errors.New("the debezium format needs a topic_prefix: use the connector's topic.prefix")
	}
	return o.checkConnector(DeletesTombstone, DeletesDrop, DeletesRewrite)
}

func (o Options) checkMongoKafka() error {
	if o.Unwrap == "" && o.tombstonesOr(false) {
		return errors.New("the mongo-kafka format has tombstones only with unwrap: {deletes: tombstone}")
	}
	return o.checkConnector(DeletesTombstone, DeletesDrop)
}

func (o Options) checkConnector(deletes ...string) error {
	switch {
	case o.Canonical:
		return fmt.Errorf("json: canonical is for the tidemark format: %s spells values as its connector does", o.Format)
	case o.Unwrap != "" && !slices.Contains(deletes, o.Unwrap):
		return fmt.Errorf("unwrap's deletes is %q: in the %s format it may be %s", o.Unwrap, o.Format, strings.Join(deletes, " or "))
	case o.Unwrap == DeletesTombstone && !o.tombstonesOr(true), o.Unwrap == DeletesDrop && o.tombstonesOr(false):
		return fmt.Errorf("tombstones: %t contradicts unwrap: {deletes: %s}; leave tombstones out", *o.Tombstones, o.Unwrap)
	}
	return nil
}

func (o Options) tombstonesOr(otherwise bool) bool {
	if o.Tombstones == nil {
		return otherwise
	}
	return *o.Tombstones
}
