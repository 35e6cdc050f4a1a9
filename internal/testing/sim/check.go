package sim

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The invariants. Their callers hold the World's mutex, except that of checkReport.

const maxBytesInFlight = 8 << 20

// checkWriter runs as a process's commit lands.
func (w *World) checkWriter(l *lease) {
	if l.epoch < w.db.fenced {
		w.violate("%s committed in epoch %d, after epoch %d had fenced it", l.p.name, l.epoch, w.db.fenced)
	}
}

// checkEffect runs just before an entry takes effect.
func (w *World) checkEffect(e *entry) {
	db := &w.db
	switch is := db.stateOf(e); {
	case is.applied:
		w.violate("%s was applied twice", e.Name)
	case e.drop && !e.harmless && !is.waived:
		w.violate("the drop %s was passed without a gap", e.Name)
	case e.NoImage:
		w.violate("%s was applied in spite of its defect", e.Name)
	}
	for _, earlier := range w.log.entries[:e.index] {
		switch {
		case db.settled(earlier):
		case (e.drop || earlier.drop) && earlier.wasSettled && len(db.ledger) > 1:
			// An attempt locks one lane, so it cannot tell that the sink has just lost another's commit.
			// That is replayed, once, but on the wrong side of the barrier.
		case earlier.drop:
			w.violate("%s was applied before the barrier %s", e.Name, earlier.Name)
		case e.drop:
			w.violate("the barrier %s was applied before %s", e.Name, earlier.Name)
		case earlier.Key == e.Key:
			w.violate("%s was applied before %s, which has the same key", e.Name, earlier.Name)
		}
	}
}

// checkSpan runs once a commit's entries have taken effect.
func (w *World) checkSpan(entries []*entry) {
	if len(entries) > 1 && slices.ContainsFunc(entries, func(e *entry) bool { return e.drop }) {
		w.violate("a barrier was not alone in %v", names(entries))
	}
	if len(entries) == 0 || len(w.db.ledger) > 1 {
		return
	}
	last := entries[len(entries)-1]
	for _, e := range w.log.entries {
		if e.time == last.time && !w.db.settled(e) {
			w.violate("one lane committed %s without %s, of the same transaction", last.Name, e.Name)
		}
	}
}

// checkLedger runs after every commit and rewrite.
func (w *World) checkLedger(before state) {
	db := &w.db
	mark := db.ledger.Mark().Position
	if was := before.ledger.Mark().Position; was.After(mark) {
		w.violate("the mark went back from %s to %s", was, mark)
	}
	for _, e := range w.log.entries {
		if !db.settled(e) && e.within(mark) {
			w.violate("the mark passed %s, which is not applied", e.Name)
		}
	}
	var changes int64
	for _, e := range db.effects {
		if !e.drop {
			changes++
		}
	}
	if counted := db.ledger.Applied(); counted != changes {
		w.violate("the ledger counts %d changes, and %d are applied", counted, changes)
	}
	if err := db.ledger.Validate(); err != nil {
		w.violate("%v", err)
	}
}

// allowGap notes what a gap that has just been stored lets the stream skip or repeat.
func (w *World) allowGap(gap checkpoint.Gap) {
	w.copyEntryStates()
	mark := w.db.ledger.Mark()
	for _, e := range w.log.entries {
		is := &w.db.entryStates[e.index]
		if gap.Cause == "moved" && e.time >= gap.To {
			*is = entryState{}
		}
		if gap.From <= e.time && e.time < gap.To && gap.From != gap.To {
			is.jumped = true
		}
		if slices.Contains(mark.Waived, e.position(mark.Position)) {
			is.waived = true
			if e.plain() {
				w.violate("%s was waived, though nothing is wrong with it", e.Name)
			}
		}
		e.wasSettled = e.wasSettled || w.db.settled(e)
	}
}

// markFor returns the mark by which a request is judged. The log of parked events reads the ledger at any time,
// so a later reading than the one that checked the request does not count against it.
func (p *Process) markFor(request recovery.Opening) checkpoint.Checkpoint {
	for _, mark := range p.checked {
		if mark.Position == request.DropThrough {
			return mark
		}
	}
	return p.mark
}

// checkOpen judges a request by what the source knows of its tokens, and by the mark that was stored
// when the process last read the ledger.
func (w *World) checkOpen(request recovery.Opening, mark checkpoint.Checkpoint) {
	t, issued := w.log.tokens[request.Token]
	switch {
	case request.DropThrough != mark.Position:
		w.violate("the source was opened after %s, and the mark was %s", request.DropThrough, mark.Position)
	case request.Method == recovery.StartAt:
		if request.Time != mark.Time {
			w.violate("the source was opened at %s, and the mark's time was %s", request.Time, mark.Time)
		}
	case !issued || request.Token != mark.Token:
		w.violate("the source was opened with the token %q, and the mark's was %q", request.Token, mark.Token)
	case t.fingerprint != request.Fingerprint:
		w.violate("the source was opened under %s with a token of %s", request.Fingerprint, t.fingerprint)
	case t.kind == invalidateToken && request.Method != recovery.StartAfter:
		w.violate("the source was opened with %s on an invalidate", request.Method)
	}
}

// checkMemory runs when a reader is asked for more, and returns those of its spans that still hold memory.
func (p *Process) checkMemory(given [][]*entry) [][]*entry {
	given = slices.DeleteFunc(given, func(span []*entry) bool {
		return !slices.ContainsFunc(span, func(e *entry) bool { return !e.wasSettled && !p.projected[e] })
	})
	var bytes int
	for _, e := range slices.Concat(given...) {
		bytes += e.Bytes
	}
	if len(given) > 1 && bytes > maxBytesInFlight {
		p.w.violate("the reader was asked for more with %d bytes in flight, in %d spans", bytes, len(given))
	}
	return given
}

// checkCleanReturn runs when Run returns nil. committed is what the source had when it began.
func (w *World) checkCleanReturn(p *Process, committed []*entry) {
	if !p.once && !p.Stopped() {
		w.violate("Run of %s returned nil unasked", p.name)
	}
	if i := slices.IndexFunc(committed, func(e *entry) bool { return !e.wasSettled }); p.once && i >= 0 {
		w.violate("the Once run of %s returned nil before %s was applied", p.name, committed[i].Name)
	}
}

// failure is an entry on which a projector failed.
type failure struct {
	entry *entry
	at    time.Time
	// A chunk is cut anew each time, so its failure stands until the plan changes.
	chunk   bool
	replans int
}

// checkReport runs as a holder sends a report. One made at the very instant of a failure may not know of it.
func (l *lease) checkReport(report json.RawMessage) {
	w := l.p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	l.failures = slices.DeleteFunc(l.failures, func(f failure) bool {
		return (f.chunk && f.replans != w.replans) || (!f.chunk && f.entry.wasSettled)
	})
	if len(l.failures) == 0 || !time.Now().After(l.failures[0].at) {
		return
	}
	var r struct{ State pipeline.State }
	if err := json.Unmarshal(report, &r); err != nil || r.State == "" || r.State == pipeline.StateRunning {
		w.violate("%s reported %s, though its projector has failed on %s", l.p.name, report, l.failures[0].entry.Name)
	}
}
