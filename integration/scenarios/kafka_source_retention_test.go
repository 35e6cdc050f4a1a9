package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// In these scenarios a topic loses records before its reader comes to them.

func haltsWhenRetentionRemovesUnreadRecords(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.runOnce()
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 0), changeRecord("insert", 3, 0))
	e.trimOrdersTopic(2)
	e.wantText(e.tidemark(3, "check"), "retention has removed")
	e.wantText(e.wantHalt("history-lost"), "starts at offset 2")
	e.skipHalt()
	e.runOnce()
	e.wantCounters("orders", "1=0 3=0")

	e.config.Tables["later"] = "orders"
	e.wantText(e.wantHalt("history-lost"), "start: earliest")
	e.skipHalt()
	e.runOnce()
	e.wantCounters("later", "3=0")
	e.tidemark(0, "rebuild")
	e.wantCounters("orders", "1=0 3=0")

	e.config.Name, e.config.Tables = e.config.Name+"2", map[string]string{"anew": "orders"}
	e.wantText(e.wantHalt("history-lost"), "start: earliest")
	e.config.Name += "3"
	e.useKafkaSource("start: earliest")
	e.runOnce()
	e.wantCounters("anew", "3=0")
}

func (e *env) wantGap(effect string) {
	e.t.Helper()
	gaps := e.status().Gaps
	if !slices.ContainsFunc(gaps, func(g gap) bool { return strings.Contains(g.Effect, effect) }) {
		e.t.Fatalf("the gaps are %+v, want one with %q", gaps, effect)
	}
}

func haltsWhenCompactionDropsADelete(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.configureTopic("cleanup.policy", "compact", "delete.retention.ms", "100", "segment.ms", "10", "min.cleanable.dirty.ratio", "0")
	e.produceKeyed(time.Now(), "1", changeRecord("insert", 1, 0), "2", changeRecord("insert", 2, 0))
	e.runOnce()
	e.produceKeyed(time.Now(), "1", changeRecord("delete", 1, 0), "1", "")
	integration.Eventually(e.t, "compaction to drop the tombstone", func() error {
		// Each write starts a new segment, which lets the earlier ones be compacted.
		e.produceKeyed(time.Now(), "9", changeRecord("replace", 9, 0))
		for _, r := range e.kafka.Records(e.ordersTopic()) {
			if string(r.Key) == "1" {
				return errors.New("the key is still there")
			}
		}
		return nil
	})
	runbook := e.wantHalt("history-lost")
	e.wantText(runbook, "compaction has removed the offsets 2 to", "delete.retention.ms")
	e.wantText(e.tidemark(3, "check"), "compaction has removed")

	e.configureTopic("delete.retention.ms", "3600000")
	e.wantHalt("history-lost")
	e.runAdvised(runbook, "checkpoint skip"+anyName)
	e.runAdvised(runbook, "rebuild"+anyName)
	e.runOnce()
	e.wantCounters("orders", "2=0 9=0")
	e.wantGap("Deletes that compaction has removed")
}

func refusesARebuildFromATrimmedCompactedTopic(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(time.Now(), "1", changeRecord("insert", 1, 0), "2", changeRecord("insert", 2, 0))
	e.runOnce()
	e.trimOrdersTopic(1)
	e.configureTopic("cleanup.policy", "compact")
	p := integration.StartProcess(e.t, e.command("rebuild"))
	code := p.Wait()
	e.wantCounters("orders", "1=0 2=0")
	e.wantExit(p, code, 2)
	e.wantText(p.Output(), "starts at offset 1", "set start: earliest")
	e.runOnce() // The refused rebuild must not have left a replay pending.

	e.sql(`update orders set doc = '{"n": 9}' where id = '2'`)
	e.useKafkaSource("start: earliest")
	e.tidemark(0, "rebuild")
	e.wantCounters("orders", "1=0 2=0")
}

// trimmingSource trims the topic right after a rebuild has listed the partitions and found them complete.
type trimmingSource struct {
	*kafka.Source
	trim func()
}

func (s trimmingSource) Partitions(ctx context.Context, request pipeline.Request) ([]pipeline.Partition, error) {
	defer s.trim()
	return s.Source.Partitions(ctx, request)
}

func removesNoRowIfTrimmedDuringARebuild(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("insert", 2, 0))
	source := kafka.Read(kafka.Config{Brokers: e.kafka.Brokers(), TopicPrefix: "cdc", Database: e.db.Name()}, kafka.StartEarliest())
	defer source.Close()
	sink := postgres.New(e.pg.Pool(), postgres.Mirror("orders", pgx.Identifier{"orders"}))
	e.must(pipeline.Run(e.t.Context(), e.config.Name, source, sink, pipeline.Once(), quiet))

	trimmed := trimmingSource{source, sync.OnceFunc(func() { e.trimOrdersTopic(1) })}
	_, err := pipeline.Rebuild(e.t.Context(), e.config.Name, trimmed, sink, nil, quiet)
	e.wantCounters("orders", "1=0 2=0")
	e.wantText(fmt.Sprint(err), "retention has trimmed the log during the rebuild")
	_, err = pipeline.Rebuild(e.t.Context(), e.config.Name, source, sink, nil, quiet)
	e.must(err)
	e.wantCounters("orders", "1=0 2=0")
}

// This restarts the broker, so no other scenario may run at the same time.
func haltsOnATopicThatWasTruncatedAndHasGrown(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 0), changeRecord("insert", 3, 0))
	e.runOnce()
	e.kafka.LoseRecords(e.ordersTopic(), 0, 1)
	e.connectToKafka(e.kafka) // The old producer's sequence numbers are no longer valid.

	// The new records have earlier timestamps than the lost ones, so only the leader epoch shows where the topic was cut.
	e.produceKeyed(time.Now().Add(-time.Hour), "4", changeRecord("insert", 4, 0), "5", changeRecord("insert", 5, 0), "6", changeRecord("insert", 6, 0))
	runbook := e.wantHalt("source-changed")
	e.wantText(runbook, "was cut back to offset 1, and the stream had read it up to 3")
	e.wantCounters("orders", "1=0 2=0 3=0")
	e.runAdvised(runbook, "checkpoint skip"+anyName)
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0 3=0 4=0 5=0 6=0")
	e.wantApplied(6)
	e.wantGap("goes back to offset 1")
}
