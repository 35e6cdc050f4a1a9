package pipeline_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestSkipWithoutASourcePassesLostHistoryOnlyOnce(t *testing.T) {
	simulate(t, func(s *harness) {
		s.Write("X")
		s.WrapOplog()
		s.Write("F")
		s.wantText(s.wantHalt(s.Run("a"), recovery.HistoryLost), "pipeline.Skip", "pipeline.Rebuild")
		s.must(s.result(s.Process("operator").RunCommand(func(ctx context.Context, _ pipeline.Source, sink pipeline.Sink) error {
			return pipeline.Skip(ctx, sim.Stream, nil, sink, func(pipeline.Status, checkpoint.Gap) error { return nil }, sim.Quiet)
		})))
		b := s.Run("b")
		s.wantApplied("F")
		s.stop(b)
		if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].By != "operator" || gaps[0].Cause != string(recovery.HistoryLost) {
			s.t.Errorf("the gaps are %+v", gaps)
		}

		s.Write("Y")
		s.WrapOplog()
		s.wantHalt(s.Run("c"), recovery.HistoryLost)
	})
}

func TestWaitForOneTargetIgnoresTheCopyOfAnother(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		waitForTarget := func(name string) *sim.Process {
			return s.Process("waiter for "+name, sums, mirror).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
				return pipeline.Wait(ctx, sim.Stream, source, sink, sim.Quiet, pipeline.AwaitTargets(name))
			})
		}
		s.stop(s.runUntilFilled(s.Process("a", sums)))
		s.must(s.result(waitForTarget("sums"))) // The stream does not have the other target yet.

		s.Process("b", sums, mirror).Run(pipeline.WithCopyRate(1))
		s.untilCopied(5)
		s.update("A2")
		forMirror := waitForTarget("mirror")
		s.must(s.result(waitForTarget("sums")))
		equal(s.t, "the differences", s.Differences("sums"), nil)
		if ended(forMirror) || len(s.Status().Walks) == 0 {
			s.t.Error("the wait for the sums lasted as long as the mirror's copy, or that for the mirror did not")
		}
		s.must(s.result(forMirror))
		s.wantCopied(8)
		s.wantText(fmt.Sprint(s.result(waitForTarget("sum"))), `no target called "sum"`, "mirror, sums")
	})
}
