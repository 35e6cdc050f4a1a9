package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

func fromKafka(keys, sinks string) string {
	return "name: shop\nsource:\n  kafka: {brokers: 'a:1', " + keys + "}\nsinks:\n  read: {postgres: {url: 'postgres://h', tables: {orders: {}}}}\n" + sinks
}

func TestKafkaSourceKeysAreRead(t *testing.T) {
	for keys, want := range map[string]KafkaSource{
		"database: shop":                      {Config: kafka.Config{TopicPrefix: "cdc", Database: "shop"}},
		"database: shop, format: mongo-kafka": {Config: kafka.Config{Database: "shop", Format: "mongo-kafka"}},
		"database: shop, client_id: c, topics: {t: orders}": {
			Config: kafka.Config{TopicPrefix: "cdc", Database: "shop", ClientID: "c", Topics: map[string]string{"t": "orders"}},
		},
		"database: shop, format: auto, topic_prefix: x, group_id: g, start: earliest, tls: true": {
			Config: kafka.Config{TopicPrefix: "x", Database: "shop", GroupID: "g"}, TLS: &TLS{}, Earliest: true,
		},
	} {
		want.Config.Brokers = []string{"a:1"}
		if diff := cmp.Diff(Source{Kafka: &want}, mustParse(t, fromKafka(keys, "")).Source); diff != "" {
			t.Errorf("%s: %s", keys, diff)
		}
	}
}

func TestKafkaSourceMistakesAreNamed(t *testing.T) {
	const shop = "database: shop"
	for text, want := range map[string]string{
		fromKafka("", ""):                                      "DATABASE.COLLECTION",
		fromKafka("topics: {t: orders}", ""):                   "source.kafka.topics.t: does not name a database",
		fromKafka(shop+", topics: {a b: orders}", ""):          "topics.a b: is not a valid topic name",
		fromKafka(shop+", topics: {a: orders, b: orders}", ""): "topics.b: has the same collection as a",
		fromKafka(shop+", topics: {a: [orders, items]}", ""):   "expected the name of one collection",
		fromKafka(shop+", topics: {x.shop.orders: orders}", "  b: {kafka: {brokers: 'a:1', topic_prefix: x}}"): "under topics that a sink writes",
		fromKafka(shop+", topic_prefix: 'a b'", ""):                                                            "source.kafka.topic_prefix: cannot start",
		fromKafka(shop+"}\n  mongodb: {url: 'mongodb://h'", ""):                                                "source: has two sources",
		fromKafka(shop+", group_id: g", "  b: {kafka: {brokers: 'b:1'}}"):                                      "one group_id for several sinks",
		fromKafka(shop, "  b: {kafka: {brokers: 'a:1'}}"):                                                      "reads the topics that a sink writes",
		fromKafka(shop, "  b: {kafka: {brokers: 'b:1', transactional_id: tx}}"):                                "cannot share",
	} {
		if _, err := Parse("f", []byte(text), func(string) (string, bool) { return "", false }); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngave %v, want %s", text, err, want)
		}
	}
}
