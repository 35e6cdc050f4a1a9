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
	simulate(t, func(s *harness) {
		s.Write("E")
		s.Drop("drop")
		s.Write("F")
		for _, name := range []string{"a", "b"} {
			s.wantHalt(s.Run(name), recovery.Invalidated)
			s.wantApplied("E")
		}
		s.during(time.Hour, "the halt outlives the lease", func() bool { return s.Status().State == pipeline.StateHalted })
		s.start("c", continueOnDrop)
		s.wantApplied("E", "drop", "F")
		if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].By != "policy" || gaps[0].Cause != "invalidated" {
			s.t.Errorf("gaps = %+v", gaps)
		}
	})
}

func TestHaltClearsWhenItsCauseIsFixed(t *testing.T) {
	simulate(t, func(s *harness) {
		restore := s.always(sim.Project, sim.Behavior{Err: &recovery.Fault{Cause: recovery.BadEvent, Err: errBoom}})
		s.Write("E")
		s.wantHalt(s.Run("a"), recovery.BadEvent)
		restore()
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
			simulate(t, func(s *harness) {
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

func TestRejectionThatDoesNotRecurIsRetried(t *testing.T) {
	simulate(t, func(s *harness) {
		s.next(sim.Project, sim.Behavior{Err: &recovery.Fault{Cause: recovery.BadEvent, Err: errBoom}})
		s.Write("E", "F")
		s.Run("a")
		s.wantApplied("E", "F")
	})
}

func TestAnotherClusterHalts(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		s.Replace()
		s.wantHalt(s.Run("b", continueOnDrop), recovery.SourceChanged)
		if opens := len(s.Opens()); opens != 1 {
			s.t.Errorf("%d opens: the other cluster was read", opens)
		}
	})
}

func TestUnreadableLedgerHalts(t *testing.T) {
	simulate(t, func(s *harness) {
		s.always(sim.Read, sim.Behavior{Err: fmt.Errorf("lane 0: %w", checkpoint.ErrFormat)})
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
	errShardRemoved        = &recovery.Fault{Cause: recovery.ShardRemoved, Err: errBoom}
	continueOnShardRemoved = pipeline.WithPolicy(recovery.Policy{OnShardRemoved: recovery.Continue})
)

// The source resumes at the same position, so only the gap records the loss.
func TestGapOfARemovedShardThatTheSinkLosesIsNoticed(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", continueOnShardRemoved)
		before := s.Commits()
		s.next(sim.Next, sim.Behavior{Err: errShardRemoved})
		s.next(sim.Open, sim.Behavior{Then: func() {
			s.Rewind(s.Commits() - before)
			s.next(sim.Open, sim.Behavior{Err: errShardRemoved}) // as the ledger is now, the source refuses again
			s.Write("E")
		}})
		s.untilOpens(2)
		s.wantApplied("E")
		if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].Cause != "shard-removed" {
			s.t.Errorf("gaps = %+v, want one", gaps)
		}
	})
}

// An empty ledger has no lane in which to store the waiver, and starting as a new stream would skip the changes in
// between.
func TestLedgerThatTheSinkHasLostHaltsWhateverThePolicy(t *testing.T) {
	simulate(t, func(s *harness) {
		s.next(sim.Open, sim.Behavior{Then: func() { s.Rewind(s.Commits() - 1) }}) // back to just after the lease was taken
		s.Drop("drop")
		s.wantHalt(s.Run("a", continueOnDrop), recovery.UnreadableLedger)
		s.wantHalt(s.Run("b", continueOnDrop), recovery.UnreadableLedger) // this process has never seen the checkpoint
	})
}

func TestPolicyThatMakesNoProgressIsSlowedAndShown(t *testing.T) {
	simulate(t, func(s *harness) {
		s.always(sim.Open, sim.Behavior{Delay: time.Millisecond, Err: errShardRemoved})
		s.Run("a", continueOnShardRemoved)
		s.wantState(pipeline.StateRecovering, recovery.SourceFailed)
		s.during(time.Minute, "it backs off", func() bool { return len(s.Status().Gaps) < 100 })
	})
}

func TestPolicyPassesManyDropsWithoutWaiting(t *testing.T) {
	simulate(t, func(s *harness) {
		var all []string
		for i := range 30 {
			all = append(all, strconv.Itoa(i))
			s.Drop(all[i])
		}
		began := time.Now()
		s.Run("a", continueOnDrop)
		s.wantApplied(all...)
		if gaps := len(s.Status().Gaps); gaps != len(all) || time.Since(began) > time.Second {
			s.t.Errorf("%d gaps after %s", gaps, time.Since(began))
		}
	})
}
