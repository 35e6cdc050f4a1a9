package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// descriptionFormat starts a target's description. It is the whole description if the target has never lost a topic.
const descriptionFormat = "1"

// Inspect implements pipeline.Inspector. A target is damaged if a topic that has had its records has been deleted,
// even if it was created again. Records that retention or compaction has removed do not count as damage.
//
// The topics' ids are in records of their own in the checkpoint topic. A description has only a digest of the last
// loss, so its size does not grow with the number of topics.
func (s *Sink) Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]pipeline.Destination, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return nil, err
	}
	inventory, err := topic.Inventory(ctx)
	if err != nil {
		return nil, publisher.Fault(err)
	}
	lost, added, err := s.findLostTopics(ctx, inventory)
	if err != nil {
		return nil, publisher.Fault(err)
	}

	destinations := map[string]pipeline.Destination{}
	for _, need := range s.Needs() {
		target := cmp.Or(need.Target, need.Collection, format.PatternTarget)
		destinations[target] = pipeline.Destination{Description: cmp.Or(stored[target], descriptionFormat)}
	}
	byTarget := map[string][]ledger.Usage{}
	for _, u := range lost {
		target := s.projectors.targetOf(u)
		byTarget[target] = append(byTarget[target], u)
	}
	updates := &ledger.UsageUpdates{Add: added}
	for target, losses := range byTarget {
		if damaged := describeLoss(losses); damaged.Description != stored[target] {
			destinations[target] = damaged
		} else {
			updates.Delete = append(updates.Delete, losses...)
		}
	}
	topic.UsageUpdates.Store(updates)
	return destinations, nil
}

// findLostTopics returns the usages whose topic no broker has. It ignores routes that the sink no longer uses, and
// collections that have been dropped since. It also returns a new usage for each existing topic that has only an owner.
func (s *Sink) findLostTopics(ctx context.Context, inventory ledger.Inventory) (lost, added []ledger.Usage, err error) {
	offsets := map[ledger.Route]int64{} // A route has an offset if it has a usage. A drop has only one usage.
	for _, u := range inventory.Usages {
		offsets[u.Route] = u.Offset
	}
	var topics []string
	for _, u := range inventory.Usages {
		if s.projectors.targetOf(u) != "" && u.Offset >= offsets[u.Drop()] {
			lost, topics = append(lost, u), append(topics, u.Topic)
		}
	}
	var withoutUsage []ledger.Route
	for _, o := range inventory.Owners {
		_, used := offsets[o.Route()]
		_, dropped := offsets[o.Route().Drop()]
		if !used && !dropped && s.projectors.Uses(o.Route()) {
			withoutUsage, topics = append(withoutUsage, o.Route()), append(topics, o.Topic)
		}
	}
	if len(topics) == 0 {
		return nil, nil, nil
	}

	slices.Sort(topics)
	var last kafkawire.TopicIDs
	err = s.cluster.Client.AskTopicIDs(ctx, slices.Compact(topics), func(ids kafkawire.TopicIDs) bool {
		last, lost = ids, slices.DeleteFunc(lost, func(u ledger.Usage) bool { return ids.Has(u.Topic, u.ID) })
		return len(lost) == 0
	})
	for _, r := range withoutUsage {
		if id, exists := last[r.Topic]; exists {
			added = append(added, ledger.Usage{Route: r, ID: id})
		}
	}
	return lost, added, err
}

// describeLoss describes a target that has lost topics. The digest is of the usages' offsets, which differ from one
// loss to the next even if the brokers have no topic ids.
func describeLoss(losses []ledger.Usage) pipeline.Destination {
	var offsets []int64
	var topics []string
	for _, u := range losses {
		offsets, topics = append(offsets, u.Offset), append(topics, u.Topic)
	}
	slices.Sort(offsets)
	sum := sha256.Sum256(fmt.Append(nil, offsets))
	damage := "the topics " + namelist.Join(topics) + " were deleted"
	if slices.Min(topics) == slices.Max(topics) {
		damage = "the topic " + topics[0] + " was deleted"
	}
	return pipeline.Destination{Description: fmt.Sprintf("%s:%x", descriptionFormat, sum[:6]), Damage: damage}
}
