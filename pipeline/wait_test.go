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

type waiting = func(*stage, ...sim.Target) *sim.Process

func wait(s *stage, targets ...sim.Target) *sim.Process {
	return s.Process("waiter", targets...).Ask(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.Wait(ctx, sim.Stream, source, sink, sim.Quiet)
	})
}

func waitFor(s *stage, targets ...sim.Target) *sim.Process {
	now := s.Now()
	return s.Process("waiter", targets...).Ask(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.WaitFor(ctx, sim.Stream, source, sink, &bson.Timestamp{T: now.Seconds(), I: now.Increment()}, sim.Quiet)
	})
}

func playWaits(t *testing.T, test func(*stage, waiting)) {
	t.Helper()
	for name, how := range map[string]waiting{"Wait": wait, "WaitFor": waitFor} {
		t.Run(name, func(t *testing.T) { playWalks(t, func(s *stage) { test(s, how) }) })
	}
}

func (s *stage) stillWaits(waiter *sim.Process) {
	s.t.Helper()
	s.during(3*time.Second, "it waits", func() bool { return !ended(waiter) })
}

func TestWaitEndsWhenEveryLaneHasTheWrite(t *testing.T) {
	playWaits(t, func(s *stage, wait waiting) {
		s.filled(s.Process("a", mirror), pipeline.WithLanes(2))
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
	playWaits(t, func(s *stage, wait waiting) {
		first := wait(s, sums)
		s.stillWaits(first)
		a := s.filled(s.Process("a", sums))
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

// A move back gives the ledger a position that is after any goal of the last generation.
func TestWaitIsNotEndedByAMove(t *testing.T) {
	playWaits(t, func(s *stage, wait waiting) {
		s.stop(s.filled(s.Process("a", mirror)))
		time.Sleep(2 * time.Second)
		to := time.Now()
		s.update("B2")
		waiter := wait(s, mirror)
		s.stillWaits(waiter)
		operator := s.Process("operator", mirror)
		s.must(pipeline.Seek(s.t.Context(), sim.Stream, operator.Source(), operator.Sink(), to, agree, sim.Quiet))
		s.stillWaits(waiter)
		s.Process("b", mirror).Run()
		s.must(s.result(waiter))
		equal(s.t, "the rows", s.Holds("mirror"), []string{"A", "B2", "C", "D"})
	})
}

func TestWaitEndsWithAHaltOrItsContext(t *testing.T) {
	playWaits(t, func(s *stage, wait waiting) {
		s.stop(s.filled(s.Process("a", mirror)))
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
