package pipeline

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

const (
	// planFormat 1 knows a target only by its name and mapping. A plan keeps that format until a holder replans.
	planFormat = 2
	maxTaken   = 32 // a request is asked for until it is taken, which its sender sees within a second
)

// The walks over parked events. No sink sees these modes.
const (
	walkRetry WalkMode = "retry"
	walkDrop  WalkMode = "drop"
)

// plan is the stored form of a lane's Plan.
type plan struct {
	Format int `json:"format"`
	// Database is the one in which the targets' names were looked up. It is empty if they name their own.
	Database string `json:"database,omitempty"`
	// Targets is empty in a ledger that no holder has looked at yet. Its first takes the targets as they are.
	Targets map[string]reconcile.Filled `json:"targets,omitempty"`
	// Walks go on one at a time, from the first.
	Walks []walk `json:"walks,omitempty"`
	// Taken holds the ids of the last requests that have become walks.
	Taken  []string `json:"taken,omitempty"`
	Copied int64    `json:"copied,omitempty"`
}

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
	// Survey says how far a Surveyor has come with reading the target back.
	Survey surveyState `json:"survey,omitempty"`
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

func decodePlan(ledger checkpoint.Ledger) (*plan, error) {
	p := &plan{Format: planFormat}
	if len(ledger) == 0 || len(ledger[0].Plan) == 0 {
		return p, nil
	}
	err := json.Unmarshal(ledger[0].Plan, p)
	if p.Format > planFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", p.Format)
	}
	if err != nil {
		return p, fmt.Errorf("%w: the stream's plan: %w", checkpoint.ErrFormat, err)
	}
	return p, nil
}

// planOf returns a copy of the plan in a ledger that readRecord has accepted.
func planOf(ledger checkpoint.Ledger) *plan {
	p, _ := decodePlan(ledger)
	return p
}

func (p *plan) encode() json.RawMessage {
	data, _ := json.Marshal(p) // none of its types can fail
	return data
}

// walkOf returns nil if the target has no walk.
func (p *plan) walkOf(target string) *walk {
	if i := slices.IndexFunc(p.Walks, func(w walk) bool { return w.Target == target }); i >= 0 {
		return &p.Walks[i]
	}
	return nil
}

// start adds a walk, in place of any that its target has. Whoever waited for that one waits for this.
func (p *plan) start(w walk) {
	w.ID = cmp.Or(w.ID, rand.Text())
	if old := p.walkOf(w.Target); old != nil {
		w.For, w.Stale = append(w.For, old.For...), w.Stale || old.Stale
		p.end(w.Target)
	}
	p.Walks = append(p.Walks, w)
	p.sortWalks()
}

func (p *plan) sortWalks() {
	slices.SortStableFunc(p.Walks, func(a, b walk) int { return cmp.Compare(a.urgency(), b.urgency()) })
}

// rebuild starts the walk that makes a target right again.
func (p *plan) rebuild(t *target, stale bool) {
	if t.noCopy {
		return
	}
	modes := map[Refill]WalkMode{RefillReset: WalkCopy, RefillCompare: WalkRepair, RefillRepeat: WalkRepeat, RefillPublish: WalkRepair}
	if t.replays { // old changes must not come after newer ones, so those wait for the replay
		again := walk{Walk: Walk{Target: t.name, Mode: WalkCopy, Rebuild: true}, Stale: true}
		if old := p.walkOf(t.name); old != nil { // or a rebuild would halt for ever at a record that was skipped
			again.Skipped = old.Skipped
		}
		p.start(again)
	} else {
		p.start(walk{Walk: Walk{Target: t.name, Mode: modes[t.refill], Rebuild: true}, Stale: stale || t.refill == RefillReset})
	}
}

// noteMissed notes that the stream leaves changes out, whose documents the walks may have passed. It reports
// whether that has changed the plan.
func (p *plan) noteMissed() (changed bool) {
	for i := range p.Walks {
		if w := &p.Walks[i]; w.Begun && !w.Missed {
			w.Missed, changed = true, true
		}
	}
	return changed
}

func (p *plan) end(target string) {
	p.Walks = slices.DeleteFunc(p.Walks, func(w walk) bool { return w.Target == target })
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

// fills reports whether a copy or a rebuild is under way.
func (p *plan) fills() bool {
	return slices.ContainsFunc(p.Walks, func(w walk) bool { return w.Mode != WalkVerify && !w.onParked() })
}

// served reports whether a request has been carried out.
func (p *plan) served(id string) bool {
	return slices.Contains(p.Taken, id) && !p.serves(id)
}

func (p *plan) serves(id string) bool {
	return slices.ContainsFunc(p.Walks, func(w walk) bool { return slices.Contains(w.For, id) })
}

// has reports whether the target is filled as the process would fill it.
func (p *plan) has(t *target) bool {
	f, known := p.Targets[t.name]
	return known && !f.Retired && f.Design == t.design
}

// remaps reports whether another mapping or version than the process's has filled the target.
func (p *plan) remaps(t *target) bool {
	f, known := p.Targets[t.name]
	return known && f.Design != t.design
}

func (p *plan) progress() (all []Progress) {
	for _, w := range p.Walks {
		if !w.onParked() {
			all = append(all, Progress{Target: w.Target, Mode: w.Mode, Done: w.Done, Total: w.Total})
		}
	}
	return all
}
