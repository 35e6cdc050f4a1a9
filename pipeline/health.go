package pipeline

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

// progressReports is how often an observer hears of a walk's progress.
const progressReports = 500 * time.Millisecond

// busyMemory is how long a claim counts as held after it was last found so. It outlasts the wait between
// two sessions. Beyond it, something else is keeping the stream from claiming, and that is what to show.
const busyMemory = 15 * time.Second

// staleAfter is how long a source that has said it has nothing more is believed.
const staleAfter = 10 * time.Second

// health is what a holder knows of how its stream is doing. It only feeds the report: no decision
// about an event or a position reads it.
type health struct {
	changed   chan struct{} // the report is worth storing now
	busyAfter time.Duration

	mu     sync.Mutex
	ledger checkpoint.Ledger
	lanes  []laneHealth

	// A fault stands until a cursor is open again and the ledger has reached both proofs.
	fault         *recovery.Fault
	proof         checkpoint.Position
	proofRevision int64
	shown         time.Time // when a step last asked for a report

	began    checkpoint.Position // the mark when the session began
	open     bool                // the session's cursor has answered
	wasWell  bool                // at some time since, no fault stood
	caughtUp bool                // the session's last span said so
	everIdle bool                // one of its spans said so
	lastWork checkpoint.Position // the end of its last span with events
	stalled  bool                // the last session was open and got nowhere
	stalls   int
	warning  string
	standing []string // an Auditor's warnings

	reading bool      // a session has its ledger, and has turned to the source
	heard   time.Time // when a span last came, or an attempt ended well
	moved   time.Time // the same, or when any attempt ended, or a session began or ended
	mute    string    // the server that has let a request time out since then
	muteAt  time.Time
}

type laneHealth struct {
	reached  time.Time // the source's clock at the lane's position
	busy     *BusyClaim
	busySeen time.Time
	pulse    *heartbeat.Counter // set during an attempt
	beats    uint64
	beatAt   time.Time
	sent     uint64
	sentAt   time.Time
}

func newHealth(lease time.Duration) *health {
	return &health{
		changed:   make(chan struct{}, 1),
		busyAfter: min(lease, maxBusyAfter),
		heard:     time.Now(),
		moved:     time.Now(),
		fault:     &recovery.Fault{Cause: recovery.Starting, Err: errors.New("the holder has just taken the lease")},
	}
}

func (h *health) sessionBegan(ledger checkpoint.Ledger, walks bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Steps are not counted the same way twice, and the sink may have lost some. So the next one is the proof.
	owed := len(h.ledger) > 0 && h.proofRevision > h.ledger[0].Revision
	h.proofRevision = 0
	if owed && walks {
		h.proofRevision = ledger[0].Revision + 1
	}
	if len(h.lanes) != len(ledger) {
		h.lanes = make([]laneHealth, len(ledger))
	}
	for i := range h.lanes {
		// Its holder has committed, and may have left nothing for a claim to find that out.
		if l := &h.lanes[i]; l.busy != nil && ledger[i].Checkpoint.Position != h.ledger[i].Checkpoint.Position {
			l.busy = nil
		}
	}
	h.ledger = slices.Clone(ledger)
	h.began = ledger.Mark().Position
	h.lastWork = h.began
	h.reading, h.moved = true, time.Now()
	if h.mute == subjectSink { // it has given its ledger, though the source may keep review from being called
		h.mute = ""
	}
}

// received notes a span, and returns its warning if that is news.
func (h *health) received(span Span) (warning string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if span.Warning != h.warning {
		warning, h.warning = span.Warning, span.Warning
		signal(h.changed)
	}
	h.open, h.caughtUp, h.everIdle = true, span.CaughtUp, h.everIdle || span.CaughtUp
	if len(span.Events) > 0 {
		h.lastWork = span.Checkpoint.Position
	}
	h.review()
	return warning
}

// audited replaces the Auditor's warnings, and returns those that are new.
func (h *health) audited(warnings []string) (news []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	news = slices.DeleteFunc(slices.Clone(warnings), func(w string) bool { return slices.Contains(h.standing, w) })
	if !slices.Equal(warnings, h.standing) {
		h.standing = warnings
		signal(h.changed)
	}
	return news
}

// sessionEnded reports whether the session moved the mark, or found nothing to move it for.
func (h *health) sessionEnded() (wentWell bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wentWell = h.wasWell && h.progressed()
	h.stalled = h.open && !h.progressed() && h.lastWork == h.began
	h.open, h.wasWell, h.caughtUp, h.everIdle = false, false, false, false
	h.reading, h.moved = false, time.Now()
	return wentWell
}

func (h *health) failed(fault *recovery.Fault) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fault = fault
	if h.mute == "" {
		h.mute, h.muteAt = muted(fault), time.Now()
	}
	if h.stalled && fault.Cause == recovery.SourceFailed {
		h.stalls++
	}
	signal(h.changed)
}

// laneFailed shows a fault at once, since the session may take long to end, and keeps it standing
// until all the work that failed is done. Otherwise a stream whose projector always fails would show
// as running each time that it had reopened.
func (h *health) laneFailed(p part, fault *recovery.Fault) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.step != nil {
		h.proofRevision = p.under.revision + 1 // a step is taken again at another position
	} else if p.end.Position.After(h.proof) {
		h.proof = p.end.Position
	}
	if h.fault == nil {
		h.fault = fault
		signal(h.changed)
	}
}

// owe keeps the fault that is about to end the session standing until the ledger has come this far. It is
// for what a walk asks of the source, which can fail every time though the cursor opens.
func (h *health) owe(position checkpoint.Position, revision int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.proofRevision = max(h.proofRevision, revision)
	if position.After(h.proof) {
		h.proof = position
	}
}

func (h *health) attemptBegan(lane int) *heartbeat.Counter {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := &h.lanes[lane]
	l.pulse, l.beats, l.beatAt = new(heartbeat.Counter), 0, time.Now()
	l.sent, l.sentAt = 0, l.beatAt
	return l.pulse
}

func (h *health) claimed(lane int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := &h.lanes[lane]; l.busy != nil {
		l.busy = nil
		signal(h.changed)
	}
}

func (h *health) attemptEnded(lane int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := &h.lanes[lane]
	l.pulse, h.moved = nil, time.Now()
	if busy, ok := errors.AsType[*dedup.BusyError](err); ok {
		if l.busy == nil {
			l.busy = &BusyClaim{Lane: lane, Since: time.Now().UTC()}
			signal(h.changed)
		}
		l.busy.Holder, l.busySeen = busy.Holder, time.Now()
	}
}

func (h *health) applied(lane int, stored checkpoint.Lane, events []Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if stored.Revision != h.ledger[lane].Revision && time.Since(h.shown) >= progressReports {
		h.shown = time.Now()
		signal(h.changed)
	}
	h.ledger[lane] = stored
	if len(events) > 0 && events[0].Walk == nil {
		h.lanes[lane].reached = events[len(events)-1].Time
	}
	h.review()
}

func (h *health) snapshot() checkpoint.Ledger {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.ledger)
}

func (h *health) progressed() bool { return h.everIdle || h.ledger.Mark().Position.After(h.began) }

// review clears what the stream has got over. It follows each answer of a server.
func (h *health) review() {
	h.heard, h.mute = time.Now(), ""
	h.moved = h.heard
	if h.stalls > 0 && h.progressed() {
		h.stalls = 0
	}
	if h.fault != nil && h.stalls < maxStalls && !h.proof.After(h.ledger.Mark().Position) && h.proofRevision <= h.ledger[0].Revision {
		h.fault = nil
		signal(h.changed)
	}
	h.wasWell = h.wasWell || h.fault == nil
}

func (h *health) report() report {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.lanes {
		if l := &h.lanes[i]; time.Since(l.busySeen) > busyMemory {
			l.busy = nil
		}
	}
	r := report{State: StateRunning}
	if blocker := h.blocker(); blocker != nil {
		r = reportOf(StateBlocked, blocker)
		r.stuck, _ = errors.AsType[*stuckError](blocker)
	} else if h.fault != nil {
		r = reportOf(StateRecovering, h.fault)
	}
	r.Warning, r.Standing = h.warning, h.standing
	idle := h.caughtUp && time.Since(h.heard) < staleAfter && !h.lastWork.After(h.ledger.Mark().Position)
	for i, l := range h.lanes {
		if l.busy != nil {
			r.Busy = append(r.Busy, *l.busy)
		}
		if !idle {
			r.Lag = max(r.Lag, min(time.Since(l.reached), time.Since(h.ledger[i].Checkpoint.Time.Wall())))
		}
	}
	return r
}
