// Package health decides whether a stream is running, recovering or blocked, and defines the report in which a holder
// stores that. It does no I/O and reads no clock: the holder tells a Tracker what has happened and when.
//
// Health informs people, and tells a holder when to give way. Whether an event is applied or a position is stored never depends on it.
package health

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// progressInterval is how often a walk's progress causes a new report.
	progressInterval = 500 * time.Millisecond
	// busyMemory is how long a lane counts as BUSY after a claim last found it so. It is longer than the wait between
	// two sessions. After that, something else keeps the stream from claiming, and the report should show that.
	busyMemory = 15 * time.Second
	// caughtUpMemory is how long the stream counts as caught up after the source last said so.
	caughtUpMemory = 10 * time.Second
)

// Tracker follows the health of a stream while one process holds its lease. It is safe for concurrent use.
type Tracker struct {
	changed   chan struct{}
	busyAfter time.Duration

	mu      sync.Mutex
	ledger  checkpoint.Ledger // as last loaded or committed
	lanes   []laneState
	session sessionState
	advance advanceState

	// The fault is shown until a cursor is open again and the ledger has reached both of these.
	fault         *recovery.Fault
	clearPosition checkpoint.Position
	clearRevision int64

	stalled bool // the last session opened its cursor but made no progress
	stalls  int  // how many such sessions have failed in a row

	warning     string   // from the last span
	copyBlocked string   // from the last span
	audit       []string // from the last audit

	lastAnswer   time.Time // when a span last arrived or an attempt last succeeded
	lastActivity time.Time // the same, or when any attempt ended, or when a session began or ended
	lastProgress time.Time // when a walk's progress last caused a report
	timedOut     string    // "source" or "sink", if a request to it has timed out since lastAnswer
	timedOutAt   time.Time
}

type sessionState struct {
	reading    bool                // the session has loaded its ledger, and now depends on the source
	open       bool                // its cursor has answered
	wasHealthy bool                // there has been a moment without a fault since then
	caughtUp   bool                // its last span was CaughtUp
	everIdle   bool                // any of its spans was CaughtUp
	start      checkpoint.Position // the mark when it began
	lastEvents checkpoint.Position // the end of its last span that had events
}

type laneState struct {
	reached  time.Time // the source's clock at the lane's last change
	busy     *BusyClaim
	busySeen time.Time
	attempt  *attemptState // nil between attempts
}

// NewTracker returns the tracker of a holder that has just taken a lease of this length.
func NewTracker(now time.Time, lease time.Duration) *Tracker {
	return &Tracker{
		changed: make(chan struct{}, 1), busyAfter: min(lease, maxBusyAfter), lastAnswer: now, lastActivity: now, advance: advanceState{at: now},
		fault: &recovery.Fault{Cause: recovery.Starting, Err: errors.New("the holder has just taken the lease")},
	}
}

// Changed receives a value when the report has changed enough to be stored at once.
func (t *Tracker) Changed() <-chan struct{} { return t.changed }

// Notify makes Changed receive a value.
func (t *Tracker) Notify() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// Ledger returns the ledger as it was last loaded or committed. It is empty until the first session has begun.
func (t *Tracker) Ledger() checkpoint.Ledger {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.ledger)
}

// SessionBegan records that the ledger has been loaded. hasWalks says that its plan has walks to run.
func (t *Tracker) SessionBegan(now time.Time, ledger checkpoint.Ledger, hasWalks bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A new session may number its steps differently, and the sink may have lost some. So if a failed step has not
	// been repeated yet, the fault clears with whichever step commits next.
	stepFailed := len(t.ledger) > 0 && t.clearRevision > t.ledger[0].Revision
	t.clearRevision = 0
	if stepFailed && hasWalks {
		t.clearRevision = ledger[0].Revision + 1
	}
	if len(t.lanes) != len(ledger) {
		t.lanes = make([]laneState, len(ledger))
	}
	for i := range t.lanes {
		// If a BUSY lane has moved, the other attempt has committed. No further claim may come to notice that.
		if l := &t.lanes[i]; l.busy != nil && ledger[i].Checkpoint.Position != t.ledger[i].Checkpoint.Position {
			l.busy = nil
		}
	}
	t.ledger, t.lastActivity = slices.Clone(ledger), now
	t.session.reading, t.session.start, t.session.lastEvents = true, ledger.Mark().Position, ledger.Mark().Position
	if t.timedOut == "sink" { // the sink has just answered, and the source may be down for a long time
		t.timedOut = ""
	}
}

// SessionEnded reports whether the session went well: it was healthy at some time, and it moved the mark or caught up.
func (t *Tracker) SessionEnded(now time.Time) (wentWell bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.session
	wentWell = s.wasHealthy && t.progressed()
	t.stalled = s.open && !t.progressed() && s.lastEvents == s.start
	t.session, t.lastActivity = sessionState{start: s.start, lastEvents: s.lastEvents}, now
	return wentWell
}

// Span is what a Tracker needs to know about a span.
type Span struct {
	End                 checkpoint.Position
	HasEvents, CaughtUp bool
	Warning             string
	CopyBlocked         error // the recovery.ErrCopyBlocked that keeps the walks from their next step, or nil
}

// Received records a span from the source, and reports whether it has a new warning.
func (t *Tracker) Received(now time.Time, span Span) (newWarning bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if span.Warning != t.warning {
		t.warning, newWarning = span.Warning, span.Warning != ""
		t.Notify()
	}
	t.copyBlocked = ""
	if span.CopyBlocked != nil {
		t.copyBlocked = span.CopyBlocked.Error()
	}
	s := &t.session
	s.open, s.caughtUp, s.everIdle = true, span.CaughtUp, s.everIdle || span.CaughtUp
	if span.HasEvents {
		s.lastEvents = span.End
	}
	t.answered(now)
	if t.fault == nil && span.CaughtUp && !s.lastEvents.After(t.ledger.Mark().Position) {
		t.advanced(now)
	}
	return newWarning
}

// Audited replaces the warnings about the configuration, and returns those that are new.
func (t *Tracker) Audited(warnings []string) (added []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	added = slices.DeleteFunc(slices.Clone(warnings), func(w string) bool { return slices.Contains(t.audit, w) })
	if !slices.Equal(warnings, t.audit) {
		t.audit = warnings
		t.Notify()
	}
	return added
}

// SessionFailed records the fault that has ended a session.
func (t *Tracker) SessionFailed(now time.Time, fault *recovery.Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fault = fault
	t.advance.failures++
	if t.timedOut == "" {
		t.timedOut, t.timedOutAt = timedOutServer(fault), now
	}
	if t.stalled && fault.Cause == recovery.SourceFailed {
		t.stalls++
	}
	t.Notify()
}

// LaneFailed shows a lane's fault at once, because the session may take long to end. Call KeepFaultUntil first.
func (t *Tracker) LaneFailed(fault *recovery.Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fault == nil {
		t.fault = fault
		t.Notify()
	}
}

// KeepFaultUntil keeps the fault that is about to end the session in the report until the mark has reached a position
// and the plan has reached a revision. Either may be zero. Without this, a stream whose projector or copy always
// fails would show as running each time that its cursor opened.
func (t *Tracker) KeepFaultUntil(position checkpoint.Position, revision int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clearRevision = max(t.clearRevision, revision)
	if position.After(t.clearPosition) {
		t.clearPosition = position
	}
}

// AttemptBegan records the start of an attempt, and returns the counter through which the sink shows its progress.
func (t *Tracker) AttemptBegan(now time.Time, lane int) *heartbeat.Counter {
	t.mu.Lock()
	defer t.mu.Unlock()
	attempt := &attemptState{counter: new(heartbeat.Counter), lastBeat: now, lastRequest: now}
	t.lanes[lane].attempt = attempt
	return attempt.counter
}

// Claimed records that a lane is not BUSY.
func (t *Tracker) Claimed(lane int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := &t.lanes[lane]; l.busy != nil {
		l.busy = nil
		t.Notify()
	}
}

// Applied records what the sink now stores for a lane. reached is the time of the last change that it
// has just applied, or zero.
func (t *Tracker) Applied(now time.Time, lane int, stored checkpoint.Lane, reached time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if stored.Revision != t.ledger[lane].Revision && now.Sub(t.lastProgress) >= progressInterval {
		t.lastProgress = now
		t.Notify()
	}
	// While a fault stands, a commit that only moves the position may come before the same failure again.
	if old := t.ledger[lane]; t.fault == nil || stored.Applied != old.Applied || stored.Revision != old.Revision {
		t.advanced(now)
	}
	t.ledger[lane] = stored
	if !reached.IsZero() {
		t.lanes[lane].reached = reached
	}
	t.answered(now)
}

// AttemptEnded records the end of an attempt, whose error may say that the lane was BUSY.
func (t *Tracker) AttemptEnded(now time.Time, lane int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := &t.lanes[lane]
	l.attempt, t.lastActivity = nil, now
	if busy, ok := errors.AsType[*dedup.BusyError](err); ok {
		if l.busy == nil {
			l.busy = &BusyClaim{Lane: lane, Since: now.UTC()}
			t.Notify()
		}
		l.busy.Holder, l.busySeen = busy.Holder, now
	}
}

func (t *Tracker) progressed() bool {
	return t.session.everIdle || t.ledger.Mark().Position.After(t.session.start)
}

// answered records an answer from a server, and clears the fault if the stream has got past it.
func (t *Tracker) answered(now time.Time) {
	t.lastAnswer, t.lastActivity, t.timedOut = now, now, ""
	if t.stalls > 0 && t.progressed() {
		t.stalls = 0
	}
	if t.fault != nil && t.stalls < maxStalls && !t.isRetrying() {
		t.fault = nil
		t.Notify()
	}
	t.session.wasHealthy = t.session.wasHealthy || t.fault == nil
}

// Report returns the stream's present health.
func (t *Tracker) Report(now time.Time) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := Report{State: Running, Warning: t.warning, CopyBlocked: t.copyBlocked, Audit: t.audit}
	idle := t.session.caughtUp && now.Sub(t.lastAnswer) < caughtUpMemory && !t.session.lastEvents.After(t.ledger.Mark().Position)
	for i := range t.lanes {
		l := &t.lanes[i]
		if now.Sub(l.busySeen) > busyMemory {
			l.busy = nil
		}
		if l.busy != nil {
			r.Busy = append(r.Busy, *l.busy)
		}
		if !idle {
			r.Lag = max(r.Lag, min(now.Sub(l.reached), now.Sub(t.ledger[i].Checkpoint.Time.Wall())))
		}
	}
	if blocker := t.blocker(now); blocker != nil {
		r = r.WithFault(Blocked, blocker)
		r.Stuck, _ = errors.AsType[*StuckError](blocker)
	} else if t.fault != nil {
		r = r.WithFault(Recovering, t.fault)
	}
	r.Failing = r.Cause == recovery.Busy || (r.State != Running && t.advance.failures > 0)
	return r
}
