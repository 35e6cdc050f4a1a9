package pipeline_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestBadArgumentsAreRejectedBeforeAnyCall(t *testing.T) {
	type arguments struct {
		name   string
		source pipeline.Source
		sink   pipeline.Sink
		option pipeline.Option
	}
	for _, c := range []struct {
		want   string
		change func(*arguments)
	}{
		{"0 lanes", func(a *arguments) { a.option = pipeline.WithLanes(0) }},
		{"65 lanes", func(a *arguments) { a.option = pipeline.WithLanes(65) }},
		{"a lease of 999ms", func(a *arguments) { a.option = pipeline.WithLease(999 * time.Millisecond) }},
		{`has "retry"`, func(a *arguments) { a.option = pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Retry}) }},
		{`has "go"`, func(a *arguments) { a.option = pipeline.WithPolicy(recovery.Policy{OnShardRemoved: "go"}) }},
		{"needs a name", func(a *arguments) { a.name = "" }},
		{"printable", func(a *arguments) { a.name = "a\x00b" }},
		{"printable", func(a *arguments) { a.name = "\xff" }},
		{"an option is nil", func(a *arguments) { a.option = nil }},
		{"a source and a sink", func(a *arguments) { a.source = nil }},
		{"a source and a sink", func(a *arguments) { a.sink = nil }},
	} {
		t.Run(c.want, func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.on(sim.Prepare, func(sim.Call) sim.Behavior { s.t.Fatal("the sink was called"); return sim.Behavior{} })
				p := s.Process("a")
				a := arguments{name: sim.Stream, source: p.Source(), sink: p.Sink(), option: sim.Quiet}
				c.change(&a)
				err := pipeline.Run(s.t.Context(), a.name, a.source, a.sink, a.option)
				fault, ok := errors.AsType[*recovery.Fault](err)
				if !ok || fault.Cause != recovery.Misconfigured || !strings.Contains(err.Error(), c.want) {
					s.t.Errorf("Run = %v", err)
				}
			})
		})
	}
}

var likelyMistakes = []struct {
	cause        recovery.Cause
	first, later sim.Op
}{
	{recovery.SinkUnreachable, sim.Prepare, sim.Fence},
	{recovery.SinkRefused, sim.Acquire, sim.Fence},
	{recovery.SourceUnreachable, sim.Start, sim.Inspect},
	{recovery.SourceRefused, sim.Open, sim.Open},
	{recovery.Misconfigured, sim.Start, sim.Inspect},
}

func TestLikelyMistakeEndsAFirstStart(t *testing.T) {
	for _, c := range likelyMistakes {
		t.Run(string(c.cause), func(t *testing.T) {
			simulate(t, func(s *harness) {
				fault, began := &recovery.Fault{Cause: c.cause, Err: errBoom}, time.Now()
				s.always(c.first, sim.Behavior{Err: fault})
				err := s.result(s.Run("a"))
				if !errors.Is(err, fault) || errors.Is(err, pipeline.ErrHalted) || time.Since(began) > 8*time.Second {
					s.t.Errorf("Run = %v after %s", err, time.Since(began))
				}
				if owner := s.Status().Owner; owner != "" {
					s.t.Errorf("%s keeps the lease", owner)
				}
			})
		})
	}
}

func TestSameFaultIsRetriedOnceTheStreamHasRun(t *testing.T) {
	for _, c := range likelyMistakes {
		t.Run(string(c.cause), func(t *testing.T) {
			simulate(t, func(s *harness) {
				a := s.start("a")
				restore := s.always(c.later, sim.Behavior{Err: &recovery.Fault{Cause: c.cause, Err: errBoom}})
				s.next(sim.Next, sim.Behavior{Err: errBoom})
				s.wantState(pipeline.StateRecovering, c.cause)
				s.during(time.Minute, "Run goes on", func() bool { return !ended(a) })
				restore()
				s.Write("E")
				s.wantApplied("E")
			})
		})
	}
}

func TestRestartWaitsForAnUnreachableSource(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		s.always(sim.Inspect, sim.Behavior{Err: &recovery.Fault{Cause: recovery.SourceUnreachable, Err: errBoom}})
		b := s.Run("b")
		s.during(time.Minute, "Run goes on", func() bool { return !ended(b) })
	})
}

func TestOnceAppliesWhatWasCommittedAndReturns(t *testing.T) {
	simulate(t, func(s *harness) {
		s.Write("E")
		s.Write("F")
		s.next(sim.Commit, sim.Behavior{Err: errBoom})
		s.next(sim.Open, sim.Behavior{Then: func() { s.Write("later") }})
		s.always(sim.Next, sim.Behavior{Take: 1})
		s.must(s.result(s.Run("a", pipeline.Once())))
		s.wantApplied("E", "F")
		s.wantState(pipeline.StateStopped, "")
	})
}

func TestOnceThatIsStoppedEarlyFails(t *testing.T) {
	simulate(t, func(s *harness) {
		s.next(sim.Project, sim.Behavior{Delay: time.Hour})
		s.Write("E")
		a := s.start("a", pipeline.Once())
		a.Stop()
		if err := s.result(a); !errors.Is(err, context.Canceled) {
			s.t.Errorf("Run = %v", err)
		}
	})
}

func TestStopFinishesAShortAttemptAndRollsBackALongOne(t *testing.T) {
	for length, want := range map[time.Duration][]string{time.Second: {"E"}, time.Hour: nil} {
		t.Run(length.String(), func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.next(sim.Project, sim.Behavior{Delay: length})
				s.Write("E")
				a, began := s.start("a"), time.Now()
				s.stop(a)
				equal(s.t, "the effects", s.Applied(), want)
				if status := s.Status(); time.Since(began) > 6*time.Second || status.State != pipeline.StateStopped {
					s.t.Errorf("after %s the status is %+v", time.Since(began), status)
				}
			})
		})
	}
}

func TestRunLeavesNoGoroutineBehind(t *testing.T) {
	simulate(t, func(s *harness) {
		before := goleak.IgnoreCurrent()
		a := s.start("a", pipeline.WithLanes(8))
		s.next(sim.Project, sim.Behavior{Err: errBoom})
		s.Write("E", "F", "G")
		s.until("all is applied", func() bool { return s.Passed("G") })
		s.hold(0)
		s.Tick()
		s.untilBusy()
		s.stop(a)
		goleak.VerifyNone(s.t, before)
	})
}
