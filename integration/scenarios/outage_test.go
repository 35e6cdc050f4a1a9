package scenarios

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestSourceErrorsAreRetriedFromTheLedger(t *testing.T) {
	e, rs := newEnv(t)
	e.createCounts()
	page, monitored := newPage(t)
	r := e.runLibrary(e.watch(), e.sink(counter()), monitored).awaitRunning()
	stopWrites := e.startOrderWrites()
	faults := []func(){
		func() { awaitClosed(t, "a getMore to fail", rs.FailNextGetMore(133, resumableLabel)) },
		func() { awaitClosed(t, "a getMore to fail", rs.FailNextGetMore(189)) }, // Older servers send this resumable code without a label.
		func() { awaitClosed(t, "a getMore to fail", rs.FailNextGetMore(43)) },
		func() { awaitClosed(t, "a getMore to fail", rs.FailNextGetMore(8)) }, // This code is known neither as resumable nor as permanent.
		func() {
			before := page.reopens(recovery.SourceFailed)
			integration.Eventually(t, "killOp to hit a getMore", func() error {
				for _, c := range e.cursors() {
					if c.isBeingRead() {
						e.adminCommand(bson.D{{Key: "killOp", Value: 1}, {Key: "op", Value: c.OpID}})
					}
				}
				if page.reopens(recovery.SourceFailed) == before {
					return errors.New("the stream has not failed")
				}
				return nil
			})
		},
	}
	for i, fault := range faults {
		e.awaitMoreCounts(20)
		fault()
		page.awaitReopens(i+1, recovery.SourceFailed) // This shows that the driver did not resume by itself.
	}
	stopWrites()
	e.awaitCounts()
	r.awaitRunning().stop()
	r.wantLogged("cause=source-failed", len(faults))
	e.wantEachChangeOnce()
}

func TestPostgresOutageShowsAsRecoveringAndCatchesUp(t *testing.T) {
	e, _ := newEnv(t)
	e.createCounts()
	link := e.pg.Link()
	pool, err := pgxpool.New(t.Context(), link.URL())
	e.must(err)
	t.Cleanup(pool.Close)
	page, monitored := newPage(t)
	r := e.runLibrary(e.watch(), postgres.New(pool, counter()), monitored).awaitRunning()
	link.Cut()
	r.awaitState(pipeline.StateRecovering) // The outage must show although the stream is idle.
	e.insertRange(e.orders, 0, 100)
	// Seven retries take several leases, and longer than a first start would wait.
	page.awaitReopens(7, recovery.SinkFailed, recovery.SinkUnreachable)
	r.awaitRecovering(recovery.SinkUnreachable)
	link.Heal()
	e.awaitCounts()
	r.awaitRunning().stop()
	r.wantLogged("msg=recovering", 7)
}

func TestStreamWithACheckpointWaitsForMongoDB(t *testing.T) {
	e, rs := newEnv(t)
	link := rs.Link()
	e.config.MongoURL = link.URL()
	e.runOnce()
	link.Cut()
	p := e.launch()
	e.awaitStatus("the outage to show", func(s status) bool {
		return s.State == "recovering" && s.Cause == "source-unreachable" && s.Runbook != ""
	})
	e.insertRange(e.orders, 0, 10)
	link.Heal()
	e.awaitMirror(e.orders, "orders")
	e.awaitStatus("the stream to run", func(s status) bool { return s.State == "running" && s.Runbook == "" && *s.Lag == 0 })
	failures := []recovery.Cause{recovery.SourceFailed, recovery.SourceUnreachable}
	before := e.pages[p].reopens(failures...)
	link.Stall()
	e.awaitStatus("the stalled connection to show", func(s status) bool { return s.State == "recovering" })
	e.pages[p].awaitReopens(before+1, failures...)
	e.wantText(e.stop(p), "no reply in 15s")
}

func TestCommitThatHangsTimesOutAndIsRetried(t *testing.T) {
	e, _ := newEnv(t)
	e.createCounts()
	// The first commit hangs, which the client cannot tell from a reply that was lost on an open connection.
	e.sql(`
create sequence commits;
create function hang() returns trigger language plpgsql as $$ begin
    if nextval('commits') = 1 then perform pg_sleep(3600); end if;
    return null;
end $$;
create constraint trigger hang after insert on counts initially deferred for each row execute function hang()`)
	r := e.runLibrary(e.watch(), e.sink(counter())).awaitRunning()
	e.insertOrder(1)
	e.awaitCounts()
	r.awaitRunning().stop()
	r.wantLogged("no reply from Postgres", 1)
	e.wantEachChangeOnce()
}
