package kafka

import (
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// validateOutboxes checks that no other projector takes an outbox's collection, because the sink parks an event for all
// of its projectors together, and an outbox's events wait in other queues than documents do.
func (list projectorList) validateOutboxes() error {
	for i, p := range list {
		for _, r := range p.Format.Routes {
			for j, other := range list {
				if r.Outbox != nil && i != j && mayTake(other, r) {
					return errors.New("a route has an outbox whose collection another projector may take too; " +
						"give them sinks of their own, or add the collection to the other bridge's Exclude")
				}
			}
		}
	}
	return nil
}

// mayTake reports whether a projector may select one of a route's collections. Two patterns may always overlap.
func mayTake(p publisher.Projector, r route.Route) bool {
	return slices.ContainsFunc(p.Needs, func(n pipeline.Need) bool {
		for _, pattern := range r.Patterns {
			if n.Pattern != nil || (pattern != nil && pattern.MatchString(n.Collection)) {
				return true
			}
		}
		return slices.ContainsFunc(r.Collections, n.Selects)
	})
}

// outboxTargetOf returns the target of the outbox that a usage belongs to, or "" if the sink has that no longer.
func (list projectorList) outboxTargetOf(u ledger.Usage) string {
	for _, p := range list {
		for _, name := range []string{u.Match, u.Collection, u.Namespace().String()} {
			i := slices.IndexFunc(p.Needs, func(n pipeline.Need) bool { return n.Selects(name) })
			if i >= 0 && p.Destinations.IsOutbox(name) {
				return p.Needs[i].Target
			}
		}
	}
	return ""
}
