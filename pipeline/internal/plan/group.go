package plan

import "slices"

// Every step stores the whole plan, whose size grows with the number of targets. If each of many small targets took its
// own steps, the cost would grow with the square of their number. So small walks take their steps together, as a group.

const (
	// MinGroup is the fewest walks or collections that are worth reading together. Fewer are read one after another,
	// so that each is complete as early as it can be.
	MinGroup = 8
	// MaxGroup bounds the walks of a group and the collections of a chunk, and so the tables that one transaction locks.
	MaxGroup = 256
	// maxGroupDocuments bounds a group's documents, because none of its walks ends until all have read theirs.
	maxGroupDocuments = 128 << 10
	// maxSmallWalk is the most documents that a walk in a group may have.
	maxSmallWalk = 8192
)

// MayShareSteps reports whether the walk of t needs nothing that ties a step to one target and one collection.
func (w *Walk) MayShareSteps(t *Target, l Links) bool {
	if t == nil || t.ReadsLog || t.FirstCopy || t.Replayed {
		return false
	}
	link := l.links[w.Target]
	return !w.Paused && !w.Staged && !w.OnView() && len(w.Origins) == 0 && w.Row == nil && !link.Linked && !link.OneLane && !link.Referenced
}

// Group returns the walks that take their steps together with first, which Next has chosen. It begins with first.
// mayShare must include MayShareSteps. rate is the Throttle's. The pointers are valid until the plan's walks change.
func (p *Plan) Group(first *Walk, rate int, mayShare func(*Walk) bool) []*Walk {
	group, room := []*Walk{first}, int64(maxGroupDocuments)
	if rate > 0 {
		room = min(room, int64(rate))
	}
	isSmall := func(w *Walk) bool { return w.Total <= min(room, maxSmallWalk) && mayShare(w) }
	if len(p.Walks) < MinGroup || !isSmall(first) {
		return group
	}
	room -= first.Total
	for i := 0; i < len(p.Walks) && len(group) < MaxGroup; i++ {
		if w := &p.Walks[i]; w != first && w.Mode == first.Mode && w.priority() == first.priority() && isSmall(w) {
			group, room = append(group, w), room-w.Total
		}
	}
	if len(group) < MinGroup {
		return group[:1]
	}
	return group
}

// Read is a part of a chunk: the first documents of a collection, which are expected to be all of them.
type Read struct {
	Walk       *Walk
	Collection string
	// Limit is a little above the collection's estimate, so that the source can tell that it has no more.
	Limit int
}

// JoinedReads returns the small collections that one chunk of about limit documents should hold for the walks, in the
// order of each walk. It returns nil if the first walk should read a chunk of one collection instead. full says that the
// limit has kept further collections out.
func (p *Plan) JoinedReads(walks []*Walk, targets Targets, collections map[string]int64, limit int) (reads []Read, full bool) {
	room := int64(limit)
	for i, w := range walks {
		for _, name := range p.unreadCollections(w, targets.Find(w.Target), collections) {
			estimate := collections[name]
			if len(reads) == MaxGroup || max(1, estimate) > room {
				full = full || len(reads) < MaxGroup
				break
			}
			reads, room = append(reads, Read{Walk: w, Collection: name, Limit: int(estimate + estimate/8 + 1)}), room-max(1, estimate)
		}
		if i == 0 && len(reads) == 0 {
			break
		}
	}
	if len(reads) < 2 || (len(walks) == 1 && len(reads) < MinGroup) {
		return nil, false
	}
	return reads, full
}

// unreadCollections returns, in order, the collections that NextCollection will give one after another. It returns none
// while the walk is in the middle of one, or has a renamed one to read first.
func (p *Plan) unreadCollections(w *Walk, t *Target, collections map[string]int64) (names []string) {
	if w.Collection != "" || len(w.Renamed) > 0 {
		return nil
	}
	for name := range t.Candidates(collections) {
		if w.Pending(name) && w.Covers(t, name) && !p.Omits(w, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
