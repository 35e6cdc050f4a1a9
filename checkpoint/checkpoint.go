// Package checkpoint defines positions in a stream, and the ledger that says how far a sink has
// applied it. It does no I/O. Only the authors of sources and sinks need it.
package checkpoint

import (
	"encoding/json"
	"slices"
	"time"
)

// Checkpoint is a position with all that is needed to go on from it.
type Checkpoint struct {
	// Position divides the events that are done (at or before it) from those that are not.
	Position Position `json:"position"`
	// Time is where to open the source when Token cannot be used. No event after Position is
	// earlier. Events at Time may be on either side of Position.
	Time Time `json:"time"`
	// Through is a closed time: no event at or before that time comes after Position.
	Through Time `json:"through"`
	// Token is the source's whole resume token, or empty when there is none to resume from.
	Token string `json:"token,omitempty"`
	// Invalidated says that Token ended its cursor, so that it can be started after but not resumed.
	Invalidated bool `json:"invalidated,omitempty"`
	// Source identifies the deployment that the position belongs to.
	Source string `json:"source"`
	// Fingerprint identifies the scope and filter under which Token was issued.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Notes belong to the source, which gets them back when it is opened.
	Notes json.RawMessage `json:"notes,omitempty"`
	// Waived lists events after Position that would halt the stream, and that a policy or an
	// operator has let it skip. A source leaves it empty.
	Waived []Position `json:"waived,omitempty"`
}

// MayPass reports whether the event at p is behind the checkpoint already, or is waived in it.
func (c Checkpoint) MayPass(p Position) bool {
	return !p.After(c.Position) || slices.Contains(c.Waived, p)
}

// Gap records that a stream skipped something, or went back, because it was told to.
type Gap struct {
	// Cause is the name of the fault that was passed, or "moved".
	Cause string `json:"cause"`
	// By is "policy" or "operator".
	By string `json:"by"`
	// From and To are the stream's cluster times before and after.
	From Time `json:"from"`
	To   Time `json:"to"`
	// Effect says what was lost or repeated.
	Effect string `json:"effect"`
	// At is when the decision was taken, by the clock of the process that took it.
	At time.Time `json:"at"`
}
