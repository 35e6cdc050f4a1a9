package scenarios

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
)

func checkReportsOnTopicsAndCreatesNone(e *env) {
	e.insertRange(e.orders, 0, 1)
	e.insertRange(e.db.Collection("a_b"), 0, 1)

	e.useKafkaSink("topic_prefix: cdc")
	e.wantCheck(0, "ok: checkpoint will be created", "ok: exist: 0; that will be created: 2")
	if names := strings.Join(e.listTopics(), " "); strings.Contains(names, e.db.Name()) {
		e.t.Fatalf("check has created a topic: %s", names)
	}
	e.insertRange(e.db.Collection("a.b"), 0, 1)
	e.useKafkaSink("replication_factor: 3")
	e.wantCheck(3, "problem: Correct partitions, replication_factor", "problem: collide")

	e.config.Start = "copy"
	e.useKafkaSink("collections: [orders]")
	e.runOnce()
	e.wantCheck(0, "ok: is compacted", "ok: exist: 1; that will be created: 0", "ok: the stream is stopped")
	e.useKafkaSink("collections: [orders], checkpoint_topic: " + e.ordersTopic())
	e.wantCheck(3, "problem: has 3 partitions")
}

func fillsADeletedTopicAgain(e *env) {
	e.runOnce()
	e.insertRange(e.orders, 0, 4)
	e.runOnce()

	e.deleteTopic(e.ordersTopic())
	e.createTopic(e.ordersTopic(), 2)
	e.insertOrder(4)
	e.wantText(e.tidemark(0, "run", "--once"), "the topic "+e.ordersTopic()+" was deleted")
	e.awaitKeysInOrdersTopic(5)
	before := len(e.records("orders"))
	e.runOnce()
	if after := len(e.records("orders")); after != before {
		e.t.Fatalf("the next run published %d more records", after-before)
	}

	p := e.start()
	e.deleteTopic(e.ordersTopic())
	e.insertOrder(5)
	e.awaitKeysInOrdersTopic(6)
	e.wantText(e.stop(p), "was deleted")
}

func refusesASecondSinkOnOneTopic(e *env) {
	e.config.Start = ""
	use := func(first, second string) {
		e.useKafkaSink(first)
		e.config.Extra += fmt.Sprintf("  second:\n    kafka: {brokers: %q, %s}\n", e.brokers(), second)
	}
	e.insertRange(e.db.Collection("a b"), 0, 2)
	e.insertRange(e.db.Collection("a_b"), 10, 13)
	e.useKafkaSink("collections: [/^a.b$/], exclude_collections: [a_b]")
	e.runOnce()

	use("collections: [/^a.b$/], exclude_collections: [a_b]", "collections: [a_b]")
	refusal := "the stream " + e.config.Name + "/events has that name for " + e.db.Name() + ".a b"
	e.wantText(e.tidemark(3, "check"), refusal)
	e.wantText(e.tidemark(2, "plan"), refusal, "second: run would refuse to start", "events: run would go on")
	e.wantText(e.tidemark(2, "run", "--once"), refusal, "another topic_prefix")
	e.wantOps("a_b", map[string]int{"copy": 2})

	use("collections: [/^a.b$/], exclude_collections: [a_b]", "collections: [a_b], topic_prefix: apart")
	e.tidemark(0, "plan")
	e.runOnce()
	if n := len(e.kafka.Records("apart." + e.db.Name() + ".a_b")); n != 3 {
		e.t.Fatalf("under a prefix of its own, the second sink published %d records", n)
	}
}

func replacesAnUnusableCheckpointTopicAsAdvised(e *env) {
	e.insertRange(e.orders, 0, 2)
	e.createTopic(e.checkpointTopic(), 2)
	message := e.tidemark(2, "run", "--once")
	e.wantText(message, "has 2 partitions", "Set checkpoint_topic")
	e.useKafkaSink("collections: [orders], checkpoint_topic: " + e.config.Name)
	e.wantText(e.tidemark(0, "migrate", "--print"), "--topic "+e.config.Name+" ") // The messages about ACLs advise this command.
	e.runAdvised(message, "rebuild")
	e.awaitKeysInOrdersTopic(2)
}

func staysHaltedWithoutItsCheckpointTopic(e *env) {
	for round, processes := range []int{2, 1} {
		running := []*integration.Process{e.start()}
		if processes == 2 {
			running = append(running, e.startStandby())
		}
		e.insertRange(e.orders, 8*round, 8*round+4)
		e.awaitKeysInOrdersTopic(8*round + 4)
		e.deleteTopic(e.checkpointTopic())
		for _, p := range running {
			e.awaitExit(p, 4)
		}

		e.insertRange(e.orders, 8*round+4, 8*round+8)
		e.runAdvised(e.wantHalt(e.status().Cause), "rebuild")
		e.runOnce()
		e.awaitKeysInOrdersTopic(8*round + 8)
	}
}

// Somebody has removed the checkpoint from its topic, and Kafka has compacted it.
func recoversAsAdvisedFromADeletedCheckpoint(e *env) {
	for round, advice := range []string{"rebuild", "checkpoint set"} {
		e.insertOrder(round)
		e.runOnce()
		var empty int64 // This finds an offset without a record, as a transaction's marker has.
		for _, r := range e.kafka.Records(e.checkpointTopic()) {
			if r.Offset == empty {
				empty++
			}
		}
		const release = `{"format":1,"stream":"%s/events","epoch":99,"ledger":{"epoch":99,"offset":%d},"settled":1000000}`
		record := &kgo.Record{Topic: e.checkpointTopic(), Key: []byte("release/99"), Value: fmt.Appendf(nil, release, e.config.Name, empty)}
		e.must(e.newKafkaClient().ProduceSync(e.t.Context(), record).FirstErr())
		message := e.tidemark(4, "run", "--once")
		e.wantText(message, "the checkpoint has been deleted", "Delete that topic")
		e.deleteTopic(e.checkpointTopic())
		e.runAdvised(message, advice)
		e.insertOrder(10 + round)
		e.runOnce()
	}
	e.awaitKeysInOrdersTopic(4)
}
