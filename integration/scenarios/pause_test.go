package scenarios

import (
	"net/http"
	"strings"
	"testing"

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
	)
	t.Run("pausedStreamSaysThatItsPositionIsLost", func(t *testing.T) {
		e := setUp(t)
		e.insertRange(e.orders, 0, 1)
		e.runOnce()
		e.tidemark(0, "pause")
		rs.WrapOplog()
		warning := e.status().Warning
		e.wantText(warning, "no longer reaches back")
		e.runAdvised(warning, "resume")
		e.wantHalt("history-lost")
	})
}

func isPaused(s status) bool { return s.State == "paused" }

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
	e.wantText(e.wantStatus("a pause", isPaused).Warning, "The oplog reaches back only") // The replica set is new.
	holder.Kill()
	e.pages[standby].awaitState("paused")
	e.pages[standby].awaitReady()
	e.pages[standby].await("the state and a warning in the metrics", "/metrics", func(r httpReply) bool {
		return strings.Contains(r.body, `state="paused",stream="shop/readmodel"} 1`) && strings.Contains(r.body, `tidemark_warning{stream="shop/readmodel"} 1`)
	})
	e.wantText(e.stop(standby), "The oplog reaches back only")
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

// The server goes on with the build of an index although its client has frozen.
func pauseEndsTheWorkOfAFrozenHolder(e *env) {
	const builds = `select count(*) from pg_stat_activity where state = 'active' and query like 'create index concurrently%'`
	e.mapOrdersAs("columns: {n: bigint}")
	e.insertRange(e.orders, 0, 2)
	e.runOnce()
	e.mapOrdersAs("columns: {n: bigint}, indexes: [n]")
	release := e.holdLocks(`lock orders in row exclusive mode`)
	frozen := e.start()
	e.awaitTrue(`select (` + builds + `) = 1`)
	frozen.Freeze()
	e.tidemark(0, "pause")
	wantValue(e, builds, 0)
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
