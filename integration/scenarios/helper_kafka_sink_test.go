package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// newKafkaSinkEnv returns an env with a new database, whose configuration publishes orders and has no Postgres sink.
// The streams are named after the database, so that tests can share the broker.
func newKafkaSinkEnv(t *testing.T, source mongoDeployment, kafka *integration.Kafka) *env {
	e := envOn(t, source, nil)
	e.connectToKafka(kafka)
	e.config.Name, e.config.Lease = e.db.Name(), "2s"
	e.useKafkaSink("collections: [orders]")
	return e
}

// useKafkaSink configures the sink events with the given keys, which are YAML.
func (e *env) useKafkaSink(keys string) { e.useKafkaSinkAt(e.kafka.Brokers(), keys) }

// useKafkaSinkAt is like useKafkaSink, for brokers that are reached another way.
func (e *env) useKafkaSinkAt(brokers []string, keys string) {
	e.config.Extra = fmt.Sprintf("  events:\n    kafka: {brokers: %q, partitions: 3, %s}\n", strings.Join(brokers, ","), keys)
}

func (e *env) checkpointTopic() string {
	return "tidemark." + e.config.Name + ".events.checkpoint"
}

// kafkaRecord is a record in the tidemark format. Of a document it keeps only the field n.
type kafkaRecord struct {
	ID, Op            string
	Document, Updated struct{ N int }
	key               string
}

// records returns the committed records of a collection's topic.
func (e *env) records(collection string) []kafkaRecord {
	e.t.Helper()
	var all []kafkaRecord
	for _, r := range e.kafka.Records(e.topic(collection)) {
		record := kafkaRecord{key: string(r.Key)}
		e.must(json.Unmarshal(r.Value, &record))
		all = append(all, record)
	}
	return all
}

// topicText returns the key and the value of each committed record in a topic, one record to a line.
func (e *env) topicText(topic string) string {
	e.t.Helper()
	var text strings.Builder
	for _, r := range e.kafka.Records(topic) {
		fmt.Fprintf(&text, "%s%s\n", r.Key, r.Value)
	}
	return text.String()
}

// wantOps checks how many records of each op a collection's topic has.
func (e *env) wantOps(collection string, want map[string]int) {
	e.t.Helper()
	got := map[string]int{}
	for _, r := range e.records(collection) {
		got[r.Op]++
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		e.t.Fatalf("%s has %v, want %v", collection, got, want)
	}
}

// opsByKey returns the ops of each key's records in order, with spaces between them. A record without a value
// counts as "tombstone".
func (e *env) opsByKey(collection string) map[string]string {
	e.t.Helper()
	ops := map[string]string{}
	for _, r := range e.kafka.Records(e.topic(collection)) {
		value := struct{ Op string }{"tombstone"}
		if r.Value != nil {
			e.must(json.Unmarshal(r.Value, &value))
		}
		ops[string(r.Key)] = strings.TrimSpace(ops[string(r.Key)] + " " + value.Op)
	}
	return ops
}

func (e *env) wantOpsByKey(collection string, want map[string]string) {
	e.t.Helper()
	if got := e.opsByKey(collection); !maps.Equal(got, want) {
		e.t.Fatalf("%s has %q, want %q", collection, got, want)
	}
}

// awaitKeysInOrdersTopic waits until the topic has records of that many documents.
func (e *env) awaitKeysInOrdersTopic(want int) {
	e.t.Helper()
	integration.Eventually(e.t, "the topic to be whole", func() error {
		keys := map[string]bool{}
		for _, r := range e.kafka.Records(e.ordersTopic()) {
			keys[string(r.Key)] = true
		}
		if len(keys) != want {
			return fmt.Errorf("it has %d keys, want %d", len(keys), want)
		}
		return nil
	})
}

// wantCountersOf checks that a collection has exactly the documents that its topic gives, each with the same n.
func (e *env) wantCountersOf(c *mongo.Collection, published map[string]int) {
	e.t.Helper()
	if diff := cmp.Diff(e.counters(c), published); diff != "" {
		e.t.Fatalf("%s (-) and its topic (+) differ:\n%s", c.Name(), diff)
	}
}

// wantParkedAsTooLarge checks that exactly these _ids are parked, each for its size. It returns their numbers.
func (e *env) wantParkedAsTooLarge(want ...string) (numbers []string) {
	e.t.Helper()
	for _, entry := range e.wantParked(want...) {
		e.wantText(entry.Reason, "max.message.bytes")
		numbers = append(numbers, fmt.Sprint(entry.Number))
	}
	return numbers
}
