package pipeline_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var errResumable = mongo.CommandError{Code: 133, Name: "FailedToSatisfyReadPreference", Labels: []string{"ResumableChangeStreamError"}}

// eitherOutcome runs a test once for each way in which the holder of a claim can end.
func eitherOutcome(t *testing.T, test func(s *harness, end func(*sim.Holder))) {
	for name, end := range map[string]func(*sim.Holder){"holder commits": (*sim.Holder).Commit, "holder rolls back": (*sim.Holder).Rollback} {
		t.Run(name, func(t *testing.T) { simulate(t, func(s *harness) { test(s, end) }) })
	}
}

func TestLossABusyEventIsProjectedAfterAReopen(t *testing.T) {
	eitherOutcome(t, func(s *harness, end func(*sim.Holder)) {
		s.start("a")
		holder := s.hold(0)
		s.Write("E")
		s.untilBusy()

		s.next(sim.Next, sim.Behavior{Err: errResumable, Then: func() { s.Write("F") }})
		s.untilOpens(2)
		s.during(time.Second, "the mark waits for E", func() bool { return !s.Passed("E") })
		end(holder)
		s.wantApplied("E", "F")
	})
}

func TestLossBMarkDoesNotPassABusyEvent(t *testing.T) {
	eitherOutcome(t, func(s *harness, end func(*sim.Holder)) {
		s.start("a")
		holder := s.hold(0)
		s.Write("E")
		s.untilBusy()
		s.Write("F")
		s.during(time.Minute, "nothing passes E", func() bool { return !s.Passed("E") && len(s.Applied()) == 0 })

		end(holder)
		s.Tick() // carries the mark over E, if that was acknowledged
		s.wantApplied("E", "F")
		if opens := len(s.Opens()); opens != 1 {
			s.t.Errorf("the source was opened %d times, though nothing failed", opens)
		}
	})
}

func TestLossBMarkDoesNotPassABusyEventInAnotherLane(t *testing.T) {
	eitherOutcome(t, func(s *harness, end func(*sim.Holder)) {
		s.start("a", pipeline.WithLanes(2))
		holder := s.hold(0)
		s.Transact(inLane(0, "E"))
		s.untilBusy()
		s.Transact(inLane(1, "F"))
		s.until("F is applied", func() bool { return slices.Contains(s.Applied(), "F") })
		s.during(time.Minute, "the mark waits for E", func() bool { return !s.Passed("E") })

		end(holder)
		s.Tick()
		s.until("the mark passes F", func() bool { return s.Passed("F") })
		equal(s.t, "the effects", s.Applied(), []string{"F", "E"})
	})
}

func TestLossCSourceFailsWhileAnEventIsBeingProjected(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.on(sim.Project, func(call sim.Call) sim.Behavior {
			if slices.Contains(call.Events, "E") {
				return sim.Behavior{Delay: 200 * time.Millisecond}
			}
			return sim.Behavior{}
		})
		s.next(sim.Next, sim.Behavior{}) // gives E
		s.next(sim.Next, sim.Behavior{Delay: 50 * time.Millisecond, Err: errResumable, Then: func() { s.Write("F") }})
		// The next cursor gives E again unless E is stored by then. So E's first commit is kept in flight.
		s.next(sim.Commit, sim.Behavior{Err: errBoom, TakesEffect: true, Late: time.Second})
		start := s.Ledger().Mark().Position
		s.Write("E")

		s.during(1200*time.Millisecond, "the mark is before E, which is not done", func() bool {
			return !s.Passed("E") && len(s.Applied()) == 0
		})
		if opens := s.Opens(); len(opens) != 2 || opens[1].DropThrough != start {
			s.t.Fatalf("opens = %+v, want a second from before E", opens)
		}
		s.wantApplied("E", "F")
	})
}

func TestLossCProjectionInFlightEndsBeforeTheSourceReopens(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.next(sim.Project, sim.Behavior{Delay: 200 * time.Millisecond})
		s.next(sim.Next, sim.Behavior{}) // gives E
		s.next(sim.Next, sim.Behavior{Delay: 50 * time.Millisecond, Err: errResumable, Then: func() { s.Write("F") }})
		s.Write("E")

		s.during(200*time.Millisecond, "all waits for E", func() bool { return !s.Passed("E") && len(s.Opens()) == 1 })
		s.wantApplied("E", "F")
	})
}

// invalidated runs the stream until its mark is the token of an invalidate event, and stops it. It returns an earlier
// token.
func invalidated(s *harness) (stale string) {
	p := s.start("a", continueOnDrop)
	s.Write("E")
	s.wantApplied("E")
	stale = s.Ledger().Mark().Token
	s.Drop("drop")
	s.until("the invalidate is stored", func() bool { return s.Ledger().Mark().Invalidated })
	s.stop(p)
	s.Write("F")
	return stale
}

// wantRejected checks that no cursor opens until restore removes the mistake, and that the right one opens then.
func wantRejected(s *harness, reason string, restore func()) {
	s.t.Helper()
	before, token := len(s.Opens()), s.Ledger().Mark().Token
	s.Run("b", continueOnDrop)
	if status := s.wantState(pipeline.StateRecovering, recovery.ResumeRejected); !strings.Contains(status.Runbook, reason) {
		s.t.Errorf("the runbook is %q, want it to say %q", status.Runbook, reason)
	}
	s.during(time.Minute, "no cursor is opened", func() bool { return len(s.Opens()) == before })

	restore()
	s.wantApplied("E", "drop", "F")
	if opened := s.Opens()[before]; opened.Method != recovery.StartAfter || opened.Token != token {
		s.t.Errorf("opened with %+v, want startAfter %s", opened, token)
	}
}

func TestLossDResumeAfterAnInvalidateIsRejected(t *testing.T) {
	simulate(t, func(s *harness) {
		invalidated(s)
		wantRejected(s, "needs startAfter", s.always(sim.Build, sim.Behavior{Mistake: func(o *recovery.Opening) { o.Method = recovery.ResumeAfter }}))
	})
}

func TestLossDStaleTokenIsRejected(t *testing.T) {
	simulate(t, func(s *harness) {
		stale := invalidated(s)
		wantRejected(s, "not the stored one", s.always(sim.Build, sim.Behavior{Mistake: func(o *recovery.Opening) { o.Token = stale }}))
	})
}

// Intent and request agree with each other here, so only a second reading can tell that they are wrong.
func TestLossDStaleReadingIsCaughtByTheSecond(t *testing.T) {
	simulate(t, func(s *harness) {
		invalidated(s)
		var staleReadings atomic.Int64
		wantRejected(s, "the stored position is", s.on(sim.Read, func(call sim.Call) sim.Behavior {
			if !call.AfterFence {
				return sim.Behavior{}
			}
			// The stale readings are in turn from before the invalidate and from before the drop.
			return sim.Behavior{Stale: 1 + int(staleReadings.Add(1)%2)}
		}))
	})
}
