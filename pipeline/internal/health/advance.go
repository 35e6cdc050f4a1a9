package health

import (
	"time"

	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// GiveWayAfter is how long a holder may try in vain before another process should. It outlasts a usual election.
	GiveWayAfter = 15 * time.Second
	// minFailures gives a holder a second try, because one silent connection takes as long as GiveWayAfter to notice.
	minFailures = 2
)

// advanceState says when the holder last got anywhere.
type advanceState struct {
	ever     bool
	at       time.Time // when it last did, or else when it took the lease
	failures int       // the sessions that have failed since
}

// advanced records a commit that got the stream further, or that there is nothing to do.
func (t *Tracker) advanced(now time.Time) { t.advance = advanceState{ever: true, at: now} }

// HasAdvanced reports whether the holder has advanced at all.
func (t *Tracker) HasAdvanced() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.advance.ever
}

// IsRetrying reports whether a batch has failed, and the ledger has not got past it yet. A session must have begun.
func (t *Tracker) IsRetrying() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.isRetrying()
}

func (t *Tracker) isRetrying() bool {
	return t.clearPosition.After(t.ledger.Mark().Position) || t.clearRevision > t.ledger[0].Revision
}

// CannotAdvance returns the fault that has kept the holder from advancing for GiveWayAfter, or nil. Only tries that have
// failed count. So it returns nil while an attempt or a scan is merely slow, however long that takes.
func (t *Tracker) CannotAdvance(now time.Time) *recovery.Fault {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, l := range t.lanes {
		if l.busy != nil && now.Sub(l.busy.Since) >= GiveWayAfter && now.Sub(l.busySeen) <= busyMemory {
			return busyFault(i, l.busy)
		}
	}
	if t.session.reading || t.advance.failures < minFailures || now.Sub(t.advance.at) < GiveWayAfter {
		return nil
	}
	return t.fault
}
