package pipeline_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// untilCounted waits until the status has these counts for the target with that index.
func (s *harness) untilCounted(target int, applied, copied int64) {
	s.t.Helper()
	s.until(fmt.Sprint("target ", target, " has ", applied, " applied and ", copied, " copied"), func() bool {
		all := s.Status().Targets
		return target < len(all) && all[target].Applied == applied && all[target].Copied == copied
	})
}

func TestTargetsCountOnceThroughFailuresRestartsAndLanes(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		first := s.runUntilFilled(s.Process("a", mirror), pipeline.WithLanes(3))
		s.next(sim.Commit, sim.Behavior{Err: errBoom})
		s.Write("E", "F", "G")
		s.untilCounted(0, 3, 4)
		s.stop(first)

		s.runUntilFilled(s.Process("b", mirror, sums))
		s.Write("H")
		s.untilCounted(0, 4, 4)
		s.untilCounted(1, 1, 7)
		if status := s.Status(); status.Applied != 4 || status.Copied != 11 {
			s.t.Errorf("the status is %+v", status)
		}
	})
}

// The copy gives the lane a count for each of 40 targets, and later changes go to only one more.
func TestLaneKeepsOnlyTheCountsThatChange(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		targets := []sim.Target{topic}
		for i := range 40 {
			targets = append(targets, sim.Mirror(fmt.Sprint("mirror", i)))
		}
		s.runUntilFilled(s.Process("a", targets...))
		for i := range 60 {
			s.Transact(sim.Change{Name: fmt.Sprint("X", i), Collection: "x"})
			time.Sleep(time.Second)
		}
		s.untilCounted(40, 60, 0)
		for i := range 40 {
			s.untilCounted(i, 0, 4)
		}
		if stored := s.Ledger()[0].Counts.Targets; len(stored) > 32 {
			s.t.Errorf("each commit still stores %d counts", len(stored))
		}
	})
}
