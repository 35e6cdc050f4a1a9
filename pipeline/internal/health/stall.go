package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A stream that keeps trying counts as blocked when it reaches one of these limits.
const (
	maxBusyAfter = 5 * time.Second  // a lane has been BUSY for this long, or for one lease if that is shorter
	stuckAfter   = 30 * time.Second // an attempt has shown no sign of life for this long
	// idleAfter applies to a projector that sends statements but finishes nothing, and to a server that does not
	// answer. It is longer than the timeout of any single request, and short enough to show within a minute.
	idleAfter   = 45 * time.Second
	silentAfter = 25 * time.Second // a request has timed out, and no server has answered for this long since
	maxStalls   = 3                // this many cursors in a row have failed without progress
)

// StuckError is the Err of the fault for a running attempt that makes no progress.
type StuckError struct {
	Lane    int
	Since   time.Time
	Counter *heartbeat.Counter
	// Looping says that the projector is still sending statements.
	Looping bool
}

func (e *StuckError) Error() string {
	text := fmt.Sprintf("lane %d's transaction has made no progress since %s", e.Lane, e.Since.UTC().Format(time.RFC3339))
	if e.Looping {
		text += ": one call of its projector keeps sending statements, so that call is in a loop or very slow"
	}
	return text
}

// attemptState holds the counts of a running attempt as they were last sampled, and when each last changed.
type attemptState struct {
	counter               *heartbeat.Counter
	beats, requests       uint64
	lastBeat, lastRequest time.Time
}

// stuck samples the attempt's counter, and returns an error if it has not changed for too long.
func (a *attemptState) stuck(now time.Time, lane int) *StuckError {
	if beats := a.counter.Beats(); beats != a.beats {
		a.beats, a.lastBeat, a.lastRequest = beats, now, now
	}
	if requests := a.counter.Requests(); requests != a.requests {
		a.requests, a.lastRequest = requests, now
	}
	quiet := now.Sub(a.lastRequest)
	if quiet < stuckAfter && now.Sub(a.lastBeat) < idleAfter {
		return nil
	}
	return &StuckError{Lane: lane, Since: a.lastBeat, Counter: a.counter, Looping: quiet < stuckAfter/3}
}

// blocker returns the fault that keeps the stream from advancing, if it has lasted long enough.
func (t *Tracker) blocker(now time.Time) *recovery.Fault {
	waitingForLane := false
	for i, l := range t.lanes {
		waitingForLane = waitingForLane || l.busy != nil || l.attempt != nil
		if l.busy != nil && now.Sub(l.busy.Since) >= t.busyAfter {
			return busyFault(i, l.busy)
		}
		if l.attempt == nil {
			continue
		}
		if stuck := l.attempt.stuck(now, i); stuck != nil {
			return &recovery.Fault{Cause: recovery.Stuck, Err: stuck}
		}
	}
	switch {
	case t.fault != nil && t.fault.Cause == recovery.Busy:
		return t.fault
	case t.fault != nil && t.fault.Cause == recovery.SourceFailed && t.stalls >= maxStalls:
		// If the source knows a remedy, that is better than the general advice.
		return &recovery.Fault{Cause: recovery.NoProgress, Remedy: t.fault.Remedy, Err: fmt.Errorf(
			"the source was reopened %d times at %s without progress, last after: %w", t.stalls, t.ledger.Mark().Time, t.fault.Err)}
	case waitingForLane:
		return nil // the lane explains why the session is quiet
	}
	return t.silence(now)
}

func busyFault(lane int, claim *BusyClaim) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.Busy, Err: fmt.Errorf(
		"lane %d has been BUSY since %s, held by %s", lane, claim.Since.Format(time.RFC3339), claim.Holder)}
}

// silence returns a fault for a session that hangs outside its attempts, or whose server has stopped answering.
// A server that refuses connections is an ordinary outage. One that lets requests time out only looks alive.
func (t *Tracker) silence(now time.Time) *recovery.Fault {
	stuck := func(format string, since time.Time, remedy string) *recovery.Fault {
		return &recovery.Fault{Cause: recovery.Stuck, Err: fmt.Errorf(format, since.UTC().Format(time.RFC3339)), Remedy: remedy}
	}
	const checkServer = "Check that server and the network to it; the stream continues by itself once the server answers"
	switch {
	case t.timedOut != "" && now.Sub(t.timedOutAt) >= silentAfter:
		return stuck("the "+t.timedOut+" stopped answering without closing its connection; a request timed out at %s, and nothing has come since",
			t.timedOutAt, checkServer)
	case now.Sub(t.lastActivity) < idleAfter:
		return nil
	case t.session.reading:
		return stuck("the source has not answered since %s: it is in a long scan, it hangs, or the connection to it is dead", t.lastActivity, checkServer)
	}
	return stuck("the stream has been preparing its sink and its checkpoint since %s", t.lastActivity,
		"Look for a lock on the sink's tables, or a server that does not answer; stopping the process loses nothing")
}

// timedOutServer returns "source" or "sink" if the fault is a timeout of a request to it, and otherwise "".
func timedOutServer(fault *recovery.Fault) string {
	if !errors.Is(fault, context.DeadlineExceeded) {
		return ""
	}
	return map[recovery.Cause]string{recovery.SourceFailed: "source", recovery.SinkFailed: "sink"}[fault.Cause]
}
