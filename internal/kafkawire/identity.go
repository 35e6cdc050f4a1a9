package kafkawire

import (
	"context"
	"encoding/base64"
	"encoding/binary"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

const topicIDVersion = 10 // of Metadata, in Kafka 2.8. kafka-go stops at 8.

// Identity tells a topic from any other of its name.
type Identity struct {
	Cluster string
	// ID is empty if the broker gives topics none.
	ID         string
	Partitions int
}

// List returns the number of partitions of each of the topics that exists, or with nil of every topic that
// the user may see. It never makes a broker create one.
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
				return refusal(t.ErrorCode, OpDescribe, t.Name, "")
			default:
				counts[t.Name] = len(t.Partitions)
			}
		}
		return nil
	})
	return counts, err
}

// Describe returns a topic's settings, without its Partitions.
func (c *Client) Describe(ctx context.Context, name string) (*Topic, error) {
	topic := &Topic{Name: name}
	return topic, c.retry(ctx, func() error { return c.describe(ctx, topic) })
}

// Identify asks a partition's leader, whose answer is no older than the records that it has given.
func (c *Client) Identify(ctx context.Context, p Partition) (id Identity, err error) {
	err = c.retry(ctx, func() error {
		addr, err := c.leader(ctx, p)
		if err != nil {
			return err
		}
		var code int16
		if err := c.exchange(ctx, addr, protocol.Metadata, func(cn *conn) (err error) {
			id, code, err = cn.identify(p.Topic)
			return err
		}); err != nil {
			return err
		}
		return refusal(code, OpDescribe, p.Topic, "")
	})
	return id, err
}

func (cn *conn) identify(topic string) (id Identity, code int16, err error) {
	if !cn.topicIDs {
		message, err := cn.RoundTrip(&metadata.Request{TopicNames: []string{topic}})
		reply, _ := message.(*metadata.Response)
		if err != nil {
			return id, 0, err
		}
		if len(reply.Topics) != 1 {
			return id, 0, errIncomplete
		}
		return Identity{Cluster: reply.ClusterID, Partitions: len(reply.Topics[0].Partitions)}, reply.Topics[0].ErrorCode, nil
	}
	body, err := cn.askMetadata([]string{topic})
	if err != nil {
		return id, 0, err
	}
	return parseIdentity(body)
}

// askMetadata returns the reply to version 10 of Metadata, which has the topics' ids.
func (cn *conn) askMetadata(topics []string) ([]byte, error) {
	request := be.AppendUint16(be.AppendUint16(make([]byte, 4), uint16(protocol.Metadata)), topicIDVersion)
	request = append(be.AppendUint16(be.AppendUint32(request, rawCorrelation), uint16(len(clientID))), clientID...)
	request = binary.AppendUvarint(append(request, 0), uint64(len(topics)+1)) // no tags, and the number of topics
	for _, topic := range topics {
		request = append(request, make([]byte, 16)...) // not by its id
		request = append(binary.AppendUvarint(request, uint64(len(topic)+1)), topic...)
		request = append(request, 0) // no tags
	}
	request = append(request, 0, 0, 0, 0) // no creating them, neither list of rights, no tags
	be.PutUint32(request, uint32(len(request)-4))
	if _, err := cn.Write(request); err != nil {
		return nil, err
	}
	return cn.rawReply()
}

// metadataHead reads such a reply up to its topics, and returns the cluster's id.
func (c *cursor) metadataHead() (cluster string) {
	c.tags()
	c.take(4) // the throttle time
	for brokers := c.compact(); brokers > 0 && !c.bad; brokers-- {
		c.take(4) // its id, host, port and rack
		c.nullable(c.compact())
		c.take(4)
		c.nullable(c.compact())
		c.tags()
	}
	cluster = string(c.nullable(c.compact()))
	c.take(4) // the controller
	return cluster
}

func parseIdentity(body []byte) (id Identity, code int16, err error) {
	c := cursor{rest: body}
	id.Cluster = c.metadataHead()
	topics := c.compact()
	code = int16(c.fixed(2))
	c.nullable(c.compact()) // the name
	uuid := c.take(16)
	c.take(1) // whether it is internal
	id.Partitions = int(c.compact())
	if c.bad || topics != 1 {
		return Identity{}, 0, errIncomplete
	}
	if [16]byte(uuid) != [16]byte{} {
		id.ID = base64.RawURLEncoding.EncodeToString(uuid) // as Kafka's tools show it
	}
	return id, code, nil
}

// compact reads a length as the newer messages spell one. It is -1 for null.
func (c *cursor) compact() int64 {
	n, size := binary.Uvarint(c.rest)
	if size <= 0 {
		size = -1
	}
	c.take(int64(size))
	return int64(n) - 1
}

func (c *cursor) tags() {
	for n := c.compact() + 1; n > 0 && !c.bad; n-- {
		c.compact()
		c.take(c.compact() + 1)
	}
}
