package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// planned is the cause of a reopen that no fault has caused.
const planned recovery.Cause = "planned"

// commonCauses start at zero, because increase() misses the first step of a series that appears with it.
var commonCauses = []recovery.Cause{
	planned, recovery.SourceFailed, recovery.SourceUnreachable, recovery.SinkFailed, recovery.SinkUnreachable, recovery.ProjectorFailed,
}

var latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30}

// meters count what this process does. The metrics that come from a stream's status are read at each scrape instead.
type meters struct {
	events, attempts, reopens, busy, leasesTaken *prometheus.CounterVec
	commitTime, attemptTime                      *prometheus.HistogramVec
}

func newMeters() *meters {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"stream"}, labels...))
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets}, []string{"stream"})
	}
	return &meters{
		events:      counter("tidemark_events_total", "Events that this process has handled, by outcome.", "outcome"),
		attempts:    counter("tidemark_attempts_total", "Transactions that this process has tried, by outcome.", "outcome"),
		reopens:     counter("tidemark_reopens_total", "Times that the source was opened again from the ledger.", "cause"),
		busy:        counter("tidemark_busy_seconds_total", "Time during which another transaction held one of the stream's lanes."),
		leasesTaken: counter("tidemark_leases_taken_total", "Times that this process has taken the stream's lease."),
		commitTime:  histogram("tidemark_commit_duration_seconds", "How long the sink took to commit."),
		attemptTime: histogram("tidemark_attempt_duration_seconds", "How long transactions with events took, from claim to commit."),
	}
}

func (m *meters) all() []*prometheus.MetricVec {
	return []*prometheus.MetricVec{
		m.events.MetricVec, m.attempts.MetricVec, m.reopens.MetricVec, m.busy.MetricVec, m.leasesTaken.MetricVec,
		m.commitTime.MetricVec, m.attemptTime.MetricVec,
	}
}

// meter holds one stream's series of the meters.
type meter struct {
	events, attempts        map[string]prometheus.Counter
	reopens                 *prometheus.CounterVec
	busy, leasesTaken       prometheus.Counter
	commitTime, attemptTime prometheus.Observer
}

func (m *meters) of(name string) meter {
	byOutcome := func(vec *prometheus.CounterVec, outcomes ...string) map[string]prometheus.Counter {
		counters := map[string]prometheus.Counter{}
		for _, outcome := range outcomes {
			counters[outcome] = vec.WithLabelValues(name, outcome)
		}
		return counters
	}
	for _, cause := range commonCauses {
		m.reopens.WithLabelValues(name, string(cause))
	}
	return meter{
		events:   byOutcome(m.events, outcomeApplied, outcomeCopied, outcomeParked, outcomeDuplicate, outcomeRolledBack),
		attempts: byOutcome(m.attempts, outcomeCommitted, outcomeDuplicate, outcomeBusy, outcomeFailed),
		reopens:  m.reopens.MustCurryWith(prometheus.Labels{"stream": name}),
		busy:     m.busy.WithLabelValues(name), leasesTaken: m.leasesTaken.WithLabelValues(name),
		commitTime: m.commitTime.WithLabelValues(name), attemptTime: m.attemptTime.WithLabelValues(name),
	}
}

func (m meter) attempted(outcome string, events int, result hooks.AttemptResult, took time.Duration) {
	m.attempts[outcome].Inc()
	m.events[outcomeApplied].Add(float64(result.Applied))
	m.events[outcomeCopied].Add(float64(result.Copied))
	m.events[outcomeParked].Add(float64(result.Parked))
	m.events[outcomeDuplicate].Add(float64(result.Duplicates))
	switch outcome {
	case outcomeFailed:
		m.events[outcomeRolledBack].Add(float64(events))
	case outcomeCommitted:
		m.commitTime.Observe(result.CommitTime.Seconds())
		if events > 0 {
			m.attemptTime.Observe(took.Seconds())
		}
	}
}

// The outcomes of an attempt or an event.
const (
	outcomeCommitted  = "committed"
	outcomeBusy       = "busy"
	outcomeFailed     = "failed"
	outcomeDuplicate  = "duplicate"
	outcomeApplied    = "applied"
	outcomeCopied     = "copied"
	outcomeParked     = "parked"
	outcomeRolledBack = "rolled_back"
)

func outcomeOf(result hooks.AttemptResult) string {
	switch {
	case result.Failure.Cause == recovery.Busy:
		return outcomeBusy
	case result.Failure.Cause != "":
		return outcomeFailed
	case result.Committed:
		return outcomeCommitted
	}
	return outcomeDuplicate
}

// attempt measures one transaction. A transaction that only moves the position gets no trace span, because an idle
// stream would produce those constantly.
func (s *stream) attempt(ctx context.Context, lane, events int) (context.Context, func(hooks.AttemptResult)) {
	var span trace.Span
	if s.tracer != nil && events > 0 {
		ctx, span = s.tracer.Start(ctx, "tidemark.attempt", trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
			attribute.String("tidemark.stream", s.name), attribute.Int("tidemark.lane", lane), attribute.Int("tidemark.events", events)))
	}
	began := time.Now()
	return ctx, func(result hooks.AttemptResult) {
		outcome := outcomeOf(result)
		s.meter.attempted(outcome, events, result, time.Since(began))
		if span == nil {
			return
		}
		span.SetAttributes(attribute.String("tidemark.outcome", outcome))
		if outcome == outcomeFailed {
			span.SetAttributes(attribute.String("error.type", string(result.Failure.Cause)))
			span.SetStatus(codes.Error, withoutTokens(result.Failure.Message))
		}
		span.End()
	}
}
