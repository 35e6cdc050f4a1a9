package pipeline_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

type waiting = func(*harness, ...sim.Target) *sim.Process

func wait(s *harness, targets ...sim.Target) *sim.Process {
	return s.Process("waiter", targets...).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.Wait(ctx, sim.Stream, source, sink, sim.Quiet)
	})
}

func waitFor(s *harness, targets ...sim.Target) *sim.Process {
	now := s.Now()
	return s.Process("waiter", targets...).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.WaitFor(ctx, sim.Stream, source, sink, &bson.Timestamp{T: now.Seconds(), I: now.Increment()}, sim.Quiet)
	})
}

func simulateWaits(t *testing.T, test func(*harness, waiting)) {
	t.Helper()
	for name, how := range map[string]waiting{"Wait": wait, "WaitFor": waitFor} {
		t.Run(name, func(t *testing.T) { simulateWithDocuments(t, func(s *harness) { test(s, how) }) })
	}
}

func (s *harness) stillWaits(waiter *sim.Process) {
	s.t.Helper()
	s.during(3*time.Second, "it waits", func() bool { return !ended(waiter) })
}

func TestWaitEndsWhenEveryLaneHasTheWrite(t *testing.T) {
	simulateWaits(t, func(s *harness, wait waiting) {
		s.runUntilFilled(s.Process("a", mirror), pipeline.WithLanes(2))
		s.until("it has its lanes", func() bool { return s.Status().Lanes == 2 })
		holder := s.hold(1)
		s.Transact(inLane(0, "E"), inLane(1, "F"))
		waiter := wait(s, mirror)
		s.stillWaits(waiter)
		holder.Rollback()
		s.must(s.result(waiter))
		equal(s.t, "the differences", s.Differences("mirror"), nil)
	})
}

func TestWaitEndsAfterTheCopyOfItsTargets(t *testing.T) {
	simulateWaits(t, func(s *harness, wait waiting) {
		first := wait(s, sums)
		s.stillWaits(first)
		a := s.runUntilFilled(s.Process("a", sums))
		s.must(s.result(first))

		second := wait(s, sums, mirror)
		s.stillWaits(second)
		s.stop(a)
		s.slowChunks()
		s.Process("b", sums, mirror).Run()
		s.must(s.result(second))
		s.wantCopied(8)
	})
}

// Moving the stream back starts a new generation, whose positions sort after any goal of the old one.
func TestWaitIsNotEndedByAMove(t *testing.T) {
	simulateWaits(t, func(s *harness, wait waiting) {
		s.stop(s.runUntilFilled(s.Process("a", mirror)))
		time.Sleep(2 * time.Second)
		to := time.Now()
		s.update("B2")
		waiter := wait(s, mirror)
		s.stillWaits(waiter)
		operator := s.Process("operator", mirror)
		s.must(pipeline.Seek(s.t.Context(), sim.Stream, operator.Source(), operator.Sink(), to, confirmAll, sim.Quiet))
		s.stillWaits(waiter)
		s.Process("b", mirror).Run()
		s.must(s.result(waiter))
		equal(s.t, "the rows", s.Holds("mirror"), []string{"A", "B2", "C", "D"})
	})
}

func TestWaitEndsWithAHaltOrItsContext(t *testing.T) {
	simulateWaits(t, func(s *harness, wait waiting) {
		s.stop(s.runUntilFilled(s.Process("a", mirror)))
		s.writeBad("B2")
		impatient, waiter := wait(s, mirror), wait(s, mirror)
		s.stillWaits(impatient)
		impatient.Stop()
		if err := s.result(impatient); !errors.Is(err, context.Canceled) {
			s.t.Fatalf("after its context had ended: %v", err)
		}
		s.wantText(impatient.Wait().Error(), "it is stopped")

		runbook := s.wantHalt(s.Process("b", mirror).Run(), recovery.BadEvent)
		if err := s.result(waiter); !errors.Is(err, pipeline.ErrHalted) {
			s.t.Fatalf("after a halt: %v", err)
		}
		s.wantText(waiter.Wait().Error(), runbook)
	})
}
