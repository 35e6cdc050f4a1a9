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
	roleEnded     role = "ended" // it has halted, or could not start
)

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

// update changes the stream under its lock, and records the new status in the history.
func (s *stream) update(change func()) {
	s.mu.Lock()
	change()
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
				status.Parked, status.Gaps, status.Views = s.stored.Parked, s.stored.Gaps, s.stored.Views
				s.stored = status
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
	s.meter.reopens.WithLabelValues(label(cmp.Or(failure.Cause, planned))).Inc()
	if failure.Cause != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.Open(failure.Cause, withoutTokens(failure.Message)).Reopens++
	}
}

const (
	holderPollInterval  = 5 * time.Second // a holder needs the sink only for parked events, gaps and views
	standbyPollInterval = 2 * time.Second
	oplogPollInterval   = 30 * time.Second
	pollTimeout         = 5 * time.Second
	// oplogMaxAge is how long the time of the oldest entry is trusted, because the oplog also advances during an outage.
	oplogMaxAge = 2 * time.Minute
)

// poll is the state of one periodic request to a server. It never runs twice at once, and no request
// to the monitor waits for it.
type poll struct {
	running  bool
	due      time.Time
	answered time.Time
}

// refresh starts the polls that are due. The stream's hooks and requests to the monitor call it, so it needs no timer.
func (s *stream) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probe.Read != nil {
		every := holderPollInterval
		if s.role == roleStandby {
			every = standbyPollInterval
		}
		startPoll(s, &s.ledger, every, s.probe.Read, &s.stored)
	}
	if s.probe.Oldest != nil && (s.role == roleHolder || s.role == roleEnded) {
		startPoll(s, &s.oplog, oplogPollInterval, s.probe.Oldest, &s.oldest)
	}
}

// startPoll must be called with the stream locked. After an error it keeps the last answer, because the stream reports
// its own faults.
func startPoll[T any](s *stream, p *poll, every time.Duration, get func(context.Context) (T, error), into *T) {
	if p.running || time.Now().Before(p.due) || s.ctx.Err() != nil {
		return
	}
	p.running, p.due = true, time.Now().Add(every)
	s.polls.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, pollTimeout)
		defer cancel()
		answer, err := get(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		p.running = false
		if err == nil {
			*into, p.answered = answer, time.Now()
		}
	})
}

func (s *stream) stopPolling() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
}
