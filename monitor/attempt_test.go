package monitor

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// recorder is a provider whose spans are lists of what was done to them.
type recorder struct {
	noop.TracerProvider
	mu    sync.Mutex
	ended []string
}

type tracer struct {
	noop.Tracer
	into *recorder
}

type span struct {
	noop.Span
	into  *recorder
	words []string
}

func (r *recorder) Tracer(string, ...trace.TracerOption) trace.Tracer { return tracer{into: r} }

func (t tracer) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	s, config := &span{into: t.into, words: []string{name}}, trace.NewSpanStartConfig(options...)
	s.SetAttributes(config.Attributes()...)
	return trace.ContextWithSpan(ctx, s), s
}

func (s *span) SetAttributes(attributes ...attribute.KeyValue) {
	for _, a := range attributes {
		s.words = append(s.words, a.Value.String())
	}
}

func (s *span) SetStatus(_ codes.Code, text string)          { s.words = append(s.words, text[:18]) }
func (s *span) AddEvent(name string, _ ...trace.EventOption) { s.words = append(s.words, name) }

func (s *span) End(...trace.SpanEndOption) {
	s.into.mu.Lock()
	defer s.into.mu.Unlock()
	s.into.ended = append(s.into.ended, strings.Join(s.words, " "))
}

// tracedSink stands for a projector that adds to the span in its context.
type (
	tracedSink    struct{ pipeline.Sink }
	tracedLease   struct{ pipeline.Lease }
	tracedAttempt struct{ pipeline.Attempt }
)

func (s tracedSink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	lease, err := s.Sink.Acquire(ctx, bid)
	return tracedLease{lease}, err
}

func (l tracedLease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	attempt, row, err := l.Lease.Begin(ctx, lane)
	return tracedAttempt{attempt}, row, err
}

func (tracedLease) Diagnose(context.Context, int) (string, error) {
	return "it waits behind backend 42", nil
}

func (a tracedAttempt) Project(ctx context.Context, events []pipeline.Event) error {
	trace.SpanFromContext(ctx).AddEvent("projected")
	return a.Attempt.Project(ctx, events)
}

func runTraced(w *sim.World, m *Monitor) {
	w.Process("a").RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.Run(ctx, sim.Stream, source, tracedSink{sink}, sim.Quiet, m.Option())
	})
}

func TestEachAttemptIsASpanThatReachesTheProjector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, spans := sim.New(t), &recorder{}
		w.Script(func(call sim.Call) sim.Behavior {
			if call.Op == sim.Project && call.N == 1 {
				return sim.Behavior{Err: errors.New("a value of a document")}
			}
			return sim.Behavior{}
		})
		runTraced(w, New(WithTracerProvider(spans)))
		w.Write("E", "F")
		time.Sleep(time.Second)
		w.Tick()
		time.Sleep(time.Second)
		synctest.Wait()
		if want := []string{
			"tidemark.attempt sim 0 2 projected failed projector-failed a projector failed",
			"tidemark.attempt sim 0 2 projected committed",
		}; !slices.Equal(spans.ended, want) {
			t.Errorf("the spans are %q, want %q", spans.ended, want)
		}
	})
}

func TestStuckAttemptShowsWhatTheSinkSaysOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, m := sim.New(t), New()
		w.Script(func(call sim.Call) sim.Behavior {
			if call.Op == sim.Project {
				return sim.Behavior{Delay: time.Minute}
			}
			return sim.Behavior{}
		})
		runTraced(w, m)
		w.Write("E")
		if s := await(t, m, roleHolder, pipeline.StateBlocked, "stuck"); !strings.Contains(s.Runbook, "behind backend 42") {
			t.Errorf("the runbook is %s", s.Runbook)
		}
		await(t, m, roleHolder, pipeline.StateRunning, "")
	})
}

func TestLibraryWithoutMonitorLinksNoneOfItsDependencies(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../pipeline", "../sinks/...", "../sources/...").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "watermill") {
		t.Fatalf("%v: %s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, "prometheus") || strings.Contains(line, "opentelemetry") {
			t.Errorf("it links %s", line)
		}
	}
}
