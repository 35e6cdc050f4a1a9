//go:build soak

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
)

// One process publishes and another reads, while brokers are cut off in turn and then all connections go silent.
func TestSoakKafkaSinkAndSourceLeaveABrokerThatIsCutOff(t *testing.T) {
	e := newKafkaSourceEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t, integration.Brokers(3)))
	link, publisher := e.kafka.Link(), e.newPublisher()
	publisher.config.Lease = ""
	publisher.useKafkaSinkAt(link.Brokers(), "collections: [orders]")
	e.config.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s}", strings.Join(link.Brokers(), ","), e.db.Name())
	e.createTopic(e.ordersTopic(), 3)
	processes := []*integration.Process{publisher.start(), e.start()}
	stopWrites := e.startOrderWrites()
	from := 1_000_000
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
