package pipeline_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestOnceEndsWithTheCountOfParkedEvents(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.stop(s.runUntilFilled(s.Process("a", mirror), parkPolicy))
		s.Transact(sim.Change{Name: "bad", Key: "B", Bad: true})
		s.always(sim.Read, sim.Behavior{Delay: time.Millisecond})
		var log strings.Builder // the handler has a lock, and nothing logs once Run has returned
		s.must(s.result(s.Process("b", mirror).Run(parkPolicy, pipeline.Once(), pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))))
		s.wantText(log.String(), "events were parked", "parked=1")
	})
}

func TestWarningOfAnEmptyTableEndsWithARetry(t *testing.T) {
	simulateWithDocuments(t, func(s *harness) {
		s.Transact(sim.Change{Name: "bad", Key: "U", Collection: "users", Bad: true})
		users := sim.Mirror("users")
		users.Collection = "users"
		s.runUntilFilled(s.Process("a", users), parkPolicy)
		warns := func() bool { return strings.Contains(s.Status().Warning, "users is empty") }
		s.during(time.Minute, "it warns of the table", warns)
		s.AcceptBadChanges()
		s.must(s.result(s.Process("retrier", users).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
			return pipeline.RetryParked(ctx, sim.Stream, source, sink, nil, sim.Quiet, parkPolicy)
		})))
		s.wantHolds("users", "bad")
		s.until("the warning has gone", func() bool { return !warns() })
	})
}
