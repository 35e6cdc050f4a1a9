package publisher

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// PrepareTopics looks up or creates, with a few requests, the topics that the bridges will need for the events and that
// the publisher does not know yet. Apply would take three round trips or more for each of them. Apply still does so for
// a topic that Kafka rejects here, and for the topics that a document or a Go projector chooses.
func (a *Attempt) PrepareTopics(ctx context.Context, events []pipeline.Event) error {
	p := a.p
	p.usages.identities = nil
	if !slices.ContainsFunc(p.projectors, func(b *activeProjector) bool { return b.spec.Bridge }) {
		return nil
	}
	names, err := a.unknownTopics(ctx, events)
	if err != nil || len(names) == 0 {
		return err
	}
	found, err := p.cluster.Client.EnsureAll(ctx, p.cluster.NewTopics, names)
	if err != nil {
		return Fault(err)
	}
	p.usages.identities = map[string]*kafkawire.Identity{}
	for _, topic := range found {
		p.topics[topic.Name], p.usages.identities[topic.Name] = topic.Topic, topic.Identity
	}
	return nil
}

// unknownTopics encodes each new collection's events until one has a record, and returns the topics of those records.
// So a topic is created only if it is about to get a record, and only once its collection has become its owner.
func (a *Attempt) unknownTopics(ctx context.Context, events []pipeline.Event) (names []string, _ error) {
	p := a.p
	if p.usages.prepared == nil {
		p.usages.prepared = map[string]bool{}
	}
	var e *pipeline.Event
	noteTopic := func(r format.Record) error {
		p.usages.prepared[e.Match] = true
		if p.topics[r.Topic] == nil {
			names = append(names, r.Topic)
		}
		return nil
	}
	lastPrepared := "" // This saves lookups, since events come in runs of one collection.
	for i := range events {
		e = &events[i]
		switch {
		case !e.Op.OnDocument():
			return names, nil // A drop or a rename changes what is known about its collection.
		case e.Match == lastPrepared || p.usages.prepared[e.Match]:
			lastPrepared = e.Match
			continue
		case p.outboxOf(e) != nil || a.isParkedAtOnce(e):
			continue
		}
		for _, bridge := range p.projectors {
			if !bridge.spec.Bridge || !bridge.wants(e) {
				continue
			}
			err := p.encode(ctx, bridge, e, bridge.encoder.Encode, noteTopic)
			switch {
			case err == nil:
			case decoding.AsBadEvent(err) == nil:
				return nil, err
			case !p.park:
				return names, nil // The stream will halt at this event.
			}
		}
	}
	return names, nil
}

// isParkedAtOnce reports whether Apply will park the event without giving it to the projectors.
func (a *Attempt) isParkedAtOnce(e *pipeline.Event) bool {
	entry := e.InLog(parking.SoleTarget(e))
	return e.Defect != nil || (entry != nil && entry.Defect != nil) || a.Blocked(e)
}

// identify returns a topic's identity. It uses the one that PrepareTopics has found only once, because a later usage may be
// that of another topic with the same name.
func (p *Publisher) identify(ctx context.Context, topic string) (kafkawire.Identity, error) {
	if identity := p.usages.identities[topic]; identity != nil {
		delete(p.usages.identities, topic)
		return *identity, nil
	}
	return p.cluster.Client.Identify(ctx, kafkawire.Partition{Topic: topic})
}

// partitionsPerScale is how many partitions a transaction can have before their cost to the brokers, which is a batch
// and a marker each, is like that of the records in a batch of the usual size.
const partitionsPerScale = 64

// notePartitions takes the number of partitions of a transaction that is about to commit.
func (p *Publisher) notePartitions(n int) { p.batchScale.Store(int64(1 + n/partitionsPerScale)) }

// BatchScale is that of pipeline.BatchScaler. It follows the number of partitions in the last transaction.
func (p *Publisher) BatchScale() int { return int(p.batchScale.Load()) }
