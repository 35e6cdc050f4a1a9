package pipeline_test

import (
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var oldSums, newSums = mapped(sums, "old", 0), mapped(sums, "new", 0)

func TestTargetAddedLaterIsCopiedWhileTheOthersStream(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", sums)))
		s.slowChunks()
		p := s.Process("b", sums, mirror).Run()
		s.untilCopied(5)
		s.update("D2")
		s.wantHolds("sums", "A B C D2")
		if state := s.Status().State; state != pipeline.StateCopying {
			s.t.Errorf("the change waited until the stream was %s", state)
		}
		s.untilFilled(p)
		s.wantHolds("mirror", "A B C D2")
		s.wantCopied(8)
	})
}

func TestChangedMappingHaltsAndNamesTheRebuild(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", oldSums, mirror)))
		s.update("B2")
		s.wantText(s.wantHalt(s.Process("b", newSums, mirror).Run(), recovery.MappingChanged), "of sums has changed", "Run pipeline.Rebuild")
		s.wantHolds("sums", "A B C D")
		s.must(s.result(s.rebuild(newSums, mirror)))
		s.runUntilFilled(s.Process("c", newSums, mirror))
		s.wantHolds("sums", "A B2 C D")
	})
}

func TestPolicyRebuildsOnlyWhatHasChanged(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", oldSums, mirror)))
		s.update("B2")
		s.runUntilFilled(s.Process("b", newSums, mirror), rebuildPolicy)
		s.wantHolds("sums", "A B2 C D")
		s.wantCopied(12)
	})
}

func TestOutdatedProcessNeverWritesOrRebuildsBackwards(t *testing.T) {
	for name, c := range map[string]struct{ older, newer []sim.Target }{
		"mapping": {[]sim.Target{oldSums}, []sim.Target{newSums}},
		"version": {[]sim.Target{mapped(sums, "", 1)}, []sim.Target{mapped(sums, "", 2)}},
		"table":   {[]sim.Target{sums}, []sim.Target{sums, mirror}},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				older := s.runUntilFilled(s.Process("older", c.older...), rebuildPolicy)
				older.Freeze(2 * defaultLease)
				newer := s.runUntilFilled(s.Process("newer", c.newer...), rebuildPolicy)
				time.Sleep(2 * defaultLease)
				before := s.Ledger()
				s.stop(newer)
				s.update("B2")
				s.wantText(s.wantHalt(older, recovery.MappingChanged), "outdated", "Run the newer one")
				if !s.Ledger().Same(before) {
					s.t.Error("it has written the ledger")
				}
				s.runUntilFilled(s.Process("next", c.newer...))
				s.wantHolds("sums", "A B2 C D")
				s.wantCopied(8)
			})
		})
	}
}

func TestOperatorCanGoBackToAnOlderMapping(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", oldSums)))
		s.stop(s.runUntilFilled(s.Process("b", newSums), rebuildPolicy))
		s.must(s.result(s.rebuild(oldSums)))
		s.wantText(s.wantHalt(s.Process("c", newSums).Run(rebuildPolicy), recovery.MappingChanged), "outdated")
		s.runUntilFilled(s.Process("d", oldSums))
		s.wantCopied(12)
	})
}

func TestHolderReleasesItsLeaseForARebuildWithAnotherMapping(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		holder := s.runUntilFilled(s.Process("a", oldSums))
		s.must(s.result(s.rebuild(newSums)))
		s.wantCopied(8)
		s.wantText(s.wantHalt(holder, recovery.MappingChanged), "outdated")
	})
}

func TestRetiredTargetIsRebuiltWhenItReturns(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", sums, mirror, topic)))
		b := s.runUntilFilled(s.Process("b", topic))
		s.Transact(sim.Change{Name: "B2", Key: "B"}, sim.Change{Name: "gone", Key: "C", Delete: true})
		s.until("the mark passes them", func() bool { return s.Passed("gone") })
		s.stop(b)
		s.runUntilFilled(s.Process("c", sums, mirror, topic))
		s.wantHolds("sums", "A B2 D")
		s.wantHolds("mirror", "A B2 D")
	})
}

func TestRetiredTargetThatCannotBeRebuiltReturnsWithAGap(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		fixed := sums
		fixed.Refill = ""
		s.stop(s.runUntilFilled(s.Process("a", fixed, mirror)))
		s.stop(s.runUntilFilled(s.Process("b", mirror)))
		s.runUntilFilled(s.Process("c", fixed, mirror))
		if gaps := s.Status().Gaps; len(gaps) != 1 {
			s.t.Fatalf("gaps = %+v", gaps)
		}
		s.wantText(s.Status().Gaps[0].Effect, "run without sums")
	})
}

func TestLostTargetIsFilledAgain(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", mirror)))
		s.DropTarget("mirror")
		s.runUntilFilled(s.Process("b", mirror))
		s.wantHolds("mirror", "A B C D")
	})
}

func TestLostHistoryIsRepairedByPolicyOrByARebuild(t *testing.T) {
	for name, repair := range map[string]func(*harness){
		"policy": func(s *harness) { s.runUntilFilled(s.Process("b", sums, mirror), rebuildPolicy) },
		"operator": func(s *harness) {
			s.wantHalt(s.Process("b", sums, mirror).Run(), recovery.HistoryLost)
			s.must(s.result(s.rebuild(sums, mirror)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.stop(s.runUntilFilled(s.Process("a", sums, mirror)))
				s.Transact(sim.Change{Name: "B2", Key: "B"}, sim.Change{Key: "C", Delete: true})
				s.WrapOplog()
				repair(s)
				s.wantHolds("sums", "A B2 D")
				s.wantHolds("mirror", "A B2 D")
				if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].By != name {
					s.t.Errorf("gaps = %+v", gaps)
				}
			})
		})
	}
}
