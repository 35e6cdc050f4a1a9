// Package plan defines the plan, which is stored with each lane of a ledger and records what has filled each target
// and how far each walk has come. The package decides which walks a change of configuration or an operator's request
// starts, in which order they run, and what each reads next. It does no I/O.
package plan

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// format is the version of the stored form. Format 1 records only each target's name and mapping. A plan keeps that
// format until a holder calls SetTargets.
const format = 2

// A plan has a later format only if it needs one, so that just the releases that cannot follow it refuse it.
const (
	logsFormat    = 3 // it has Logs or a Staged walk
	originsFormat = 4 // it has a target with origins
	viewsFormat   = 5 // it has a view
	pausedFormat  = 6 // it has a Pause
	rowFormat     = 7 // it has a walk of one row
	newestFormat  = rowFormat
)

// Plan is the decoded form of checkpoint.Lane.Plan.
type Plan struct {
	Format int `json:"format"`
	// Database is where the targets' collections were looked up. It is empty if their names include their databases.
	Database string `json:"database,omitempty"`
	// Targets is empty until a holder has loaded the ledger. The first holder accepts the targets as they are.
	Targets map[string]reconcile.TargetState `json:"targets,omitempty"`
	// Settings describes the sink's configuration for the command plan, if its needs do. A release that ignores it loses nothing.
	Settings map[string]string `json:"settings,omitempty"`
	// Walks take their steps one at a time, in the order that Next gives.
	Walks []Walk `json:"walks,omitempty"`
	// Queued holds the walks that wait for the end of their target's walk.
	Queued []Walk `json:"queued,omitempty"`
	// Unsettled says that the linked targets may not all be at the stream's position, so that changes may wait. Only a
	// sink that an earlier release refuses to open has such targets.
	Unsettled bool `json:"unsettled,omitempty"`
	// SkippedWaiting lists the waiting changes that an operator has skipped, until the sink has dropped them.
	SkippedWaiting []Document `json:"skipped_waiting,omitempty"`
	// Taken holds the ids of the latest requests that have been turned into walks.
	Taken []string `json:"taken,omitempty"`
	// Copied counts the documents that copies and rebuilds have delivered.
	Copied int64 `json:"copied,omitempty"`
	// Counts has the counts that were moved here from the lanes.
	Counts checkpoint.Counts `json:"counts,omitzero"`
	// Logs is zero unless the stream has an event log.
	Logs Logs `json:"logs,omitzero"`
	// RemovedViews lists the views that the configuration no longer has, until the sink has stopped keeping them.
	RemovedViews []string `json:"removed_views,omitempty"`
	// FailedRequests says which of the requests in Taken have ended at a view whose query fails on the data.
	FailedRequests []FailedRequest `json:"failed_requests,omitempty"`
	// Skip is the last skip that an operator has left to the holder. A release that ignores it halts again.
	Skip *Skip `json:"skip,omitempty"`
	// Pause is nil unless the stream is paused.
	Pause *Pause `json:"pause,omitempty"`
}

// Skip permits a stream to pass a fault with this cause, as long as its mark is at this position.
type Skip struct {
	Cause string              `json:"cause"`
	At    checkpoint.Position `json:"at"`
}

// Decode returns the plan of a ledger. Its error wraps checkpoint.ErrFormat.
func Decode(ledger checkpoint.Ledger) (*Plan, error) {
	p := &Plan{Format: format}
	if len(ledger) == 0 || len(ledger[0].Plan) == 0 {
		return p, nil
	}
	err := json.Unmarshal(ledger[0].Plan, p)
	if p.Format > newestFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", p.Format)
	}
	if p.Pause != nil {
		p.Format = p.Pause.Format
	}
	if err != nil {
		return p, fmt.Errorf("%w: the stream's plan: %w", checkpoint.ErrFormat, err)
	}
	return p, nil
}

// Of returns a new copy of the plan of a ledger that Decode has accepted before.
func Of(ledger checkpoint.Ledger) *Plan {
	p, _ := Decode(ledger)
	return p
}

// Encode returns the stored form.
func (p *Plan) Encode() json.RawMessage {
	stored := *p
	if !p.Logs.IsZero() || slices.ContainsFunc(p.Walks, func(w Walk) bool { return w.Staged }) {
		stored.Format = max(p.Format, logsFormat)
	}
	if p.usesOrigins() {
		stored.Format = max(p.Format, originsFormat)
	}
	if p.usesViews() {
		stored.Format = max(p.Format, viewsFormat)
	}
	if p.Pause != nil {
		stored.Pause = &Pause{At: p.Pause.At, Format: stored.Format}
		stored.Format = max(stored.Format, pausedFormat)
	}
	if p.hasRowWalk() {
		stored.Format = max(stored.Format, rowFormat)
	}
	data, _ := json.Marshal(stored) // none of its types can fail to encode
	return data
}

// WalkOf returns the target's walk, or nil.
func (p *Plan) WalkOf(target string) *Walk {
	if i := slices.IndexFunc(p.Walks, func(w Walk) bool { return w.Target == target }); i >= 0 {
		return &p.Walks[i]
	}
	return nil
}

// start adds a walk, which replaces any walk of the same target and inherits the requests that waited for that one.
func (p *Plan) start(w Walk) {
	w.ID = cmp.Or(w.ID, rand.Text())
	if old := p.WalkOf(w.Target); old != nil {
		w.Requests, w.Stale = append(w.Requests, old.Requests...), w.Stale || old.Stale
		w.StillFirst = w.Staged && old.Staged && !old.Refills()
		p.remove(w.Target)
	}
	p.Walks = append(p.Walks, w)
	p.sortWalks()
}

// End removes the target's walk, and starts the next one that is queued for it.
func (p *Plan) End(target string) {
	p.remove(target)
	p.startQueued(target)
}

func (p *Plan) remove(target string) {
	p.Walks = slices.DeleteFunc(p.Walks, func(w Walk) bool { return w.Target == target })
}

// Unpause lets a paused walk run. It reorders Walks, so w is invalid afterwards.
func (p *Plan) Unpause(w *Walk) {
	w.Paused = false
	p.sortWalks()
}

func (p *Plan) sortWalks() {
	slices.SortStableFunc(p.Walks, func(a, b Walk) int { return cmp.Compare(a.priority(), b.priority()) })
}

var rebuildModes = map[Refill]Mode{RefillReset: Copy, RefillCompare: Repair, RefillRepeat: Repeat, RefillPublish: Repair}

// Rebuild starts the walk that rebuilds a target. stale says that the target is known to lack changes.
func (p *Plan) Rebuild(t *Target, stale bool) {
	if t.IsView() {
		p.fillView(t.Name)
		return
	}
	if t.NoCopy || (t.Replayed && t.HistoryOf != "") {
		return
	}
	w := Walk{Target: t.Name, Mode: rebuildModes[t.Refill], Rebuild: true, Staged: t.Swaps, Stale: stale || (t.Refill == RefillReset && !t.Swaps)}
	if t.Replayed || t.ReadsLog {
		// Old changes must not arrive after newer ones, so the target skips new changes as it does during a copy.
		// Only old tables beside the new ones stay current.
		w.Mode, w.Stale = Copy, w.Stale || t.Replayed || !w.Staged
		if old := p.WalkOf(t.Name); old != nil {
			w.Skipped = old.Skipped // otherwise every rebuild would halt at a record that an operator has skipped
		}
	}
	p.start(w)
}

// SetTargets records the targets' states from a decision, and ends the walks of targets that no longer need one.
func (p *Plan) SetTargets(database string, states map[string]reconcile.TargetState, targets Targets) {
	p.noteRemovedViews(states)
	p.Format, p.Database, p.Targets = format, database, states
	p.forgetUnfilled(targets)
	p.Walks = slices.DeleteFunc(p.Walks, func(w Walk) bool {
		t := targets.Find(w.Target)
		return !w.OnParked() && (t == nil || (t.NoCopy && !t.FirstCopy))
	})
	p.Queued = slices.DeleteFunc(p.Queued, func(w Walk) bool {
		t := targets.Find(w.Target)
		return t == nil || t.Origins == nil
	})
}

// Apply starts the walk that a verdict about t asks for, if any. inherited says that an earlier stream filled the
// target from the same source.
func (p *Plan) Apply(v reconcile.Verdict, t *Target, inherited bool) {
	switch {
	case v.Action == reconcile.Rebuild:
		p.Rebuild(t, true)
		if w := p.WalkOf(t.Name); w != nil {
			w.Except = v.Except
		}
	case v.Action != reconcile.Copy:
	case t.IsView():
		p.fillView(t.Name)
	case inherited && t.Refill == RefillCompare && !t.Replayed:
		p.Rebuild(t, true)
	case v.Occupied && !t.Replayed && !t.ReadsLog:
		// A target that already has documents must receive every delete, so it cannot skip changes as in a copy.
		p.start(Walk{Target: t.Name, Mode: Repeat, Stale: true, Except: v.Except})
	default:
		p.start(Walk{Target: t.Name, Mode: Copy, Staged: t.Swaps && !t.Replayed, Stale: true, Except: v.Except})
	}
	if v.Reason == reconcile.OtherDatabase {
		p.NoteMissed() // a plan of format 1 cannot show that its walks have read the other database
	}
}

// NoteMissed records that the stream is skipping changes, whose documents the running walks may have passed already.
// It reports whether that has changed the plan.
func (p *Plan) NoteMissed() (changed bool) {
	for i := range p.Walks {
		if w := &p.Walks[i]; w.Begun && !w.Missed {
			w.Missed, changed = true, true
		}
	}
	return changed
}

// Copying reports whether a copy, a repair or a rebuild is under way. A view that has failed does not count.
func (p *Plan) Copying() bool {
	return slices.ContainsFunc(p.AllWalks(), func(w Walk) bool { return w.Mode != Verify && !w.OnParked() && !w.Failed() })
}

// CopyingDocuments is Copying without the views.
func (p *Plan) CopyingDocuments() bool {
	return slices.ContainsFunc(p.AllWalks(), func(w Walk) bool { return w.fills() })
}

// Rebuilding reports whether the target has a rebuild that will make up for every change that the stream has skipped.
func (p *Plan) Rebuilding(t *Target) bool {
	w := p.WalkOf(t.Name)
	return w != nil && w.Rebuild && !w.Missed && len(w.Origins) == 0
}

// Incomplete reports whether one of the targets lacks changes that are behind the mark, until its walk ends.
func (p *Plan) Incomplete(targets Targets) bool {
	return slices.ContainsFunc(p.AllWalks(), func(w Walk) bool { return w.Stale && targets.Find(w.Target) != nil })
}

// Has reports whether the stream fills the target with t's mapping and version.
func (p *Plan) Has(t *Target) bool {
	state, known := p.Targets[t.Name]
	return known && !state.Retired && state.MappingVersion == t.Mapping
}

// Remaps reports whether the target was filled with a different mapping or version than t's.
func (p *Plan) Remaps(t *Target) bool {
	state, known := p.Targets[t.Name]
	return known && state.MappingVersion != t.Mapping
}

// EmptyTargets returns the sorted names of the targets that stayed empty although their last copy read documents.
func (p *Plan) EmptyTargets() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Targets)), func(name string) bool { return !p.Targets[name].Empty })
}

// Facts returns what reconcile.Decide needs to know from the plan. The caller adds Parked and Time.
func (p *Plan) Facts() reconcile.Ledger {
	facts := reconcile.Ledger{Targets: p.Targets, Resolved: p.Format >= 2 && len(p.Targets) > 0, Database: p.Database, Unfinished: map[string]bool{}}
	facts.Failed = map[string]bool{}
	for _, w := range p.AllWalks() {
		if w.Stale || w.Rebuild {
			facts.Unfinished[w.Target] = true
		}
		if w.Failed() {
			facts.Failed[w.Target] = true
		}
	}
	return facts
}

// Revision is one version of a plan. Each batch of events carries the revision under which it was queued.
type Revision struct {
	Number int64
	// Comparing lists the running walks that compare, which must be told of each change to their targets.
	Comparing []Walk
	Logs      Logs

	encoded json.RawMessage
	// stored caches the plan as the sink last returned it, which may be different JSON with the same meaning.
	stored atomic.Pointer[json.RawMessage]
}

// NewRevision returns the plan's present state as a revision. encoded is its stored form.
func (p *Plan) NewRevision(number int64, encoded json.RawMessage) *Revision {
	r := &Revision{Number: number, Logs: p.Logs, encoded: encoded}
	for _, w := range p.Walks {
		if w.Begun && w.Compares() {
			r.Comparing = append(r.Comparing, w)
		}
	}
	return r
}

// Matches reports whether a lane has this revision's plan. An equal number does not prove that: a sink that loses the
// commit of a lease gives the same epoch out twice, and both holders then number their own revisions.
func (r *Revision) Matches(lane checkpoint.Lane) bool {
	if known := r.stored.Load(); known != nil && bytes.Equal(*known, lane.Plan) {
		return true
	}
	stored := slices.Clone(lane.Plan)
	same := bytes.Equal(stored, r.encoded) || bytes.Equal(Of(checkpoint.Ledger{lane}).Encode(), Of(checkpoint.Ledger{{Plan: r.encoded}}).Encode())
	if same {
		r.stored.Store(&stored)
	}
	return same
}
