package pipeline_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestFencedHolderCommitsNothing(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		// Only the stamp may stop a: it does not learn from a renewal, and gets to E before b does.
		s.on(sim.Renew, func(call sim.Call) sim.Behavior {
			if call.Process == a {
				return sim.Behavior{Err: errBoom}
			}
			return sim.Behavior{}
		})
		s.start("b")
		s.on(sim.Next, func(call sim.Call) sim.Behavior {
			if call.Process != a {
				return sim.Behavior{Delay: time.Second}
			}
			return sim.Behavior{}
		})
		s.Write("E")
		s.during(time.Second, "a applies nothing", func() bool { return len(s.Applied()) == 0 })
		s.wantApplied("E")
		if ended(a) {
			s.t.Errorf("the deposed holder returned %v, and should stand by", a.Wait())
		}
	})
}

func TestHolderFrozenInItsTransactionIsReplaced(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		b := s.Run("b")
		s.next(sim.Project, sim.Behavior{Then: func() { a.Freeze(time.Minute) }})
		s.Write("E")
		if took := s.until("E is applied", func() bool { return s.Passed("E") }); took > defaultLease+time.Second {
			s.t.Errorf("the takeover took %s", took)
		}
		s.during(2*time.Minute, "b holds the stream", func() bool { return s.Status().Owner == "b" })

		s.stop(b)
		s.Write("F")
		s.wantApplied("E", "F")
	})
}

func TestSlowProjectorKeepsItsLease(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLease(time.Second))
		s.Run("b", pipeline.WithLease(time.Second))
		s.next(sim.Project, sim.Behavior{Delay: 5 * time.Minute, Alive: true})
		s.Write("E")
		s.during(5*time.Minute, "a runs, and is still applying E", func() bool {
			status := s.Status()
			return status.Owner == "a" && status.State == pipeline.StateRunning && !s.Passed("E")
		})
		s.wantApplied("E")
	})
}

func TestStandbyTakesOverWithinASecondOfAStop(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		s.Run("b")
		s.during(time.Minute, "b stands by", func() bool { return s.Status().Owner == "a" })
		a.Stop()
		took := s.until("b runs", func() bool { status := s.Status(); return status.Owner == "b" && status.State == pipeline.StateRunning })
		if took > time.Second {
			s.t.Errorf("the takeover took %s", took)
		}
	})
}

func TestDeadHolderShowsAsStoppedOnceItsLeaseRunsOut(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a").Kill()
		if took := s.until("it shows", func() bool { return s.Status().State == pipeline.StateStopped }); took > defaultLease {
			s.t.Errorf("that took %s", took)
		}
	})
}

func TestFenceThatCannotEndAHolderShowsAsBlocked(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		holder := s.hold(0)
		s.Write("E")
		s.Run("b")
		if status := s.wantState(pipeline.StateBlocked, recovery.Busy); !strings.Contains(status.Runbook, "backend 42") {
			s.t.Errorf("the runbook does not name the holder: %s", status.Runbook)
		}
		holder.Commit()
		s.wantState(pipeline.StateRunning, "")
		s.wantApplied("E")
	})
}

// A failover makes Postgres refuse writes for a while, and that is when the standby is needed.
func TestStandbyOutlivesARefusalByTheSink(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		b := s.Run("b")
		s.during(time.Second, "b stands by", func() bool { return !ended(b) })
		restore := s.always(sim.Acquire, sim.Behavior{Err: &recovery.Fault{Cause: recovery.SinkRefused, Err: errBoom}})
		s.during(time.Minute, "b keeps trying", func() bool { return !ended(b) })

		restore()
		s.stop(a)
		s.Write("E")
		s.wantApplied("E")
	})
}
