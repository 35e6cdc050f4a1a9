package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Checker = (*Sink)(nil)

// Check implements pipeline.Checker. It knows no topics but the checkpoint's and the bridges'. It does not
// ask about transactions, because the first such question makes a cluster create their topic.
func (s *Sink) Check(ctx context.Context, c *pipeline.Checkup) {
	j, err := s.journal(c.Stream)
	if c.Failed(err) {
		return
	}
	topic, err := j.vet(ctx, func(ctx context.Context, spec kafkawire.TopicSpec) (*kafkawire.Topic, error) {
		return s.client.Inspect(ctx, spec, kafkawire.OpRead, kafkawire.OpWrite)
	})
	switch {
	case c.Failed(fault(err)):
	case topic == nil:
		c.OK(fmt.Sprintf("the checkpoint topic %s will be created", j.partition.Topic))
	default:
		c.OK(fmt.Sprintf("the checkpoint topic %s has one partition and is compacted", topic.Name))
	}
	m := j.member
	if c.Failed(fault(m.identify(ctx))) {
		return
	}
	for _, p := range s.projectors {
		if p.bridge {
			s.checkTopics(ctx, c, m, p)
		}
	}
	s.checkReadAccess(ctx, c)
}

func (s *Sink) checkTopics(ctx context.Context, c *pipeline.Checkup, m *member, p Projector) {
	encoder, err := format.New(p.format)
	if c.Failed(err) {
		return
	}
	var existing, missing int
	names := slices.Sorted(maps.Keys(c.Collections))
	for i, collection := range names {
		if !selects(p.needs, c.Collections[collection], collection) {
			continue
		}
		name, err := encoder.Topic(c.Collections[collection])
		if c.Failed(err) {
			continue
		}
		topic, err := s.client.Inspect(ctx, s.config.topicSpec(name), kafkawire.OpWrite)
		if err == nil {
			err = m.checkReservation(ctx, bridgeRoute(c.Collections[collection], name))
		}
		switch {
		case ctx.Err() != nil:
			c.Warn(fmt.Sprintf("time ran out with the topics of %d collections unchecked", len(names)-i), "Check again, with fewer collections if this lasts")
			return
		case c.Failed(fault(err)):
		case topic == nil:
			missing++
		default:
			existing++
		}
	}
	if existing+missing > 0 {
		c.OK(fmt.Sprintf("topics that exist: %d; that will be created: %d", existing, missing))
	}
}
