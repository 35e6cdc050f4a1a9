package publisher

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// This file has what differs when a bridge's route has an outbox. No other projector takes such a collection.

// outboxOf returns the outbox of an event's collection, or nil if the projector has none for it.
func (p *activeProjector) outboxOf(e *pipeline.Event) *format.Outbox {
	if !p.hasOutbox || !p.selects(e) {
		return nil
	}
	return p.encoder.OutboxOf(format.CollectionOf(e))
}

func (p *Publisher) outboxOf(e *pipeline.Event) *format.Outbox {
	for _, projector := range p.projectors {
		if outbox := projector.outboxOf(e); outbox != nil {
			return outbox
		}
	}
	return nil
}

// projectOutbox stages the record of an outbox's event, and stores which topic it goes to. An outbox owns no topic, since
// nothing is ever compared with its records or deleted from them.
func (a *Attempt) projectOutbox(ctx context.Context, bridge *activeProjector, e *pipeline.Event) error {
	p := a.p
	if err := p.restoreOutboxTopics(ctx, bridge, e); err != nil {
		return Fault(err)
	}
	return bridge.encoder.Encode(e, func(r format.Record) error {
		topic, err := p.topic(ctx, r.Topic, e)
		if err != nil {
			return err
		}
		route := ledger.Route{Kind: ledger.KindOutbox, Database: e.Namespace.Database, Collection: e.Namespace.Collection, Topic: r.Topic}
		if !p.usages.has(route) {
			if ledger.LooksLikeCheckpoint(topic) {
				return badTopic(e, errors.New("has the settings of a checkpoint topic: one partition, compaction and LogAppendTime"))
			}
			if p.isOwned(r.Topic) {
				return badTopic(e, errors.New("is that of one of the sink's other collections"))
			}
			// The topic exists now, so it counts even if it cannot take the record.
			bridge.outboxOf(e).CountTopic(r.Topic)
			if err := p.putUsages(ctx, ledger.KindOutbox, e, []stagedRecord{{topic: topic}}); err != nil {
				return err
			}
		}
		return a.emit(r)
	})
}

// isOwned reports whether a bridge still publishes a collection's documents to the topic.
func (p *Publisher) isOwned(topic string) bool {
	for owner := range p.owners.known {
		if owner.Topic == topic && p.cluster.Routes.Uses(owner.Route()) {
			return true
		}
	}
	return false
}

// restoreOutboxTopics tells a bridge's outboxes which topics earlier holders have published to, so that a restart does
// not raise their limits. It takes an event, which shows how the source spells names.
func (p *Publisher) restoreOutboxTopics(ctx context.Context, bridge *activeProjector, e *pipeline.Event) error {
	if bridge.outboxTopicsLoaded {
		return nil
	}
	if err := p.loadOwners(ctx); err != nil {
		return err
	}
	for _, route := range p.owners.outboxRoutes {
		c := format.Collection{Namespace: route.Namespace(), Match: route.Collection}
		if e.Match != e.Namespace.Collection {
			c.Match = c.String()
		}
		if outbox := bridge.encoder.OutboxOf(c); outbox != nil {
			outbox.CountTopic(route.Topic)
		}
	}
	bridge.outboxTopicsLoaded = true
	return nil
}
