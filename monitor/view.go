package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var starting = hooks.Failure{Cause: recovery.Starting, Message: (&recovery.Fault{
	Cause: recovery.Starting, Err: errors.New("this process is reading the stream's lease and checkpoint"), Remedy: "It needs nothing from you",
}).Error()}

// view is a stream at one moment. Its Status holds nothing from a document.
type view struct {
	pipeline.Status
	role role
	// group says that this is a partitioned source as a whole. Each of its partitions is a stream of its own.
	group bool
	// ledgerRead says that Parked and Gaps are known.
	ledgerRead bool
	// headroom is in seconds, and nil if it is not known.
	headroom *float64
	points   []history.Point
	episodes []history.Episode
}

func (s *stream) view() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := view{
		Status: redacted(s.status(), s.probe.Partition), role: s.role, group: s.probe.Read == nil, ledgerRead: !s.ledger.answered.IsZero(),
		points: slices.Clip(s.history.Points), episodes: slices.Clone(s.history.Episodes),
	}
	v.Name = s.name
	if s.oldest != 0 && v.Lanes > 0 && time.Since(s.oplog.answered) < oplogMaxAge {
		v.headroom = new(v.Mark.Time.Wall().Sub(s.oldest.Wall()).Seconds())
	}
	return v
}

// status combines what this process knows with what was last read from the sink.
func (s *stream) status() pipeline.Status {
	status := s.stored
	switch {
	case s.role == roleHolder && (s.own.Lanes > 0 || s.stored.Lanes == 0):
		status = s.own
		status.Parked, status.Gaps = s.stored.Parked, s.stored.Gaps
		return status
	case s.role == roleHolder && s.own.Cause != "": // it has not read its ledger yet
		return withFailure(status, s.own.State, s.own.Owner, hooks.Failure{Cause: s.own.Cause, Message: s.own.Brief})
	case s.role == roleHolder:
		return withFailure(status, pipeline.StateRecovering, s.own.Owner, starting)
	case s.role == roleStandby && status.Owner == s.holder:
		return status
	case s.role == roleStandby:
		return withFailure(status, pipeline.StateRecovering, s.holder, starting)
	case s.halted:
		return withFailure(status, pipeline.StateHalted, "", s.failure)
	case s.role == roleEnded:
		return withFailure(status, pipeline.StateStopped, "", s.failure)
	case s.failure.Cause != "":
		return withFailure(status, pipeline.StateRecovering, "", s.failure)
	}
	return withFailure(status, pipeline.StateRecovering, "", starting)
}

// withFailure returns a stored status with another state and cause. It drops what the last holder reported.
func withFailure(s pipeline.Status, state pipeline.State, owner string, failure hooks.Failure) pipeline.Status {
	s.State, s.Owner, s.Cause, s.Brief = state, owner, failure.Cause, failure.Message
	s.Warning, s.Busy, s.Counters = "", nil, nil
	if s.Lanes > 0 && failure != starting {
		s.Lag = max(0, time.Since(s.Mark.Time.Wall()))
	}
	return s
}

// ready reports whether this process is doing its part. A standby is ready whatever the holder's state, so that a
// rolling update can replace a holder that is blocked.
func (v view) ready() bool {
	return v.role == roleStandby || v.role == roleHolder && (v.State == pipeline.StateRunning || v.State == pipeline.StateCopying)
}

// reportsProgress reports whether this process is the one that reports the stream's progress.
func (v view) reportsProgress() bool { return v.role == roleHolder || v.role == roleEnded }
