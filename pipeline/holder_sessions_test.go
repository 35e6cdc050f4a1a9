package pipeline_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestIdleTokenDoesNotPassASlowSpan(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		s.next(sim.Project, sim.Behavior{Delay: time.Minute})
		s.Write("E")
		for range 5 {
			s.during(time.Second, "the mark waits for E", func() bool { return !s.Passed("E") })
			s.Tick()
		}
		a.Kill()
		s.Run("b")
		s.wantApplied("E")
	})
}

func TestIdleProgressIsStored(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLanes(3))
		was := s.Ledger().Mark().Position
		s.Tick()
		if took := s.until("the mark moves", func() bool { return s.Ledger().Mark().Position.After(was) }); took > time.Second {
			s.t.Errorf("that took %s", took)
		}
	})
}

func TestFailingProjectorIsRetriedAndNeverShowsAsRunning(t *testing.T) {
	for runbook, fail := range map[string]func(sim.Call) sim.Behavior{
		"boom":                func(sim.Call) sim.Behavior { return sim.Behavior{Err: errBoom} },
		"panicked: boom":      func(sim.Call) sim.Behavior { panic(errBoom) },
		"ended its goroutine": func(sim.Call) sim.Behavior { runtime.Goexit(); return sim.Behavior{} },
	} {
		t.Run(runbook, func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.start("a")
				restore := s.on(sim.Project, fail)
				s.Write("E")
				s.wantState(pipeline.StateRecovering, recovery.ProjectorFailed)
				s.during(time.Minute, "it shows the fault", func() bool {
					status := s.Status()
					return status.State == pipeline.StateRecovering && strings.Contains(status.Runbook, runbook) && !s.Passed("E")
				})
				restore()
				s.wantApplied("E")
				s.wantState(pipeline.StateRunning, "")
			})
		})
	}
}

func TestOutageOfHoursIsRetriedWithCappedWaits(t *testing.T) {
	for _, op := range []sim.Op{sim.Inspect, sim.Fence} {
		t.Run(string(op), func(t *testing.T) {
			simulate(t, func(s *harness) {
				a := s.start("a")
				restore := s.always(op, sim.Behavior{Err: errBoom})
				s.next(sim.Next, sim.Behavior{Err: errBoom})
				s.Write("E")
				s.during(2*time.Hour, "Run goes on", func() bool { return !ended(a) && !s.Passed("E") })
				restore()
				if took := s.until("E is applied", func() bool { return s.Passed("E") }); took > 8*time.Second {
					s.t.Errorf("it came back after %s", took)
				}
			})
		})
	}
}

func TestWaitsAreShortAgainAfterProgress(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		for _, name := range strings.Split("ABCDEFGHIJKL", "") {
			s.next(sim.Project, sim.Behavior{Err: errBoom})
			s.Write(name)
			if took := s.until("it is applied", func() bool { return s.Passed(name) }); took > 500*time.Millisecond {
				s.t.Fatalf("%s took %s after one fault", name, took)
			}
		}
	})
}

func TestCommitWithUnknownOutcomeTakesEffectOnce(t *testing.T) {
	for name, fate := range map[string]sim.Behavior{
		"failed":     {Err: errBoom},
		"reply lost": {Err: errBoom, TakesEffect: true},
		"late":       {Err: errBoom, TakesEffect: true, Late: 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.start("a")
				s.next(sim.Commit, fate)
				s.Write("E")
				s.untilOpens(2)
				s.Write("F")
				s.wantApplied("E", "F")
			})
		})
	}
}

func TestCommitsThatTheSinkLosesAreReplayed(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		before := s.Commits()
		s.Write("E")
		s.wantApplied("E")
		s.Rewind(s.Commits() - before)
		s.Write("F")
		s.wantApplied("E", "F")
	})
}

// The waiver moves no position, so a claim that compared only positions would not miss it.
func TestGapThatTheSinkLosesIsRecordedAgain(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", continueOnDrop)
		before := s.Commits()
		s.next(sim.Open, sim.Behavior{Then: func() { s.Rewind(s.Commits() - before) }})
		s.Drop("drop")
		s.wantApplied("drop")
		if gaps := s.Status().Gaps; len(gaps) != 1 {
			s.t.Errorf("gaps = %+v, want one", gaps)
		}
	})
}

func TestGapThatLandsLateIsRecordedOnce(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", continueOnDrop)
		s.next(sim.Rewrite, sim.Behavior{Err: errBoom, TakesEffect: true, Late: time.Second})
		s.next(sim.Open, sim.Behavior{Delay: 2 * time.Second})
		s.Drop("drop")
		s.wantApplied("drop")
		if gaps := s.Status().Gaps; len(gaps) != 1 {
			s.t.Errorf("gaps = %+v, want one", gaps)
		}
	})
}

func TestChangedFilterOpensByTime(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		s.Write("E")
		s.wantApplied("E")
		s.stop(a)
		s.stop(s.start("b"))
		s.Refilter()
		s.Write("F")
		s.Run("c")
		s.wantApplied("E", "F")
		var methods []recovery.Method
		for _, opening := range s.Opens() {
			methods = append(methods, opening.Method)
		}
		equal(s.t, "the methods", methods, []recovery.Method{recovery.StartAt, recovery.ResumeAfter, recovery.StartAt})
	})
}

func TestReopenOnRequestIsNotAFault(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		for i := range 30 {
			s.next(sim.Next, sim.Behavior{Err: pipeline.ErrReopen})
			s.during(time.Second, "it runs", func() bool { return s.Status().State == pipeline.StateRunning })
			if opens := len(s.Opens()); opens != i+2 {
				s.t.Fatalf("%d opens after %d requests", opens, i+1)
			}
		}
	})
}

func TestSourceThatOnlyAsksToBeReopenedIsSlowedAndShown(t *testing.T) {
	simulate(t, func(s *harness) {
		restore := s.always(sim.Next, sim.Behavior{Delay: time.Millisecond, Err: pipeline.ErrReopen})
		s.Write("E")
		s.Run("a")
		s.wantState(pipeline.StateBlocked, recovery.NoProgress)
		s.during(time.Minute, "it backs off", func() bool { return len(s.Opens()) < 100 })
		restore()
		s.wantApplied("E")
	})
}

func TestWhatWasReadIsAppliedBeforeLostHistoryHalts(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		holder := s.hold(0)
		s.Write("E")
		s.untilBusy()
		s.next(sim.Next, sim.Behavior{Err: &recovery.Fault{Cause: recovery.HistoryLost, Err: errBoom}})
		s.during(time.Minute, "it waits for the claim", func() bool { return !ended(a) })
		holder.Rollback()
		s.wantHalt(a, recovery.HistoryLost)
		if !slices.Contains(s.Applied(), "E") {
			s.t.Error("E was read and not applied")
		}
	})
}
