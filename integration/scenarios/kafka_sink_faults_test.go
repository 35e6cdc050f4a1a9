package scenarios

import (
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
)

func publishesEachChangeOnceUnderFaults(e *env) {
	link := e.kafka.Link()
	e.useKafkaSinkAt(link.Brokers(), "collections: [orders]")
	e.addOutboxSink(e.kafka.Brokers(), "")
	e.runOnce() // Both streams have a checkpoint before anything is written.
	p := e.start()
	stopWrites, stopEvents := e.startOrderWrites(), e.startOutboxWrites()
	for range 3 {
		e.awaitMorePublished()
		p.Kill()
		p = e.start()
	}
	awaitClosed(e.t, "a commit's reply to be lost", link.LoseCommitReply())
	e.awaitMorePublished()
	e.mongo.(*integration.ReplicaSet).StepDown()
	e.awaitMorePublished()
	e.kafka.Crash()
	e.kafka.Restart()
	e.awaitMorePublished()
	stopWrites()
	events := stopEvents()
	e.stop(p)
	e.runOnce()
	e.wantEachRecordOnce()
	e.wantEachEventOnce(events)
}

func replacesAFrozenHolder(e *env) {
	link := e.kafka.Link()
	link.Slow(20 * time.Millisecond) // This keeps the holder inside a transaction nearly all the time.
	e.useKafkaSinkAt(link.Brokers(), "collections: [orders]")
	frozen := e.start()
	stopWrites := e.startOrderWrites()
	e.useKafkaSink("collections: [orders]")
	e.awaitMorePublished()
	e.config.Lease = longLease // The first process must not be able to take the stream back.
	standby := e.startStandby()
	frozen.Freeze()
	e.pages[standby].awaitHolder()
	e.awaitMorePublished()
	frozen.Thaw()
	e.pages[frozen].awaitStandby()
	e.awaitMorePublished()
	stopWrites()
	e.wantText(e.stop(frozen), "lost the lease", "standing by")
	e.stop(standby)
	e.runOnce()
	e.wantEachRecordOnce()
}

func kafkaOutageDoesNotDelayPostgres(e *env) {
	link := e.kafka.Link()
	e.usePostgresSink(integration.StartPostgres(e.t))
	e.useKafkaSinkAt(link.Brokers(), "collections: [orders]")
	e.wantText(e.tidemark(0, "migrate", "events", "--print"), "kafka-topics", "kafka-acls")
	e.wantText(e.tidemark(0, "migrate"), "readmodel: up to date", "events: up to date")
	e.runOnce()

	link.Cut() // Kafka is down at the start, and again while the process runs.
	p := e.start()
	e.pages[p].awaitStream("the Kafka sink to be unreachable", func(s servedStream) bool { return s.Cause == "sink-unreachable" })
	for round := range 2 {
		e.insertRange(e.orders, 10*round, 10*round+10)
		e.awaitMirror(e.orders, "orders")
		link.Heal()
		integration.Eventually(e.t, "the Kafka sink to catch up", func() error {
			if n := len(e.records("orders")); n != 10*round+10 {
				return fmt.Errorf("it has %d records", n)
			}
			return nil
		})
		link.Cut()
	}
	e.wantText(e.stop(p), "sink-unreachable")
}

func (e *env) awaitMorePublished() {
	e.t.Helper()
	from := e.status().Applied
	e.awaitStatus("more changes to be published", func(s status) bool { return s.Applied >= from+100 })
}

// wantEachRecordOnce checks that the topic has each order's insert and then each of its n updates, once and in order.
func (e *env) wantEachRecordOnce() {
	e.t.Helper()
	seen, records := map[string]int{}, e.records("orders")
	for _, r := range records {
		if r.Updated.N != seen[r.key] {
			e.t.Fatalf("record %d of the order %s is its change %d", seen[r.key], r.key, r.Updated.N)
		}
		seen[r.key]++
	}
	for key, n := range e.counters(e.orders) {
		if seen[key] != n+1 {
			e.t.Fatalf("the order %s has %d records of its %d changes", key, seen[key], n+1)
		}
	}
	e.wantApplied(len(records))
}
