package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// topic is the topic that a bridge publishes a collection to, or several if their routes share it.
type topic struct {
	name   string
	bridge *bridge
	// collections are those of the walk. byLabel finds them by format.Reader.LabelOf, and is nil unless routes share the topic.
	collections []format.Collection
	byLabel     map[string]format.Collection
	partitions  int              // 0 if the topic does not exist
	settings    *kafkawire.Topic // nil until its first partition is opened
	// shared says that its records look like those of another collection or bridge, so the walk skips it.
	shared bool
	// trimmed says that records have been removed from the start of a partition. None of them was newer than
	// trimmedMillis.
	trimmed       bool
	trimmedMillis int64
	// scattered says that a document's records may be in more than one partition.
	scattered bool
	// hasOtherWriter says that an unknown author has published a document of the collection after this stream did.
	hasOtherWriter bool
}

// writer is a collection that a bridge publishes.
type writer struct {
	bridge     *bridge
	collection format.Collection
}

type bridgeScope struct {
	bridge *bridge
	scope  string
}

func (t *topic) add(collection format.Collection) {
	t.collections = append(t.collections, collection)
	if !t.bridge.reader.SharesTopic(collection) {
		return
	}
	if t.byLabel == nil {
		t.byLabel = map[string]format.Collection{}
	}
	for _, label := range t.bridge.reader.Labels(collection) {
		t.byLabel[label] = collection
	}
}

// collectionOf returns the collection that a record is about, and whether that is one of the walk's. A record that names
// none, such as one with a key of an earlier form, counts as the first collection's.
func (t *topic) collectionOf(record format.Record) (_ format.Collection, covered bool) {
	first := t.collections[0]
	if t.byLabel == nil {
		return first, true
	}
	label := t.bridge.reader.LabelOf(first, record)
	if collection, found := t.byLabel[label]; found {
		return collection, true
	}
	return first, label == ""
}

// nameOf returns the name of a document in findings, which has its collection if the topic has several.
func (t *topic) nameOf(collection format.Collection, id string) string {
	if len(t.collections) > 1 {
		return collection.Match + ": " + id
	}
	return id
}

// listTopics finds the topics of the walk's collections, including dropped ones that the stream has published.
func (c *comparison) listTopics(ctx context.Context, a *publisher.Attempt, coverage pipeline.Coverage) error {
	owners, err := a.Owners(ctx)
	if err != nil {
		return err
	}
	namespaces := slices.Clone(coverage.Collections)
	for _, o := range owners {
		namespaces = append(namespaces, o.Route().Namespace())
	}
	slices.SortFunc(namespaces, func(a, b pipeline.Namespace) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Collection, b.Collection))
	})

	var topics []*topic
	var projected []string
	writers := map[string][]writer{} // by topic, for all targets
	byScope := map[bridgeScope]*topic{}
	for _, ns := range slices.Compact(namespaces) {
		name, covered := coverage.Covers(ns)
		if name == "" || ns.Collection == "" {
			continue
		}
		for _, b := range c.bridges {
			if !b.projector.Selects(ns, name) {
				continue
			}
			collection := format.Collection{Namespace: ns, Match: name}
			topicName := b.reader.Topic(collection)
			writers[topicName] = append(writers[topicName], writer{b, collection})
			if !covered || c.all.checkpoint.Reservations.CheckDataTopic(topicName, !b.projector.IsDefaultTopic(topicName, ns)) != nil {
				continue
			}
			scope := bridgeScope{b, b.scopeOf(collection)}
			if byScope[scope] == nil {
				byScope[scope] = &topic{name: topicName, bridge: b}
				topics = append(topics, byScope[scope])
			}
			byScope[scope].add(collection)
		}
		getsCopies := func(p publisher.Projector) bool { return p.Kind() == ledger.KindProject && p.Selects(ns, name) }
		if covered && slices.ContainsFunc(c.all.projectors, getsCopies) {
			projected = append(projected, name)
		}
	}

	counts := map[string]int{}
	for _, t := range topics {
		counts[t.name] = 0
		t.shared, err = c.isShared(ctx, t, writers[t.name])
		if err != nil {
			return err
		}
	}
	if len(counts) > 0 { // With no names, List would return every topic.
		counts, err = c.all.client.List(ctx, slices.Collect(maps.Keys(counts)))
		if err != nil {
			return err
		}
	}
	for _, t := range topics {
		for _, collection := range t.collections {
			c.topics[writer{t.bridge, collection}] = t
		}
		if t.shared {
			continue
		}
		t.partitions = counts[t.name]
		for index := range t.partitions {
			c.partitions = append(c.partitions, &partition{id: kafkawire.Partition{Topic: t.name, Index: int32(index)}, topic: t})
		}
	}
	c.listed, c.projected = true, projected
	return nil
}

// isShared reports whether the topic has records from another bridge, or from another collection in a format whose
// records do not name their collection.
func (c *comparison) isShared(ctx context.Context, t *topic, writers []writer) (bool, error) {
	switch {
	case slices.ContainsFunc(writers, func(w writer) bool { return w.bridge != t.bridge }):
		return true, nil
	case !slices.ContainsFunc(writers, func(w writer) bool { return !t.bridge.reader.LabelsRecords(w.collection) }):
		return false, nil
	case len(writers) > 1:
		return true, nil
	}
	return c.all.checkpoint.Reservations.Shared(ctx, ledger.BridgeRoute(t.collections[0].Namespace, t.name))
}
