package scenarios

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestPauseResumeAndForget(t *testing.T) {
	shared, rs := newEnv(t, integration.SmallOplog())
	setUp := func(t *testing.T) *env {
		e := envOn(t, rs, shared.pg)
		e.resetPostgres()
		e.config.Start = ""
		return e
	}
	runScenarios(t, setUp,
		pauseOutlastsARestartAndATakeover,
		pauseEndsTheWorkOfAFrozenHolder,
		haltedProcessesFollowTheLedger,
		forgetFreesTheTablesAndStopsTheViews,
		forgetEndsTheWorkOfAFrozenHolder,
		forgetHaltsAStreamThatWaitedForItsFirstRun,
		pausesADirectoryDuringItsCopies,
	)
	t.Run("pausedStreamSaysThatItsPositionIsLost", func(t *testing.T) {
		e := setUp(t)
		rs.WrapOplog() // The oplog is now full, and reaches back only seconds.
		e.insertRange(e.orders, 0, 1)
		e.runOnce()
		e.tidemark(0, "pause")
		e.awaitWarningAboutPause("The oplog reaches back only")
		waiting := e.launch()
		e.pages[waiting].await("a warning in the metrics", "/metrics", func(r httpReply) bool {
			return strings.Contains(r.body, `tidemark_warning{stream="shop/readmodel"} 1`)
		})
		e.wantText(e.stop(waiting), "To resume it, use")
		rs.WrapOplog()
		e.runAdvised(e.awaitWarningAboutPause("no longer reaches back"), "resume")
		e.wantHalt("history-lost")
	})
}

func isPaused(s status) bool { return s.State == "paused" }

// awaitWarningAboutPause returns the first warning that has this part. The source may be too slow to answer at the first try.
func (e *env) awaitWarningAboutPause(part string) string {
	e.t.Helper()
	return e.awaitStatus("a warning that says "+part, func(s status) bool { return strings.Contains(s.Warning, part) }).Warning
}

func (p page) awaitState(state string) {
	p.t.Helper()
	p.awaitStream("the state "+state, func(s servedStream) bool { return s.State == state })
}

func pauseOutlastsARestartAndATakeover(e *env) {
	e.insertRange(e.orders, 0, 2)
	e.tidemark(0, "pause") // It has never run, and has no plan to keep the pause in.
	e.wantText(e.tidemark(1, "run", "--once"), "is paused")
	holder := e.launch()
	e.pages[holder].awaitState("paused")
	e.runAdvised(e.wantStatus("a pause", isPaused).Runbook, "resume")
	e.awaitMirror(e.orders, "orders")
	standby := e.startStandby()

	e.tidemark(0, "pause", "readmodel")
	e.insertRange(e.orders, 2, 4)
	e.awaitStatus("a pause without a warning, since the oplog is far from full", func(s status) bool { return isPaused(s) && s.Warning == "" })
	holder.Kill()
	e.pages[standby].awaitState("paused")
	e.pages[standby].awaitReady()
	e.pages[standby].await("the state in the metrics", "/metrics", func(r httpReply) bool {
		return strings.Contains(r.body, `state="paused",stream="shop/readmodel"} 1`)
	})
	e.stop(standby)
	restarted := e.launch()
	e.pages[restarted].awaitState("paused")
	var refusal string
	for _, command := range []string{"run --once", "wait", "verify", "rebuild"} {
		refusal = e.tidemark(1, strings.Fields(command)...)
		e.wantText(refusal, "is paused")
	}
	wantValue(e, `select count(*) from orders`, 2)
	e.wantText(e.tidemark(0, "status", "readmodel"), "paused")
	e.tidemark(2, "status", "nosuch")

	e.runAdvised(refusal, "resume")
	e.awaitMirror(e.orders, "orders")
	wantValue(e, `select (state->'plan'->>'format')::int from tidemark.lanes`, 2) // An older release can read it again.
}

const indexBuilds = `select count(*) from pg_stat_activity where state = 'active' and query like 'create index concurrently%'`

// The server goes on with the build of an index although its client has frozen.
func pauseEndsTheWorkOfAFrozenHolder(e *env) {
	e.mapOrdersAs("columns: {n: bigint}")
	e.insertRange(e.orders, 0, 2)
	e.runOnce()
	e.mapOrdersAs("columns: {n: bigint}, indexes: [n]")
	release := e.holdLocks(`lock orders in row exclusive mode`)
	frozen := e.start()
	e.awaitTrue(`select (` + indexBuilds + `) = 1`)
	frozen.Freeze()
	e.tidemark(0, "pause")
	wantValue(e, indexBuilds, 0)
	release()

	e.insertRange(e.orders, 2, 4)
	frozen.Thaw()
	e.pages[frozen].awaitState("paused")
	wantValue(e, `select count(*) from orders`, 2)
	e.tidemark(0, "resume")
	e.awaitTrue(`select (select count(*) from orders) = 4 and (select count(*) from pg_index where indrelid = 'orders'::regclass and indisvalid) = 2`)
}

func haltedProcessesFollowTheLedger(e *env) {
	e.insertRange(e.orders, 0, 1)
	e.runOnce()
	e.sql(`alter table orders add constraint small check (id <> '1' and id <> '2')`)
	e.insertRange(e.orders, 1, 2)
	pages := make([]page, 2)
	for i := range pages {
		var attach pipeline.Option
		pages[i], attach = newPage(e.t)
		e.runLibrary(e.watch(), e.sink(postgres.Mirror("orders", pgx.Identifier{"orders"})), pipeline.Stay(nil), attach)
		pages[i].awaitState("halted")
	}
	for _, p := range pages {
		p.await("the process not to be ready", "/readyz", func(r httpReply) bool { return r.code != http.StatusOK })
	}

	// One of them takes the stream up, and the other no longer says that it is halted.
	e.sql(`alter table orders drop constraint small, add constraint small check (id <> '2')`)
	e.tidemark(0, "resume")
	e.awaitMirror(e.orders, "orders")
	for _, p := range pages {
		p.awaitReady()
		p.awaitState("running")
	}

	// A skip works during a pause, and needs no restart.
	e.insertRange(e.orders, 2, 4)
	e.awaitStatus("the halt", func(s status) bool { return s.State == "halted" })
	e.tidemark(0, "pause")
	e.wantStatus("a pause that keeps the halt", func(s status) bool { return isPaused(s) && s.Cause == "bad-event" })
	for _, p := range pages {
		p.awaitState("paused")
	}
	e.skipHalt()
	e.wantStatus("a pause", isPaused)
	e.tidemark(0, "resume")
	e.awaitTrue(`select exists (select from orders where id = '3')`)
}

func forgetFreesTheTablesAndStopsTheViews(e *env) {
	const triggers = `select count(*) from pg_trigger where tgrelid = 'orders'::regclass`
	e.config.OnBadEvent, e.config.Extra = "park", "      views: {total: {sql: 'select count(*) as n from orders', refresh: full}}\n"
	e.insertRange(e.orders, 0, 3)
	e.runOnce()
	e.sql(`alter table orders add constraint small check (id <> '3')`)
	e.insertRange(e.orders, 3, 4)
	frozen := e.start()
	e.awaitStatus("a parked event", func(s status) bool { return s.Parked == 1 })
	e.tidemark(2, "forget")
	e.tidemark(2, "forget", "nosuch")
	e.wantText(e.tidemark(1, "forget", "readmodel"), "it is running", "`tidemark pause shop/readmodel`")

	// The file no longer has the sink, and its holder is frozen.
	frozen.Freeze()
	renamed := strings.Replace(e.configText(), "readmodel:", "other:", 1)
	e.wantText(e.tidemarkWithFile(renamed, 0, "forget", "readmodel"), "1 parked event", "is forgotten")
	e.wantStatus("a new stream", func(s status) bool { return s.State == "new" && s.Parked == 0 })
	wantValue(e, triggers, 0)
	wantValue(e, `select n from total`, 3)
	e.wantText(e.tidemark(0, "forget", "readmodel"), "nothing to forget")
	e.remove(e.orders, 0)
	frozen.Thaw()
	e.wantText(e.awaitExit(frozen, 4), "removed the stream's ledger")
	wantValue(e, `select count(*) from orders`, 3)

	// A new stream of that name removes the row whose document has gone meanwhile, and keeps the view again.
	e.sql(`alter table orders drop constraint small`)
	e.insertInto("orders", bson.M{"_id": 4})
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	wantValue(e, `select n from total`, 4)
}

func forgetEndsTheWorkOfAFrozenHolder(e *env) {
	e.mapOrdersAs("columns: {n: bigint}")
	e.insertRange(e.orders, 0, 2)
	e.runOnce()
	e.mapOrdersAs("columns: {n: bigint}, indexes: [n]")
	e.holdLocks(`set transaction isolation level repeatable read; select 1`) // The build waits for this snapshot.
	frozen := e.start()
	e.awaitTrue(`select (` + indexBuilds + `) = 1`)
	frozen.Freeze()
	e.tidemark(0, "forget", "readmodel")
	wantValue(e, indexBuilds, 0)
}

func forgetHaltsAStreamThatWaitedForItsFirstRun(e *env) {
	e.tidemark(0, "pause")
	waiting := e.launch()
	e.pages[waiting].awaitState("paused")
	e.tidemark(0, "forget", "readmodel")
	e.wantText(e.awaitExit(waiting, 4), "removed the stream's ledger")
}

// The sinks share a pool through PgBouncer. Reloads change one of them while it is paused, and remove another while it copies.
func pausesADirectoryDuringItsCopies(e *env) {
	d, pg := e.newDirectory(), e.pg.PgBouncer()
	e.config.CopyRate = 1
	e.insertRange(e.orders, 0, 500)
	d.write("a", tableSink("readmodel", pg, "a", ""))
	d.write("b", tableSink("readmodel", pg, "b", ""))
	d.process = d.begin("run")
	d.awaitPage("", "a/readmodel:copying", "b/readmodel:copying")
	e.wantText(e.awaitExit(d.begin("pause"), 0), "a/readmodel is paused", "b/readmodel is paused")
	d.awaitPage("", "a/readmodel:paused", "b/readmodel:paused")
	copied := queryValue[int](e, `select count(*) from a`)
	e.awaitExit(d.begin("resume", "b"), 0)
	d.awaitPage("", "a/readmodel:paused", "b/readmodel:copying")

	e.config.CopyRate = 0
	d.write("a", tableSink("readmodel", pg, "a", ""))
	e.must(os.Remove(filepath.Join(d.path, "b.yaml")))
	d.process.Hangup()
	d.awaitPage("", "a/readmodel:paused")
	e.wantText(e.awaitExit(d.begin("forget", "b/readmodel"), 0), "is forgotten")
	wantValue(e, `select count(*) from a`, copied)
	e.awaitExit(d.begin("resume"), 0)
	e.awaitMirror(e.orders, "a")
	wantOnlyJSON(e.t, e.stop(d.process))
}

// pausesAndForgetsEveryPartition is a scenario of TestKafkaSource.
func pausesAndForgetsEveryPartition(e *env) {
	e.config.Tables["returns"] = "returns"
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 0, 1))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 1, 1))
	running := e.start()
	e.awaitTrue(`select count(*) = 2 from orders`)
	e.tidemark(0, "pause")
	e.stop(running)

	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 1))
	e.createTopic(e.topic("returns"), 1)
	e.produce(e.topic("returns"), 0, strings.Replace(changeRecord("insert", 0, 1), "orders", "returns", 1))
	for _, s := range e.statuses() {
		if !isPaused(s) {
			e.t.Fatalf("%s is %s", s.Name, s.State)
		}
	}
	e.tidemark(1, "run", "--once")
	running = e.launch()
	e.pages[running].awaitStream("the new partition to wait", func(s servedStream) bool { return strings.Contains(s.Name, "returns") && s.State == "paused" })
	const rows = `select (select count(*) from orders) + (select count(*) from returns)`
	wantValue(e, rows, 2)
	e.tidemark(0, "resume")
	e.awaitTrue(`select (` + rows + `) = 4`)
	e.stop(running)

	e.tidemark(0, "forget", "readmodel")
	wantValue(e, `select count(*) from tidemark.lanes`, 0)
	wantValue(e, rows, 4)
}

// warnsOfRetentionWhilePaused is a scenario of TestKafkaSource.
func warnsOfRetentionWhilePaused(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(time.Now(), "0", changeRecord("insert", 0, 1))
	e.runOnce()
	e.tidemark(0, "pause")
	e.produceKeyed(time.Now().Add(-time.Hour), "1", changeRecord("insert", 1, 1))
	e.awaitStatus("no warning, since the topic keeps its records for a week", func(s status) bool { return s.Warning == "" })
	e.configureTopic("retention.ms", "5400000")
	e.awaitWarningAboutPause("raise the topic's retention.ms")
	e.trimOrdersTopic(2)
	e.awaitWarningAboutPause("changes are lost")
}

// pauseWaitsUntilARebuildHasClearedItsTable is a scenario of TestKafkaSource.
func pauseWaitsUntilARebuildHasClearedItsTable(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 0))
	e.sql(`create table seen (n int)`)
	ctx, name, source := e.t.Context(), e.config.Name, newKafkaSource(e.kafka.Brokers(), e.db.Name())
	defer source.Close()
	sink := postgres.New(e.pg.Pool(), postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into seen values (1)`)
		return err
	}, postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `delete from seen`)
		return err
	})))
	e.must(pipeline.Run(ctx, name, source, sink, pipeline.Once(), quiet))

	release := e.holdLocks(`lock seen`)
	rebuilt := make(chan error, 1)
	go func() {
		_, err := pipeline.Rebuild(ctx, name, source, sink, nil, quiet)
		rebuilt <- err
	}()
	e.awaitTrue(`select exists (select from pg_locks where relation = 'seen'::regclass and not granted)`)
	impatient, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if pipeline.Pause(impatient, name, source, sink, quiet) == nil {
		e.t.Fatal("the stream was paused while its table was being cleared")
	}
	wantValue(e, `select count(*) from tidemark.streams where report::text like '%paused_at%'`, 0)

	release()
	e.must(pipeline.Pause(ctx, name, source, sink, quiet))
	if err := <-rebuilt; !errors.Is(err, pipeline.ErrPaused) { // It may have finished first.
		e.must(err)
	}
	_, err := pipeline.Resume(ctx, name, source, sink, quiet)
	e.must(err)
	e.must(pipeline.Run(ctx, name, source, sink, pipeline.Once(), quiet))
	wantValue(e, `select count(*) from seen`, 2)
}

// pausesAndForgetsInTheCheckpointTopic is a scenario of TestKafkaSink.
func pausesAndForgetsInTheCheckpointTopic(e *env) {
	frozen := e.start()
	e.insertRange(e.orders, 0, 2)
	e.awaitKeysInOrdersTopic(2)
	e.tidemark(0, "pause")
	e.insertRange(e.orders, 2, 3)
	e.pages[frozen].awaitState("paused")
	e.wantStatus("a pause", isPaused)
	e.wantOps("orders", map[string]int{"insert": 2})
	e.tidemark(0, "resume")
	e.awaitKeysInOrdersTopic(3)

	frozen.Freeze()
	e.insertRange(e.orders, 3, 4) // The new stream starts after this change, and the old one must not publish it.
	e.tidemark(0, "forget", "events")
	e.wantStatus("a new stream", func(s status) bool { return s.State == "new" })
	e.awaitNextSecond()
	e.runOnce()
	frozen.Thaw()
	e.insertRange(e.orders, 4, 5)
	e.awaitKeysInOrdersTopic(4)
	e.tidemark(0, "wait")
	e.wantOps("orders", map[string]int{"insert": 4})
}
