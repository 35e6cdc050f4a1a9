package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// These tests start an operator's command or another process while a walk or a halt is unresolved.

func TestRebuildDoesNotJoinAWalkThatHasMissedChanges(t *testing.T) {
	for _, target := range []sim.Target{mirror, sums} {
		t.Run(target.Target, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				restore := s.slowChunks()
				p := s.Process("a", target).Run()
				s.untilCopied(2)
				s.stop(p)
				restore()
				s.update("A2")
				time.Sleep(5 * time.Second)
				s.Tick()
				s.must(s.seek(time.Now().Add(-2*time.Second), confirmAll))
				s.must(s.result(s.rebuild(target)))
				equal(s.t, "what the rebuild has left", s.Holds(target.Target), []string{"A2", "B", "C", "D"})
			})
		})
	}
}

func TestHaltSurvivesAProcessThatCouldNotTryItsCause(t *testing.T) {
	wrongPassword := &recovery.Fault{Cause: recovery.SourceRefused, Err: errors.New("the password is wrong")}
	for name, visit := range map[string]func(*harness) error{
		"a wrong password": func(s *harness) error {
			defer s.always(sim.Inspect, sim.Behavior{Err: wrongPassword})()
			return s.result(s.Process("visitor", mapped(mirror, "new", 0), sums).Run())
		},
		"an outdated process": func(s *harness) error {
			return s.result(s.Process("visitor", mapped(mirror, "old", 0), sums).Run())
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.stop(s.runUntilFilled(s.Process("a", mapped(mirror, "old", 0), sums)))
				p := s.runUntilFilled(s.Process("b", mapped(mirror, "new", 0), sums), rebuildPolicy)
				s.Transact(sim.Change{Name: "bad", Key: "B", Bad: true})
				runbook := s.wantHalt(p, recovery.BadEvent)
				if visit(s) == nil {
					s.t.Fatal("the visitor has run")
				}
				if status := s.Status(); status.State != pipeline.StateHalted || status.Runbook != runbook {
					s.t.Fatalf("after the visit the status is %+v", status)
				}
				s.must(s.skip(confirmAll))
			})
		})
	}
}

func TestHaltSurvivesAWaitingCommandThatIsRefused(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		holder := s.runUntilFilled(s.Process("a", mirror, sums))
		s.always(sim.Posted, sim.Behavior{Err: errBoom})
		command := s.rebuild(mirror)
		// This is between two of the command's polls. It cannot see a halt that is stored in the instant between its
		// reading of the ledger and its request for the lease.
		time.Sleep(1100 * time.Millisecond)
		s.Transact(sim.Change{Name: "bad", Key: "B", Bad: true})
		s.wantText(s.result(holder).Error(), "halted")
		s.wantText(s.result(command).Error(), "the stream fills sums")
		s.wantState(pipeline.StateHalted, recovery.BadEvent)
	})
}

func TestHaltSurvivesADropOfParkedEvents(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		p := s.runUntilFilled(s.Process("a", mirror), parkPolicy)
		s.Transact(sim.Change{Name: "bad", Key: "B", Bad: true})
		s.until("it is parked", func() bool { return s.Status().Parked == 1 })
		s.Drop("drop")
		s.wantHalt(p, recovery.Invalidated)
		s.must(s.result(s.Process("dropper", mirror).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
			return pipeline.DropParked(ctx, sim.Stream, source, sink, nil, sim.Quiet, parkPolicy)
		})))
		if status := s.Status(); status.State != pipeline.StateHalted || status.Parked != 0 {
			s.t.Fatalf("after the drop the status is %+v", status)
		}
		s.must(s.skip(confirmAll))
	})
}

func TestStandbyDoesNotStartAnewWhereADeadHolderHadACheckpoint(t *testing.T) {
	simulate(t, func(s *harness) {
		holder := s.start("a")
		s.Write("A")
		s.wantApplied("A")
		holder.Kill()
		s.LoseLedger()
		// The lease runs out between the standby's reading and its bid.
		s.always(sim.Acquire, sim.Behavior{Delay: 2 * defaultLease})
		s.wantText(s.wantHalt(s.Run("b"), recovery.UnreadableLedger), "checkpoint has gone")
	})
}

func fromFile(s *runconfig.Settings[pipeline.Status]) { s.FromFile = true }

func TestAdvisedRebuildCoversEveryTargetThatWouldHalt(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", oldSums, mirror)))
		rebuild := func(names ...string) error {
			return s.result(s.Process("rebuilder", newSums, mapped(mirror, "new", 0)).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
				_, err := pipeline.Rebuild(ctx, "app/pg", source, sink, names, sim.Quiet, fromFile)
				return err
			}))
		}
		s.wantText(fmt.Sprint(rebuild("sums")), "Run `tidemark rebuild pg`", "empties any column or child table")
		s.must(rebuild())
	})
}

func TestRefusedRebuildSaysHowToDropATargetWhileTheRunHalts(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		mailer := sim.Target{Target: "mailer", Collection: "letters", NoCopy: true}
		s.stop(s.runUntilFilled(s.Process("a", oldSums, mailer)))
		s.wantHalt(s.Process("b", newSums).Run(), recovery.MappingChanged)
		s.wantText(s.result(s.rebuild(newSums)).Error(), "the stream fills mailer", "put back what is missing")
		s.must(s.result(s.rebuild(newSums, mailer)))
		s.runUntilFilled(s.Process("c", newSums))
	})
}
