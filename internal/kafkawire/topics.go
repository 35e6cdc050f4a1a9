package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// Topic is what a producer must know about a topic.
type Topic struct {
	Name       string
	Partitions int
	// Replicas is how many brokers keep its first partition, and Brokers how many are live.
	Replicas, Brokers int
	// MaxBatchBytes is max.message.bytes, or what the client's MaxRequestBytes leaves room for if that is less.
	MaxBatchBytes int
	// Cleanup is cleanup.policy.
	Cleanup string
	// Compression is compression.type.
	Compression string
	// TimestampType is message.timestamp.type.
	TimestampType string

	limitedByRequest bool
	indexes          []int // lists the partitions, as kafka-go's balancer takes them
}

// Compacted reports whether the topic is compacted, and so rejects records that have no key.
func (t *Topic) Compacted() bool { return strings.Contains(t.Cleanup, "compact") }

// PartitionOf returns the partition that the Java client chooses for a key. It is not safe for concurrent use.
func (t *Topic) PartitionOf(key []byte) int32 {
	for len(t.indexes) < t.Partitions {
		t.indexes = append(t.indexes, len(t.indexes))
	}
	return int32(kafka.Murmur2Balancer{Consistent: true}.Balance(kafka.Message{Key: key}, t.indexes[:t.Partitions]...))
}

// TopicSpec says how to create a topic.
type TopicSpec struct {
	Name       string
	Partitions int
	// Replicas is 0 for the broker's default.
	Replicas int
	// MinReplicas takes the place of a default that is lower, if the cluster has that many brokers and allows it.
	MinReplicas int
	Config      map[string]string
}

// Exists reports whether the cluster has the topic. It also learns the topic's leaders, which a read needs next.
func (c *Client) Exists(ctx context.Context, topic string) (exists bool, err error) {
	err = c.retry(ctx, func() error {
		_, _, err := c.lookUp(ctx, topic)
		exists = err == nil
		if errors.Is(err, kafka.UnknownTopicOrPartition) {
			return nil
		}
		return err
	})
	return exists, err
}

// Ensure describes a topic, and first creates it if it is missing. Only then does it need the ACL Create.
func (c *Client) Ensure(ctx context.Context, spec TopicSpec) (*Topic, error) {
	topic, created := &Topic{Name: spec.Name}, false
	return topic, c.retry(ctx, func() error {
		found, cluster, err := c.lookUp(ctx, spec.Name)
		if errors.Is(err, kafka.UnknownTopicOrPartition) && !created && cluster.controller != "" {
			if err := c.createWithMinReplicas(ctx, cluster, spec); err != nil {
				return err
			}
			created = true // The brokers learn of the topic a little later, so the lookup is retried.
		}
		if err != nil {
			return err
		}
		topic.Partitions, topic.Replicas, topic.Brokers = len(found.leaders), found.replicas, len(cluster.brokers)
		return c.describe(ctx, topic)
	})
}

// Inspect is a dry run of Ensure. It returns nil for a topic that is missing and could be created. For a topic that
// exists, it also returns an error if the user lacks the ACL Write, or else the ACL Read.
func (c *Client) Inspect(ctx context.Context, spec TopicSpec) (topic *Topic, err error) {
	err = c.retry(ctx, func() error {
		found, cluster, err := c.lookUp(ctx, spec.Name)
		topic = nil
		if errors.Is(err, kafka.UnknownTopicOrPartition) && cluster.controller != "" {
			_, err := c.create(ctx, cluster.controller, spec, true)
			return err
		}
		if err != nil {
			return err
		}
		topic = &Topic{Name: spec.Name, Partitions: len(found.leaders), Replicas: found.replicas, Brokers: len(cluster.brokers)}
		if err := c.describe(ctx, topic); err != nil {
			return err
		}
		return c.checkACLs(ctx, spec.Name)
	})
	return topic, err
}

func (c *Client) checkACLs(ctx context.Context, topic string) error {
	reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{topic}, IncludeTopicAuthorizedOperations: true})
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 {
		return errIncomplete
	}
	switch allowed := reply.Topics[0].TopicAuthorizedOperations; {
	case allowed == 0 || allowed == math.MinInt32: // The service does not report them.
	case allowed&(1<<kafka.ACLOperationTypeWrite) == 0:
		return &Error{Code: kafka.TopicAuthorizationFailed, Op: OpWrite, Name: topic}
	case allowed&(1<<kafka.ACLOperationTypeRead) == 0:
		return &Error{Code: kafka.TopicAuthorizationFailed, Op: OpRead, Name: topic}
	}
	return nil
}

func (c *Client) createWithMinReplicas(ctx context.Context, cluster clusterMetadata, spec TopicSpec) error {
	if spec.Replicas == 0 && spec.MinReplicas > 0 && len(cluster.brokers) >= spec.MinReplicas {
		byDefault, err := c.create(ctx, cluster.controller, spec, true)
		if err != nil || byDefault < spec.MinReplicas {
			raised := spec
			raised.Replicas = spec.MinReplicas
			_, err = c.create(ctx, cluster.controller, raised, false)
			if !errors.Is(err, kafka.PolicyViolation) && !errors.Is(err, kafka.InvalidReplicationFactor) {
				return err
			}
		}
	}
	_, err := c.create(ctx, cluster.controller, spec, false)
	return err
}

// create returns the new topic's number of replicas, or less than 1 if the broker does not tell.
func (c *Client) create(ctx context.Context, controller string, spec TopicSpec, onlyValidate bool) (replicas int, err error) {
	request := spec.creationOf(spec.Name)
	request.ValidateOnly = onlyValidate
	reply, err := call[*createtopics.Response](ctx, c, controller, request)
	switch {
	case err != nil:
		return 0, err
	case len(reply.Topics) != 1:
		return 0, errIncomplete
	case kafka.Error(reply.Topics[0].ErrorCode) == kafka.TopicAlreadyExists:
		return 0, nil
	}
	return int(reply.Topics[0].ReplicationFactor), brokerError(reply.Topics[0].ErrorCode, OpCreate, spec.Name, reply.Topics[0].ErrorMessage)
}

// creationOf returns the request that creates topics with these names, and with the spec's other fields.
func (spec TopicSpec) creationOf(names ...string) *createtopics.Request {
	topic := createtopics.RequestTopic{NumPartitions: int32(spec.Partitions), ReplicationFactor: int16(cmp.Or(spec.Replicas, -1))}
	for name, value := range spec.Config {
		topic.Configs = append(topic.Configs, createtopics.RequestConfig{Name: name, Value: value})
	}
	request := &createtopics.Request{TimeoutMs: int32(brokerTimeout.Milliseconds())}
	for _, name := range names {
		topic.Name = name
		request.Topics = append(request.Topics, topic)
	}
	return request
}

// Describe returns a topic's settings. It does not set Partitions, Replicas or Brokers.
func (c *Client) Describe(ctx context.Context, name string) (*Topic, error) {
	topic := &Topic{Name: name}
	return topic, c.retry(ctx, func() error { return c.describe(ctx, topic) })
}

// producerSettings are the settings of a topic that applySettings reads.
var producerSettings = []string{"max.message.bytes", "cleanup.policy", "compression.type", "message.timestamp.type"}

func (c *Client) describe(ctx context.Context, topic *Topic) error {
	config, err := c.describeConfigs(ctx, topic.Name, producerSettings...)
	if err != nil {
		return err
	}
	return c.applySettings(topic, config)
}

// Expect returns the settings that a topic would have if it were created now. It assumes Kafka's defaults for those that the
// spec leaves to the broker.
func (c *Client) Expect(spec TopicSpec) (*Topic, error) {
	topic := &Topic{Name: spec.Name}
	return topic, c.applySettings(topic, spec.Config)
}

func (c *Client) applySettings(topic *Topic, config map[string]string) error {
	limit, err := intConfig(config, topic.Name, "max.message.bytes", fullBatch)
	topic.MaxBatchBytes, topic.Cleanup, topic.Compression = int(limit), config["cleanup.policy"], config["compression.type"]
	topic.TimestampType = config["message.timestamp.type"]
	if room := c.MaxRequestBytes - requestOverhead; c.MaxRequestBytes > 0 && room < topic.MaxBatchBytes {
		topic.MaxBatchBytes, topic.limitedByRequest = room, true
	}
	return err
}

// DefaultTombstoneLife is Kafka's default for delete.retention.ms.
const DefaultTombstoneLife = 24 * time.Hour

// Compaction is what a topic's settings say about compaction.
type Compaction struct {
	// Enabled says that cleanup.policy includes compact.
	Enabled bool
	// TombstoneLife is delete.retention.ms: a tombstone stays at least this long after it was first compacted.
	TombstoneLife time.Duration
}

// Compaction reads a topic's compaction settings, which needs the ACL DescribeConfigs.
func (c *Client) Compaction(ctx context.Context, topic string) (Compaction, error) {
	var config map[string]string
	err := c.retry(ctx, func() (err error) {
		config, err = c.describeConfigs(ctx, topic, "cleanup.policy", "delete.retention.ms")
		return err
	})
	millis, parseErr := intConfig(config, topic, "delete.retention.ms", DefaultTombstoneLife.Milliseconds())
	const maxMillis = math.MaxInt64 / int64(time.Millisecond)
	return Compaction{
		Enabled:       strings.Contains(config["cleanup.policy"], "compact"),
		TombstoneLife: time.Duration(min(millis, maxMillis)) * time.Millisecond,
	}, cmp.Or(err, parseErr)
}

func (c *Client) describeConfigs(ctx context.Context, topic string, names ...string) (map[string]string, error) {
	reply, err := callAny[*describeconfigs.Response](ctx, c, settingsRequest([]string{topic}, names))
	if err != nil {
		return nil, err
	}
	if len(reply.Resources) != 1 {
		return nil, errIncomplete
	}
	return settingsOf(&reply.Resources[0]), brokerError(reply.Resources[0].ErrorCode, OpDescribeConfigs, topic, "")
}

func settingsRequest(topics, settings []string) *describeconfigs.Request {
	request := new(describeconfigs.Request)
	for _, topic := range topics {
		request.Resources = append(request.Resources,
			describeconfigs.RequestResource{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic, ConfigNames: settings})
	}
	return request
}

func settingsOf(resource *describeconfigs.ResponseResource) map[string]string {
	config := map[string]string{}
	for _, entry := range resource.ConfigEntries {
		config[entry.ConfigName] = entry.ConfigValue
	}
	return config
}

// intConfig returns the fallback if the service does not report the setting.
func intConfig(config map[string]string, topic, name string, fallback int64) (int64, error) {
	text, reported := config[name]
	if !reported {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return fallback, fmt.Errorf("%s of the topic %s: %w", name, topic, err)
	}
	return n, nil
}
