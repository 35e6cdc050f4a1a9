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
