package kafkawire

import (
	"context"
	"errors"
	"math"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// aclCodes holds the bit that stands for an operation among those that a broker says are authorised.
var aclCodes = map[Op]int{OpRead: 3, OpWrite: 4}

// Inspect is Ensure without its effect. It returns nil for a topic that is missing and could be created.
// One that exists is refused unless the user has the rights, which may be OpRead and OpWrite.
func (c *Client) Inspect(ctx context.Context, spec TopicSpec, rights ...Op) (topic *Topic, err error) {
	err = c.retry(ctx, func() error {
		leaders, controller, err := c.lookUp(ctx, spec.Name)
		topic = nil
		if errors.Is(err, kafka.UnknownTopicOrPartition) && controller != "" {
			return c.create(ctx, controller, spec, true)
		}
		if err != nil {
			return err
		}
		topic = &Topic{Name: spec.Name, Partitions: len(leaders)}
		if err := c.describe(ctx, topic); err != nil {
			return err
		}
		return c.authorised(ctx, spec.Name, rights)
	})
	return topic, err
}

func (c *Client) authorised(ctx context.Context, topic string, rights []Op) error {
	reply, err := callAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: []string{topic}, IncludeTopicAuthorizedOperations: true})
	if err != nil {
		return err
	}
	if len(reply.Topics) != 1 {
		return errIncomplete
	}
	allowed := reply.Topics[0].TopicAuthorizedOperations
	if allowed == 0 || allowed == math.MinInt32 { // the service does not say
		return nil
	}
	for _, op := range rights {
		if allowed&(1<<aclCodes[op]) == 0 {
			return refusal(int16(kafka.TopicAuthorizationFailed), op, topic, "")
		}
	}
	return nil
}
