package health

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var start = time.Unix(1_000_000, 0)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

// ledgerAt returns a ledger of one lane whose checkpoint has the time start.
func ledgerAt(order byte) checkpoint.Ledger {
	position := checkpoint.Position{}.At([]byte{order})
	return checkpoint.NewLedger(checkpoint.Checkpoint{Position: position, Time: checkpoint.NewTime(uint32(start.Unix()), 0)}, 1)
}

// open begins a session at position 1, and delivers its first span.
func open(t *Tracker, caughtUp bool) {
	t.SessionBegan(start, ledgerAt(1), false)
	t.Received(start, Span{CaughtUp: caughtUp})
}

func fail(t *Tracker, cause recovery.Cause, err error) {
	t.SessionEnded(start)
	t.SessionFailed(start, &recovery.Fault{Cause: cause, Err: err})
}

func TestStateFollowsWhatHasHappened(t *testing.T) {
	boom := errors.New("boom")
	idle := func(t *Tracker) { open(t, true) }
	busy := func(t *Tracker) { idle(t); t.AttemptEnded(start, 0, &dedup.BusyError{Holder: "backend 42"}) }
	attempting := func(t *Tracker) { idle(t); t.AttemptBegan(start, 0) }
	timedOut := func(t *Tracker) { idle(t); fail(t, recovery.SourceFailed, context.DeadlineExceeded) }
	projectorFailed := func(t *Tracker) {
		idle(t)
		t.KeepFaultUntil(ledgerAt(2).Mark().Position, 0)
		fail(t, recovery.ProjectorFailed, boom)
		idle(t)
	}
	stalls := func(n int) func(*Tracker) {
		return func(t *Tracker) {
			for range n {
				open(t, false)
				fail(t, recovery.SourceFailed, boom)
			}
		}
	}
	for name, c := range map[string]struct {
		script  func(*Tracker)
		seconds int
		state   State
		cause   recovery.Cause
	}{
		"a new holder":                   {func(*Tracker) {}, 0, Recovering, recovery.Starting},
		"a holder that never loads":      {func(*Tracker) {}, 45, Blocked, recovery.Stuck},
		"an open cursor":                 {idle, 44, Running, ""},
		"a silent cursor":                {idle, 45, Blocked, recovery.Stuck},
		"a lane that is briefly BUSY":    {busy, 4, Running, ""},
		"a lane that stays BUSY":         {busy, 5, Blocked, recovery.Busy},
		"a lane that was BUSY long ago":  {busy, 16, Running, ""},
		"a lane that is claimed at last": {func(t *Tracker) { busy(t); t.Claimed(0) }, 5, Running, ""},
		"a short attempt":                {attempting, 29, Running, ""},
		"a silent attempt":               {attempting, 30, Blocked, recovery.Stuck},
		"a slow attempt that works":      {func(t *Tracker) { idle(t); t.AttemptBegan(start, 0).Beat() }, 300, Running, ""},
		"a projector in a loop":          {func(t *Tracker) { idle(t); t.AttemptBegan(start, 0).RequestSent() }, 45, Blocked, recovery.Stuck},
		"a recent timeout":               {timedOut, 24, Recovering, recovery.SourceFailed},
		"silence after a timeout":        {timedOut, 25, Blocked, recovery.Stuck},
		"an answer after a timeout":      {func(t *Tracker) { timedOut(t); idle(t) }, 25, Running, ""},
		"a reopen after a failed batch":  {projectorFailed, 0, Recovering, recovery.ProjectorFailed},
		"the failed batch is applied":    {func(t *Tracker) { projectorFailed(t); t.Applied(start, 0, ledgerAt(2)[0], start) }, 0, Running, ""},
		"two cursors without progress":   {stalls(2), 0, Recovering, recovery.SourceFailed},
		"three cursors without progress": {stalls(3), 0, Blocked, recovery.NoProgress},
	} {
		tracker := NewTracker(start, 10*time.Second)
		c.script(tracker)
		if r := tracker.Report(at(c.seconds)); r.State != c.state || r.Cause != c.cause {
			t.Errorf("%s: the stream is %s (%s), want %s (%s)", name, r.State, r.Cause, c.state, c.cause)
		}
	}
}

func TestLagIsZeroOnlyWhileTheSourceSaysItHasNoMore(t *testing.T) {
	for _, c := range []struct {
		caughtUp bool
		seconds  int
		want     time.Duration
	}{{true, 9, 0}, {true, 10, 10 * time.Second}, {false, 3, 3 * time.Second}} {
		tracker := NewTracker(start, 10*time.Second)
		open(tracker, c.caughtUp)
		if got := tracker.Report(at(c.seconds)).Lag; got != c.want {
			t.Errorf("%+v: the lag is %s", c, got)
		}
	}
}

func TestCurrentStateDependsOnTheLeaseAndTheLedger(t *testing.T) {
	for name, c := range map[string]struct {
		stored Report
		ledger checkpoint.Ledger
		held   bool
		state  State
		lag    time.Duration
	}{
		"a live holder":               {Report{State: Running}, ledgerAt(1), true, Running, 0},
		"a dead holder":               {Report{State: Running}, ledgerAt(1), false, Stopped, time.Minute},
		"a halt":                      {Report{State: Halted, Cause: recovery.BadEvent}, ledgerAt(1), false, Halted, time.Minute},
		"a holder that cannot load":   {Report{State: Blocked, Cause: recovery.Busy}, ledgerAt(1), true, Blocked, time.Minute},
		"a stream that has never run": {Report{}, nil, false, New, 0},
		"a stream at its first start": {Report{State: Recovering, Cause: recovery.Starting}, nil, true, New, 0},
	} {
		if r := c.stored.Current(at(60), c.ledger, c.held); r.State != c.state || r.Lag != c.lag {
			t.Errorf("%s: the stream is %s with a lag of %s, want %s and %s", name, r.State, r.Lag, c.state, c.lag)
		}
	}
}
