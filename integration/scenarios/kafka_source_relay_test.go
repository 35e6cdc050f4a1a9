package scenarios

import (
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	kafkasink "github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// In these scenarios a stream reads topics and publishes them again.

func relaysInAnotherFormat(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("insert", 2, 0), changeRecord("update", 1, 1), changeRecord("delete", 2, 0))
	tables := e.config
	e.useRelaySink("format: debezium, topic_prefix: dbz")
	e.runOnce()
	e.config = tables
	e.useKafkaSource("topic_prefix: dbz, format: debezium")
	e.runOnce()
	e.wantCounters("orders", "1=1")
	e.wantApplied(4)

	e.tidemark(0, "checkpoint", "set", "--time", "2020-01-01T00:00:00Z", "--yes")
	e.runOnce()
	e.wantApplied(8)
}

// The collection is "a b" in the records and "a_b" in the topic's name.
func replaysAPartitionOnce(e *env) {
	topic := e.topic("a_b")
	e.createTopic(topic, 1)
	record := func(id int) string {
		return strings.Replace(changeRecord("insert", id, 0), "orders", "a b", 1)
	}
	e.produce(topic, 0, record(1), record(2))
	e.useRelaySink("topic_prefix: again")
	e.runOnce()
	e.produce(topic, 0, record(3), record(4))
	e.tidemark(0, "rebuild")
	if got := e.kafka.Records("again" + strings.TrimPrefix(topic, "cdc")); len(got) != 2+4 {
		e.t.Fatalf("%d records were published, want the first two and one replay of all four", len(got))
	}
}

func refusesAMisspelledExclusion(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.useRelaySink("topic_prefix: again, exclude_fields: {order: [n]}")
	e.wantText(e.tidemark(2, "run", "--once"), "exclude_fields names order", "Write orders in its place")
	e.useRelaySink("topic_prefix: again, exclude_fields: {orders: [n]}")
	e.runOnce()
	if got := e.kafka.Records("again" + strings.TrimPrefix(e.ordersTopic(), "cdc")); len(got) != 1 || strings.Contains(string(got[0].Value), `"n"`) {
		e.t.Fatalf("the relay has published %+v", got)
	}
}

func refusesOneTransactionalIDForAllPartitions(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	brokers := e.kafka.Brokers()
	source := newKafkaSource(brokers, e.db.Name())
	defer source.Close()
	sink := kafkasink.New(kafkasink.Config{Brokers: brokers, TransactionalID: e.db.Name()}, kafkasink.Bridge(kafkasink.BridgeConfig{TopicPrefix: "relay"}))
	defer sink.Close()
	err := pipeline.Run(e.t.Context(), e.db.Name(), source, sink, pipeline.Once())
	if err == nil || !strings.Contains(err.Error(), "cannot share a sink's TransactionalID") {
		e.t.Fatalf("Run gave %v", err)
	}
}
