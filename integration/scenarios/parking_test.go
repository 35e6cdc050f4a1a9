package scenarios

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestTableParksRetriesAndDrops(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnBadEvent, e.config.Mappings = "", "park", map[string]string{"orders": "columns: {n: integer}"}
	set := func(id int, n bson.M) { e.update(e.orders, id, bson.M{"$set": n}) }
	e.sql(`create table orders (id text primary key, n integer constraint small check (n < 100))`)
	e.insertRange(e.orders, 0, 10)
	set(1, bson.M{"n": 1.5}) // The copy parks this one.
	e.runOnce()
	set(2, bson.M{"n": 200})
	e.runOnce()
	set(3, bson.M{"n": "three"})
	set(4, bson.M{"n": 4})
	e.runOnce()
	parked := e.wantParked("1", "2", "3")
	e.wantText(parked[0].Reason, "1.5", "n")
	e.wantCounts("orders", 1, 9, 3)
	e.wantText(e.tidemark(0, "status"), "TARGET", `1 event parked for orders: column "n" (integer) cannot take a value of type string`,
		`violates a check, or fits no partition, "small"`)
	wantValue(e, `select string_agg(id || '=' || n, ' ' order by id) from orders where id < '5'`, "0=0 2=0 3=0 4=4")

	// No process is running. The retry must write 300, and not the 200 that was parked.
	set(2, bson.M{"n": 300})
	e.runOnce()
	e.sql(`alter table orders drop constraint small`)
	e.wantText(e.tidemark(0, "dlq", "retry"), "3 parked before the retry, 2 now")
	wantValue(e, `select n from orders where id = '2'`, 300)
	e.wantCounts("orders", 2, 9, 2)

	p := e.start()
	set(3, bson.M{"n": 3})
	e.tidemark(0, "wait")
	parked = e.wantParked("1")
	e.wantText(e.tidemark(3, "verify"), "1 unfit")
	e.wantText(e.tidemark(1, "dlq", "drop", "--number", "999"), "no parked event with the number 999")
	e.tidemark(0, "dlq", "drop", "--number", fmt.Sprint(parked[0].Number))
	e.wantParked()
	e.wantCounts("orders", 3, 9, 0)
	if gaps := e.status().Gaps; len(gaps) != 1 || !strings.Contains(gaps[0].Effect, "_id 1") {
		t.Errorf("the gaps are %+v, want the drop", gaps)
	}
	e.stop(p)
}

func TestProjectorParksADocumentsLaterChangesBehindABadOne(t *testing.T) {
	e, _ := newEnv(t)
	e.enableImages()
	e.sql(`create table seen (at serial, id text, n integer)`)
	var fixed, down atomic.Bool
	sink := e.sink(postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[struct{ N int }]) error {
		_, err := tx.Exec(ctx, `insert into seen (id, n) values ($1, $2)`, c.Key, c.Document.N)
		switch {
		case down.Load():
			return errors.New("a service is down")
		case c.Document.N == 13 && !fixed.Load():
			return pipeline.Permanent(errors.New("unlucky"))
		}
		return err
	}, postgres.NeedsImages()))
	park := pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park})
	e.runLibraryOnce(e.watch(), sink)

	e.insertRange(e.orders, 1, 3)
	for _, change := range [][2]int{{1, 13}, {2, 1}, {1, 14}} {
		e.update(e.orders, change[0], bson.M{"$set": bson.M{"n": change[1]}})
	}
	e.wantText(e.runLibrary(e.watch(), sink, pipeline.Once()).wantHalt(recovery.BadEvent), "unlucky", "_id 1")

	down.Store(true)
	r := e.runLibrary(e.watch(), sink, park)
	e.awaitStatus("the outage to show", func(s status) bool { return s.Cause == "projector-failed" })
	e.wantParked()
	down.Store(false)
	e.must(pipeline.Wait(t.Context(), defaultStream, e.watch(), sink))
	e.wantParked("1", "1")

	e.must(pipeline.RetryParked(t.Context(), defaultStream, e.watch(), sink, nil))
	e.wantParked("1", "1")
	e.wantCounts("projector(orders)", 3, 0, 2)
	fixed.Store(true)
	e.must(pipeline.RetryParked(t.Context(), defaultStream, e.watch(), sink, nil))
	e.wantParked()
	wantValue(e, `select string_agg(id || '=' || n, ' ' order by at) from seen`, "1=0 2=0 2=1 1=13 1=14")
	e.wantCounts("projector(orders)", 5, 0, 0)
	r.stop()
}

func TestParkingIsLoggedOnceForEachCauseAndCounted(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnBadEvent = "", "park"
	e.mapOrdersAs("columns: {n: boolean, at: timestamptz}")
	e.insertRange(e.orders, 0, 500)
	e.insertInto("orders", bson.M{"_id": 500, "at": true})
	out := e.tidemark(0, "run", "--once")
	e.wantText(out, "parked=501", "orders is empty although its collection has documents")
	if lines := strings.Count(out, `msg="events were parked"`); lines != 2 {
		t.Fatalf("two causes have %d warnings:\n%s", lines, out)
	}
	e.wantCounts("orders", 0, 0, 501)
	warning := e.status().Warning
	e.wantText(warning, "Events are parked: 501", "orders is empty")
	e.wantText(e.runAdvised(warning, "dlq list"), "500")
	e.wantText(e.tidemark(0, "check"), "events are parked: 501", "orders is empty")

	// A stream that keeps running logs the parked events when it polls them. Each poll updates the count that the
	// observer gets and then logs, so the second count shows that the first poll has ended.
	columns := []mapping.Column{{Name: "n", Type: mapping.TypeBoolean}, {Name: "at", Type: mapping.TypeTimestamptz}}
	mirror := postgres.Mirror("orders", pgx.Identifier{"orders"}, postgres.Mapped(mapping.Spec{Columns: columns}))
	r := e.runLibrary(e.watch(), e.sink(mirror), pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	r.awaitStatus("the first poll", func(s pipeline.Status) bool { return s.Parked == 501 })
	e.insertOrder(501)
	r.awaitStatus("a later poll", func(s pipeline.Status) bool { return s.Parked == 502 })
	r.stop()
	e.wantText(r.output(), "events were parked")
}

// The request to drop waits behind a commit that a lock holds up. Meanwhile the command that sent it is interrupted.
func TestInterruptedDropIsNotCarriedOutLater(t *testing.T) {
	e, _ := newEnv(t)
	e.config.OnBadEvent, e.config.Lease, e.config.Mappings = "park", "10s", map[string]string{"orders": "columns: {n: integer}"}
	p := e.start()
	e.insertInto("orders", bson.M{"_id": 1, "n": "one"})
	e.awaitStatus("the event to be parked", func(s status) bool { return s.Parked == 1 })

	release := e.holdLocks(`insert into orders (id) values ('2')`)
	e.insertRange(e.orders, 2, 3)
	e.awaitLockWait()
	drop := integration.StartProcess(t, e.command("dlq", "drop"))
	e.awaitTrue(`select coalesce(max((request::jsonb->>'beat')::int), 0) > 6 from tidemark.requests`)
	e.wantExit(drop, drop.Stop(), 1)
	release()

	// The holder takes this request, so it has had its chance to take the earlier one.
	e.tidemark(0, "dlq", "retry")
	e.stop(p)
	if s := e.status(); s.Parked != 1 || len(s.Gaps) > 0 {
		t.Fatalf("the status is %+v, and the drop said:\n%s", s, drop.Output())
	}
	e.wantText(drop.Output(), "will not be carried out")
}
