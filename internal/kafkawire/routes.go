package kafkawire

import (
	"context"
	"slices"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

func (c *Client) forgetRoutes() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.leaders)
	clear(c.coordinators)
}

// lookUp asks for the leaders of a topic's partitions. It never makes a broker create the topic.
func (c *Client) lookUp(ctx context.Context, topic string) (leaders []string, controller string, err error) {
	reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{topic}})
	if err != nil {
		return nil, "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	brokers := map[int32]string{}
	for _, b := range reply.Brokers {
		brokers[b.NodeID] = address(b.Host, b.Port)
		if !slices.Contains(c.seeds, brokers[b.NodeID]) {
			c.seeds = append(c.seeds, brokers[b.NodeID]) // The configured brokers may be replaced over time.
		}
	}
	if len(reply.Topics) != 1 {
		return nil, "", errIncomplete
	}
	controller = brokers[reply.ControllerID]
	partitions := reply.Topics[0].Partitions
	if err := brokerError(reply.Topics[0].ErrorCode, OpDescribe, topic, ""); err != nil {
		return nil, controller, err
	}
	if len(partitions) == 0 {
		return nil, controller, errIncomplete
	}
	leaders = make([]string, len(partitions))
	for _, p := range partitions {
		if p.PartitionIndex >= 0 && int(p.PartitionIndex) < len(leaders) {
			leaders[p.PartitionIndex] = brokers[p.LeaderID]
		}
	}
	c.leaders[topic] = leaders
	return leaders, controller, nil
}

func (c *Client) leader(ctx context.Context, p Partition) (addr string, err error) {
	c.mu.Lock()
	leaders := c.leaders[p.Topic]
	c.mu.Unlock()
	if leaders == nil {
		leaders, _, err = c.lookUp(ctx, p.Topic)
		if err != nil {
			return "", err
		}
	}
	if int(p.Index) >= len(leaders) || leaders[p.Index] == "" {
		return "", &Error{Code: kafka.LeaderNotAvailable, Op: OpDescribe, Name: p.Topic}
	}
	return leaders[p.Index], nil
}

// retryAtLeader is retry for a request to a partition's leader, which it looks up again after each failure.
func (c *Client) retryAtLeader(ctx context.Context, p Partition, try func(addr string) error) error {
	return c.retry(ctx, func() error {
		addr, err := c.leader(ctx, p)
		if err != nil {
			return err
		}
		return try(addr)
	})
}

// retryAtCoordinator is retry for a request to the coordinator of a transactional id.
func (c *Client) retryAtCoordinator(ctx context.Context, id string, try func(addr string) error) error {
	return c.retry(ctx, func() (err error) {
		c.mu.Lock()
		addr := c.coordinators[id]
		c.mu.Unlock()
		if addr == "" {
			addr, err = c.findCoordinator(ctx, id, kafka.CoordinatorKeyTypeTransaction, OpTransaction)
			if err != nil {
				return err
			}
			c.mu.Lock()
			c.coordinators[id] = addr
			c.mu.Unlock()
		}
		return try(addr)
	})
}

func (c *Client) findCoordinator(ctx context.Context, id string, kind kafka.CoordinatorKeyType, op Op) (string, error) {
	reply, err := callAny[*findcoordinator.Response](ctx, c, &findcoordinator.Request{Key: id, KeyType: int8(kind)})
	if err == nil {
		err = brokerError(reply.ErrorCode, op, id, "")
	}
	if err != nil {
		return "", err
	}
	return address(reply.Host, reply.Port), nil
}
