package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// role is this process's part in running a stream. The values are served in /status.
type role string

const (
	roleAcquiring role = "seeking" // it has yet to hear from the sink who has the lease
	roleHolder    role = "holder"
	roleStandby   role = "standby"
	roleEnded     role = "ended" // it has halted, or could not start
)

// stream is what is remembered of one stream.
type stream struct {
	name  string
	probe hooks.Probe[pipeline.Status]
	meter meter

	ctx    context.Context // bounds the requests to its servers
	cancel context.CancelFunc
	polls  sync.WaitGroup

	mu   sync.Mutex
	role role
	// own is the last status that this process had as the holder, and stored is the last one read from the sink.
	own, stored pipeline.Status
	ownAt       time.Time
	holder      string
	failure     hooks.Failure // why it cannot acquire the lease, or has ended
	halted      bool
	oldest      checkpoint.Time
	ledger      poll
	oplog       poll
	history     history.History
}

func newStream(ctx context.Context, name string, probe hooks.Probe[pipeline.Status]) *stream {
	s := &stream{name: name, probe: probe, role: roleAcquiring}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// inherit keeps what an earlier run in this process has seen.
func (s *stream) inherit(earlier *stream) {
	v := earlier.view()
	s.history.Points, s.history.Episodes = v.points, v.episodes
}

// update changes the stream under its lock, and records the new status in the history.
func (s *stream) update(update func()) {
	s.mu.Lock()
	update()
	status := s.status()
	status.Brief = withoutTokens(status.Brief)
	s.history.Record(status)
	s.mu.Unlock()
	s.refresh()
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
				status.Parked, status.Gaps = s.stored.Parked, s.stored.Gaps
				s.stored = status
			}
		case s.role != roleHolder:
			s.role = roleHolder
			s.meter.leasesTaken.Inc()
		}
		s.own, s.ownAt, s.failure = status, time.Now(), hooks.Failure{}
	})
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
	s.update(func() { s.role, s.failure, s.halted = roleEnded, failure, halted })
}

func (s *stream) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.role == roleEnded
}

func (s *stream) reopened(failure hooks.Failure) {
	s.meter.reopened(failure.Cause)
	if failure.Cause != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.Open(failure.Cause, withoutTokens(failure.Message)).Reopens++
	}
}
