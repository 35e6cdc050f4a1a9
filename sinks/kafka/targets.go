package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// projectorList is a sink's projectors. Its methods say which targets and topics they fill.
type projectorList []publisher.Projector

// Needs implements pipeline.Sink. Each collection is a target. Its NoCopy projectors form a second target, so that
// they get every change even while the first is being copied.
func (s *Sink) Needs() []pipeline.Need {
	var needs []pipeline.Need
	projects := map[string]int{} // by target
	for _, p := range s.projectors {
		for _, need := range p.Needs {
			need.Refill = s.projectors.refill(need)
			if need.NoCopy && need.Target == "" {
				need.Target = format.ChangesTarget(need.Collection)
			}
			if !p.Bridge {
				projects[cmp.Or(need.Target, need.Collection)]++
			}
			needs = append(needs, need)
		}
	}
	// The pipeline must notice when a target's projectors change. A Project has no settings to compare, so its mapping
	// is only the number of them that its target has.
	for i, need := range needs {
		if need.Mapping == "" {
			needs[i].Mapping = fmt.Sprintf("projects=%d", projects[cmp.Or(need.Target, need.Collection)])
		}
	}

	// If one projector names a collection and another's pattern selects it, both belong to that collection's target.
	all := slices.Clone(needs)
	patterns := slices.DeleteFunc(slices.Clone(needs), func(n pipeline.Need) bool { return n.Pattern == nil })
	for _, named := range needs {
		if named.Pattern != nil || named.Target != "" {
			continue
		}
		for _, need := range patterns {
			if need.Target == "" && need.Mapping != named.Mapping && need.Selects(named.Collection) {
				need.Collection, need.Pattern, need.Except, need.Only, need.Refill = named.Collection, nil, nil, nil, named.Refill
				all = append(all, need)
			}
		}
	}
	return all
}

// refill says how a need's target is rebuilt. Only a bridge's records can be read back and compared.
func (list projectorList) refill(need pipeline.Need) pipeline.Refill {
	bridged := slices.ContainsFunc(list, func(p publisher.Projector) bool {
		return p.Bridge && p.HasNeed(need.Collection)
	})
	if !need.NoCopy && (need.Pattern != nil || bridged) {
		return pipeline.RefillPublish
	}
	return pipeline.RefillRepeat
}

// validate checks each projector, and that no two of them want different keys in the events of one collection.
func (list projectorList) validate() (err error) {
	err = errors.Join(list.validateEventLogs(), list.validateOutboxes())
	var byID, byDocumentKey []pipeline.Need
	for _, p := range list {
		if p.Bridge {
			err = errors.Join(err, p.Format.Validate())
		} else if p.Project == nil {
			err = errors.Join(err, errors.New("a projector was not made by Bridge or Project"))
		}
		if p.Format.DocumentKey {
			byDocumentKey = append(byDocumentKey, p.Needs...)
		} else {
			byID = append(byID, p.Needs...)
		}
	}
	for _, a := range byID {
		for _, b := range byDocumentKey {
			// Whether two patterns overlap cannot be known before their collections exist.
			if (a.Pattern != nil && b.Pattern != nil) || (a.Pattern == nil && b.Selects(a.Collection)) || (b.Pattern == nil && a.Selects(b.Collection)) {
				return errors.Join(err, errors.New("a Bridge with DocumentKey cannot share a collection with a projector that identifies documents by _id; give it a sink of its own"))
			}
		}
	}
	return err
}

// bridgeRoutes returns where the bridges publish a collection, which their needs or its target would call name.
func (list projectorList) bridgeRoutes(ns pipeline.Namespace, name string) (routes []ledger.Route) {
	for _, spelling := range []string{ns.Collection, ns.String()} {
		if name == format.ChangesTarget(spelling) {
			name = spelling
		}
	}
	for _, p := range list {
		if p.Bridge && p.Selects(ns, name) && !p.Destinations.IsOutbox(name) {
			routes = append(routes, ledger.BridgeRoute(ns, p.Destinations.Topic(format.Collection{Namespace: ns, Match: name})))
		}
	}
	return routes
}

// BridgePrefixes implements ledger.Routes.
func (list projectorList) BridgePrefixes() (prefixes []string) {
	for _, p := range list {
		if p.Bridge {
			prefixes = append(prefixes, p.Format.TopicPrefix)
		}
		for _, topics := range p.Destinations.RouteTopics() {
			prefixes = append(prefixes, topics.Text)
		}
	}
	return prefixes
}

// Uses implements ledger.Routes.
func (list projectorList) Uses(r ledger.Route) bool {
	return list.targetOf(ledger.Usage{Route: r}) != ""
}

// SharesTopic implements ledger.Routes.
func (list projectorList) SharesTopic(r ledger.Route) bool {
	return slices.ContainsFunc(list, func(p publisher.Projector) bool {
		c := format.Collection{Namespace: r.Namespace(), Match: selectedAs(p, r.Namespace(), "", r.Topic)}
		return p.Bridge && c.Match != "" && p.Destinations.SharesTopic(c)
	})
}

// targetOf returns the target that a usage belongs to, or "" if no projector uses its route any more.
func (list projectorList) targetOf(u ledger.Usage) string {
	if u.Kind == ledger.KindOutbox {
		return list.outboxTargetOf(u)
	}
	ns := u.Namespace()
	for _, p := range list {
		if p.Kind() != u.Kind || u.Topic == "" {
			continue
		}
		switch name := selectedAs(p, ns, u.Match, u.Topic); {
		case name == "":
		case u.Kind == ledger.KindChanges, !p.Destinations.Copies(name) && len(p.Naming(name)) > 0:
			return format.ChangesTarget(name)
		case !p.Destinations.Copies(name):
			return format.ChangesTarget(format.PatternTarget)
		case list.isTarget(name):
			return name
		case p.Destinations.IsLog(name):
			return format.LogsTarget
		default:
			return format.PatternTarget
		}
	}
	return ""
}

// isTarget reports whether a collection is a target of its own.
func (list projectorList) isTarget(collection string) bool {
	return slices.ContainsFunc(list, func(p publisher.Projector) bool {
		return slices.ContainsFunc(p.Naming(collection), func(n pipeline.Need) bool { return !n.NoCopy })
	})
}

// selectedAs returns the name by which a projector selects a collection, or "" if it does not select it or is a bridge
// that gives it another topic. Only the source knows whether names include the database, and that may have changed since
// the collection had the earlier name, which may be empty. So both spellings are tried, but a new one must not select a
// collection that is excluded under the other.
func selectedAs(p publisher.Projector, ns pipeline.Namespace, earlier, topic string) string {
	hasTopic := func(name string) bool {
		return !p.Bridge || (!p.Destinations.IsOutbox(name) && p.Destinations.Topic(format.Collection{Namespace: ns, Match: name}) == topic)
	}
	ifHasTopic := func(name string) string {
		if !hasTopic(name) {
			return ""
		}
		return name
	}
	spellings := []string{ns.Collection, ns.String()}
	for _, name := range spellings {
		if slices.ContainsFunc(p.Naming(name), func(n pipeline.Need) bool { return !n.Excludes(ns, name) }) {
			return ifHasTopic(name)
		}
	}
	if earlier != "" && p.Selects(ns, earlier) {
		return ifHasTopic(earlier)
	}
	for _, n := range p.Patterns() {
		excluded := n.Excludes(ns, spellings[0]) || n.Excludes(ns, spellings[1]) || ledgercollection.Matches(ns.String())
		if i := slices.IndexFunc(spellings, func(name string) bool { return n.Selects(name) && hasTopic(name) }); i >= 0 && !excluded {
			return spellings[i]
		}
	}
	return ""
}
