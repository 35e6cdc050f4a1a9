package pipeline_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestWalkThatTheSinkHasLostBeginsAgain(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", mirror)))
		s.Damage("mirror", "A")
		s.Damage("mirror", "X")
		s.slowChunks()
		var read []string
		s.on(sim.Project, func(call sim.Call) (fate sim.Behavior) {
			read = append(read, call.Events...)
			if len(read) == 3 {
				fate.Err = fmt.Errorf("compare: %w", pipeline.ErrWalkLost)
			}
			return fate
		})
		s.wantText(s.compare(pipeline.Verify, mirror)(), "[A] [X] []")
		equal(s.t, "the documents that were compared", read, []string{"A", "B", "C", "A", "B", "C", "D"})
	})
}

func TestRebuildThatCannotReadItsTargetBackPublishesTheDocumentsAndRecordsOneGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.NewWithFiles(t), t: t}
		s.Script(s.fate)
		file := sim.File{Database: "shop", Names: []string{"a"}, TopicRefill: pipeline.RefillPublish}
		s.Transact(sim.Change{Name: "A", Key: "A", Collection: "a"}, sim.Change{Name: "B", Key: "B", Collection: "a"})
		s.stop(s.runUntilFilled(s.ProcessWith("a", file)))

		s.always(sim.Walk, sim.Behavior{Unreadable: true})
		s.slowChunks()
		rebuilder := s.ProcessWith("rebuilder", file).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
			_, err := pipeline.Rebuild(ctx, sim.Stream, source, sink, nil, sim.Quiet)
			return err
		})
		s.untilCopied(3)
		rebuilder.Kill()
		s.runUntilFilled(s.ProcessWith("b", file))
		s.wantCopied(4)
		gaps := s.Status().Gaps
		if len(gaps) != 1 || gaps[0].Cause != string(recovery.SinkRefused) {
			t.Fatalf("the gaps are %+v, want one", gaps)
		}
		s.wantText(gaps[0].Effect, "publishes no delete")
	})
}
