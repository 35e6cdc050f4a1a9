package kafkawire

import (
	"context"
	"encoding/base64"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// TopicIDs holds one broker's id for each topic that it does not call unknown. An id is empty if the broker gives
// topics none, or will not describe that topic to the user.
type TopicIDs map[string]string

// Has reports whether the broker has the topic that had this id, or may have it.
func (ids TopicIDs) Has(topic, id string) bool {
	current, exists := ids[topic]
	return exists && (current == id || current == "" || id == "")
}

// ClusterID returns the id that tells the cluster from any other.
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

// AskTopicIDs asks one live broker after another about the topics, until enough accepts an answer or all have been
// asked. Brokers learn of a new topic one by one, so a single answer cannot show that a topic is gone. It never makes
// a broker create a topic, and fails only if no broker answers.
func (c *Client) AskTopicIDs(ctx context.Context, topics []string, enough func(TopicIDs) bool) error {
	return c.retry(ctx, func() error {
		reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{}})
		if err != nil {
			return err
		}
		answered, lastErr := false, errIncomplete
		for _, broker := range reply.Brokers {
			var ids TopicIDs
			err := c.exchange(ctx, address(broker.Host, broker.Port), protocol.Metadata, func(cn *conn) (err error) {
				ids, err = cn.askTopicIDs(topics)
				return err
			})
			if err != nil {
				lastErr = err
				continue
			}
			answered = true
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

func (cn *conn) askTopicIDs(topics []string) (TopicIDs, error) {
	if !cn.topicIDs {
		message, err := cn.RoundTrip(&metadata.Request{TopicNames: topics})
		if err != nil {
			return nil, err
		}
		ids := TopicIDs{}
		for _, t := range message.(*metadata.Response).Topics {
			if kafka.Error(t.ErrorCode) != kafka.UnknownTopicOrPartition {
				ids[t.Name] = ""
			}
		}
		return ids, nil
	}
	body, err := cn.askMetadata(topics)
	if err != nil {
		return nil, err
	}
	return parseTopicIDs(body, len(topics))
}

// parseTopicIDs reads a reply to version 10 of Metadata.
func parseTopicIDs(body []byte, asked int) (TopicIDs, error) {
	c := cursor{rest: body}
	c.metadataHead()
	if c.compact() != int64(asked) {
		return nil, errIncomplete
	}
	ids := TopicIDs{}
	for range asked {
		code, name, uuid := kafka.Error(int16(c.fixed(2))), string(c.nullable(c.compact())), c.take(16)
		c.take(1) // whether it is internal
		c.skipPartitions()
		c.take(4) // the user's rights
		c.tags()
		switch {
		case c.bad:
			return nil, errIncomplete
		case code == kafka.UnknownTopicOrPartition:
		case code != 0 || [16]byte(uuid) == [16]byte{}:
			ids[name] = ""
		default:
			ids[name] = base64.RawURLEncoding.EncodeToString(uuid) // as Identify spells it
		}
	}
	return ids, nil
}

func (c *cursor) skipPartitions() {
	for partitions := c.compact(); partitions > 0 && !c.bad; partitions-- {
		c.take(2 + 4 + 4 + 4) // its error, index, leader and leader's epoch
		for range 3 {         // its replicas, those in sync, and those offline
			c.take(4 * c.compact())
		}
		c.tags()
	}
}
