package pipeline_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestHaltIsStoredAndClearsWhenThePolicyChanges(t *testing.T) {
	play(t, func(s *stage) {
		s.Write("E")
		s.Drop("drop")
		s.Write("F")
		for _, name := range []string{"a", "b"} {
			s.wantHalt(s.Run(name), recovery.Invalidated)
			s.wantApplied("E")
		}
		s.during(time.Hour, "the halt outlives the lease", func() bool { return s.Status().State == pipeline.StateHalted })
		s.start("c", passingDrops)
		s.wantApplied("E", "drop", "F")
		if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].By != "policy" || gaps[0].Cause != "invalidated" {
			s.t.Errorf("gaps = %+v", gaps)
		}
	})
}

func TestHaltClearsWhenItsCauseIsMended(t *testing.T) {
	play(t, func(s *stage) {
		lift := s.always(sim.Project, sim.Fate{Err: &recovery.Fault{Cause: recovery.BadEvent, Err: errBoom}})
		s.Write("E")
		s.wantHalt(s.Run("a"), recovery.BadEvent)
		lift()
		s.start("b")
		s.wantApplied("E")
		if gaps := s.Status().Gaps; len(gaps) > 0 {
			s.t.Errorf("gaps = %+v", gaps)
		}
	})
}

func TestFirstBadEventOfASpanIsNamed(t *testing.T) {
	const size = 7
	for bad := range size {
		t.Run(strconv.Itoa(bad), func(t *testing.T) {
			play(t, func(s *stage) {
				changes := make([]sim.Change, size)
				for i := range changes {
					changes[i] = sim.Change{Name: strconv.Itoa(i), Key: "key" + strconv.Itoa(i), Bad: i == bad || i == size-1}
				}
				s.Transact(changes...)
				runbook := s.wantHalt(s.Run("a"), recovery.BadEvent)
				if want := fmt.Sprintf("_id key%d in shop.orders", bad); !strings.Contains(runbook, want) {
					s.t.Errorf("the runbook is %q, want it to name %s", runbook, want)
				}
				equal(s.t, "the effects", s.Applied(), nil)
			})
		})
	}
}

func TestRefusalThatDoesNotComeAgainIsRetried(t *testing.T) {
	play(t, func(s *stage) {
		s.next(sim.Project, sim.Fate{Err: &recovery.Fault{Cause: recovery.BadEvent, Err: errBoom}})
		s.Write("E", "F")
		s.Run("a")
		s.wantApplied("E", "F")
	})
}

func TestAnotherClusterHalts(t *testing.T) {
	play(t, func(s *stage) {
		s.stop(s.start("a"))
		s.Replace()
		s.wantHalt(s.Run("b", passingDrops), recovery.SourceChanged)
		if opens := len(s.Opens()); opens != 1 {
			s.t.Errorf("%d opens: the other cluster was read", opens)
		}
	})
}

func TestUnreadableLedgerHalts(t *testing.T) {
	play(t, func(s *stage) {
		s.always(sim.Read, sim.Fate{Err: fmt.Errorf("lane 0: %w", checkpoint.ErrFormat)})
		err := s.Run("a").Wait()
		if fault, _ := errors.AsType[*recovery.Fault](err); !errors.Is(err, pipeline.ErrHalted) || fault.Cause != recovery.UnreadableLedger {
			s.t.Errorf("Run returned %v", err)
		}
		if commits := s.Commits(); commits != 0 {
			s.t.Errorf("a process that cannot read the ledger has written to the sink %d times", commits)
		}
	})
}

var (
	errShardRemoved = &recovery.Fault{Cause: recovery.ShardRemoved, Err: errBoom}
	passingShards   = pipeline.WithPolicy(recovery.Policy{OnShardRemoved: recovery.Continue})
)

// The source goes on from the same place, so only the gap tells of the loss.
func TestGapOfARemovedShardThatTheSinkLosesIsNoticed(t *testing.T) {
	play(t, func(s *stage) {
		s.start("a", passingShards)
		before := s.Commits()
		s.next(sim.Next, sim.Fate{Err: errShardRemoved})
		s.next(sim.Open, sim.Fate{Then: func() {
			s.Rewind(s.Commits() - before)
			s.next(sim.Open, sim.Fate{Err: errShardRemoved}) // as the ledger is now, the source refuses again
			s.Write("E")
		}})
		s.untilOpens(2)
		s.wantApplied("E")
		if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].Cause != "shard-removed" {
			s.t.Errorf("gaps = %+v, want one", gaps)
		}
	})
}

// Storing a waiver in no lanes would take away the row on which a stream starts, and starting again
// would leave out what came in between.
func TestLedgerThatTheSinkHasLostHaltsWhateverThePolicy(t *testing.T) {
	play(t, func(s *stage) {
		s.next(sim.Open, sim.Fate{Then: func() { s.Rewind(s.Commits() - 1) }}) // to just after the lease was taken
		s.Drop("drop")
		s.wantHalt(s.Run("a", passingDrops), recovery.UnreadableLedger)
		s.wantHalt(s.Run("b", passingDrops), recovery.UnreadableLedger) // which has never seen the checkpoint
	})
}

func TestPolicyThatGetsNowhereIsSlowedAndShown(t *testing.T) {
	play(t, func(s *stage) {
		s.always(sim.Open, sim.Fate{Delay: time.Millisecond, Err: errShardRemoved})
		s.Run("a", passingShards)
		s.wantState(pipeline.StateRecovering, recovery.SourceFailed)
		s.during(time.Minute, "it backs off", func() bool { return len(s.Status().Gaps) < 100 })
	})
}

func TestPolicyPassesManyDropsWithoutWaiting(t *testing.T) {
	play(t, func(s *stage) {
		var all []string
		for i := range 30 {
			all = append(all, strconv.Itoa(i))
			s.Drop(all[i])
		}
		began := time.Now()
		s.Run("a", passingDrops)
		s.wantApplied(all...)
		if gaps := len(s.Status().Gaps); gaps != len(all) || time.Since(began) > time.Second {
			s.t.Errorf("%d gaps after %s", gaps, time.Since(began))
		}
	})
}
