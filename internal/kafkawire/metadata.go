package kafkawire

import (
	"context"
	"encoding/base64"
	"encoding/binary"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// topicIDVersion is the first version of Metadata that has topic ids. It came with Kafka 2.8, and kafka-go stops at 8.
const topicIDVersion = 10

// Identity distinguishes a topic from any other topic that has had its name.
type Identity struct {
	Cluster string
	// ID is empty if the broker has no topic ids.
	ID         string
	Partitions int
}

// TopicIDs holds one broker's id for each topic that it does not report as unknown. An id is empty if the broker has
// no topic ids, or if the user may not describe the topic.
type TopicIDs map[string]string

// Has reports whether the broker has, or may have, the topic with this id.
func (ids TopicIDs) Has(topic, id string) bool {
	current, exists := ids[topic]
	return exists && (current == id || current == "" || id == "")
}

// ClusterID returns the cluster's unique id.
func (c *Client) ClusterID(ctx context.Context) (id string, err error) {
	err = c.retry(ctx, func() error {
		reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{}})
		if err == nil {
			id = reply.ClusterID
		}
		return err
	})
	return id, err
}

// List returns the number of partitions of each of the topics that exists. With nil it lists every topic that the
// user may see. It never makes a broker create a topic.
func (c *Client) List(ctx context.Context, topics []string) (counts map[string]int, err error) {
	err = c.retry(ctx, func() error {
		reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: topics})
		if err != nil {
			return err
		}
		counts = map[string]int{}
		for _, t := range reply.Topics {
			switch {
			case kafka.Error(t.ErrorCode) == kafka.UnknownTopicOrPartition || t.IsInternal:
			case t.ErrorCode != 0:
				return brokerError(t.ErrorCode, OpDescribe, t.Name, "")
			default:
				counts[t.Name] = len(t.Partitions)
			}
		}
		return nil
	})
	return counts, err
}

// Identify returns the identity of a partition's topic. It asks the partition's leader, whose answer is at least as
// new as any record that it has served.
func (c *Client) Identify(ctx context.Context, p Partition) (id Identity, err error) {
	err = c.retryAtLeader(ctx, p, func(addr string) error {
		found, err := c.fetchMetadata(ctx, addr, []string{p.Topic})
		if err != nil {
			return err
		}
		id = found[0].identity
		return brokerError(found[0].code, OpDescribe, p.Topic, "")
	})
	return id, err
}

// AskTopicIDs asks one live broker after another about the topics, until enough returns true or all have been asked.
// Brokers learn of a new topic one by one, so a single answer cannot show that a topic is gone. AskTopicIDs never
// makes a broker create a topic, and fails only if no broker answers.
func (c *Client) AskTopicIDs(ctx context.Context, topics []string, enough func(TopicIDs) bool) error {
	return c.retry(ctx, func() error {
		reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{}})
		if err != nil {
			return err
		}
		answered, lastErr := false, errIncomplete
		for _, broker := range reply.Brokers {
			found, err := c.fetchMetadata(ctx, address(broker.Host, broker.Port), topics)
			if err != nil {
				lastErr = err
				continue
			}
			answered = true
			ids := TopicIDs{}
			for _, t := range found {
				if kafka.Error(t.code) != kafka.UnknownTopicOrPartition {
					ids[t.name] = t.identity.ID
				}
			}
			if enough(ids) {
				return nil
			}
		}
		if answered && ctx.Err() == nil {
			return nil
		}
		return lastErr
	})
}

// topicMetadata is what one broker says about one topic.
type topicMetadata struct {
	name     string
	code     int16
	identity Identity
}

// fetchMetadata returns one result for each of the topics, with their ids if the broker has topic ids.
func (c *Client) fetchMetadata(ctx context.Context, addr string, topics []string) (found []topicMetadata, err error) {
	err = c.exchange(ctx, addr, protocol.Metadata, func(cn *conn) error {
		if cn.hasTopicIDs {
			body, err := cn.rawRoundTrip(protocol.Metadata, topicIDVersion, encodeMetadataRequest(topics))
			found = parseMetadata(body)
			return err
		}
		message, err := cn.RoundTrip(&metadata.Request{TopicNames: topics})
		if err != nil {
			return err
		}
		reply := message.(*metadata.Response)
		for _, t := range reply.Topics {
			identity := Identity{Cluster: reply.ClusterID, Partitions: len(t.Partitions)}
			found = append(found, topicMetadata{name: t.Name, code: t.ErrorCode, identity: identity})
		}
		return nil
	})
	if err == nil && len(found) != len(topics) {
		err = errIncomplete
	}
	return found, err
}

func encodeMetadataRequest(topics []string) []byte {
	body := binary.AppendUvarint([]byte{0}, uint64(len(topics)+1)) // no header tags, and the number of topics
	for _, topic := range topics {
		body = append(body, make([]byte, 16)...) // no topic id
		body = append(binary.AppendUvarint(body, uint64(len(topic)+1)), topic...)
		body = append(body, 0) // no tags
	}
	return append(body, 0, 0, 0, 0) // no automatic creation, no lists of authorized operations, no tags
}

// parseMetadata reads a reply of topicIDVersion. It returns nil if the reply is cut short.
func parseMetadata(body []byte) (topics []topicMetadata) {
	c := cursor{rest: body}
	c.skipTags()
	c.take(4) // the throttle time
	for brokers := c.compactLength(); brokers > 0 && !c.bad; brokers-- {
		c.take(4)         // the broker's id
		c.compactString() // its host
		c.take(4)         // its port
		c.compactString() // its rack
		c.skipTags()
	}
	cluster := c.compactString()
	c.take(4) // the controller
	for n := c.compactLength(); n > 0 && !c.bad; n-- {
		t := topicMetadata{code: int16(c.fixed(2)), name: c.compactString(), identity: Identity{Cluster: cluster}}
		uuid := c.take(16)
		if !c.bad && t.code == 0 && [16]byte(uuid) != [16]byte{} {
			t.identity.ID = base64.RawURLEncoding.EncodeToString(uuid) // as Kafka's tools show it
		}
		c.take(1) // whether the topic is internal
		t.identity.Partitions = int(c.compactLength())
		for i := 0; i < t.identity.Partitions && !c.bad; i++ {
			c.take(2 + 4 + 4 + 4) // the partition's error, index, leader and leader epoch
			for range 3 {         // its replicas, those in sync, and those offline
				c.take(4 * c.compactLength())
			}
			c.skipTags()
		}
		c.take(4) // the authorized operations
		c.skipTags()
		topics = append(topics, t)
	}
	if c.bad {
		return nil
	}
	return topics
}
