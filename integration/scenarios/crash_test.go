package scenarios

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestRepeatedKillsWithChangingLanesApplyEachChangeOnce(t *testing.T) {
	e, _ := newEnv(t)
	e.countOnce()
	stopWrites := e.startOrderWrites()
	uneven := 0
	for _, e.config.Lanes = range []int{1, 4, 2, 7, 1, 3, 8, 5} {
		p := e.startCounter()
		e.awaitStatus("the new number of lanes", func(s status) bool { return s.Lanes == e.config.Lanes })
		// A stream that starts behind changes its cursor when it has caught up, and a held lane would stop that.
		e.must(pipeline.Wait(t.Context(), defaultStream, e.watch(), e.sink(counter())))
		e.awaitMoreCounts(200)
		if e.config.Lanes > 1 {
			// Holding one lane back makes sure that the others are ahead of the mark at the kill.
			release := e.holdLane(1)
			e.awaitMoreCounts(20)
			p.Kill()
			release()
		}
		p.Kill()
		if queryValue[int](e, `select count(distinct state->>'position') from tidemark.lanes`) > 1 {
			uneven++
		}
	}
	stopWrites()
	e.countOnce()
	e.wantEachChangeOnce()
	if uneven == 0 {
		t.Fatal("no kill left a lane ahead of the mark")
	}
}

func TestInsertManyKilledHalfWayAppliesEachOnce(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lanes = 2
	e.countOnce()
	e.insertRange(e.orders, 0, 5000)
	// A row that is being inserted elsewhere stops one lane in the middle of a cluster time.
	release := e.holdLocks(`insert into counts values ('3210', 0, true)`)
	p := e.startCounter()
	e.awaitLockWait()
	e.awaitTrue(`select count(*) between 2000 and 4999 from counts`)
	p.Kill()
	release()
	e.countOnce()
	e.wantEachChangeOnce()
	e.wantApplied(5000)
}

func TestPostgresCrashLosesAndRepeatsNothing(t *testing.T) {
	for _, durability := range []string{"on", "off"} { // With off, a crash loses the last commits along with their checkpoints.
		t.Run("synchronous_commit="+durability, func(t *testing.T) {
			e, _ := newEnv(t)
			e.sql(`do $$ begin execute format('alter database %I set synchronous_commit = ` + durability + `', current_database()); end $$`)
			e.config.Lanes = 2
			p := e.startCounter()
			stopWrites := e.startOrderWrites()
			for range 2 {
				e.awaitMoreCounts(300)
				e.pg.Crash()
				e.pages[p].awaitRecovering()
				e.pg.Restart()
			}
			e.awaitMoreCounts(100)
			stopWrites()
			e.awaitCounts()
			e.wantText(e.stop(p), "WARN recovering")
			e.wantEachChangeOnce()
		})
	}
}

func TestLostCommitReplyIsSettledByTheLedger(t *testing.T) {
	e, _ := newEnv(t)
	link := e.pg.Link()
	e.config.PostgresURL = link.URL()
	p := e.startCounter()
	stopWrites := e.startOrderWrites()
	for range 5 {
		e.awaitMoreCounts(50)
		awaitClosed(t, "a commit's reply to be lost", link.LoseCommitReply())
	}
	stopWrites()
	e.awaitCounts()
	e.stop(p)
	e.wantText(p.Output(), "cause=sink-failed", "commit lane 0")
	e.wantEachChangeOnce()
}

func TestIdleProgressNeverPassesAnUnfinishedSpan(t *testing.T) {
	e, _ := newEnv(t)
	p := e.startCounter()
	release := e.holdCounter()
	e.insertRange(e.orders, 0, 1)
	e.awaitLockWait()
	mark := e.status().Mark
	e.insertRange(e.db.Collection("unwatched"), 0, 1)
	// By now the idle token has been read, and is overdue to be stored.
	e.awaitTrue(`select exists (select from pg_stat_activity where wait_event_type = 'Lock' and now() - xact_start > interval '2 seconds')`)
	p.Kill()
	release()
	if now := e.status().Mark; now != mark {
		t.Fatalf("the mark went from %v to %v past an unfinished span", mark, now)
	}
	e.countOnce()
	e.wantEachChangeOnce()
}

func TestAttemptThatOutlivesItsConnectionIsEnded(t *testing.T) {
	e, _ := newEnv(t)
	link := e.pg.Link()
	e.config.PostgresURL = link.URL()
	p := e.startCounter()
	// A backend that waits for a lock does not notice that its client has gone.
	release := e.holdLocks(`insert into counts values ('0', 0, true)`)
	e.insertRange(e.orders, 0, 10)
	e.awaitLockWait()
	orphan := queryValue[int](e, `select pid from pg_stat_activity where wait_event_type = 'Lock'`)
	link.Cut()
	e.pages[p].awaitRecovering()
	link.Heal()
	e.awaitTrue(fmt.Sprintf(`select not exists (select from pg_stat_activity where pid = %d)`, orphan))
	release()
	e.awaitCounts()
	e.wantText(e.stop(p), "WARN recovering")
	wantValue(e, `select epoch from tidemark.streams`, 1)
}

func TestStepDownsAndARollbackApplyEachChangeOnce(t *testing.T) {
	e, rs := newEnv(t, integration.Members(3))
	e.config.Lanes = 2
	p := e.startCounter()
	stopWrites := e.startOrderWrites()
	for range 2 {
		e.awaitMoreCounts(100)
		rs.StepDown()
	}
	e.awaitMoreCounts(100)

	rs.StopReplication()
	e.must(e.db.RunCommand(t.Context(), bson.D{
		{Key: "insert", Value: "orders"}, {Key: "documents", Value: []bson.M{{"_id": -1, "n": 0}}}, {Key: "writeConcern", Value: bson.M{"w": 1}},
	}).Err())
	rs.KillPrimary()
	rs.Restart()
	if n, err := e.orders.CountDocuments(t.Context(), bson.M{"_id": -1}); n != 0 || err != nil {
		t.Fatalf("the write was not rolled back (%d, %v)", n, err)
	}
	e.awaitMoreCounts(100)
	stopWrites()
	e.awaitCounts()
	e.stop(p)
	e.wantEachChangeOnce()
	wantValue(e, `select count(*) from counts where id = '-1'`, 0)
}
