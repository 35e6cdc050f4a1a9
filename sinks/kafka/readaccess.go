package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func grantRead(topic string) string {
	return fmt.Sprintf("Grant the user Read on the topic %s and the sink's other topics, which verify and rebuild need%s", topic, allACLs)
}

// checkReadAccess warns of the first of the bridges' topics that the user may not read. It is no problem, because a
// stream runs without that right. Whatever else is wrong with a topic, checkTopics reports.
func (s *Sink) checkReadAccess(ctx context.Context, c *pipeline.Checkup) {
	for _, p := range s.projectors {
		for _, name := range slices.Sorted(maps.Keys(c.Collections)) {
			if !p.bridge || !selects(p.needs, c.Collections[name], name) || ctx.Err() != nil {
				continue
			}
			topic := format.TopicOf(p.format.TopicPrefix, c.Collections[name])
			_, err := s.client.Inspect(ctx, s.config.topicSpec(topic), kafkawire.OpWrite, kafkawire.OpRead)
			refused, answered := errors.AsType[*kafkawire.Error](err)
			if answered && refused.Code == kafkago.TopicAuthorizationFailed && refused.Op == kafkawire.OpRead {
				c.Warn(fmt.Sprintf("the user may not read the topic %s: the stream runs, but verify fails and a rebuild publishes no deletes", topic), grantRead(topic))
				return
			}
		}
	}
}
