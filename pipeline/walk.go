package pipeline

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// This file has a walk as the plan stores it.

// The walks over parked events. No sink sees these modes.
const (
	walkRetry WalkMode = "retry"
	walkDrop  WalkMode = "drop"
)

// walk is a Walk, and how far it has come. It takes its collections in the order of their names.
type walk struct {
	Walk
	// For lists the requests that wait for it.
	For []string `json:"for,omitempty"`
	// Stale says that until then the target lacks changes that are behind the mark.
	Stale bool `json:"stale,omitempty"`
	// Missed says that the stream has left changes out since it began, so a new rebuild cannot wait for it instead.
	Missed bool `json:"missed,omitempty"`
	// Except selects the collections that it leaves out, because the target has all of them already.
	Except []reconcile.Source `json:"except,omitempty"`

	// Gated says that the target is being emptied or swept, by the crew of the last request in For.
	Gated bool `json:"gated,omitempty"`
	Begun bool `json:"begun,omitempty"`
	// ReadTarget says how far a TargetReader has come with reading the target back.
	ReadTarget surveyState `json:"survey,omitempty"`
	// Collection is the one that Cursor stands in, if any.
	Collection string `json:"collection,omitempty"`
	Cursor     []byte `json:"cursor,omitempty"`
	// Passed is the last name that is done. Renamed are earlier ones that unread documents have come to.
	Passed  string   `json:"passed,omitempty"`
	Renamed []string `json:"renamed,omitempty"`
	// Read says that the last chunk is behind it, and only the sweep is left.
	Read bool `json:"read,omitempty"`

	Done    int64      `json:"done,omitempty"`
	Total   int64      `json:"total,omitempty"`
	Skipped []document `json:"skipped,omitempty"`

	// A walk over parked events has dealt with those up to Entry, and takes only those in Entries.
	Entry   int64   `json:"entry,omitempty"`
	Entries entries `json:"entries,omitzero"`
}

// entries selects parked events by number: those listed, or else those up to Through, or else all.
type entries struct {
	Numbers []int64 `json:"numbers,omitempty"`
	Through int64   `json:"through,omitempty"`
}

func (e entries) has(number int64) bool {
	if len(e.Numbers) > 0 {
		return slices.Contains(e.Numbers, number)
	}
	return e.Through == 0 || number <= e.Through
}

// urgency puts what is short before what readers lack, and that before what may find nothing.
func (w *walk) urgency() int {
	switch {
	case w.Gated:
		return -1
	case w.onParked():
		return 0
	case w.Stale:
		return 1
	}
	return 2
}

// rewind makes the walk begin again.
func (w *walk) rewind() {
	*w = walk{Walk: w.Walk, For: w.For, Stale: w.Stale, Except: w.Except, Skipped: w.Skipped}
}

// removes reports whether the walk takes out of its target what the source does not have.
func (w *walk) removes() bool { return w.Mode == WalkRepair || w.Gated }

func (w *walk) onParked() bool { return w.Mode == walkRetry || w.Mode == walkDrop }

// pending reports whether the walk has yet to begin on a collection. It never comes back to a name before
// the one that it is in, though a collection may get that name only now.
func (w *walk) pending(collection string) bool {
	return !w.Read && collection != w.Collection && (collection > max(w.Passed, w.Collection) || slices.Contains(w.Renamed, collection))
}

func (w *walk) leaveCollection() {
	w.Collection, w.Cursor, w.Passed = "", nil, max(w.Passed, w.Collection)
}
