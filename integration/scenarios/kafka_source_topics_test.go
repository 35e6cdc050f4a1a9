package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
)

func picksUpANewTopic(e *env) {
	run, _ := e.shellFor("docs/kafka-source.md", "KAFKA_BROKERS="+e.brokers())
	p := run("bin/tidemark run")
	integration.Eventually(e.t, "the reader to join its consumer group", func() error {
		groups, err := e.kafkaAdmin.DescribeGroups(e.t.Context(), e.consumerGroup())
		if state := groups[e.consumerGroup()].State; err == nil && state != "Stable" {
			err = fmt.Errorf("the group's state is %q", state)
		}
		return err
	})
	e.runOnce()
	e.wantText(e.tidemark(0, "check"), "no partition holds the changes")
	if slices.Contains(e.listTopics(), e.ordersTopic()) {
		e.t.Fatal("the reader has created its topic")
	}
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 1, 0), changeRecord("update", 1, 1))
	e.tidemark(0, "wait")
	e.wantCounters("orders", "1=1")
	if all := e.statuses(); len(all) != 2 || all[1].Name != e.config.Name+"/readmodel/"+e.ordersTopic()+"-1" || all[1].Applied != 2 || all[1].Owner == "" {
		e.t.Fatalf("the statuses are %+v", all)
	}
	integration.Eventually(e.t, "a running reader to commit its offset", func() error { return e.compareGroupOffset(1, 2) })
	e.wantText(e.stop(p), "msg=ready")
	e.produce(e.ordersTopic(), 1, changeRecord("delete", 1, 0))
	integration.Eventually(e.t, "a run that ends to commit its offset", func() error {
		e.runOnce() // A run gives up this commit if the broker is slow, since nothing depends on it.
		return e.compareGroupOffset(1, 3)
	})
}

func (e *env) consumerGroup() string { return "tidemark." + e.config.Name + ".readmodel" }

func (e *env) compareGroupOffset(partition int32, want int64) error {
	offsets, err := e.kafkaAdmin.FetchOffsets(e.t.Context(), e.consumerGroup())
	if got := offsets[e.ordersTopic()][partition].At; err == nil && got != want {
		err = fmt.Errorf("the group's offset is %d, want %d", got, want)
	}
	return err
}

func warnsOfAMissingTopic(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.config.Tables["items"] = "items"
	missing := "Kafka has no topic " + e.topic("items")
	e.wantText(e.tidemark(0, "run", "--once"), "level=WARN", missing)
	e.wantText(e.tidemark(0, "check"), missing)
	e.wantText(e.tidemark(0, "status"), missing)

	// This stream has no partition at all.
	e.config.Name, e.config.Tables = e.config.Name+"2", map[string]string{"items": "items"}
	run := e.start()
	e.wantText(e.tidemark(0, "status"), missing)
	e.createTopic(e.topic("items"), 1)
	e.produce(e.topic("items"), 0, strings.Replace(changeRecord("insert", 1, 0), "orders", "items", 1))
	e.tidemark(0, "wait")
	e.wantText(e.stop(run), missing)
	if out := e.tidemark(0, "status"); strings.Contains(out, missing) {
		e.t.Fatal("the warning has outlived its cause:\n" + out)
	}

	e.config.Name, e.config.Tables = e.config.Name+"3", map[string]string{"other": "Orders"}
	e.wantText(e.tidemark(2, "run", "--once"), "there is the topic "+e.ordersTopic())
	e.wantText(e.tidemark(3, "check"), "there is the topic "+e.ordersTopic())

	e.config.Tables = map[string]string{"other": "ord*"}
	e.wantText(e.tidemark(2, "run", "--once"), "write the pattern /^ord(.*)$/")
	e.config.Tables, e.config.Mappings = map[string]string{"other": "orders"}, map[string]string{"other": "columns: {N: integer}"}
	e.wantText(e.tidemark(0, "check"), "No sampled document of orders has the field N", "a similar field is n")
}

func waitNamesAMissingTopic(e *env) {
	e.wantText(e.tidemark(0, "wait"), "Kafka has no topic "+e.ordersTopic())
	e.createTopic(e.ordersTopic(), 1)
	e.config.Tables = map[string]string{"orders": "Orders"}
	e.wantText(e.tidemark(2, "wait"), "there is the topic "+e.ordersTopic())
}

func haltsOnATopicCreatedAgain(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.runOnce()
	e.deleteTopic(e.ordersTopic())
	e.createTopic(e.ordersTopic(), 1)
	// Two records make the stored offset a valid one in the new topic.
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 0), changeRecord("insert", 3, 0))
	runbook := e.wantHalt("source-changed")
	e.wantText(runbook, "created again")
	e.wantCounters("orders", "1=0")
	e.runAdvised(runbook, "checkpoint skip"+anyName)
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0 3=0")
	e.runAdvised(runbook, "rebuild"+anyName)
	e.wantCounters("orders", "2=0 3=0")

	e.deleteTopic(e.ordersTopic())
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(time.Now().Add(-time.Hour), "4", changeRecord("insert", 4, 0))
	e.produceKeyed(time.Now(), "5", changeRecord("insert", 5, 0))
	e.runAdvisedAt(e.wantHalt("source-changed"), "checkpoint set"+anyName+" --time T", time.Now().Add(-10*time.Minute))
	e.runOnce()
	e.wantCounters("orders", "2=0 3=0 5=0")
}

func haltsOnMorePartitions(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	run := e.start()
	e.tidemark(0, "wait")
	grown, err := e.kafkaAdmin.UpdatePartitions(e.t.Context(), 3, e.ordersTopic())
	e.must(err)
	e.must(grown.Error())
	e.awaitPartitions(e.ordersTopic(), 3)
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 0))
	e.produce(e.ordersTopic(), 2, changeRecord("insert", 3, 0))
	e.awaitExit(run, 4)
	e.wantText(e.wantHalt("source-changed"), "had 2 partitions and now has 3")
	e.wantCounters("orders", "1=0")
	e.skipHalt()
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0 3=0")
}

func movesATableToAnotherTopic(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.createTopic(e.topic("items"), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.produce(e.topic("items"), 0, strings.Replace(changeRecord("insert", 2, 0), "orders", "items", 1))
	e.useKafkaSource("start: earliest")
	e.runOnce()

	e.config.Tables["orders"] = "items"
	refusal := e.tidemark(2, "run", "--once")
	e.wantCounters("orders", "1=0")
	e.runAdvised(refusal, "rebuild")
	e.wantCounters("orders", "2=0")
	e.config.Tables["orders"] = "orders"
	e.tidemark(4, "run", "--once")
}
