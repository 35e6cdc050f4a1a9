package kafkawire

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
)

// noEpoch stands for the leader epoch of a service that keeps none. In a request, it accepts any epoch.
const noEpoch = -1

// leader is the broker that leads a partition. Its address is empty while the partition has none. Reads carry the
// epoch, so that a broker whose own is different rejects them.
type leader struct {
	addr  string
	epoch int32
}

// knownTopic is a topic whose leaders the client keeps up to date.
type knownTopic struct {
	topicMetadata
	usedAt time.Time
}

// withNewerLeaders returns the topic with each leader that has a higher epoch in another answer. The epochs of a topic
// that was created again start over, so they cannot be compared.
func (t topicMetadata) withNewerLeaders(other topicMetadata) topicMetadata {
	if t.identity.ID != other.identity.ID || t.identity.Cluster != other.identity.Cluster {
		return t
	}
	t.leaders = slices.Clone(t.leaders)
	for i := range min(len(t.leaders), len(other.leaders)) {
		if other.leaders[i].epoch > t.leaders[i].epoch {
			t.leaders[i] = other.leaders[i]
		}
	}
	return t
}

// topicsInUse forgets the topics that have been idle for long, and returns the others.
func (c *Client) topicsInUse() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.topics, func(_ string, t *knownTopic) bool { return time.Since(t.usedAt) > topicMaxIdle })
	return slices.Collect(maps.Keys(c.topics))
}

// forgetRoutes discards the metadata that a request's error calls into question.
func (c *Client) forgetRoutes(err error) {
	rejection, answered := errors.AsType[*Error](err)
	switch {
	case answered && (rejection.Code == kafka.UnknownTopicOrPartition || rejection.Code == kafka.LeaderNotAvailable):
		// These are usual just after a topic is created, and say nothing about the other topics.
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.topics, rejection.Name)
	case isUnanswered(err), answered && rejection.Code != kafka.ConcurrentTransactions && retriable(rejection):
		c.expireMetadata()
	}
}

// lookUp asks for a topic and its leaders. It never makes a broker create the topic. The cluster's metadata is
// returned even with an error about the topic.
func (c *Client) lookUp(ctx context.Context, name string) (topic topicMetadata, cluster clusterMetadata, err error) {
	cluster, err = c.askAnyBroker(ctx, []string{name})
	if err != nil {
		return topic, clusterMetadata{}, err
	}
	topic, err = c.keepLeaders(name, cluster.topics[name])
	return topic, cluster, err
}

// keepLeaders remembers a topic's leaders, unless the broker's answer about it is an error.
func (c *Client) keepLeaders(name string, topic topicMetadata) (topicMetadata, error) {
	if err := brokerError(topic.code, OpDescribe, name, ""); err != nil {
		return topic, err
	}
	if len(topic.leaders) == 0 {
		return topic, errIncomplete
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.topics[name]; known != nil {
		topic = topic.withNewerLeaders(known.topicMetadata)
	}
	c.topics[name] = &knownTopic{topicMetadata: topic, usedAt: time.Now()}
	return topic, nil
}

func (c *Client) leader(ctx context.Context, p Partition) (leader, error) {
	if err := c.refreshIfDue(ctx); err != nil {
		return leader{}, err
	}
	leaders := c.knownLeaders(p.Topic)
	if leaders == nil {
		topic, _, err := c.lookUp(ctx, p.Topic)
		if err != nil {
			return leader{}, err
		}
		leaders = topic.leaders
	}
	if int(p.Index) >= len(leaders) || leaders[p.Index].addr == "" {
		return leader{}, &Error{Code: kafka.LeaderNotAvailable, Op: OpDescribe, Name: p.Topic}
	}
	return leaders[p.Index], nil
}

func (c *Client) knownLeaders(topic string) []leader {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.topics[topic]
	if known == nil {
		return nil
	}
	known.usedAt = time.Now()
	return known.leaders
}

func (c *Client) noteCaughtUp(p Partition, l leader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.caughtUp[p] = l
}

func (c *Client) forgetCaughtUp(p Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.caughtUp, p)
}

// caughtUpLeader returns the partition's leader if that has answered End in its current epoch, and the metadata that
// names it has not expired.
func (c *Client) caughtUpLeader(p Partition) (leader, bool) {
	leaders := c.knownLeaders(p.Topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	l, answered := c.caughtUp[p]
	isCurrent := int(p.Index) < len(leaders) && leaders[p.Index] == l && time.Since(c.refreshedAt) < metadataMaxAge
	return l, answered && isCurrent && l.epoch != noEpoch
}

// retryAtLeader is retry for a request to a partition's leader, which it looks up again after each failure.
func (c *Client) retryAtLeader(ctx context.Context, p Partition, try func(leader) error) error {
	return c.retry(ctx, func() error {
		l, err := c.leader(ctx, p)
		if err != nil {
			return err
		}
		return try(l)
	})
}

// coordinatorKey names a transactional id or a group.
type coordinatorKey struct {
	id   string
	kind kafka.CoordinatorKeyType
}

// retryAtCoordinator is retry for a request to the coordinator of a transactional id.
func (c *Client) retryAtCoordinator(ctx context.Context, id string, try func(addr string) error) error {
	return c.retry(ctx, func() error {
		addr, err := c.coordinator(ctx, coordinatorKey{id, kafka.CoordinatorKeyTypeTransaction}, OpTransaction)
		if err != nil {
			return err
		}
		return try(addr)
	})
}

func (c *Client) coordinator(ctx context.Context, key coordinatorKey, op Op) (string, error) {
	if err := c.refreshIfDue(ctx); err != nil {
		return "", err
	}
	c.mu.Lock()
	known := c.coordinators // If a refresh replaces this map meanwhile, the answer is not kept.
	addr := known[key]
	c.mu.Unlock()
	if addr != "" {
		return addr, nil
	}
	reply, err := callAny[*findcoordinator.Response](ctx, c, &findcoordinator.Request{Key: key.id, KeyType: int8(key.kind)})
	if err == nil {
		err = brokerError(reply.ErrorCode, op, key.id, "")
	}
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known[key] = address(reply.Host, reply.Port)
	return known[key], nil
}
