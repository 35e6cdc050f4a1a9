package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// role is what this process is to a stream.
type role string

const (
	roleSeeking role = "seeking" // it has yet to hear from the sink who has the lease
	roleHolder  role = "holder"
	roleStandby role = "standby"
	roleEnded   role = "ended" // it has halted, or could not start
)

// stream is what is remembered of one stream.
type stream struct {
	name  string
	probe hooks.Probe[pipeline.Status]
	meter meter

	ctx    context.Context // of the requests to its servers
	cancel context.CancelFunc
	asking sync.WaitGroup

	mu   sync.Mutex
	role role
	// own is the last word of this process as the holder, and stored that of the sink.
	own, stored pipeline.Status
	ownAt       time.Time
	holder      string
	trouble     hooks.Failure // why it is seeking, or has ended
	halted      bool
	oldest      checkpoint.Time
	ledger      question
	oplog       question
	history     history
}

func newStream(ctx context.Context, name string, probe hooks.Probe[pipeline.Status]) *stream {
	s := &stream{name: name, probe: probe, role: roleSeeking}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// inherit keeps what an earlier run in this process has seen.
func (s *stream) inherit(earlier *stream) {
	v := earlier.view()
	s.history.points, s.history.episodes = v.points, v.episodes
}

// change updates the stream, and notes what that shows.
func (s *stream) change(update func()) {
	s.mu.Lock()
	update()
	s.history.note(s.status())
	s.mu.Unlock()
	s.refresh()
}

func (s *stream) held(status pipeline.Status) {
	s.change(func() {
		if s.role == roleHolder && (len(s.own.Busy) > 0 || s.own.Cause == recovery.Busy) {
			s.meter.busy.Add(time.Since(s.ownAt).Seconds())
		}
		switch {
		case status.Owner == "":
			s.role = roleSeeking
			if status.Lanes > 0 {
				status.Parked, status.Gaps = s.stored.Parked, s.stored.Gaps
				s.stored = status
			}
		case s.role != roleHolder:
			s.role = roleHolder
			s.meter.terms.Inc()
		}
		s.own, s.ownAt, s.trouble = status, time.Now(), hooks.Failure{}
	})
}

func (s *stream) stoodBy(holder string) {
	s.change(func() {
		if s.role != roleStandby || s.holder != holder {
			s.ledger.due = time.Time{}
		}
		s.role, s.holder, s.trouble = roleStandby, holder, hooks.Failure{}
	})
}

func (s *stream) unheld(trouble hooks.Failure) {
	s.change(func() { s.role, s.trouble = roleSeeking, trouble })
}

func (s *stream) ended(trouble hooks.Failure, halted bool) {
	s.change(func() { s.role, s.trouble, s.halted = roleEnded, trouble, halted })
}

func (s *stream) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.role == roleEnded
}

func (s *stream) reopened(trouble hooks.Failure) {
	s.meter.reopened(trouble.Cause)
	if trouble.Cause != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.open(trouble).Reopens++
	}
}
