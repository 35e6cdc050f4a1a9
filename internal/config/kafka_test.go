package config

import (
	"fmt"
	"strings"
	"testing"
)

func withKafka(keys string) string {
	head, _, _ := strings.Cut(minimal, "    postgres:")
	return head + "    kafka:\n      brokers: 'a:1, b:2'\n      " + keys + "\n"
}

func TestKafkaKeysAreRead(t *testing.T) {
	k := mustParse(t, withKafka(strings.Join([]string{
		"collections: [orders, /^log_/]", "exclude_collections: [log_a.b, /tmp/]", "exclude_fields: {orders: [ssn, cards.number], log_1: ip}",
		"format: Debezium", "schemas: TRUE", "unwrap: {deletes: rewrite}", "partitions: 3", "replication_factor: 2",
		"topic_config: {retention.ms: 1000}", "compression: zstd", "delivery: at-least-once", "tls: true",
		"sasl: {mechanism: SCRAM-SHA-512, username: u, password: p}", "transactional_id: t", "checkpoint_topic: c", "max_request_bytes: 1000000",
	}, "\n      "))).Sinks[0].Kafka
	c := k.Config
	const want = `[a:1 b:2] [orders] [^log_] [log_a.b /tmp/] map[log_1:[ip] orders:[ssn cards.number]] debezium cdc true rewrite ` +
		`3 2 map[retention.ms:1000] zstd true &{  } scram-sha-512 u [hidden] t c 1000000`
	got := strings.TrimSpace(fmt.Sprintln(c.Brokers, k.Collections, k.Patterns, k.Format.ExcludeCollections, k.Format.ExcludeFields, k.Format.Format, k.Format.TopicPrefix,
		k.Format.Schemas, k.Format.Unwrap, c.Partitions, c.ReplicationFactor, c.TopicConfig, c.Compression, c.AtLeastOnce, k.TLS,
		k.SASL.Mechanism, k.SASL.Username, k.SASL.Password, c.TransactionalID, c.CheckpointTopic, c.MaxRequestBytes))
	if got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestKafkaDefaultsFollowTheConnectorOfTheFormat(t *testing.T) {
	for keys, want := range map[string]string{
		"tls: false":                              "cdc//true",
		"format: debezium\n      unwrap: {}":      "cdc/tombstone/true",
		"format: debezium\n      unwrap: false":   "cdc//true",
		"format: mongo-kafka\n      unwrap: true": "/drop/true",
	} {
		k := mustParse(t, withKafka(keys)).Sinks[0].Kafka
		if got := fmt.Sprintf("%s/%s/%t", k.Format.TopicPrefix, k.Format.Unwrap, k.TLS == nil); got != want {
			t.Errorf("%q: got %s, want %s", keys, got, want)
		}
	}
}

func TestKafkaMistakesAreNamedByLine(t *testing.T) {
	const at = "sinks.read.kafka"
	for text, want := range map[string]string{
		withKafka("collections: []"):                                              ":10: " + at + ".collections: is empty",
		withKafka("collections: [/(/]"):                                           ":10: " + at + ".collections: is not a regular expression",
		withKafka("collections: ['a b', a_b]"):                                    ":8: " + at + ": ",
		withKafka("collections: [orders]\n      exclude_fields: {order: [a]}"):    ":11: " + at + ".exclude_fields.order: names a collection that is not published",
		withKafka("schemas: true"):                                                ":8: " + at + ": schemas is for the formats",
		withKafka("tls: {cert_file: a}"):                                          ":10: " + at + ".tls: has only half of a client certificate",
		withKafka("sasl: {mechanism: gssapi, username: u, password: p}"):          ":10: " + at + ".sasl.mechanism: unknown value",
		withKafka("operations: c"):                                                "operations: unknown key; expected brokers, tls, ",
		withKafka("topic_prefx: a"):                                               "did you mean topic_prefix?",
		strings.Replace(withKafka(""), "a:1", "SASL_SSL://u:SECRET@a:1", 1):       ":9: " + at + ".brokers: is not a broker address",
		strings.Replace(withKafka(""), "    kafka", "    lanes: 2\n    kafka", 1): ":9: " + at + ": cannot have several lanes",
		minimal + "    kafka: {brokers: [a:1]}":                                   ":12: " + at + ": cannot be in the same sink as postgres",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want %s, for:\n%s", err, want, text)
		}
	}
}
