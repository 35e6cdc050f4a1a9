// Package kafka is the source that reads MongoDB's changes from Kafka topics, as tidemark's Kafka sink,
// Debezium or mongo-kafka has written them. Each partition is a stream with its own ledger in the sink, and
// the processes that run one pipeline share the partitions through a consumer group.
package kafka

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Config says how to reach Kafka, and which topics hold the changes. Only Brokers is required.
type Config struct {
	// Brokers holds the HOST:PORT of one or more of the cluster's brokers.
	Brokers []string
	// TLS is nil for plain text.
	TLS *tls.Config
	// SASL is nil for no login. kafka-go's packages sasl/plain and sasl/scram make mechanisms.
	SASL sasl.Mechanism

	// TopicPrefix starts the topics' names, PREFIX.DATABASE.COLLECTION. Without one they are DATABASE.COLLECTION.
	TopicPrefix string
	// Database is the one whose collections the sink names. Without one, it names them DATABASE.COLLECTION.
	Database string
	// Format is the only one to accept. By default each record's is recognised.
	Format Format
	// GroupID is tidemark.NAME.SINK for the stream NAME/SINK by default. Only one stream may use a group.
	GroupID string
}

// Format names a layout of records.
type Format string

// The formats.
const (
	FormatTidemark   Format = format.Tidemark
	FormatDebezium   Format = format.Debezium
	FormatMongoKafka Format = format.MongoKafka
)

// Source is a pipeline.Splitter. It never creates a topic, and waits for those that are missing.
type Source struct {
	config   Config
	client   *kafkawire.Client
	earliest bool
	patience time.Duration // with an open transaction

	cachedSettings settingsCache
	samples        sampleCache

	mu     sync.Mutex
	groups map[string]*kafkawire.Group // by stream, while this process is a member
}

var _ pipeline.Splitter = (*Source)(nil)

// Read returns the changes in a cluster's topics. It does no I/O.
func Read(config Config, options ...Option) *Source {
	s := &Source{
		config: config, client: kafkawire.NewClient(config.Brokers, config.TLS, config.SASL),
		patience: openPatience, groups: map[string]*kafkawire.Group{},
	}
	for _, option := range options {
		option(s)
	}
	return s
}

// Option changes how a Source reads.
type Option func(*Source)

// StartEarliest lets a new stream, a new target or a rebuild begin with the oldest record that is left, where
// it would halt because retention has removed older ones. A stream that falls behind retention still halts.
func StartEarliest() Option { return func(s *Source) { s.earliest = true } }

// Close closes the connections. Call it once the streams have ended.
func (s *Source) Close() { s.client.Close() }

func (c *Config) validate() error {
	if err := kafkawire.CheckBrokers(c.Brokers); err != nil {
		return err
	}
	return errors.Join(format.CheckPrefix(c.TopicPrefix), format.CheckName(string(c.Format)))
}

// Feed implements pipeline.Source.
func (s *Source) Feed(request pipeline.Request) (pipeline.Feed, error) {
	watched, err := s.watchlist(request.Needs)
	if err != nil {
		return nil, err
	}
	partition, ok := parsePartition(request.Partition.Name)
	if !ok {
		return nil, fmt.Errorf("%q is not TOPIC-PARTITION: a Kafka source is read one partition at a time", request.Partition.Name)
	}
	return &feed{
		Source: s, request: request, log: logger(request), partition: partition, watched: watched,
		own: watched.namespace(request.Partition.Collection),
	}, nil
}

func logger(request pipeline.Request) *slog.Logger { return cmp.Or(request.Logger, slog.Default()) }

func (s *Source) groupID(stream string) string {
	return cmp.Or(s.config.GroupID, "tidemark."+strings.ReplaceAll(stream, "/", "."))
}

// newGroup names its strategy for the stream. The broker then keeps out another stream, which would take
// some of the partitions and leave them unread by this one.
func (s *Source) newGroup(stream string) *kafkawire.Group {
	return s.client.Group(s.groupID(stream), "tidemark-1:"+stream)
}
