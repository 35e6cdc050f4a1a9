package pipeline_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestStatusFollowsAStreamsLife(t *testing.T) {
	simulate(t, func(s *harness) {
		s.wantState(pipeline.StateNew, "")
		a := s.start("a", pipeline.WithLanes(2))
		s.Transact(inLane(0, "E"), inLane(1, "F"), inLane(1, "G"))
		s.until("all is applied", func() bool { return s.Passed("G") })
		s.during(time.Minute, "an idle holder has no lag", func() bool { return s.Status().Lag < time.Second })
		s.stop(a)
		status := s.wantState(pipeline.StateStopped, "")
		if status.Applied != 3 || status.Lanes != 2 || status.Owner != "" || status.Lag < time.Minute {
			s.t.Errorf("status = %+v", status)
		}
	})
}

func TestHeldClaimShowsWhoAndSinceWhen(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLanes(2))
		holder, since := s.hold(1), time.Now()
		s.Transact(inLane(1, "E"))
		s.during(4*time.Second, "a short wait does not count as blocked", func() bool { return s.Status().State == pipeline.StateRunning })
		s.wantState(pipeline.StateBlocked, recovery.Busy)
		s.next(sim.Next, sim.Behavior{Err: errBoom})
		s.during(time.Minute, "the claim shows, across a reopen too", func() bool {
			status := s.Status()
			return status.State == pipeline.StateBlocked && strings.Contains(status.Runbook, "backend 42") && status.Lag > 0 &&
				slices.Equal(status.Busy, []pipeline.BusyClaim{{Lane: 1, Holder: "backend 42", Since: since.UTC()}})
		})
		holder.Rollback()
		if status := s.wantState(pipeline.StateRunning, ""); len(status.Busy) > 0 {
			s.t.Errorf("still busy: %+v", status.Busy)
		}
		s.wantApplied("E")
	})
}

func TestHolderThatCannotReadItsLedgerShowsItsLag(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		s.hold(0)
		s.Write("E")
		s.Run("b")
		time.Sleep(time.Minute)
		if status := s.wantState(pipeline.StateBlocked, recovery.Busy); status.Lag < time.Minute {
			s.t.Errorf("after a minute the lag is %s", status.Lag)
		}
	})
}

// In the next two tests no later claim finds the lane free, so something else must clear BUSY.
func TestBusyEndsWhenItsHolderCommitsBetweenSessions(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		holder := s.hold(0)
		s.Write("E")
		s.wantState(pipeline.StateBlocked, recovery.Busy)
		s.next(sim.Fence, sim.Behavior{Then: holder.Commit})
		s.next(sim.Next, sim.Behavior{Err: errBoom})
		s.wantApplied("E")
		if took := s.until("it runs", func() bool { return s.Status().State == pipeline.StateRunning }); took > time.Second {
			s.t.Errorf("it showed as blocked for %s more", took)
		}
	})
}

func TestBusyDoesNotHideAnOutageOfTheSource(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		holder := s.hold(0)
		s.Write("E")
		s.wantState(pipeline.StateBlocked, recovery.Busy)
		s.always(sim.Inspect, sim.Behavior{Err: errBoom, Then: holder.Rollback})
		s.next(sim.Next, sim.Behavior{Err: errBoom})
		s.wantState(pipeline.StateRecovering, recovery.SourceFailed)
	})
}

func TestSilentAttemptShowsAsStuck(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.next(sim.Project, sim.Behavior{Delay: 90 * time.Second})
		s.Write("E")
		took := s.until("it is stuck", func() bool {
			status := s.Status()
			return status.State == pipeline.StateBlocked && status.Cause == recovery.Stuck
		})
		if took < 30*time.Second || took > time.Minute {
			s.t.Errorf("it showed after %s", took)
		}
		s.wantApplied("E")
		s.wantState(pipeline.StateRunning, "")
	})
}

func TestCursorsWithoutProgressShowAsNoProgress(t *testing.T) {
	simulate(t, func(s *harness) {
		restore := s.always(sim.Next, sim.Behavior{Delay: 8 * time.Second, Err: errResumable})
		s.Write("E")
		s.Run("a")
		s.wantState(pipeline.StateBlocked, recovery.NoProgress)
		s.during(time.Minute, "an open cursor does not clear it", func() bool { return s.Status().Cause == recovery.NoProgress })
		restore()
		s.wantApplied("E")
		s.wantState(pipeline.StateRunning, "")
	})
}

func TestFailedLaneShowsWhileAnotherIsStillAtWork(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLanes(2))
		s.on(sim.Project, func(call sim.Call) sim.Behavior {
			return []sim.Behavior{{Delay: time.Minute}, {Delay: time.Millisecond, Err: errBoom}}[call.Lane]
		})
		s.Transact(inLane(0, "E"), inLane(1, "F"))
		if took := s.until("it shows", func() bool { return s.Status().Cause == recovery.ProjectorFailed }); took > time.Second {
			s.t.Errorf("it showed as running for %s", took)
		}
	})
}

// Lane 0 fails last, and earlier in the stream. Getting past that proves nothing about lane 1.
func TestFaultShowsUntilTheFurthestFailureIsFixed(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLanes(2))
		s.on(sim.Project, func(call sim.Call) sim.Behavior {
			switch {
			case call.Lane == 1:
				return sim.Behavior{Delay: 2 * time.Second, Err: errBoom}
			case call.N == 1:
				return sim.Behavior{Delay: 4 * time.Second, Err: errBoom}
			}
			return sim.Behavior{}
		})
		s.Transact(inLane(0, "E"))
		s.during(time.Second, "E is being applied", func() bool { return !s.Passed("E") })
		s.Transact(inLane(1, "F"))
		s.wantState(pipeline.StateRecovering, recovery.ProjectorFailed)
		s.during(time.Minute, "the fault is still shown", func() bool { return s.Status().State == pipeline.StateRecovering })
		s.wantApplied("E")
	})
}

func TestObserverHearsOfAnOutageOfAnIdleStreamsSink(t *testing.T) {
	simulate(t, func(s *harness) {
		var mu sync.Mutex
		var states []pipeline.State
		a := s.start("a", pipeline.WithObserver(func(status pipeline.Status) {
			mu.Lock()
			defer mu.Unlock()
			states = slices.Compact(append(states, status.State))
		}))
		s.Outage(90 * time.Minute)
		s.during(91*time.Minute, "Run goes on", func() bool { return !ended(a) })
		s.stop(a)
		equal(s.t, "the states", states,
			[]pipeline.State{pipeline.StateRunning, pipeline.StateRecovering, pipeline.StateRunning, pipeline.StateStopped})
	})
}
