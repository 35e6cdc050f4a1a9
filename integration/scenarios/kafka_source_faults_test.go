package scenarios

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func readersApplyEachChangeOnceUnderFaults(e *env) {
	publisher := e.newPublisher()
	publisher.config.Extra = strings.Replace(publisher.config.Extra, "partitions: 3", "partitions: 6", 1)
	e.createCounts()
	e.sql(`create table readers (pid bigint)`)
	launch := func() *integration.Process {
		return e.launchProgram(programSettings{Brokers: e.kafka.Brokers()})
	}
	awaitActiveReaders := func(n int) { e.awaitTrue(fmt.Sprintf(`select count(distinct pid) = %d from readers`, n)) }

	readers := []*integration.Process{launch(), launch(), launch()}
	publishing := publisher.start()
	stop := e.startOrderWrites()
	awaitActiveReaders(3)

	readers[0].Kill()
	publishing.Kill()
	publishing = publisher.launch()
	readers[0] = launch()
	awaitActiveReaders(4)

	// The frozen reader's partitions must advance without it, and it must apply nothing twice when it thaws.
	readers[1].Freeze()
	readers = append(readers, launch())
	awaitActiveReaders(5)
	before := e.statuses()
	integration.Eventually(e.t, "every partition to move on", func() error {
		for i, s := range e.statuses() {
			if s.Applied == before[i].Applied {
				return fmt.Errorf("the status is %+v", s)
			}
		}
		return nil
	})
	e.sql(`truncate readers`)
	readers[1].Thaw()
	awaitActiveReaders(4)
	stop()

	publisher.tidemark(0, "wait")
	e.awaitCounts()
	for _, p := range append(readers, publishing) {
		e.stop(p)
	}
	e.must(e.compareCounts())
	var applied int64
	for _, s := range e.statuses() {
		applied += s.Applied
	}
	wantValue(e, `select sum(changes)::bigint from counts`, applied)
}

// prepareCounter is a sink that counts the calls of Prepare. A stream makes one each time that it tries to start.
type prepareCounter struct {
	*postgres.Sink
	calls atomic.Int64
}

func (s *prepareCounter) Prepare(ctx context.Context) error {
	s.calls.Add(1)
	return s.Sink.Prepare(ctx)
}

// A new process gives up on a sink that it cannot reach, since the address may be wrong. One that has been running
// without a partition has reached the sink before, so it must keep trying.
func idleReaderRetriesAnOutageAtItsFirstPartition(e *env) {
	const moreThanAFirstStartTries = 7
	link := e.pg.Link()
	pool, err := pgxpool.New(e.t.Context(), link.URL())
	e.must(err)
	e.t.Cleanup(pool.Close)
	source := newKafkaSource(e.kafka.Brokers(), e.db.Name())
	e.t.Cleanup(func() { source.Close() })
	mirror := postgres.Mirror("orders", pgx.Identifier{"orders"})
	sink := &prepareCounter{Sink: postgres.New(pool, mirror)}
	page, monitored := newPage(e.t)
	r := e.runLibrary(source, sink, monitored)
	page.awaitReady()

	link.Cut()
	before := sink.calls.Load()
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	integration.Eventually(e.t, "the reader to keep trying", func() error {
		if tries := sink.calls.Load() - before; tries <= moreThanAFirstStartTries {
			return fmt.Errorf("it has tried %d times", tries)
		}
		return nil
	})
	link.Heal()
	e.awaitTrue(`select count(*) = 1 from orders`)
	r.stop()
}

func recoversAfterAPartitionLosesItsCheckpoint(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.useKafkaSource("start: earliest")
	e.runOnce()
	e.sql(`delete from tidemark.lanes where stream like '%-0'`)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 0))

	// A rebuild alone gives a partition no checkpoint, so its refusal must advise something else first.
	refusal := e.tidemark(4, "rebuild")
	e.wantText(refusal, "--time T`, and then")
	e.runAdvised(refusal, "checkpoint set")
	e.runAdvised(refusal, "rebuild")
	e.runOnce()
	e.wantCounters("orders", "1=0 2=0")
}
