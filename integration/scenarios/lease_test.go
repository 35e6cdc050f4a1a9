package scenarios

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestHolderFrozenInsideItsTransactionIsReplacedAndWritesNothingAfter(t *testing.T) {
	e, _ := newEnv(t)
	frozen := e.startCounter()
	release := e.holdCounter()
	e.insertRange(e.orders, 0, 100)
	e.awaitLockWait()
	e.config.Lease = longLease // The first process must not be able to take the stream back.
	standby := e.launchCounter(false)
	e.pages[standby].awaitStandby()
	frozen.Freeze()
	release()
	// The frozen transaction has written all hundred rows, and keeps them locked.
	e.pages[standby].awaitHolder()
	e.awaitCounts()

	stopWrites := e.startOrderWrites()
	frozen.Thaw()
	e.pages[frozen].awaitStandby()
	e.awaitMoreCounts(100)
	e.stop(standby) // The first process then takes over again.
	e.awaitMoreCounts(100)
	stopWrites()
	e.awaitCounts()
	e.wantText(e.stop(frozen), "lost the lease", "standing by")
	e.wantEachChangeOnce()
}

func TestSlowProjectorKeepsItsLease(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lease = "5s" // This outlasts the pauses of a busy machine.
	holder := e.startCounter()
	standby := e.launchCounter(false)
	e.pages[standby].awaitStandby()
	release := e.holdCounter()
	e.insertRange(e.orders, 0, 10)
	e.awaitTrue(`select exists (select from pg_stat_activity where wait_event_type = 'Lock' and now() - xact_start > interval '20 seconds')`)
	release()
	e.awaitCounts()
	wantValue(e, `select epoch from tidemark.streams`, 1)
	if output := e.stop(holder); strings.Contains(output, "gone silent") {
		t.Errorf("a slow statement was taken for a silent connection:\n%s", output)
	}
}

func TestGracefulStopReleasesTheLeaseToTheStandby(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lease = longLease
	first := e.start()
	second := e.startStandby()
	e.insertRange(e.orders, 0, 50)
	e.stop(first)
	e.pages[second].awaitHolder()
	e.update(e.orders, 7, bson.M{"$set": bson.M{"n": 1}})
	e.awaitMirror(e.orders, "orders")
	e.wantText(e.stop(second), "standing by", "msg=ready")
	if s := e.status(); s.State != "stopped" || s.Owner != "" || s.Applied != 51 {
		t.Fatalf("the status is %+v, want stopped with 51 applied", s)
	}
}

func TestProcessesThatStartTogetherShareOneLedger(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lease = longLease
	e.insertOrder(1)
	var all []*integration.Process
	for range 4 {
		all = append(all, e.launch("--once"))
	}
	for _, p := range all {
		e.awaitExit(p, 0)
		if strings.Contains(p.Output(), "WARN") {
			t.Fatalf("a process logged a warning:\n%s", p.Output())
		}
	}
	wantValue(e, `select epoch from tidemark.streams`, 4)
}
