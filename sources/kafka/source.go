// Package kafka is the source that reads MongoDB's changes from Kafka topics, as written by tidemark's Kafka sink,
// Debezium or mongo-kafka.
//
// Make a source with [Read], pass it to pipeline.Run with a sink, and close it when Run returns. Each partition is a
// stream with its own ledger in the sink. Processes that run the same pipeline divide the partitions among
// themselves through a consumer group, so start more processes to read faster.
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

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

// Config says how to reach Kafka, and which topics hold the changes. Only Brokers is required.
type Config struct {
	// Brokers holds the HOST:PORT of one or more of the cluster's brokers.
	Brokers []string
	// TLS is nil for plain text.
	TLS *tls.Config
	// SASL is nil for no login. kafka-go's packages sasl/plain and sasl/scram make mechanisms, and so do tidemark's
	// sasl/oauthbearer and sasl/mskiam.
	SASL sasl.Mechanism
	// ClientID is the name that brokers log and apply quotas to, tidemark by default.
	ClientID string

	// SchemaRegistry is needed for records in Avro. The encoding of each key and value is detected.
	SchemaRegistry *schemaregistry.Config

	// TopicPrefix starts the topics' names, PREFIX.DATABASE.COLLECTION. Without one they are DATABASE.COLLECTION.
	TopicPrefix string
	// Database holds the collections that the sink names. If it is empty, the sink names them DATABASE.COLLECTION.
	Database string
	// Topics maps the topics that have other names to their collections, spelled as the sink names them. Such a collection
	// is read from no other topic. Another collection's record is skipped if its key names that collection, as in a topic
	// that routes share, and is otherwise a bad event.
	Topics map[string]string
	// Format restricts the records to one format. By default the format of each record is detected.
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
	config Config
	client *kafkawire.Client
	// registry is nil without Config.SchemaRegistry, or if registryErr says what is wrong with that.
	registry    *avro.Registry
	registryErr error
	earliest    bool
	// openTransactionGrace is how long an open Kafka transaction may block a reader before that is a warning.
	openTransactionGrace time.Duration

	mu       sync.Mutex
	groups   map[string]*kafkawire.Group // by stream, while this process is a member
	samplers map[string]*audit.Sampler   // by stream
	settings map[string]topicSettings    // by topic, so that its partitions share one request
}

var _ pipeline.Splitter = (*Source)(nil)

// Read returns the changes in a cluster's topics. It does no I/O.
func Read(config Config, options ...Option) *Source {
	s := &Source{
		config: config, client: kafkawire.NewClient(config.Brokers, config.TLS, config.SASL),
		openTransactionGrace: 30 * time.Second,
		groups:               map[string]*kafkawire.Group{}, samplers: map[string]*audit.Sampler{}, settings: map[string]topicSettings{},
	}
	s.client.ID = config.ClientID
	if config.SchemaRegistry != nil {
		s.registry, s.registryErr = avro.NewRegistry(*config.SchemaRegistry)
	}
	for _, option := range options {
		option(s)
	}
	return s
}

// Option changes how a Source reads.
type Option func(*Source)

// StartEarliest lets a new stream, a new target or a rebuild begin with the oldest remaining record, where
// it would otherwise halt because retention has removed older ones. A stream that falls behind retention still halts.
func StartEarliest() Option { return func(s *Source) { s.earliest = true } }

// Close closes the connections. Call it once the streams have ended.
func (s *Source) Close() {
	s.client.Close()
	s.registry.Close()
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
		source: s, client: s.client, request: request, log: logger(request), partition: partition, watched: watched,
		namespace: watched.scope.Namespace(request.Partition.Collection),
	}, nil
}

func logger(request pipeline.Request) *slog.Logger { return cmp.Or(request.Logger, slog.Default()) }

func (s *Source) groupID(stream string) string {
	return cmp.Or(s.config.GroupID, "tidemark."+strings.ReplaceAll(stream, "/", "."))
}

// newGroup puts the stream's name into the name of the assignment strategy. The broker then rejects a member of
// another stream, which would take some of the partitions away from this one.
func (s *Source) newGroup(stream string) *kafkawire.Group {
	return s.client.Group(s.groupID(stream), "tidemark-1:"+stream)
}

var role = kafkawire.Role{Failed: recovery.SourceFailed, Refused: recovery.SourceRefused, Unreachable: recovery.SourceUnreachable, Diagnose: diagnose}

// classify gives a cause and a remedy to an error from Kafka. It returns a Fault unchanged.
func classify(err error) error {
	if _, known := errors.AsType[*recovery.Fault](err); known || err == nil {
		return err
	}
	return role.Fault(err)
}

func diagnose(e *kafkawire.Error) (recovery.Cause, string) {
	switch e.Code {
	case kafkago.TopicAuthorizationFailed:
		return recovery.SourceRefused, "Grant the user Read and DescribeConfigs on the topic " + e.Name
	case kafkago.GroupAuthorizationFailed:
		return recovery.SourceRefused, fmt.Sprintf("Grant the user Read on the group %s, or set group_id to one that it may use", e.Name)
	case kafkago.InconsistentGroupProtocol, kafkago.InvalidGroupId:
		return recovery.Misconfigured, "Set group_id to a group that no other stream or consumer uses"
	case kafkago.InvalidSessionTimeout:
		return recovery.Misconfigured, "The broker's group.min.session.timeout.ms and group.max.session.timeout.ms must allow 3s, or a doubling of that"
	case kafkago.UnsupportedVersion:
		return recovery.SourceRefused, "The cluster must speak the protocol of Kafka 2.4 or later"
	}
	return recovery.SourceFailed, ""
}
