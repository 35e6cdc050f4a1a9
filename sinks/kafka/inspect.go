package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/ledgers"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// descriptionFormat is the whole description of a target that has never lost a topic.
	descriptionFormat = "1"
	maxNamedTopics    = 5
	// patternTarget is the pipeline's name for what only patterns select.
	patternTarget = "*"
)

var _ pipeline.Inspector = (*Sink)(nil)

// Inspect implements pipeline.Inspector. A target is damaged if a topic that has had its records is missing, or is
// not the topic that had them. What retention and compaction remove is no damage.
//
// The topics' ids are in records of their own in the checkpoint topic. A description is only a digest of the last
// loss, so its size does not grow with the number of topics.
func (s *Sink) Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]pipeline.Destination, error) {
	j, err := s.journal(stream)
	if err != nil {
		return nil, err
	}
	owners, usages, err := j.topicRecords(ctx)
	if err != nil {
		return nil, fault(err)
	}
	lost, adopted, err := s.askBrokers(ctx, s.watched(usages), s.unwatched(owners, usages))
	if err != nil {
		return nil, fault(err)
	}

	destinations := map[string]pipeline.Destination{}
	for _, need := range s.Needs() {
		target := cmp.Or(need.Target, need.Collection, patternTarget)
		destinations[target] = pipeline.Destination{Description: cmp.Or(stored[target], descriptionFormat)}
	}
	byTarget := map[string][]storedUsage{}
	for _, u := range lost {
		target, _ := s.targetOf(u.usage)
		byTarget[target] = append(byTarget[target], u)
	}
	todo := &upkeep{adopted: adopted}
	for target, losses := range byTarget {
		if description := describeLoss(losses); description != stored[target] {
			destinations[target] = pipeline.Destination{Description: description, Damage: explainLoss(losses)}
			continue
		}
		for _, u := range losses {
			todo.settled = append(todo.settled, u.usage)
		}
	}
	j.upkeep.Store(todo)
	return destinations, nil
}

// watched returns the usages whose topics must last: the sink still takes their route, and their collection has not
// been dropped since.
func (s *Sink) watched(usages []storedUsage) []storedUsage {
	dropped := map[route]int64{}
	for _, u := range usages {
		if u.Topic == "" {
			dropped[u.route] = u.offset
		}
	}
	return slices.DeleteFunc(slices.Clone(usages), func(u storedUsage) bool {
		_, taken := s.targetOf(u.usage)
		return !taken || u.offset < dropped[u.drop()]
	})
}

// unwatched returns the routes that the sink takes and that have an owner, but no usage.
func (s *Sink) unwatched(owners []storedOwner, usages []storedUsage) (routes []route) {
	known := map[route]bool{}
	for _, u := range usages {
		known[u.route] = true
	}
	for _, o := range owners {
		if r := o.route(); !known[r] && !known[r.drop()] && s.takes(r) {
			routes = append(routes, r)
		}
	}
	return routes
}

// askBrokers returns the usages whose topic no broker has, and a usage for each route whose topic exists.
func (s *Sink) askBrokers(ctx context.Context, watched []storedUsage, unwatched []route) (lost []storedUsage, adopted []usage, err error) {
	var topics []string
	for _, u := range watched {
		topics = append(topics, u.Topic)
	}
	for _, r := range unwatched {
		topics = append(topics, r.Topic)
	}
	if len(topics) == 0 {
		return nil, nil, nil
	}
	slices.Sort(topics)
	var last kafkawire.TopicIDs
	lost = watched
	err = s.client.AskTopicIDs(ctx, slices.Compact(topics), func(ids kafkawire.TopicIDs) bool {
		last, lost = ids, slices.DeleteFunc(lost, func(u storedUsage) bool { return ids.Has(u.Topic, u.ID) })
		return len(lost) == 0
	})
	for _, r := range unwatched {
		if id, exists := last[r.Topic]; exists {
			adopted = append(adopted, usage{route: r, ID: id})
		}
	}
	return lost, adopted, err
}

// takes reports whether one of the sink's projectors would publish along the route.
func (s *Sink) takes(r route) bool {
	_, taken := s.targetOf(usage{route: r})
	return taken
}

// targetOf returns the target that a usage is part of, unless the sink has stopped taking its route.
func (s *Sink) targetOf(u usage) (target string, taken bool) {
	ns := u.namespace()
	for i := range s.projectors {
		p := &s.projectors[i]
		if p.kind() != u.Kind || u.Topic == "" || (p.bridge && format.TopicOf(p.format.TopicPrefix, ns) != u.Topic) {
			continue
		}
		name, selected := spellingIn(p.needs, ns, u.Match)
		switch {
		case !selected:
		case u.Kind == kindChanges:
			return changesTarget(name), true
		case s.names(name):
			return name, true
		default:
			return patternTarget, true
		}
	}
	return "", false
}

// names reports whether a collection is a target of its own.
func (s *Sink) names(collection string) bool {
	return slices.ContainsFunc(s.projectors, func(p Projector) bool {
		return slices.ContainsFunc(p.needs, func(n pipeline.Need) bool { return n.Collection == collection && !n.NoCopy })
	})
}

// spellingIn returns the name under which the needs select a collection. Only the source knows whether they spell it
// with its database, and that may have changed since they called it earlier, which may be empty. So both spellings
// are tried, but a new one must not bring back a collection that is left out under the other.
func spellingIn(needs []pipeline.Need, ns pipeline.Namespace, earlier string) (name string, selected bool) {
	spellings := []string{ns.Collection, ns.String()}
	for _, name := range spellings {
		if slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Collection == name && !n.Excludes(ns, name) }) {
			return name, true
		}
	}
	if earlier != "" && selects(needs, ns, earlier) {
		return earlier, true
	}
	for _, n := range needs {
		leftOut := false
		for _, name := range spellings {
			leftOut = leftOut || n.Excludes(ns, name)
		}
		if i := slices.IndexFunc(spellings, n.Selects); i >= 0 && !leftOut && !ledgers.Matches(ns.String()) {
			return spellings[i], true
		}
	}
	return "", false
}

// describeLoss goes by the records' offsets, which differ from one loss to the next even where topics have no ids.
func describeLoss(losses []storedUsage) string {
	offsets := make([]int64, len(losses))
	for i, u := range losses {
		offsets[i] = u.offset
	}
	slices.Sort(offsets)
	sum := sha256.Sum256(fmt.Append(nil, offsets))
	return fmt.Sprintf("%s:%x", descriptionFormat, sum[:6])
}

func explainLoss(losses []storedUsage) string {
	topics := make([]string, len(losses))
	for i, u := range losses {
		topics[i] = u.Topic
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	switch {
	case len(topics) == 1:
		return "the topic " + topics[0] + " was deleted"
	case len(topics) > maxNamedTopics:
		return fmt.Sprintf("the topics %s and %d more were deleted", strings.Join(topics[:maxNamedTopics], ", "), len(topics)-maxNamedTopics)
	}
	return "the topics " + strings.Join(topics, ", ") + " were deleted"
}
