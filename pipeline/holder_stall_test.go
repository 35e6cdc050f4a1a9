package pipeline_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestEveryHangShowsWithinAMinuteAndSaysOnWhat(t *testing.T) {
	const long = 100 * time.Second
	timedOut := sim.Behavior{Delay: 15 * time.Second, Err: fmt.Errorf("no reply: %w", context.DeadlineExceeded)}
	for want, hang := range map[string]func(*harness) (restore func()){
		"keeps sending statements": func(s *harness) func() { return s.always(sim.Project, sim.Behavior{Delay: long, Looping: true}) },
		"the source has not answered": func(s *harness) func() {
			return s.always(sim.Next, sim.Behavior{Delay: long})
		},
		"the source stopped answering": func(s *harness) func() {
			s.next(sim.Next, timedOut)
			return s.always(sim.Inspect, sim.Behavior{Delay: 5 * time.Second, Err: &recovery.Fault{Cause: recovery.SourceUnreachable, Err: errBoom}})
		},
		"the sink stopped answering": func(s *harness) func() {
			s.next(sim.Begin, timedOut)
			return s.always(sim.Fence, timedOut)
		},
	} {
		t.Run(want, func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.start("a")
				restore := hang(s)
				time.Sleep(time.Second) // for the call that was in flight
				s.Write("E")
				took := s.until("it is stuck", func() bool { return s.Status().Cause == recovery.Stuck })
				if status := s.Status(); took > time.Minute || status.State != pipeline.StateBlocked || !strings.Contains(status.Brief, want) || status.Lag == 0 {
					s.t.Errorf("after %s: %+v", took, status)
				}
				s.during(20*time.Second, "it stays so", func() bool { return s.Status().Cause == recovery.Stuck })
				restore()
				s.wantApplied("E")
				s.wantState(pipeline.StateRunning, "")
			})
		})
	}
}

func TestServerThatRefusesShowsAsRecoveringAndNotBlocked(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.next(sim.Next, sim.Behavior{Err: errBoom})
		s.always(sim.Inspect, sim.Behavior{Delay: 5 * time.Second, Err: &recovery.Fault{Cause: recovery.SourceUnreachable, Err: context.DeadlineExceeded}})
		s.wantState(pipeline.StateRecovering, recovery.SourceUnreachable)
		s.during(3*time.Minute, "it is recovering", func() bool { return s.Status().State == pipeline.StateRecovering })
	})
}

func TestSinkThatIsBackIsNotBlamedForAnOutageOfTheSource(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.next(sim.Begin, sim.Behavior{Err: fmt.Errorf("no reply: %w", context.DeadlineExceeded)})
		s.always(sim.Inspect, sim.Behavior{Err: &recovery.Fault{Cause: recovery.SourceUnreachable, Err: errBoom}})
		s.Write("E")
		s.wantState(pipeline.StateRecovering, recovery.SourceUnreachable)
		s.during(time.Minute, "it names the source", func() bool { return s.Status().Cause == recovery.SourceUnreachable })
	})
}
