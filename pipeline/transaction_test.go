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

// playPieces is play with a sink that takes a transaction in pieces.
func playPieces(t *testing.T, test func(*stage)) {
	t.Helper()
	play(t, func(s *stage) {
		s.TakePieces()
		test(s)
	})
}

// inPieces makes each span so many events. It comes a second after the last, so that the lane cannot join them.
func (s *stage) inPieces(events int) (lift func()) {
	return s.always(sim.Next, sim.Fate{Piece: events, Delay: time.Second})
}

// transact commits one transaction with a change for each letter. The change with the name bad is refused.
func (s *stage) transact(letters, bad string) []string {
	var changes []sim.Change
	names := strings.Split(letters, "")
	for _, name := range names {
		changes = append(changes, sim.Change{Name: name, Key: name, Bad: name == bad})
	}
	s.Transact(changes...)
	return names
}

func (s *stage) untilProjected(pieces int64) {
	s.t.Helper()
	projected := s.count(sim.Project)
	s.until("the pieces are projected", func() bool { return projected.Load() >= pieces })
}

func TestTransactionInPiecesCommitsOnce(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(2)
		s.start("a")
		all := s.transact("ABCDE", "")
		s.untilProjected(2)
		equal(s.t, "the effects of two pieces", s.Applied(), nil)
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
			playPieces(t, func(s *stage) {
				lift := s.inPieces(1)
				s.start("a")
				all := s.transact("ABCDE", "")
				s.untilProjected(2)
				lift()
				s.next(sim.Next, sim.Fate{Err: cut})
				s.inPieces(1)
				s.untilOpens(len(s.Opens()) + 1)
				equal(s.t, "the effects after the cut", s.Applied(), nil)
				s.wantApplied(all...)
			})
		})
	}
}

func TestStopInTheMiddleOfATransactionAppliesNoneOfIt(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(1)
		p := s.start("a")
		all := s.transact("ABCDE", "")
		s.untilProjected(2)
		s.stop(p)
		equal(s.t, "the effects after the stop", s.Applied(), nil)
		s.must(s.result(s.Run("b", pipeline.Once())))
		s.wantApplied(all...)
	})
}

func TestBarrierAfterAPieceEndsItsTransaction(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(2)
		s.start("a")
		s.transact("ABCD", "")
		s.DropHarmless("drop")
		s.Write("E")
		s.wantApplied("A", "B", "C", "D", "drop", "E")
	})
}

func TestTransactionBeforeAHaltingDropIsApplied(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(2)
		p := s.start("a")
		all := s.transact("ABCD", "")
		s.Drop("drop")
		s.wantHalt(p, recovery.Invalidated)
		s.wantApplied(all...)
	})
}

func TestTransactionInPiecesWaitsForAHeldClaim(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(1)
		s.start("a")
		holder := s.hold(0)
		all := s.transact("ABCDE", "")
		s.untilBusy()
		s.during(3*time.Second, "nothing is applied", func() bool { return len(s.Applied()) == 0 })
		holder.Rollback()
		s.wantApplied(all...)
	})
}

// The earlier pieces are gone from memory, so the attempt cannot be made again from the lane's queue.
func TestSinkThatIsBusyAfterTheFirstPieceLosesNothing(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.inPieces(1)
		s.start("a")
		s.next(sim.Commit, sim.Fate{Err: &dedup.BusyError{Holder: "backend 42"}})
		all := s.transact("ABCDE", "")
		s.until("the transaction has been refused once", func() bool { return len(s.Status().Busy) > 0 })
		s.Write("F")
		s.wantApplied(append(all, "F")...)
	})
}

func TestRefusedPieceNamesItsEventAndAppliesNothing(t *testing.T) {
	for _, bad := range []string{"A", "D", "E"} {
		t.Run(bad, func(t *testing.T) {
			playPieces(t, func(s *stage) {
				s.inPieces(2)
				p := s.start("a")
				all := strings.Join(s.transact("ABCDE", bad), "")
				s.wantText(s.wantHalt(p, recovery.BadEvent), "_id "+bad)
				equal(s.t, "the effects at the halt", s.Applied(), nil)
				s.must(s.skip(agree))
				s.start("b")
				s.wantApplied(strings.Split(strings.Replace(all, bad, "", 1), "")...)
			})
		})
	}
}

// The World fails the test if the reader is asked for more while 8 MiB are neither committed nor projected.
func TestTransactionLargerThanMemoryIsApplied(t *testing.T) {
	playPieces(t, func(s *stage) {
		s.always(sim.Next, sim.Fate{Piece: 1})
		s.always(sim.Project, sim.Fate{Delay: time.Second})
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
	for name, lanes := range map[string]int{"a sink that takes no pieces": 1, "two lanes": 2} {
		t.Run(name, func(t *testing.T) {
			playWalks(t, func(s *stage) {
				s.filled(s.Process("a", mirror), pipeline.WithLanes(lanes))
				s.until("it has its lanes", func() bool { return s.Status().Lanes == lanes })
				s.inPieces(1)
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
