package config

import (
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// decodeTopics reads the topics of a Kafka source that have other names, each with its collection.
func decodeTopics(f field, watched sourceScope) map[string]string {
	entries, _ := f.entries("a mapping from topics to their collections")
	collections, topics := map[string]string{}, map[string]string{}
	for _, e := range entries {
		collection, ok := e.text("the name of one collection")
		if !ok || !e.report(format.CheckTopic(e.key)) || !e.report(watched.checkName(collection)) {
			continue
		}
		if other, taken := topics[collection]; taken {
			e.fail("has the same collection as "+other, "one topic for each collection, since two have no order between them")
		}
		collections[e.key], topics[collection] = collection, e.key
	}
	return collections
}

// writesAnyOf reports whether the sink would publish a collection to the very topic that the source's Topics reads it from.
func (k *Kafka) writesAnyOf(source kafka.Config) bool {
	encoder, err := format.New(k.Format)
	if err != nil { // decodeKafka has reported it.
		return false
	}
	watched := sourceScope{database: source.Database, cluster: source.Database == ""}
	for topic, name := range source.Topics {
		if encoder.TopicName(format.Collection{Namespace: watched.namespace(name), Match: name}) == topic {
			return true
		}
	}
	return false
}
