package pipeline_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestBlockedCopyEndsOnceRunsAndCommandsButNotTheStream(t *testing.T) {
	fault := &recovery.Fault{Cause: recovery.SourceFailed, Err: recovery.ErrCopyBlocked, Remedy: "Start a secondary"}
	for name, blocked := range map[string]error{
		"while changes flow":    fmt.Errorf("%w: %w", pipeline.ErrNoSnapshot, fault),
		"and the session fails": fault,
	} {
		t.Run(name, func(t *testing.T) {
			simulateWithDocuments(t, func(s *harness) {
				wantBlocked := func(p *sim.Process, text string) {
					s.t.Helper()
					err := s.result(p)
					if !errors.Is(err, recovery.ErrCopyBlocked) || !strings.Contains(err.Error(), fault.Remedy) || !strings.Contains(err.Error(), text) {
						s.t.Fatalf("got %v, want a blocked copy with its remedy and %q", err, text)
					}
				}
				restore := s.always(sim.Chunk, sim.Behavior{Err: blocked})
				wantBlocked(s.Process("once", mirror).Run(pipeline.Once()), "has not caught up")
				wantBlocked(s.rebuild(mirror), "continues whenever the stream runs")

				holder := s.Process("holder", mirror).Run()
				s.during(5*time.Second, "the stream keeps running", func() bool { return !ended(holder) })
				wantBlocked(s.rebuild(mirror), "in the running process")

				// The holder's report is still that of the blocked copy when this command begins.
				restore()
				s.must(s.result(s.rebuild(mirror)))
				s.wantHolds("mirror", "A B C D")
			})
		})
	}
}
