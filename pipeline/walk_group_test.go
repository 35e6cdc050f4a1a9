package pipeline_test

import (
	"fmt"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestManySmallTargetsShareTheirCommits(t *testing.T) {
	const count, mostCommits = 100, 12
	simulateWithDocuments(t, func(s *harness) {
		var targets []sim.Target
		for i := range count {
			targets = append(targets, sim.Mirror(fmt.Sprint("mirror", i)))
		}
		commits := s.count(sim.Commit)
		wantFewCommits := func(what string) {
			if n := commits.Swap(0); n > mostCommits {
				s.t.Errorf("the %s of %d targets took %d commits, want at most %d", what, count, n, mostCommits)
			}
		}
		s.must(s.result(s.Process("a", targets...).Run(pipeline.Once())))
		s.wantCopied(4 * count)
		wantFewCommits("copy")

		s.Damage("mirror0", "B")
		if found := s.compare(pipeline.Verify, targets...)(); found != "[B] [] []" {
			s.t.Errorf("the verify found %s, want B missing", found)
		}
		wantFewCommits("verify")
		s.must(s.result(s.rebuild(targets...)))
		s.wantHolds("mirror0", "A B C D")
		wantFewCommits("rebuild")
	})
}

func TestCollectionThatOutgrowsItsEstimateIsCopiedWhole(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		const collections = "abcdefghij"
		for _, c := range collections {
			for _, key := range "12" {
				s.Transact(sim.Change{Name: string(c) + string(key), Key: string(key), Collection: string(c)})
			}
		}
		s.next(sim.Chunk, sim.Behavior{Take: 1}) // the first collection of a joined chunk has more to read
		s.runUntilFilled(s.Process("a", topic))
		s.wantCopied(int64(2 * len(collections)))
		if wrong := s.Differences("topic"); len(wrong) > 0 {
			s.t.Error(wrong)
		}
	})
}
