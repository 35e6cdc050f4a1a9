//go:build soak

package scenarios

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// One process publishes and another reads, while brokers are cut off in turn and then all connections go silent.
func TestSoakKafkaSinkAndSourceLeaveABrokerThatIsCutOff(t *testing.T) {
	e := newKafkaSourceEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t, integration.Brokers(3)))
	link, publisher := e.kafka.Link(), e.newPublisher()
	publisher.config.Lease = "10s"
	publisher.useKafkaSinkAt(link.Brokers(), "collections: [orders]")
	e.config.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s}", strings.Join(link.Brokers(), ","), e.db.Name())
	e.createTopic(e.ordersTopic(), 3)
	processes := []*integration.Process{publisher.start(), e.start()}
	stopWrites := e.startOrderWrites()
	from := 0
	awaitNewOrders := func(during string) {
		began := time.Now()
		from += 100
		e.insertRange(e.orders, from, from+30) // These reach every partition.
		e.awaitTrue(fmt.Sprintf(`select count(*) = 30 from orders where id in (select generate_series(%d, %d)::text)`, from, from+29))
		t.Logf("%s, new orders arrived in %s", during, time.Since(began).Round(100*time.Millisecond))
	}
	awaitNewOrders("with no fault")
	for _, topic := range []string{e.ordersTopic(), publisher.checkpointTopic(), "__transaction_state", "__consumer_offsets"} {
		e.kafka.IsolateLeader(topic, 0)
		awaitNewOrders("with the leader of " + topic + " cut off")
		e.kafka.Rejoin()
		awaitNewOrders("after it rejoined")
	}
	link.Silence()
	awaitNewOrders("with the open connections silent")
	link.Heal()
	stopWrites()
	publisher.tidemark(0, "wait")
	e.awaitMirror(e.orders, "orders")
	for _, p := range processes {
		e.stop(p)
	}
	publisher.wantEachRecordOnce()
	var applied int64
	for _, s := range e.statuses() {
		applied += s.Applied
	}
	if published := len(e.records("orders")); applied != int64(published) {
		t.Fatalf("%d records were published, and %d applied", published, applied)
	}
}

func TestSoakKafkaSinksHolderGivesWay(t *testing.T) {
	rs := integration.StartReplicaSet(t)
	e, link := newKafkaSinkEnv(t, rs, integration.StartKafka(t)), rs.Link()
	e.config.Lease, e.config.MongoURL = longLease, link.URL()
	holder := e.start()
	e.config.MongoURL = rs.URL()
	standby := e.startStandby()
	stopWrites := e.startOrderWrites()
	e.awaitMorePublished()
	link.Stall()
	began := time.Now()
	e.pages[standby].awaitHolder()
	e.awaitMorePublished()
	t.Logf("the standby published after %s", time.Since(began).Round(100*time.Millisecond))
	stopWrites()
	e.pages[holder].awaitStandby()
	e.wantText(e.stop(holder), "giving way")
	e.stop(standby)
	e.runOnce()
	e.wantEachRecordOnce()
}

// MongoDB cannot send a change that has such an _id, and a copy's record of it is too large for its topic.
func TestSoakKafkaSinkGetsPastAnIDOfSeveralMegabytes(t *testing.T) {
	e := newKafkaSinkEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t))
	e.config.Lease = "10s"
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": "a" + hex.EncodeToString(randomBytes(2_250_000))}, bson.M{"_id": "later"})
	halt := e.wantHalt("unwatchable")
	e.runAdvisedAt(halt, "checkpoint set", e.awaitNextSecond())
	e.runAdvised(e.tidemark(4, "rebuild"), "checkpoint skip")
	e.runOnce()
	e.wantOps("orders", map[string]int{"copy": 1})

	e.config.Extra += "    on_bad_event: park\n"
	e.tidemark(0, "rebuild")
	e.wantParkedCount(1)
	e.tidemark(0, "dlq", "retry")
	e.tidemark(0, "dlq", "drop")
	e.wantParkedCount(0)
	e.wantOps("orders", map[string]int{"copy": 2})
}

func TestSoakCheckpointTopicHasThreeReplicasOrAWarning(t *testing.T) {
	cluster := integration.StartKafka(t, integration.Brokers(3), integration.KafkaSetting("default.replication.factor", "1"), integration.KafkaSetting("min.insync.replicas", "1"))
	e := newKafkaSinkEnv(t, integration.StartReplicaSet(t), cluster)
	e.runOnce()
	topics, err := e.kafkaAdmin.ListTopics(t.Context(), e.checkpointTopic())
	e.must(err)
	if n := topics[e.checkpointTopic()].Partitions.NumReplicas(); n != 3 {
		t.Fatalf("the checkpoint topic has %d replicas", n)
	}

	e.config.Name += "2"
	e.useKafkaSink("collections: [orders], replication_factor: 1")
	p := e.start()
	e.awaitStatus("a warning", func(s status) bool { return strings.Contains(s.Warning, "has one replica") })
	e.stop(p)
	e.wantText(e.tidemark(0, "check"), "has one replica")
}
