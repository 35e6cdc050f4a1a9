package config

import (
	"github.com/tidemark-cdc/tidemark/internal/format"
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
