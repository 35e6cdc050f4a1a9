package plan

import (
	"crypto/rand"
	"slices"
)

// This file plans the walks that cover only some of a target's origins. A target runs one walk at a time, so such a walk
// may have to wait in Plan.Queued.

// maxPostponed is how often a verify starts over for a repair. After that the repairs wait, so that the verify ends
// however often collections come and go. Those of a linked target cannot wait; see NoteLinkedWalks.
const maxPostponed = 3

// CoversOrigin reports whether the walk covers the documents with this origin.
func (w *Walk) CoversOrigin(origin string) bool {
	_, found := slices.BinarySearch(w.Origins, origin)
	return found || len(w.Origins) == 0
}

// Covers reports whether the walk of t covers a collection's documents, leaving its Except aside.
func (w *Walk) Covers(t *Target, collection string) bool {
	return t.Selects(collection) && (len(w.Origins) == 0 || (t.Origins != nil && w.CoversOrigin(t.Origins.Of(collection))))
}

// RepairOrigins plans a repair of some origins, whose rows are known to differ from the source. There must be at least
// one. It returns the walk, whose pointer is valid until the plan changes again.
func (p *Plan) RepairOrigins(t *Target, origins []string) *Walk {
	if p.upcomingRepair(t.Name) == nil {
		p.addRepair(Walk{ID: rand.Text(), Target: t.Name, Mode: Repair, Origins: origins, Stale: true})
	}
	w := p.upcomingRepair(t.Name)
	w.Origins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.Origins, origins))))
	return w
}

// addRepair starts the repair, or queues it behind its target's walk. A verify would report the rows that the repair is
// about to correct, so the verify waits instead, and then starts over.
func (p *Plan) addRepair(repair Walk) {
	p.Queued = slices.Insert(p.Queued, 0, repair)
	switch running := p.WalkOf(repair.Target); {
	case running == nil:
		p.startQueued(repair.Target)
	case running.Mode == Verify && running.Postponed < maxPostponed:
		p.postpone(*running)
	}
}

// postpone discards the progress of a running verify, and queues it behind its target's repair.
func (p *Plan) postpone(verify Walk) {
	if verify.Begun {
		verify.Postponed++
	}
	verify.Restart()
	p.Queued = append(p.Queued, verify)
	p.End(verify.Target)
}

// upcomingRepair returns the walk of RepairOrigins that has not begun yet, or nil.
func (p *Plan) upcomingRepair(target string) *Walk {
	for _, walks := range [][]Walk{p.Walks, p.Queued} {
		for i := range walks {
			if w := &walks[i]; w.Target == target && w.Mode == Repair && w.Stale && len(w.Origins) > 0 && !w.Begun {
				return w
			}
		}
	}
	return nil
}

// WillRepair reports whether a repair of the origin is planned and has not begun. That repair will make up for any change
// to the origin's documents that the target misses now.
func (p *Plan) WillRepair(target, origin string) bool {
	w := p.upcomingRepair(target)
	return w != nil && w.CoversOrigin(origin)
}

func (p *Plan) hasQueuedRepair(target string) bool {
	return slices.ContainsFunc(p.Queued, func(w Walk) bool { return w.Target == target && w.Mode == Repair })
}

// startQueued starts the first of the walks that wait for a target, if there is one.
func (p *Plan) startQueued(target string) {
	if i := slices.IndexFunc(p.Queued, func(w Walk) bool { return w.Target == target }); i >= 0 {
		next := p.Queued[i]
		p.Queued = slices.Delete(p.Queued, i, i+1)
		p.start(next)
	}
}

// AllWalks returns the walks that run, and then those that are queued.
func (p *Plan) AllWalks() []Walk { return slices.Concat(p.Walks, p.Queued) }

// usesOrigins reports whether the stream has filled a target with origins.
func (p *Plan) usesOrigins() bool {
	for _, state := range p.Targets {
		if state.Origins || state.Source.Origin != "" {
			return true
		}
	}
	return false
}
