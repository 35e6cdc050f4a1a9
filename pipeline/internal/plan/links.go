package plan

import (
	"cmp"
	"slices"
)

// Link says how a target depends on others. pipeline.Shape documents the fields.
type Link struct {
	Linked, OneLane, Referenced bool
	RefersTo                    []string
}

// Links holds the keys between a process's targets, and the order of walks that follows from them. With the zero
// Links, walks run in the plan's own order.
type Links struct {
	links map[string]Link
	// ranks numbers the targets so that each comes after those that it refers to, except in a cycle.
	ranks map[string]int
}

// NewLinks returns the links between the targets. Where no key decides their order, plain tables come first, since a
// trigger may read them, and projectors come last, since their rows may refer to any table.
func NewLinks(targets Targets, links map[string]Link) Links {
	if !slices.ContainsFunc(targets, func(t *Target) bool { return links[t.Name].OneLane || links[t.Name].Referenced }) {
		return Links{}
	}
	l, visited := Links{links: links, ranks: map[string]int{}}, map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		if visited[name] {
			return
		}
		visited[name] = true
		for _, parent := range links[name].RefersTo {
			visit(parent)
		}
		l.ranks[name] = len(l.ranks)
	}
	plain := targets.Where(func(t *Target) bool { return t.Refill == RefillCompare && !links[t.Name].OneLane })
	tables := targets.Where(func(t *Target) bool { return t.Refill == RefillCompare })
	for _, t := range slices.Concat(plain, tables, targets) {
		visit(t.Name)
	}
	return l
}

// Linked reports whether a key ties the target's documents to other documents.
func (l Links) Linked(target string) bool { return l.links[target].Linked }

// Any reports whether any target is linked.
func (l Links) Any() bool {
	for _, link := range l.links {
		if link.Linked {
			return true
		}
	}
	return false
}

// fills reports whether the walk writes documents to its target.
func (w *Walk) fills() bool { return w.Mode != Verify && !w.OnParked() && !w.OnView() }

func (l Links) isReading(w Walk) bool { return l.Linked(w.Target) && w.fills() && !w.Read }

func (l Links) isRemoving(w Walk) bool { return l.Linked(w.Target) && w.Mode == Repair && !w.Removed }

// NoteLinkedWalks sets Unsettled if a walk has yet to write or remove rows of a linked target. A verify does not go on while
// the plan is Unsettled, so one that keeps such a repair waiting is postponed.
func (p *Plan) NoteLinkedWalks(l Links) {
	for _, w := range slices.Clone(p.Walks) {
		if w.Mode == Verify && l.Linked(w.Target) && p.hasQueuedRepair(w.Target) {
			p.postpone(w)
		}
	}
	walks := p.AllWalks()
	p.Unsettled = p.Unsettled || slices.ContainsFunc(walks, l.isReading) || slices.ContainsFunc(walks, l.isRemoving)
}

// Stage says what a stream does next for its plan.
type Stage int

// These are the stages.
const (
	// Idle says that the plan has no work.
	Idle Stage = iota
	// Walking takes a walk's next step.
	Walking
	// Removing removes the extra rows of a repair that has read all its documents.
	Removing
	// Settling applies the changes that wait, and then clears Unsettled.
	Settling
)

// Next returns the next stage, and the walk that it is about, if any. While the plan is Unsettled, the walks of linked
// targets go through the stages together: all read their documents, parents first; the repairs remove their extra rows,
// parents last; and the stream settles. Only then do those walks end, and does a verify go on. The walks of views
// have no stage; see ReadyViews.
func (p *Plan) Next(l Links) (Stage, *Walk) {
	byRank := func(a, b *Walk) int { return cmp.Compare(l.ranks[a.Target], l.ranks[b.Target]) }
	var filling, removing []*Walk
	for i := range p.Walks {
		switch w := &p.Walks[i]; {
		case w.Paused || w.OnParked():
			return Walking, w
		case w.AwaitsSwap():
		case p.Unsettled && w.Read && l.Linked(w.Target):
			if l.isRemoving(*w) {
				removing = append(removing, w)
			} else if p.hasQueuedRepair(w.Target) { // the stream cannot settle before that has run too
				return Walking, w
			}
		case w.fills():
			filling = append(filling, w)
		}
	}
	switch {
	case p.Unsettled && !slices.ContainsFunc(p.Walks, l.isReading):
		if len(removing) > 0 {
			return Removing, slices.MaxFunc(removing, byRank)
		}
		return Settling, nil
	case len(p.Walks) == 0 || p.Walks[0].OnView():
		return Idle, nil
	case len(l.ranks) == 0 || len(filling) == 0:
		return Walking, &p.Walks[0]
	}
	return Walking, slices.MinFunc(filling, byRank)
}

// Related returns the walks that a repair needs if changes to these targets still wait after it. A table that the repair
// left out may be out of date too. One that may lack the rows which the writes refer to is copied again, which removes
// nothing. One whose rows may be in the way of the deletes, or of that copy, is repaired.
func (p *Plan) Related(l Links, targets Targets, writes, deletes []string) (related []Walk) {
	repair := slices.IndexFunc(p.Walks, func(w Walk) bool { return w.Mode == Repair && l.Linked(w.Target) })
	if repair < 0 {
		return nil
	}
	requests, id := p.Walks[repair].Requests, ""
	if len(requests) > 0 {
		id = requests[0] // by which its sender finds out what a related repair has removed
	}
	for _, t := range targets.Where(func(t *Target) bool { return !t.NoCopy }) {
		running := p.WalkOf(t.Name)
		var origins []string
		if t.Origins != nil { // a repair of some origins leaves the others alone, in the related tables too
			origins = p.Walks[repair].Origins
		}
		inTheWay := slices.ContainsFunc(l.links[t.Name].RefersTo, func(parent string) bool { return slices.Contains(deletes, parent) })
		blocksOwnCopy := running != nil && running.Mode == Repeat && !running.Stale && slices.Contains(writes, t.Name)
		needed := slices.ContainsFunc(writes, func(child string) bool { return slices.Contains(l.links[child].RefersTo, t.Name) })
		switch {
		case blocksOwnCopy, inTheWay && (running == nil || running.Mode == Repeat):
			related = append(related, Walk{ID: id, Target: t.Name, Mode: Repair, Requests: slices.Clone(requests), Origins: origins})
		case needed && running == nil:
			related = append(related, Walk{Target: t.Name, Mode: Repeat, Requests: slices.Clone(requests), Origins: origins})
		}
	}
	return related
}

// StartRelated starts a walk that Related has returned.
func (p *Plan) StartRelated(w Walk) { p.start(w) }
