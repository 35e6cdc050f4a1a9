package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// ownersMaxAge lets the reservations of many topics share one reading of each stream's owners.
const ownersMaxAge = 5 * time.Second

var _ pipeline.Reserver = (*Sink)(nil)

// Reserve implements pipeline.Reserver, for the topics of bridges and among the sinks of this process. The topic of a
// collection that only a pattern selects is reserved with its first record. Reservations last until Close.
func (s *Sink) Reserve(ctx context.Context, r pipeline.Reservation) error {
	j, err := s.journal(r.Stream)
	if err != nil || r.DryRun { // Check gives that verdict, and for the collections of patterns too
		return err
	}
	m := j.member
	if err := m.identify(ctx); err != nil {
		return fault(err)
	}
	process.Lock()
	m.group, m.source = r.Group, r.Cluster
	process.Unlock()

	for _, route := range s.bridgeRoutes(r.Sources) {
		err := m.reserve(ctx, route)
		if taken, ok := errors.AsType[*recovery.Fault](err); ok && r.New {
			taken.Cause = recovery.Misconfigured
		}
		if err != nil {
			return fault(err)
		}
	}
	return nil
}

// bridgeRoutes returns where the bridges publish the collections that targets are named after.
func (s *Sink) bridgeRoutes(sources map[string][]pipeline.Namespace) (routes []route) {
	for target, namespaces := range sources {
		for _, ns := range namespaces {
			for _, p := range s.projectors {
				if p.bridge && selects(p.needs, ns, target) {
					routes = append(routes, bridgeRoute(ns, format.TopicOf(p.format.TopicPrefix, ns)))
				}
			}
		}
	}
	slices.SortFunc(routes, func(a, b route) int { return strings.Compare(a.Topic, b.Topic) })
	return routes
}

func bridgeRoute(ns pipeline.Namespace, topic string) route {
	return route{Kind: kindBridge, Database: ns.Database, Collection: ns.Collection, Topic: topic}
}

// reserve gives a topic to the stream, unless another of the process has it. Between two collections the topic stays
// with the one that was published first, whichever stream starts first.
func (m *member) reserve(ctx context.Context, r route) error {
	ours, err := m.compareOwners(ctx, r)
	if err != nil {
		return err
	}
	process.Lock()
	defer process.Unlock()
	for _, other := range m.others() {
		theirs, reserved := other.reserved[foldTopic(r.Topic)]
		switch {
		case !reserved:
		case theirs != r.namespace():
			if !ours {
				return topicTaken(r, other, theirs.String())
			}
		case m.source != other.source && m.source != "" && other.source != "":
			return topicTaken(r, other, theirs.String()+" of another deployment")
		case len(other.leases) > 0 && (!m.partition || !other.partition || m.group != other.group):
			// A renamed stream follows one that has stopped, and each partition has documents of its own.
			return topicDoubled(r, other)
		}
	}
	m.reserved[foldTopic(r.Topic)] = r.namespace()
	return nil
}

// checkReservation is reserve for Check. It takes the streams that have been checked as if they ran side by side.
func (m *member) checkReservation(ctx context.Context, r route) error {
	if _, err := m.compareOwners(ctx, r); err != nil {
		return err
	}
	process.Lock()
	defer process.Unlock()
	for _, other := range m.others() {
		switch theirs, checked := other.checked[foldTopic(r.Topic)]; {
		case !checked:
		case theirs == r.namespace():
			return topicDoubled(r, other)
		default:
			return topicTaken(r, other, theirs.String())
		}
	}
	m.checked[foldTopic(r.Topic)] = r.namespace()
	return nil
}

// compareOwners returns a fault if another stream's checkpoint topic says that it has published another collection to
// the topic, before this stream did. Otherwise it reports whether this stream's own says that the topic is the route's.
func (m *member) compareOwners(ctx context.Context, r route) (ours bool, err error) {
	process.Lock()
	rivals := slices.DeleteFunc(m.others(), func(other *member) bool {
		return !other.sink.mayPublishTo(r.Topic) || (other.sink == m.sink && m.partition)
	})
	process.Unlock()
	if len(rivals) == 0 {
		return false, nil
	}
	own, ours, err := m.journal.ownerOf(ctx, r.Topic, ownersMaxAge)
	if err != nil {
		return false, err
	}
	ours = ours && own.route() == r
	for _, rival := range rivals {
		o, found, err := rival.journal.ownerOf(ctx, r.Topic, ownersMaxAge)
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		if err != nil {
			continue // that stream cannot run, and must not hold this one back
		}
		theirs := o.route()
		if found && theirs.namespace() != r.namespace() && rival.sink.takes(theirs) && (!ours || !own.at.Before(o.at)) {
			return false, topicTaken(r, rival, theirs.namespace().String())
		}
	}
	return ours, nil
}

// mayPublishTo reports whether a bridge's prefix fits the topic.
func (s *Sink) mayPublishTo(topic string) bool {
	return slices.ContainsFunc(s.projectors, func(p Projector) bool {
		return p.bridge && strings.HasPrefix(foldTopic(topic), foldTopic(p.format.TopicPrefix))
	})
}

const separateTopics = "Give one of the two sinks another topic_prefix, or leave the collection out of this one with exclude_collections"

func topicTaken(r route, first *member, itsCollection string) error {
	return &recovery.Fault{
		Cause: recovery.DestinationTaken, Remedy: separateTopics,
		Err: fmt.Errorf("%s would go to the topic %s, but the stream %s has that name for %s", r.namespace(), r.Topic, first.journal.stream, itsCollection),
	}
}

func topicDoubled(r route, first *member) error {
	return &recovery.Fault{
		Cause: recovery.DestinationTaken, Remedy: separateTopics,
		Err: fmt.Errorf("the stream %s publishes %s to the topic %s already, so each change would be there twice", first.journal.stream, r.namespace(), r.Topic),
	}
}
