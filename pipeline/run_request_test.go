package pipeline_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestVerifyUnderWritesFindsNothing(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.runUntilFilled(s.Process("a", mirror), pipeline.WithLanes(2))
		s.slowChunks()
		findings := s.compare(pipeline.Verify, mirror)
		s.until("two are compared", func() bool { walks := s.Status().Walks; return len(walks) > 0 && walks[0].Done == 2 })
		s.Transact(sim.Change{Name: "0", Key: "0"}, sim.Change{Name: "D2", Key: "D"}, sim.Change{Key: "A", Delete: true})
		s.wantText(findings(), nothingFound)
	})
}

func TestVerifyNamesWhatRepairFixes(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", mirror)))
		for _, key := range []string{"A", "C", "C", "X", "Y", "Z"} {
			s.Damage("mirror", key)
		}
		for _, how := range []comparison{pipeline.Verify, pipeline.Repair} {
			s.wantText(s.compare(how, mirror)(), "[A] [X Y Z] [C]")
		}
		s.wantHolds("mirror", "A B C D")
		s.wantText(s.compare(pipeline.Verify, mirror)(), nothingFound)
	})
}

func TestVerifyThatBringsANewTargetWaitsForItsCopy(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", sums)))
		s.wantText(s.compare(pipeline.Verify, sums, mirror)(), nothingFound)
		s.wantHolds("mirror", "A B C D")
	})
}

func TestRequestWhoseSenderHasGoneIsNotTaken(t *testing.T) {
	for name, target := range map[string]sim.Target{"same mapping": oldSums, "another mapping": newSums} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				s.runUntilFilled(s.Process("a", oldSums)).Kill()
				sender := s.rebuild(target)
				time.Sleep(time.Second)
				sender.Kill()
				s.runUntilFilled(s.Process("b", oldSums), rebuildPolicy)
				s.during(time.Minute, "the holder just runs", func() bool {
					status := s.Status()
					return status.Owner == "b" && status.Copied == 4
				})
			})
		})
	}
}

func TestRebuildThatTheSinkLosesIsAskedForAgain(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		holder := s.runUntilFilled(s.Process("a", sums))
		kept := s.Commits()
		s.slowChunks()
		sender := s.rebuild(sums)
		s.untilCopied(5)
		holder.Kill()
		s.Rewind(s.Commits() - kept)
		s.must(s.result(sender))
		s.wantCopied(8)
	})
}

func TestRebuildSurvivesItsSenderAndIsJoined(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", sums)))
		s.slowChunks()
		first := s.rebuild(sums)
		s.untilCopied(6)
		first.Kill()
		s.must(s.result(s.rebuild(sums)))
		s.wantCopied(8)
		s.wantHolds("sums", "A B C D")
	})
}

type unparking = func(context.Context, string, pipeline.Source, pipeline.Sink, []int64, ...pipeline.Option) error

func (s *harness) unpark(how unparking, numbers ...int64) error {
	s.t.Helper()
	return s.result(s.Process("operator", mirror).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return how(ctx, sim.Stream, source, sink, numbers, sim.Quiet, parkPolicy)
	}))
}

func (s *harness) wantParked(n int64) {
	s.t.Helper()
	s.until("that many events are parked", func() bool { return s.Status().Parked == n })
}

func (s *harness) writeBad(names ...string) {
	for _, name := range names {
		s.Transact(sim.Change{Name: name, Key: name[:1], Bad: true})
	}
}

func TestRetryNeverUsesAnOlderState(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		holder := s.runUntilFilled(s.Process("a", mirror), parkPolicy)
		s.writeBad("A2", "B2", "C2", "D2")
		s.wantParked(4)
		s.must(s.unpark(pipeline.RetryParked))
		s.wantParked(4)

		s.update("A3")
		s.wantHolds("mirror", "A3 B C D")
		s.stop(holder)
		s.Transact(sim.Change{Name: "B3", Key: "B"}, sim.Change{Key: "C", Delete: true})
		s.AcceptBadChanges()
		s.always(sim.Find, sim.Behavior{Take: 2})
		s.must(s.unpark(pipeline.RetryParked))
		equal(s.t, "the rows", s.Holds("mirror"), []string{"A3", "B3", "D2"})
		s.wantParked(0)
	})
}

func TestDropTakesOnlyWhatItNamesAndRecordsAGap(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.runUntilFilled(s.Process("a", mirror), parkPolicy)
		s.writeBad("A2", "B2")
		s.wantParked(2)
		if err := s.unpark(pipeline.DropParked, 7); err == nil {
			s.t.Error("an unknown number was accepted")
		}
		s.must(s.unpark(pipeline.DropParked, 2))
		s.wantText(s.Status().Gaps[0].Effect, "dropped: 1", "_id B")
		s.AcceptBadChanges()
		s.must(s.unpark(pipeline.RetryParked))
		s.wantHolds("mirror", "A2 B C D")
	})
}

// A sink with a full dead letter queue halts at its next bad event, and only a drop can make room.
func TestDropComesBeforeAnEventThatHalts(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		holder := s.runUntilFilled(s.Process("a", mirror), parkPolicy)
		s.writeBad("A2")
		s.wantParked(1)
		s.stop(holder)
		s.writeBad("B2")
		for _, how := range []unparking{pipeline.RetryParked, pipeline.DropParked} { // the retry is left unfinished
			_ = s.result(s.Process("operator", mirror).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
				return how(ctx, sim.Stream, source, sink, nil, sim.Quiet) // it halts at B2
			}))
		}
		s.wantParked(0)
	})
}

func TestRequestThatANewerReleaseHasPostedIsIgnored(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.runUntilFilled(s.Process("a", sums))
		mailbox, _ := s.Process("sender", sums).Sink().(pipeline.Mailbox)
		post := func(format int, kind string) {
			for beat := range 8 {
				request := fmt.Appendf(nil, `{"format":%d,"id":"R","kind":%q,"beat":%d,"targets":{"sums":{}}}`, format, kind, beat)
				s.must(mailbox.Post(s.t.Context(), sim.Stream, request))
				time.Sleep(250 * time.Millisecond)
			}
		}
		before := s.Ledger()
		post(99, "rebuild")
		post(1, "vacuum")
		if !s.Ledger().Same(before) {
			s.t.Fatalf("the plan is now %s", s.Ledger()[0].Plan)
		}
		post(1, "rebuild")
		s.wantCopied(8)
	})
}

func TestInterruptedRequestIsWithdrawn(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.runUntilFilled(s.Process("a", sums))
		restore := s.always(sim.Posted, sim.Behavior{Err: errBoom})
		sender := s.rebuild(sums)
		time.Sleep(time.Second)
		sender.Stop()
		s.wantText(fmt.Sprint(s.result(sender)), "will not be carried out")
		restore()
		s.during(time.Minute, "nothing is rebuilt", func() bool { return s.Status().Copied == 4 })

		// A holder of the first release ignores the withdrawn field, and takes any new posting whose kind it knows.
		mailbox, _ := s.Process("reader").Sink().(pipeline.Mailbox)
		posted, err := mailbox.Posted(s.t.Context(), sim.Stream)
		s.must(err)
		s.wantText(string(posted), `"kind":""`, `"withdrawn":true`)
	})
}
