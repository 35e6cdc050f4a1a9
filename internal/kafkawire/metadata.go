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
func (c *Client) ClusterID(ctx context.Context) (string, error) {
	err := c.retry(ctx, func() error { return c.refreshIfDue(ctx) })
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.clusterID, err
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
	err = c.retryAtLeader(ctx, p, func(l leader) error {
		found, err := c.fetchMetadata(ctx, l.addr, []string{p.Topic})
		if err != nil {
			return err
		}
		id = found.topics[p.Topic].identity
		return brokerError(found.topics[p.Topic].code, OpDescribe, p.Topic, "")
	})
	return id, err
}

// AskTopicIDs asks one live broker after another about the topics, until enough returns true or all have been asked.
// Brokers learn of a new topic one by one, so a single answer cannot show that a topic is gone. AskTopicIDs never
// makes a broker create a topic, and fails only if no broker answers.
func (c *Client) AskTopicIDs(ctx context.Context, topics []string, enough func(TopicIDs) bool) error {
	return c.retry(ctx, func() error {
		first, err := c.askAnyBroker(ctx, topics)
		if err != nil || enough(first.topicIDs()) {
			return err
		}
		for _, addr := range first.brokers {
			if addr == first.from {
				continue
			}
			found, err := c.fetchMetadata(ctx, addr, topics)
			if err == nil && enough(found.topicIDs()) {
				return nil
			}
		}
		return ctx.Err()
	})
}

// askAnyBroker returns the first answer about the topics that a broker gives.
func (c *Client) askAnyBroker(ctx context.Context, topics []string) (cluster clusterMetadata, err error) {
	err = c.atAnyBroker(ctx, func(addr string) (err error) {
		cluster, err = c.fetchMetadata(ctx, addr, topics)
		return err
	})
	return cluster, err
}

// clusterMetadata is what one broker says about the cluster, and about the topics that it was asked for.
type clusterMetadata struct {
	id               string
	from, controller string
	brokers          []string
	topics           map[string]topicMetadata
}

func (m clusterMetadata) topicIDs() TopicIDs {
	ids := TopicIDs{}
	for name, t := range m.topics {
		if kafka.Error(t.code) != kafka.UnknownTopicOrPartition {
			ids[name] = t.identity.ID
		}
	}
	return ids
}

// topicMetadata is what one broker says about one topic.
type topicMetadata struct {
	code     int16
	identity Identity
	leaders  []leader // by partition
	replicas int      // of its first partition
}

// leaderEpochVersion is the first version of Metadata that has leader epochs.
const leaderEpochVersion = 7

// fetchMetadata returns a result for each of the topics, with their ids if the broker has topic ids.
func (c *Client) fetchMetadata(ctx context.Context, addr string, topics []string) (clusterMetadata, error) {
	var reply *metadata.Response
	var ids map[string]string
	hasEpochs := false
	err := c.exchange(ctx, addr, protocol.Metadata, func(cn *conn) error {
		hasEpochs = cn.hasTopicIDs || cn.versions[protocol.Metadata] >= leaderEpochVersion
		if cn.hasTopicIDs {
			body, err := cn.rawRoundTrip(protocol.Metadata, topicIDVersion, encodeMetadataRequest(topics))
			reply, ids = parseMetadata(body)
			return err
		}
		message, err := cn.RoundTrip(&metadata.Request{TopicNames: append([]string{}, topics...)}) // With nil it asks for all.
		reply, _ = message.(*metadata.Response)
		return err
	})
	if err != nil {
		return clusterMetadata{}, err
	}
	if reply == nil || len(reply.Brokers) == 0 || len(reply.Topics) != len(topics) {
		return clusterMetadata{}, errIncomplete
	}

	found, addrs := clusterMetadata{id: reply.ClusterID, from: addr, topics: map[string]topicMetadata{}}, map[int32]string{}
	for _, b := range reply.Brokers {
		addrs[b.NodeID] = address(b.Host, b.Port)
		found.brokers = append(found.brokers, addrs[b.NodeID])
	}
	found.controller = addrs[reply.ControllerID]
	for _, t := range reply.Topics {
		topic := topicMetadata{
			code: t.ErrorCode, identity: Identity{Cluster: reply.ClusterID, ID: ids[t.Name], Partitions: len(t.Partitions)},
			leaders: make([]leader, len(t.Partitions)),
		}
		for _, p := range t.Partitions {
			if !hasEpochs {
				p.LeaderEpoch = noEpoch
			}
			if p.PartitionIndex >= 0 && int(p.PartitionIndex) < len(topic.leaders) {
				topic.leaders[p.PartitionIndex] = leader{addr: addrs[p.LeaderID], epoch: p.LeaderEpoch}
			}
			if p.PartitionIndex == 0 {
				topic.replicas = len(p.ReplicaNodes)
			}
		}
		found.topics[t.Name] = topic
	}
	return found, nil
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

// parseMetadata reads a reply of topicIDVersion, and the topics' ids. It returns nil if the reply is cut short.
func parseMetadata(body []byte) (reply *metadata.Response, ids map[string]string) {
	c := cursor{rest: body}
	reply, ids = new(metadata.Response), map[string]string{}
	c.skipTags()
	c.take(4) // the throttle time
	for n := c.compactLength(); n > 0 && !c.bad; n-- {
		b := metadata.ResponseBroker{NodeID: int32(c.fixed(4)), Host: c.compactString(), Port: int32(c.fixed(4)), Rack: c.compactString()}
		c.skipTags()
		reply.Brokers = append(reply.Brokers, b)
	}
	reply.ClusterID, reply.ControllerID = c.compactString(), int32(c.fixed(4))
	for n := c.compactLength(); n > 0 && !c.bad; n-- {
		t := metadata.ResponseTopic{ErrorCode: int16(c.fixed(2)), Name: c.compactString()}
		uuid := c.take(16)
		if !c.bad && t.ErrorCode == 0 && [16]byte(uuid) != [16]byte{} {
			ids[t.Name] = base64.RawURLEncoding.EncodeToString(uuid) // as Kafka's tools show it
		}
		c.take(1) // whether the topic is internal
		for n := c.compactLength(); n > 0 && !c.bad; n-- {
			t.Partitions = append(t.Partitions, parsePartitionMetadata(&c))
		}
		c.take(4) // the authorized operations
		c.skipTags()
		reply.Topics = append(reply.Topics, t)
	}
	if c.bad {
		return nil, nil
	}
	return reply, ids
}

func parsePartitionMetadata(c *cursor) metadata.ResponsePartition {
	p := metadata.ResponsePartition{
		ErrorCode: int16(c.fixed(2)), PartitionIndex: int32(c.fixed(4)), LeaderID: int32(c.fixed(4)), LeaderEpoch: int32(c.fixed(4)),
	}
	for n := c.compactLength(); n > 0 && !c.bad; n-- {
		p.ReplicaNodes = append(p.ReplicaNodes, int32(c.fixed(4)))
	}
	c.take(4 * c.compactLength()) // the replicas in sync
	c.take(4 * c.compactLength()) // those offline
	c.skipTags()
	return p
}
