package monitor

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// role is this process's part in running a stream. The values are served in /status.
type role string

const (
	roleAcquiring role = "seeking" // the sink has not yet said who has the lease
	roleHolder    role = "holder"
	roleStandby   role = "standby"
	roleWaiting   role = "waiting" // the stream is paused or halted, and this process follows its ledger
	roleEnded     role = "ended"   // it has halted, or could not start
)

// reportsProgress reports whether a process in this role exports the stream's lag, counts and warnings. A standby leaves
// that to the holder.
func (r role) reportsProgress() bool { return r == roleHolder || r == roleWaiting || r == roleEnded }

// stream holds what the monitor knows about one stream.
type stream struct {
	name   string
	probe  hooks.Probe[pipeline.Status]
	meter  meter
	tracer trace.Tracer // nil if there are no spans

	ctx    context.Context // bounds the requests to its servers
	cancel context.CancelFunc
	polls  sync.WaitGroup

	mu   sync.Mutex
	role role
	// own is the last status that this process had as the holder or while waiting, and stored is the last one read from the sink.
	own, stored pipeline.Status
	ownAt       time.Time
	holder      string
	failure     hooks.Failure // why it cannot acquire the lease, or has ended
	halted      bool
	oldest      checkpoint.Time
	ledger      poll
	oplog       poll
	askedAt     time.Time // when somebody last read the monitor
	history     history.History
}

// update changes the stream under its lock, and records the new status in the history.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.isWatched() {
		s.startDuePolls()
	}
	if s.role == roleStandby && !s.isWatched() { // a standby knows only what the polls tell it
		s.history.Interrupt()
		return
	}
	status := s.status()
	status.Brief = withoutTokens(status.Brief)
	s.history.Record(status)
}

func (s *stream) holding(status pipeline.Status) {
	s.update(func() {
		if s.role == roleHolder && (len(s.own.Busy) > 0 || s.own.Cause == recovery.Busy) {
			s.meter.busy.Add(time.Since(s.ownAt).Seconds())
		}
		switch {
		case status.Owner == "":
			s.role = roleAcquiring
			if status.Lanes > 0 {
				s.stored = withStored(status, s.stored)
			}
		case s.role != roleHolder:
			s.role = roleHolder
			s.meter.leasesTaken.Inc()
		}
		if len(status.Walks) != len(s.own.Walks) && len(s.stored.Views) > 0 {
			s.ledger.due = time.Time{} // a view's fill may have begun or ended
		}
		s.own, s.ownAt, s.failure = status, time.Now(), hooks.Failure{}
	})
}

func (s *stream) waiting(status pipeline.Status) {
	s.update(func() { s.role, s.own, s.ownAt, s.failure = roleWaiting, status, time.Now(), hooks.Failure{} })
}

func (s *stream) standingBy(holder string) {
	s.update(func() {
		if s.role != roleStandby || s.holder != holder {
			s.ledger.due = time.Time{}
		}
		s.role, s.holder, s.failure = roleStandby, holder, hooks.Failure{}
	})
}

func (s *stream) acquireFailed(failure hooks.Failure) {
	s.update(func() { s.role, s.failure = roleAcquiring, failure })
}

func (s *stream) ended(failure hooks.Failure, halted bool) {
	s.update(func() {
		s.role, s.failure, s.halted = roleEnded, failure, halted
		s.startDuePolls() // Run's context may end before anybody asks
	})
}

func (s *stream) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.role == roleEnded
}

func (s *stream) reopened(failure hooks.Failure) {
	s.meter.reopens.WithLabelValues(label(cmp.Or(failure.Cause, planned))).Inc()
	if failure.Cause != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.Open(failure.Cause, withoutTokens(failure.Message)).Reopens++
	}
}
