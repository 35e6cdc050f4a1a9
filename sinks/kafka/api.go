// Package kafka is the sink that publishes changes to Kafka topics.
package kafka

import (
	"context"
	"errors"
	"regexp"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

type Format string

const (
	FormatTidemark   Format = "tidemark"
	FormatDebezium   Format = "debezium"
	FormatMongoKafka Format = "mongo-kafka"
)

type Unwrap string

const (
	UnwrapTombstone Unwrap = "tombstone"
	UnwrapDrop      Unwrap = "drop"
	UnwrapRewrite   Unwrap = "rewrite"
)

type BridgeConfig struct {
	Collections       []string
	Patterns, Exclude []*regexp.Regexp
	Format            Format
	TopicPrefix       string
	Canonical         bool
	Tombstones        *bool
	Schemas           bool
	Unwrap            Unwrap
	ExcludeFields     map[string][]string
}

type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
}

type Header struct {
	Key   string
	Value []byte
}

type Projector struct{}
type ProjectorOption func(*Projector)
type Sink struct{}

func NeedsImages() ProjectorOption  { return nil }
func Bridge(BridgeConfig) Projector { return Projector{} }
func Project[T any](string, func(context.Context, pipeline.Change[T]) ([]Record, error), ...ProjectorOption) Projector {
	return Projector{}
}
func New(Config, ...Projector) *Sink               { return &Sink{} }
func (*Sink) Close()                               {}
func (*Sink) Script(string) string                 { return "" }
func (*Sink) Create(context.Context, string) error { return errors.ErrUnsupported }
func (*Sink) Needs() []pipeline.Need               { return nil }
func (*Sink) Prepare(context.Context) error        { return errors.ErrUnsupported }
func (*Sink) Read(context.Context, string) (pipeline.Record, error) {
	return pipeline.Record{}, errors.ErrUnsupported
}
func (*Sink) Acquire(context.Context, pipeline.Bid) (pipeline.Lease, error) {
	return nil, errors.ErrUnsupported
}
