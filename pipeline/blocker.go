package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// When a stream that keeps trying counts as blocked.
const (
	maxBusyAfter = 5 * time.Second  // a claim has been held for this long, or for one lease
	stuckAfter   = 30 * time.Second // an attempt has shown no sign of life for this long
	// idleAfter is for a projector that sends statements and finishes nothing, and for a server that does not
	// answer. It outlasts the time limits of single requests, and leaves time to show within a minute.
	idleAfter = 45 * time.Second
	muteAfter = 25 * time.Second // a request has timed out, and nothing has been heard for this long after
	maxStalls = 3                // this many cursors in a row broke before they got anywhere
)

const diagnoseTimeout = time.Second // or a sixth of the lease, whose renewal waits for it

// stuckError is the Err of a fault for an attempt that is in flight.
type stuckError struct {
	lane    int
	since   time.Time
	pulse   *heartbeat.Counter
	looping bool
}

func (e *stuckError) Error() string {
	text := fmt.Sprintf("lane %d's transaction has got nothing done since %s", e.lane, e.since.UTC().Format(time.RFC3339))
	if e.looping {
		text += ": one call of its projector keeps sending statements, so that is in a loop or very slow"
	}
	return text
}

// blocker returns what keeps the stream from advancing, if that has lasted.
func (h *health) blocker() *recovery.Fault {
	waiting := false // on a lane, which then answers for the session's silence
	for i := range h.lanes {
		l := &h.lanes[i]
		waiting = waiting || l.busy != nil || l.pulse != nil
		if l.busy != nil && time.Since(l.busy.Since) >= h.busyAfter {
			return &recovery.Fault{Cause: recovery.Busy, Err: fmt.Errorf(
				"lane %d has been BUSY since %s, held by %s", i, l.busy.Since.Format(time.RFC3339), l.busy.Holder)}
		}
		if stuck := l.stuck(i); stuck != nil {
			return &recovery.Fault{Cause: recovery.Stuck, Err: stuck}
		}
	}
	switch {
	case h.fault == nil:
	case h.fault.Cause == recovery.Busy:
		return h.fault
	case h.stalls >= maxStalls && h.fault.Cause == recovery.SourceFailed:
		return &recovery.Fault{Cause: recovery.NoProgress, Err: fmt.Errorf(
			"the source was reopened %d times at %s without progress, last after: %w", h.stalls, h.ledger.Mark().Time, h.fault.Err)}
	}
	if waiting {
		return nil
	}
	return h.silence()
}

// stuck samples the lane's pulse.
func (l *laneHealth) stuck(lane int) *stuckError {
	if l.pulse == nil {
		return nil
	}
	if beats := l.pulse.Beats(); beats != l.beats {
		l.beats, l.beatAt, l.sentAt = beats, time.Now(), time.Now()
	}
	if sent := l.pulse.Requests(); sent != l.sent {
		l.sent, l.sentAt = sent, time.Now()
	}
	silent := time.Since(l.sentAt) >= stuckAfter
	if !silent && time.Since(l.beatAt) < idleAfter {
		return nil
	}
	return &stuckError{lane: lane, since: l.beatAt, pulse: l.pulse, looping: time.Since(l.sentAt) < stuckAfter/3}
}

// silence returns a fault for a session that hangs outside its attempts, or whose server has gone quiet.
// A server that refuses connections is an outage; one that lets them time out looks alive and is not.
func (h *health) silence() *recovery.Fault {
	stuck := func(format string, since time.Time, remedy string) *recovery.Fault {
		return &recovery.Fault{Cause: recovery.Stuck, Err: fmt.Errorf(format, since.UTC().Format(time.RFC3339)), Remedy: remedy}
	}
	const deadLink = "Look at that server and the network to it; the stream goes on by itself once it answers"
	switch {
	case h.mute != "" && time.Since(h.muteAt) >= muteAfter:
		return stuck("the "+h.mute+" stopped answering without closing its connection, and is not back since a request timed out at %s", h.muteAt, deadLink)
	case time.Since(h.moved) < idleAfter:
		return nil
	case h.reading:
		return stuck("the source has not answered since %s: it is in a long scan, it hangs, or the connection to it is dead", h.moved, deadLink)
	}
	return stuck("the stream has been preparing its sink and its checkpoint since %s", h.moved,
		"Look for a lock on the sink's tables, or a server that does not answer; stopping the process loses nothing")
}

// muted names the server whose silence a fault is, if it is that.
func muted(fault *recovery.Fault) string {
	if !errors.Is(fault, context.DeadlineExceeded) {
		return ""
	}
	return map[recovery.Cause]string{recovery.SourceFailed: subjectSource, recovery.SinkFailed: subjectSink}[fault.Cause]
}

// diagnose adds to a report what the sink can tell of a stuck attempt.
func (t *term) diagnose(r report) report {
	diagnoser, ok := t.held.(Diagnoser)
	if !ok || r.stuck == nil || r.stuck.looping {
		return r
	}
	ctx, cancel := context.WithTimeout(heartbeat.With(t.alive, r.stuck.pulse), min(diagnoseTimeout, t.Lease/6))
	defer cancel()
	finding, err := diagnoser.Diagnose(ctx, r.stuck.lane)
	if err != nil {
		finding = "the sink does not say why on the lease's connection either, so it or the network to it may be down"
	}
	return r.with(StateBlocked, &recovery.Fault{Cause: recovery.Stuck, Err: fmt.Errorf("%w: %s", r.stuck, finding)})
}
