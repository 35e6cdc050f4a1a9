package kafka

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// renamedTopics inverts Config.Topics. A collection can have only one topic, because two have no order between them.
func renamedTopics(collections map[string]string, scope watch.Scope) (map[pipeline.Namespace]string, error) {
	topics := map[pipeline.Namespace]string{}
	for _, topic := range slices.Sorted(maps.Keys(collections)) {
		if err := format.CheckTopic(topic); err != nil {
			return nil, fmt.Errorf("%q in topics %w", topic, err)
		}
		ns := scope.Namespace(collections[topic])
		if ns.Database == "" || ns.Collection == "" {
			return nil, fmt.Errorf("topics gives %s no collection; if the source names no database, it must be DATABASE.COLLECTION", topic)
		}
		if other, taken := topics[ns]; taken {
			return nil, fmt.Errorf("topics gives the collection %s both %s and %s, whose changes have no order between them; choose one", ns, other, topic)
		}
		topics[ns] = topic
	}
	return topics, nil
}

// onlyCollection returns the collection that Config.Topics gives a topic, which others may share. It is zero if there is none.
func (l *watchlist) onlyCollection(topic string) pipeline.Namespace {
	if name, ok := l.collections[topic]; ok {
		return l.scope.Namespace(name)
	}
	return pipeline.Namespace{}
}
