package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var errOwnCallRuns = &dedup.BusyError{Holder: "a call of this process that has not returned"}

// callsOnThePool are those that fail when only the lease's own connection works.
var callsOnThePool = []sim.Op{sim.Begin, sim.Fence, sim.Posted, sim.Acquire}

// simulateWithTargets is simulate for a sink that has targets.
func simulateWithTargets(t *testing.T, test func(*harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.NewWithDocuments(t), t: t}
		s.Script(s.fate)
		test(s)
	})
}

// startPair starts the holder a, and then the standby b.
func (s *harness) startPair() {
	s.t.Helper()
	s.Process("a", sim.Sums("sums")).Run()
	s.wantState(pipeline.StateRunning, "")
	s.Process("b", sim.Sums("sums")).Run()
	time.Sleep(5 * time.Second)
}

// failFor makes the calls of op fail in the named processes.
func (s *harness) failFor(op sim.Op, fate sim.Behavior, names ...string) (restore func()) {
	return s.on(op, func(call sim.Call) sim.Behavior {
		if slices.Contains(names, call.Process.Name()) {
			return fate
		}
		return sim.Behavior{}
	})
}

// cutOff lets the named processes' requests to the source time out, after as long as MongoDB's would.
func (s *harness) cutOff(names ...string) (restore func()) {
	next := s.failFor(sim.Next, sim.Behavior{Delay: 15 * time.Second, Err: context.DeadlineExceeded}, names...)
	inspect := s.failFor(sim.Inspect, sim.Behavior{Delay: 5 * time.Second, Err: &recovery.Fault{Cause: recovery.SourceUnreachable, Err: errBoom}}, names...)
	time.Sleep(time.Second) // for the call that was in flight
	return func() { next(); inspect() }
}

func (s *harness) wantEPassedInTime() {
	s.t.Helper()
	if took := s.until("the mark passes E", func() bool { return s.Passed("E") }); took > 30*time.Second {
		s.t.Errorf("the mark passed E after %s", took)
	}
}

func TestHolderThatCannotAdvanceGivesWay(t *testing.T) {
	for name, fault := range map[string]func(*harness){
		"it alone has lost the source": func(s *harness) { s.cutOff("a") },
		"its projector fails":          func(s *harness) { s.failFor(sim.Project, sim.Behavior{Err: errBoom}, "a") },
		"its lane stays BUSY":          func(s *harness) { s.failFor(sim.Begin, sim.Behavior{Err: errOwnCallRuns}, "a") },
		"only its renewals reach the sink": func(s *harness) {
			for _, op := range callsOnThePool {
				s.failFor(op, sim.Behavior{Err: errBoom}, "a")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithTargets(t, func(s *harness) {
				s.startPair()
				fault(s)
				s.Write("E")
				s.wantEPassedInTime()
				s.during(5*time.Minute, "b keeps the lease", func() bool { return s.Status().Owner == "b" })
			})
		})
	}
}

func TestLeaseStaysWhereNoProcessCouldDoBetter(t *testing.T) {
	for name, fault := range map[string]func(*harness) (restore func()){
		"both have lost the source": func(s *harness) func() { return s.cutOff("a", "b") },
		"the projector is slow": func(s *harness) func() {
			s.next(sim.Project, sim.Behavior{Err: errBoom})
			s.next(sim.Project, sim.Behavior{Err: errBoom})
			return s.always(sim.Project, sim.Behavior{Delay: 5 * time.Minute})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithTargets(t, func(s *harness) {
				s.startPair()
				releases, restore := s.count(sim.Release), fault(s)
				s.Write("E")
				s.during(5*time.Minute, "a keeps the lease", func() bool { return releases.Load() == 0 })
				restore()
				s.wantEPassedInTime()
			})
		})
	}
}

func TestProcessesThatBothFailPassTheLeaseSlowly(t *testing.T) {
	simulateWithTargets(t, func(s *harness) {
		s.startPair()
		releases, restore := s.count(sim.Release), s.always(sim.Project, sim.Behavior{Err: errBoom})
		s.Write("E")
		time.Sleep(10 * time.Minute)
		if n := releases.Load(); n < 2 || n > 14 {
			s.t.Errorf("the lease was released %d times in ten minutes", n)
		}
		restore()
		s.wantEPassedInTime()
	})
}

func TestHolderThatGivesWayToNobodySaysWhy(t *testing.T) {
	simulateWithTargets(t, func(s *harness) {
		s.Process("a", sim.Sums("sums")).Run()
		s.wantState(pipeline.StateRunning, "")
		var restores []func()
		for _, op := range callsOnThePool {
			restores = append(restores, s.always(op, sim.Behavior{Err: errBoom}))
		}
		s.Write("E")
		s.wantState(pipeline.StateStopped, recovery.SinkFailed)
		for _, restore := range restores {
			restore()
		}
		s.wantEPassedInTime()
	})
}

func TestHolderGivesWayWithoutAMailbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.New(t), t: t}
		s.Script(s.fate)
		s.start("a")
		s.Run("b")
		s.cutOff("a")
		s.Write("E")
		s.wantEPassedInTime()
		s.during(5*time.Minute, "b keeps the lease", func() bool { return s.Status().Owner == "b" })
	})
}

func TestLoneHolderWithoutAMailboxSeldomReleasesTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.New(t), t: t}
		s.Script(s.fate)
		s.start("a")
		releases, restore := s.count(sim.Release), s.cutOff("a")
		s.Write("E")
		time.Sleep(12 * time.Minute)
		if n, status := releases.Load(), s.Status(); n != 3 || status.Owner != "a" {
			t.Errorf("after %d releases, the status is %+v", n, status)
		}
		restore()
		s.wantEPassedInTime()
	})
}

func TestHaltStoredJustBeforeAStandbyTakesTheLeaseIsKept(t *testing.T) {
	simulate(t, func(s *harness) {
		holder := s.start("a")
		// The standby has read the ledger. While its request for the lease is on its way, the holder halts.
		var delayed atomic.Bool
		s.on(sim.Acquire, func(sim.Call) sim.Behavior {
			delayed.Store(true)
			return sim.Behavior{Delay: 5 * time.Second}
		})
		s.failFor(sim.Inspect, sim.Behavior{Err: &recovery.Fault{Cause: recovery.SourceRefused, Err: errBoom}}, "b")
		standby := s.Run("b")
		s.until("the standby asks for the lease", delayed.Load)
		s.Drop("drop")
		s.wantHalt(holder, recovery.Invalidated)
		if err := s.result(standby); !errors.Is(err, errBoom) {
			s.t.Fatalf("the standby's Run = %v", err)
		}
		if status := s.Status(); status.State != pipeline.StateHalted || status.Cause != recovery.Invalidated {
			s.t.Errorf("the halt is lost: %+v", status)
		}
	})
}
