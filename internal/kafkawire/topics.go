package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

const topicResource = 2 // DescribeConfigs's resource type

// Topic is what a producer must know of a topic.
type Topic struct {
	Name       string
	Partitions int
	// MaxBatchBytes is max.message.bytes.
	MaxBatchBytes int
	// Cleanup is cleanup.policy.
	Cleanup string
	// Compression is compression.type.
	Compression string
}

// Compacted reports whether the topic refuses records that have no key.
func (t *Topic) Compacted() bool { return strings.Contains(t.Cleanup, "compact") }

// TopicSpec says how to create a topic.
type TopicSpec struct {
	Name       string
	Partitions int
	// Replicas is 0 for the broker's default.
	Replicas int
	Config   map[string]string
}

// Exists reports whether the cluster has the topic.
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

// Ensure describes a topic, after creating it if it is missing. One that exists needs no right to create.
func (c *Client) Ensure(ctx context.Context, spec TopicSpec) (*Topic, error) {
	topic, created := &Topic{Name: spec.Name}, false
	return topic, c.retry(ctx, func() error {
		leaders, controller, err := c.lookUp(ctx, spec.Name)
		if errors.Is(err, kafka.UnknownTopicOrPartition) && !created && controller != "" {
			if err := c.create(ctx, controller, spec, false); err != nil {
				return err
			}
			created = true // the brokers learn of it a little later
		}
		if err != nil {
			return err
		}
		topic.Partitions = len(leaders)
		return c.describe(ctx, topic)
	})
}

func (c *Client) create(ctx context.Context, controller string, spec TopicSpec, onlyValidate bool) error {
	topic := createtopics.RequestTopic{
		Name: spec.Name, NumPartitions: int32(spec.Partitions), ReplicationFactor: int16(cmp.Or(spec.Replicas, -1)),
	}
	for name, value := range spec.Config {
		topic.Configs = append(topic.Configs, createtopics.RequestConfig{Name: name, Value: value})
	}
	reply, err := call[*createtopics.Response](ctx, c, controller,
		&createtopics.Request{Topics: []createtopics.RequestTopic{topic}, TimeoutMs: int32(brokerTimeout.Milliseconds()), ValidateOnly: onlyValidate})
	switch {
	case err != nil:
		return err
	case len(reply.Topics) != 1:
		return errIncomplete
	case kafka.Error(reply.Topics[0].ErrorCode) == kafka.TopicAlreadyExists:
		return nil
	}
	return refusal(reply.Topics[0].ErrorCode, OpCreate, spec.Name, reply.Topics[0].ErrorMessage)
}

func (c *Client) describe(ctx context.Context, topic *Topic) error {
	reply, err := callAny[*describeconfigs.Response](ctx, c, &describeconfigs.Request{Resources: []describeconfigs.RequestResource{{
		ResourceType: topicResource, ResourceName: topic.Name,
		ConfigNames: []string{"max.message.bytes", "cleanup.policy", "compression.type"},
	}}})
	if err != nil {
		return err
	}
	if len(reply.Resources) != 1 {
		return errIncomplete
	}
	if err := refusal(reply.Resources[0].ErrorCode, OpDescribeConfigs, topic.Name, ""); err != nil {
		return err
	}
	topic.MaxBatchBytes = fullBatch // for a service that does not say
	for _, entry := range reply.Resources[0].ConfigEntries {
		switch entry.ConfigName {
		case "max.message.bytes":
			topic.MaxBatchBytes, err = strconv.Atoi(entry.ConfigValue)
			if err != nil {
				return fmt.Errorf("max.message.bytes of the topic %s: %w", topic.Name, err)
			}
		case "cleanup.policy":
			topic.Cleanup = entry.ConfigValue
		case "compression.type":
			topic.Compression = entry.ConfigValue
		}
	}
	return nil
}
