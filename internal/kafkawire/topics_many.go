package kafkawire

import (
	"context"
	"slices"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
)

// This file looks up and creates many topics with a few requests. It leaves out any topic that a broker rejects, so
// that the methods for a single topic remain the only ones that explain a rejection.

const (
	// maxAskedTopics bounds the topics in a request that only reads.
	maxAskedTopics = 1000
	// maxCreatedPartitions bounds the partitions that one request creates. A broker makes their directories one by
	// one, and must be done before the first write to them stops retrying.
	maxCreatedPartitions = 300
)

// FoundTopic is what Ensure and Identify return for a topic.
type FoundTopic struct {
	*Topic
	// Identity is nil if the leader of the first partition has not confirmed it.
	Identity *Identity
}

// EnsureAll is Ensure and Identify for several topics, which it creates by the spec without its Name and MinReplicas.
// The result lacks the topics that a broker has rejected. EnsureAll fails only if a request as a whole does.
func (c *Client) EnsureAll(ctx context.Context, spec TopicSpec, names []string) ([]FoundTopic, error) {
	var all []FoundTopic
	for chunk := range slices.Chunk(withoutCollisions(names), maxAskedTopics) {
		var cluster clusterMetadata
		err := c.retry(ctx, func() (err error) {
			cluster, err = c.askAnyBroker(ctx, chunk)
			return err
		})
		if err == nil {
			err = c.createMissing(ctx, spec, chunk, &cluster)
		}
		if err != nil {
			return nil, err
		}
		found, err := c.describeAll(ctx, cluster)
		if err != nil {
			return nil, err
		}
		c.identifyAll(ctx, cluster, found)
		all = append(all, found...)
	}
	return all, nil
}

// withoutCollisions returns the first of each group of names that Kafka treats as one. A broker looks for such
// collisions only among the topics that exist.
func withoutCollisions(names []string) (kept []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if folded := format.FoldTopic(name); !seen[folded] {
			seen[folded] = true
			kept = append(kept, name)
		}
	}
	return kept
}

// createMissing creates those of the topics that the cluster's metadata lacks, and adds them to it.
func (c *Client) createMissing(ctx context.Context, spec TopicSpec, names []string, cluster *clusterMetadata) error {
	if cluster.controller == "" {
		return nil
	}
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return kafka.Error(cluster.topics[name].code) != kafka.UnknownTopicOrPartition
	})
	for chunk := range slices.Chunk(missing, max(1, maxCreatedPartitions/max(1, spec.Partitions))) {
		reply, err := call[*createtopics.Response](ctx, c, cluster.controller, spec.creationOf(chunk...))
		if err != nil {
			c.forgetRoutes(err)
			return ctx.Err() // Ensure finds the controller again.
		}
		var created []string
		for _, topic := range reply.Topics {
			if topic.ErrorCode == 0 {
				created = append(created, topic.Name)
			}
		}
		if len(created) == 0 {
			return nil // The others would most likely be rejected too.
		}
		if err := c.awaitCreated(ctx, created, cluster); err != nil {
			return err
		}
		heartbeat.From(ctx).Beat()
	}
	return nil
}

// awaitCreated waits until a broker has learnt of new topics, and adds them to the cluster's metadata.
func (c *Client) awaitCreated(ctx context.Context, names []string, cluster *clusterMetadata) error {
	return c.retry(ctx, func() error {
		answer, err := c.askAnyBroker(ctx, names)
		if err != nil {
			return err
		}
		if answer.from != cluster.from {
			cluster.from = "" // The metadata is no longer that of one broker.
		}
		for name, topic := range answer.topics {
			if err := brokerError(topic.code, OpDescribe, name, ""); retriable(err) {
				return err
			}
			cluster.topics[name] = topic
		}
		return nil
	})
}

// describeAll returns the topics of the cluster's metadata with their settings, and remembers their leaders.
func (c *Client) describeAll(ctx context.Context, cluster clusterMetadata) (found []FoundTopic, _ error) {
	var names []string
	topics := map[string]*Topic{}
	for name, answer := range cluster.topics {
		if topic, err := c.keepLeaders(name, answer); err == nil {
			names = append(names, name)
			topics[name] = &Topic{Name: name, Partitions: len(topic.leaders), Replicas: topic.replicas, Brokers: len(cluster.brokers)}
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	var reply *describeconfigs.Response
	err := c.retry(ctx, func() (err error) {
		reply, err = callAny[*describeconfigs.Response](ctx, c, settingsRequest(names, producerSettings))
		return err
	})
	if err != nil {
		return nil, err
	}
	for i := range reply.Resources {
		resource := &reply.Resources[i]
		topic := topics[resource.ResourceName]
		if topic == nil || resource.ErrorCode != 0 {
			continue
		}
		if err := c.applySettings(topic, settingsOf(resource)); err == nil {
			found = append(found, FoundTopic{Topic: topic})
		}
	}
	return found, nil
}

// identifyAll sets the identity of each topic as the leader of its first partition gives it. It asks all the leaders at
// the same time, except the one that the cluster's metadata is from.
func (c *Client) identifyAll(ctx context.Context, cluster clusterMetadata, found []FoundTopic) {
	leaderOf := func(t FoundTopic) string { return cluster.topics[t.Name].leaders[0].addr }
	led := map[string][]string{}
	for _, topic := range found {
		if addr := leaderOf(topic); addr != "" {
			led[addr] = append(led[addr], topic.Name)
		}
	}
	results := make(chan clusterMetadata)
	for addr, names := range led {
		go func() {
			answer := cluster
			if addr != cluster.from {
				answer, _ = c.fetchMetadata(ctx, addr, names) // Without an answer, the topics get no identity.
			}
			results <- answer
		}()
	}
	answers := map[string]map[string]topicMetadata{}
	for range led {
		if answer := <-results; answer.from != "" {
			answers[answer.from] = answer.topics
		}
	}
	for i, topic := range found {
		if answer, answered := answers[leaderOf(topic)][topic.Name]; answered && answer.code == 0 {
			found[i].Identity = &answer.identity
		}
	}
}
