package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var starting = hooks.Failure{Cause: recovery.Starting, Message: (&recovery.Fault{
	Cause: recovery.Starting, Err: errors.New("this process is reading the stream's lease and checkpoint"), Remedy: "It needs nothing from you",
}).Error()}

// view is a stream at one moment. Its Status has nothing from a document.
type view struct {
	pipeline.Status
	role role
	// group says that it stands for the partitions of a source, which are streams of their own.
	group bool
	// read says that Parked and Gaps are known.
	read bool
	// headroom is in seconds, and nil if it is not known.
	headroom *float64
	points   []point
	episodes []episode
}

func (s *stream) view() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := view{
		Status: withheld(s.status(), s.probe.Partition), role: s.role, group: s.probe.Read == nil, read: !s.ledger.answered.IsZero(),
		points: slices.Clip(s.history.points), episodes: slices.Clone(s.history.episodes),
	}
	v.Name = s.name
	if s.oldest != 0 && v.Lanes > 0 && time.Since(s.oplog.answered) < oplogMemory {
		v.headroom = new(v.Mark.Time.Wall().Sub(s.oldest.Wall()).Seconds())
	}
	return v
}

// status joins what this process knows to what the sink last said.
func (s *stream) status() pipeline.Status {
	status := s.stored
	switch {
	case s.role == roleHolder && (s.own.Lanes > 0 || s.stored.Lanes == 0):
		status = s.own
		status.Parked, status.Gaps = s.stored.Parked, s.stored.Gaps
		return status
	case s.role == roleHolder && s.own.Cause != "": // it has not got as far as its ledger
		return troubled(status, s.own.State, s.own.Owner, hooks.Failure{Cause: s.own.Cause, Message: s.own.Brief})
	case s.role == roleHolder:
		return troubled(status, pipeline.StateRecovering, s.own.Owner, starting)
	case s.role == roleStandby && status.Owner == s.holder:
		return status
	case s.role == roleStandby:
		return troubled(status, pipeline.StateRecovering, s.holder, starting)
	case s.halted:
		return troubled(status, pipeline.StateHalted, "", s.trouble)
	case s.role == roleEnded:
		return troubled(status, pipeline.StateStopped, "", s.trouble)
	case s.trouble.Cause != "":
		return troubled(status, pipeline.StateRecovering, "", s.trouble)
	}
	return troubled(status, pipeline.StateRecovering, "", starting)
}

// troubled keeps what the ledger holds of a status, and none of what a holder said.
func troubled(s pipeline.Status, state pipeline.State, owner string, trouble hooks.Failure) pipeline.Status {
	s.State, s.Owner, s.Cause, s.Brief = state, owner, trouble.Cause, trouble.Message
	s.Warning, s.Busy, s.Counters = "", nil, nil
	if s.Lanes > 0 && trouble != starting {
		s.Lag = max(0, time.Since(s.Mark.Time.Wall()))
	}
	return s
}

// ready reports whether this process is doing its part. A standby is, however the holder fares, so that a
// rolling update can replace a holder that is blocked.
func (v view) ready() bool {
	return v.role == roleStandby || v.role == roleHolder && (v.State == pipeline.StateRunning || v.State == pipeline.StateCopying)
}

// answersFor reports whether the stream's progress is this process's to report.
func (v view) answersFor() bool { return v.role == roleHolder || v.role == roleEnded }
