// Package monitor shows how a process's streams are doing: a status page, Prometheus metrics, probes and
// OpenTelemetry spans. It answers from memory, changes nothing, and shows nothing from a document.
//
// Give one Monitor's Option to each pipeline.Run, and serve the Monitor. It has no authentication of its own.
//
// An error that can quote a document is served as its cause, the server's error code and the remedy. A resume token
// is served as its cluster time. Names of collections, fields, tables, hosts and database users are shown.
package monitor

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Monitor is an http.Handler for /, /metrics, /healthz, /readyz and /status, and a prometheus.Collector.
// To serve it under a prefix, use http.StripPrefix.
type Monitor struct {
	tracer trace.Tracer // nil if there are no spans
	meters *meters
	routes map[string]http.Handler

	mu          sync.Mutex
	streams     map[string]*stream
	reload      reloadState
	pageAskedAt time.Time
}

// Option changes a Monitor.
type Option func(*Monitor)

// WithTracerProvider makes a span of each attempt that has events. Its context reaches the projectors.
// The span is called tidemark.attempt, and has the attributes tidemark.stream, tidemark.lane, tidemark.events and
// tidemark.outcome, and error.type if the attempt failed.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(m *Monitor) {
		if provider != nil {
			m.tracer = provider.Tracer("github.com/tidemark-cdc/tidemark")
		}
	}
}

// New returns a Monitor with no streams. It needs no closing.
func New(options ...Option) *Monitor {
	m := &Monitor{meters: newMeters(), streams: map[string]*stream{}}
	for _, option := range options {
		option(m)
	}
	m.routes = m.newRoutes()
	return m
}

// Option attaches the streams of a pipeline.Run. Each is shown while it runs. One that halts or cannot start
// is shown until it is run again or removed, and its servers are still asked about it until Run's context ends.
func (m *Monitor) Option() pipeline.Option {
	return func(s *runconfig.Settings[pipeline.Status]) { s.Attach = m.attach }
}

func (m *Monitor) attach(ctx context.Context, probe hooks.Probe[pipeline.Status]) hooks.Hooks[pipeline.Status] {
	s := m.add(ctx, probe)
	return hooks.Hooks[pipeline.Status]{
		Holding: s.holding, Standby: s.standingBy, Waiting: s.waiting, AcquireFailed: s.acquireFailed, Reopened: s.reopened, Attempt: s.attempt,
		Ended: func(failure hooks.Failure, halted bool) {
			if failure.Cause == "" {
				m.remove(s)
				return
			}
			s.ended(failure, halted)
			if probe.Partition {
				context.AfterFunc(ctx, func() { m.remove(s) }) // another process then shows it
			}
		},
	}
}

// add registers a stream. If a stream of another sink has the same name, a number is appended to the name, because two
// series may not have the same labels.
func (m *Monitor) add(ctx context.Context, probe hooks.Probe[pipeline.Status]) *stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := probe.Stream
	for n := 2; m.streams[name] != nil && !m.streams[name].hasEnded(); n++ {
		name = probe.Stream + "#" + strconv.Itoa(n)
	}
	s := &stream{name: name, probe: probe, tracer: m.tracer, role: roleAcquiring}
	s.ctx, s.cancel = context.WithCancel(ctx)
	if earlier := m.streams[name]; earlier != nil {
		earlier.stopPolling()
		v := earlier.view() // the history of an earlier run in this process is kept
		s.history.Points, s.history.Episodes = v.points, v.episodes
	}
	if probe.Read != nil {
		s.meter = m.meters.of(name)
	}
	m.streams[name] = s
	return s
}

func (m *Monitor) remove(s *stream) {
	s.stopPolling()
	s.polls.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams[s.name] == s {
		delete(m.streams, s.name)
		for _, vec := range m.meters.all() {
			vec.DeletePartialMatch(prometheus.Labels{"stream": s.name})
		}
	}
}

// sorted returns the streams in the order of their names.
func (m *Monitor) sorted() []*stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.streams), func(a, b *stream) int { return strings.Compare(a.name, b.name) })
}

// views returns the streams as they are known now, and asks no server.
func (m *Monitor) views() []view {
	streams := m.sorted()
	views := make([]view, len(streams))
	for i, s := range streams {
		views[i] = s.view()
	}
	return views
}

// shown returns the views to serve. A partitioned source as a whole is omitted unless it has a problem.
func (m *Monitor) shown() []view {
	refresh(m.sorted())
	return slices.DeleteFunc(m.views(), func(v view) bool { return v.group && v.role == roleStandby })
}
