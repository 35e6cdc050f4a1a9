package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// Check implements pipeline.Checker. It checks the checkpoint topic and the bridges' topics, since it cannot know a
// Project's or an outbox's. It does not check transactions, because the first request about them makes Kafka create an internal topic.
func (s *Sink) Check(ctx context.Context, c *pipeline.Checkup) {
	topic, err := s.ledgerOf(c.Stream)
	if c.Failed(err) {
		return
	}
	s.registry.Report(ctx, c)
	existing, err := topic.Inspect(ctx)
	switch {
	case c.Failed(publisher.Fault(err)):
	case existing == nil:
		c.OK(fmt.Sprintf("the checkpoint topic %s will be created", topic.Name))
	default:
		c.OK(fmt.Sprintf("the checkpoint topic %s has one partition and is compacted", topic.Name))
		if problem, remedy := ledger.ReplicaWarning(existing); problem != "" {
			c.Warn(problem, remedy)
		}
	}
	if c.Failed(publisher.Fault(topic.Reservations.LoadClusterID(ctx))) {
		return
	}
	var unreadable string
	for _, p := range s.projectors {
		if p.Bridge {
			unreadable = cmp.Or(unreadable, s.checkBridge(ctx, c, topic.Reservations, p))
		}
	}
	if unreadable != "" { // This is only a warning, because a stream runs without the ACL Read.
		c.Warn(fmt.Sprintf("the user may not read the topic %s: the stream runs, but verify fails and a rebuild publishes no deletes", unreadable),
			publisher.GrantRead(unreadable))
	}
}

// checkBridge checks a bridge's topics, and returns the first one that the user may not read.
func (s *Sink) checkBridge(ctx context.Context, c *pipeline.Checkup, reservations *ledger.Reservations, p publisher.Projector) (unreadable string) {
	encoder, err := format.New(p.Format)
	if c.Failed(err) {
		return ""
	}
	var existing, missing int
	seen := map[string]bool{}
	collections := slices.Sorted(maps.Keys(c.Collections))
	if unused := p.Destinations.UnusedPatterns(collections); len(unused) > 0 && len(collections) > 0 {
		c.Warn("no published collection takes the route from "+namelist.Join(unused),
			"Check the pattern and the order of the routes, because a collection without a route is published whole")
	}
	for i, collection := range collections {
		ns := c.Collections[collection]
		if !p.Selects(ns, collection) || p.Destinations.IsOutbox(collection) {
			continue
		}
		name, err := encoder.Topic(format.Collection{Namespace: ns, Match: collection})
		if c.Failed(err) || seen[name] { // Only the first collection of a shared topic is checked.
			continue
		}
		seen[name] = true
		topic, err := s.cluster.Client.Inspect(ctx, s.cluster.TopicSpec(name))
		if kafkawire.ReadDenied(err) {
			unreadable, err = cmp.Or(unreadable, name), nil
		}
		if err == nil {
			err = reservations.Check(ctx, ledger.BridgeRoute(ns, name))
		}
		switch {
		case ctx.Err() != nil:
			c.Warn(fmt.Sprintf("the check timed out before it reached the topics of %d collections", len(collections)-i),
				"Check again, with fewer collections if it times out again")
			return unreadable
		case c.Failed(publisher.Fault(err)):
		case topic == nil:
			missing++
		default:
			existing++
		}
	}
	if existing+missing > 0 {
		c.OK(fmt.Sprintf("topics that exist: %d; that will be created: %d", existing, missing))
	}
	return unreadable
}
