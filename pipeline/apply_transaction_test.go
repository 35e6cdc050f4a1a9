package pipeline_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The World fails a test in which a ledger of one lane commits a part of a transaction.

// simulateLargeTransactions is simulate with a sink that is a PartialProjector.
func simulateLargeTransactions(t *testing.T, test func(*harness)) {
	t.Helper()
	simulate(t, func(s *harness) {
		s.AcceptPartialSpans()
		test(s)
	})
}

// splitSpans limits each span to this many events. Spans come a second apart, so that the lane cannot join them.
func (s *harness) splitSpans(events int) (restore func()) {
	return s.always(sim.Next, sim.Behavior{Piece: events, Delay: time.Second})
}

// transact commits one transaction with a change for each letter. The sink rejects the change named bad.
func (s *harness) transact(letters, bad string) []string {
	var changes []sim.Change
	names := strings.Split(letters, "")
	for _, name := range names {
		changes = append(changes, sim.Change{Name: name, Key: name, Bad: name == bad})
	}
	s.Transact(changes...)
	return names
}

func (s *harness) untilProjected(batches int64) {
	s.t.Helper()
	projected := s.count(sim.Project)
	s.until("the batches are projected", func() bool { return projected.Load() >= batches })
}

func TestLargeTransactionCommitsOnce(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(2)
		s.start("a")
		all := s.transact("ABCDE", "")
		s.untilProjected(2)
		equal(s.t, "the effects of two batches", s.Applied(), nil)
		s.wantApplied(all...)
		time.Sleep(5 * time.Second)
		if status := s.Status(); status.Applied != 5 || status.Counters["split_transactions"] != 0 {
			s.t.Errorf("the status is %+v", status)
		}
	})
}

func TestTransactionThatIsCutInTheMiddleIsReadAgain(t *testing.T) {
	for name, cut := range map[string]error{"a fault": errBoom, "a reopening": pipeline.ErrReopen} {
		t.Run(name, func(t *testing.T) {
			simulateLargeTransactions(t, func(s *harness) {
				restore := s.splitSpans(1)
				s.start("a")
				all := s.transact("ABCDE", "")
				s.untilProjected(2)
				restore()
				s.next(sim.Next, sim.Behavior{Err: cut})
				s.splitSpans(1)
				s.untilOpens(len(s.Opens()) + 1)
				equal(s.t, "the effects after the cut", s.Applied(), nil)
				s.wantApplied(all...)
			})
		})
	}
}

func TestStopInTheMiddleOfATransactionAppliesNoneOfIt(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(1)
		p := s.start("a")
		all := s.transact("ABCDE", "")
		s.untilProjected(2)
		s.stop(p)
		equal(s.t, "the effects after the stop", s.Applied(), nil)
		s.must(s.result(s.Run("b", pipeline.Once())))
		s.wantApplied(all...)
	})
}

func TestBarrierAfterAPartialSpanEndsItsTransaction(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(2)
		s.start("a")
		s.transact("ABCD", "")
		s.DropHarmless("drop")
		s.Write("E")
		s.wantApplied("A", "B", "C", "D", "drop", "E")
	})
}

func TestTransactionBeforeAHaltingDropIsApplied(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(2)
		p := s.start("a")
		all := s.transact("ABCD", "")
		s.Drop("drop")
		s.wantHalt(p, recovery.Invalidated)
		s.wantApplied(all...)
	})
}

func TestLargeTransactionWaitsForAHeldClaim(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(1)
		s.start("a")
		holder := s.hold(0)
		all := s.transact("ABCDE", "")
		s.untilBusy()
		s.during(3*time.Second, "nothing is applied", func() bool { return len(s.Applied()) == 0 })
		holder.Rollback()
		s.wantApplied(all...)
	})
}

// The earlier batches are no longer in memory, so the attempt cannot be repeated from the lane's queue.
func TestSinkThatIsBusyAfterTheFirstBatchLosesNothing(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.splitSpans(1)
		s.start("a")
		s.next(sim.Commit, sim.Behavior{Err: &dedup.BusyError{Holder: "backend 42"}})
		all := s.transact("ABCDE", "")
		s.until("the transaction has been BUSY once", func() bool { return len(s.Status().Busy) > 0 })
		s.Write("F")
		s.wantApplied(append(all, "F")...)
	})
}

func TestRejectedBatchOfATransactionNamesItsEventAndAppliesNothing(t *testing.T) {
	for _, bad := range []string{"A", "D", "E"} {
		t.Run(bad, func(t *testing.T) {
			simulateLargeTransactions(t, func(s *harness) {
				s.splitSpans(2)
				p := s.start("a")
				all := strings.Join(s.transact("ABCDE", bad), "")
				s.wantText(s.wantHalt(p, recovery.BadEvent), "_id "+bad)
				equal(s.t, "the effects at the halt", s.Applied(), nil)
				s.must(s.skip(confirmAll))
				s.start("b")
				s.wantApplied(strings.Split(strings.Replace(all, bad, "", 1), "")...)
			})
		})
	}
}

// The World fails the test if the reader is asked for more while 8 MiB are neither committed nor projected.
func TestTransactionLargerThanMemoryIsApplied(t *testing.T) {
	simulateLargeTransactions(t, func(s *harness) {
		s.always(sim.Next, sim.Behavior{Piece: 1})
		s.always(sim.Project, sim.Behavior{Delay: time.Second})
		s.start("a")
		names := strings.Split("ABCDEFGHIJKL", "")
		var changes []sim.Change
		for _, name := range names {
			changes = append(changes, sim.Change{Name: name, Key: name, Bytes: 3 << 20})
		}
		s.Transact(changes...)
		s.wantApplied(names...)
	})
}

func TestTransactionThatIsAppliedInPartsIsCounted(t *testing.T) {
	for name, lanes := range map[string]int{"a sink without ProjectPartial": 1, "two lanes": 2} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.runUntilFilled(s.Process("a", mirror), pipeline.WithLanes(lanes))
				s.until("it has its lanes", func() bool { return s.Status().Lanes == lanes })
				s.splitSpans(1)
				time.Sleep(time.Second)
				s.transact("EFG", "")
				s.wantHolds("mirror", "A B C D E F G")
				time.Sleep(5 * time.Second)
				if n := s.Status().Counters["split_transactions"]; n != 1 {
					s.t.Errorf("%d split transactions are counted, want 1", n)
				}
			})
		})
	}
}
