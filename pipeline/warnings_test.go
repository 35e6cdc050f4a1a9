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
	playWalks(t, func(s *stage) {
		s.stop(s.filled(s.Process("a", mirror), parking))
		s.Transact(sim.Change{Name: "bad", Key: "B", Bad: true})
		s.always(sim.Read, sim.Fate{Delay: time.Millisecond})
		var log strings.Builder // the handler has a lock, and nothing logs once Run has returned
		s.must(s.result(s.Process("b", mirror).Run(parking, pipeline.Once(), pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))))
		s.wantText(log.String(), "events were parked", "parked=1")
	})
}

func TestWarningOfAnEmptyTableEndsWithARetry(t *testing.T) {
	playWalks(t, func(s *stage) {
		s.Transact(sim.Change{Name: "bad", Key: "U", Collection: "users", Bad: true})
		users := sim.Mirror("users")
		users.Collection = "users"
		s.filled(s.Process("a", users), parking)
		warns := func() bool { return strings.Contains(s.Status().Warning, "users is empty") }
		s.during(time.Minute, "it warns of the table", warns)
		s.Cure()
		s.must(s.result(s.Process("retrier", users).Ask(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
			return pipeline.RetryParked(ctx, sim.Stream, source, sink, nil, sim.Quiet, parking)
		})))
		s.wantHolds("users", "bad")
		s.until("the warning has gone", func() bool { return !warns() })
	})
}
