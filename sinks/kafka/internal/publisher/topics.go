package publisher

import (
	"context"
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// topic returns the settings of the topic for a record of the event. It creates the topic if that is missing.
func (p *Publisher) topic(ctx context.Context, name string, e *pipeline.Event) (*kafkawire.Topic, error) {
	if topic := p.topics[name]; topic != nil {
		return topic, nil
	}
	if err := p.checkTopic(name, e); err != nil {
		return nil, err
	}
	topic, err := p.cluster.Client.Ensure(ctx, p.cluster.TopicSpec(name))
	if errors.Is(err, kafkago.InvalidTopic) && p.isChosen(name, e) {
		// The name is legal, so this is a collision. The broker's message is left out, because it quotes the name.
		return nil, badTopic(e, errors.New("cannot be created, because the name of another topic differs from its name only in . and _"))
	}
	if err != nil {
		return nil, Fault(err)
	}
	p.topics[topic.Name] = topic
	return topic, nil
}

// checkTopic makes the event a bad one if no record may be published to a topic with that name.
func (p *Publisher) checkTopic(name string, e *pipeline.Event) error {
	if err := p.lease.Topic.Reservations.CheckDataTopic(name, p.isChosen(name, e)); err != nil {
		return badTopic(e, err)
	}
	return nil
}

// isChosen reports whether a route or a projector has chosen the topic, as opposed to its being a bridge's default.
func (p *Publisher) isChosen(name string, e *pipeline.Event) bool {
	return !slices.ContainsFunc(p.projectors, func(projector *activeProjector) bool {
		return projector.spec.IsDefaultTopic(name, format.CollectionOf(e).Namespace)
	})
}

func badTopic(e *pipeline.Event, problem error) error {
	return badRecord(e, fmt.Errorf("the topic of its record %w", problem), "Choose another topic")
}
