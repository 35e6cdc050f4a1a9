package kafka

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math"
	"strings"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

const defaultPartitions = 6

// Config says how to reach Kafka, and how to create missing topics. Only Brokers is required.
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
	// Client is nil for a sink with connections of its own. Otherwise it must be made from the same settings, and the sink
	// does not close it.
	Client *Client
	// SchemaRegistry is needed by a bridge that writes Avro.
	SchemaRegistry *schemaregistry.Config
	// Compression is Snappy by default.
	Compression Compression
	// MaxRequestBytes bounds each request that writes records, for a service that limits them. It is at least 16384, and
	// a record that does not fit is a bad event. By default requests have up to 8 MiB, and a larger record is sent alone.
	MaxRequestBytes int

	// Partitions is the number of partitions of a new topic, 6 by default. A topic that exists is used as it is.
	Partitions int
	// ReplicationFactor applies to new topics, including the checkpoint topic. 0 stands for the broker's default,
	// which for the checkpoint topic is raised to 3 if the cluster has that many brokers.
	ReplicationFactor int
	// TopicConfig holds the settings of new topics. The checkpoint topic takes only min.insync.replicas.
	TopicConfig map[string]string

	// TransactionalID is tidemark.NAME.SINK for the stream NAME/SINK by default, with _ for each
	// character that a topic's name cannot hold. Nothing else may use it.
	TransactionalID string
	// CheckpointTopic is tidemark.NAME.SINK.checkpoint by default. It holds one stream's lease and ledger.
	CheckpointTopic string

	// AtLeastOnce turns transactions off, for brokers that do not allow them. Nothing is lost, and the first copies of
	// a partition's records are in order. But after a fault the records since the checkpoint are repeated, readers can
	// see part of a source's transaction, and a replaced holder's last write can land after its successor's records.
	AtLeastOnce bool
}

// Compression names a codec for record batches.
type Compression string

// The codecs.
const (
	Uncompressed Compression = "none"
	Gzip         Compression = "gzip"
	Snappy       Compression = "snappy"
	LZ4          Compression = "lz4"
	Zstd         Compression = "zstd"
)

var codecs = map[Compression]compress.Compression{
	"": compress.Snappy, Uncompressed: compress.None, Gzip: compress.Gzip, Snappy: compress.Snappy, LZ4: compress.Lz4, Zstd: compress.Zstd,
}

func (c *Config) validate() error {
	if err := cmp.Or(kafkawire.CheckBrokers(c.Brokers), kafkawire.CheckClientID(c.ClientID)); err != nil {
		return err
	}
	switch _, known := codecs[c.Compression]; {
	case !known:
		return fmt.Errorf("the compression %q is not none, gzip, snappy, lz4 or zstd", c.Compression)
	case c.MaxRequestBytes != 0 && c.MaxRequestBytes < kafkawire.MinRequestBytes:
		return fmt.Errorf("a request cannot be limited to %d bytes; the least is %d", c.MaxRequestBytes, kafkawire.MinRequestBytes)
	case c.Partitions < 0 || c.Partitions > math.MaxInt32:
		return fmt.Errorf("a topic cannot have %d partitions", c.Partitions)
	case c.ReplicationFactor < 0 || c.ReplicationFactor > math.MaxInt16:
		return fmt.Errorf("a topic cannot have %d replicas", c.ReplicationFactor)
	}
	return nil
}

// transactionalID returns "" if the sink uses no transactions.
func (c *Config) transactionalID(stream string) string {
	if c.AtLeastOnce {
		return ""
	}
	return cmp.Or(c.TransactionalID, defaultName(stream))
}

func (c *Config) checkpointTopic(stream string) string {
	return cmp.Or(c.CheckpointTopic, defaultName(stream)+ledger.CheckpointSuffix)
}

func defaultName(stream string) string {
	return ledger.NamePrefix + strings.Map(func(r rune) rune {
		switch {
		case r == '/':
			return '.'
		case format.IllegalInTopic(r):
			return '_'
		}
		return r
	}, stream)
}
