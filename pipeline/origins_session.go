package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// originTracker follows a session's events for the targets with origins. It plans the repairs that drops and renames call
// for, and keeps two collections from writing under one origin.
type originTracker struct {
	stream *stream
	gaps   *skipGaps
	// targets holds those that have origins. It is empty for a log, whose source turns a drop into deletes.
	targets plan.Targets
	// owners has an entry for each target in which two collections could have the same origin.
	owners map[string]*originOwners
	logged map[skippedChanges]bool
	// exists says, for each collection whose changes have lacked images, whether the source still had it then.
	exists map[string]bool
}

// originOwners says which collection writes under each origin of a target.
type originOwners struct {
	byOrigin map[string]string
	// displaced holds the collections that have been dropped or renamed at a later position of the stream, and whose origin
	// another collection has. Their changes are left out, and their drop or rename then starts a repair.
	displaced map[string]bool
}

// trackOrigins returns the tracker for a new session, or a fault if two collections have the same origin.
func (s *stream) trackOrigins(ctx context.Context, gaps *skipGaps) (*originTracker, error) {
	o := &originTracker{stream: s, gaps: gaps, owners: map[string]*originOwners{}, logged: map[skippedChanges]bool{}, exists: map[string]bool{}}
	if !s.replays {
		o.targets = s.targets.Where(hasOrigins)
	}
	ambiguous := o.targets.Where(mayRepeatOrigins)
	if len(ambiguous) == 0 {
		return o, nil
	}
	existing, err := s.listCollections(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, t := range ambiguous {
		byOrigin, err := t.Origins.Owners(t.Name, existing)
		if err != nil {
			return nil, err
		}
		o.owners[t.Name] = &originOwners{byOrigin: byOrigin, displaced: map[string]bool{}}
	}
	return o, nil
}

// admitChanges checks the changes that are about to be queued, and has a target skip those that a repair will make up for.
func (o *originTracker) admitChanges(ctx context.Context, p *plan.Plan, events []Event) error {
	for _, t := range o.targets {
		owners := o.owners[t.Name]
		for i := range events {
			e := &events[i]
			if e.Defect != nil && e.Defect.Cause == recovery.MissingImage && t.Selects(e.Match) {
				if err := o.noteMissingImage(ctx, p, t, e); err != nil {
					return err
				}
			}
			if owners == nil {
				continue
			}
			if err := o.claimOrigin(ctx, t, e.Match); err != nil {
				return err
			}
			if !owners.displaced[e.Match] {
				continue
			}
			if err := o.skip(e, t, recovery.Invalidated, "another collection has its origin, and it has since been dropped or renamed"); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteMissingImage leaves a change that lacks an image to the repair of its origin, if one is planned or if the collection
// is gone, so that its drop or rename will start one. Otherwise the change will halt the stream, and its fault advises one.
func (o *originTracker) noteMissingImage(ctx context.Context, p *plan.Plan, t *plan.Target, e *Event) error {
	if _, asked := o.exists[e.Match]; !asked {
		existing, err := o.stream.listCollections(ctx, []string{e.Match})
		if err != nil {
			return err
		}
		o.exists[e.Match] = len(existing) > 0
	}
	origin := t.Origins.Of(e.Match)
	if p.WillRepair(t.Name, origin) || !o.exists[e.Match] {
		return o.skip(e, t, recovery.MissingImage, "they lack their images")
	}
	e.Defect.Remedy = fmt.Sprintf("Turn on changeStreamPreAndPostImages for %s, with the command that `tidemark check` prints. "+
		"Then run %s, which reads only that collection again", e.Namespace, o.stream.rebuildOriginCommand(origin))
	return nil
}

// skip keeps a change from a target. If no repair can make up for that, it returns ErrReopen until a gap is recorded.
func (o *originTracker) skip(e *Event, t *plan.Target, cause recovery.Cause, why string) error {
	skipped := skippedChanges{target: t.Name, collection: e.Match, cause: cause, why: why}
	if !o.logged[skipped] {
		if t.KeepsPast && !o.gaps.recorded[skipped] {
			o.gaps.request(skipped)
			return ErrReopen
		}
		o.logged[skipped] = true
		o.stream.log.Warn("skipping changes, whose origin is repaired afterwards", "target", t.Name, "collection", e.Match, "why", why)
	}
	if e.For(t.Name) {
		e.Except = append(e.Except, t.Name)
	}
	if len(e.Except) == len(o.stream.targets.Selecting(e.Match)) {
		e.Defect = nil // a change that no target gets needs no images
	}
	return nil
}

// claimOrigin makes a collection the owner of its origin, unless that has one. The stream may be behind the source, so it
// is a fault only if two collections with that origin exist now. Otherwise the one that is gone is displaced.
func (o *originTracker) claimOrigin(ctx context.Context, t *plan.Target, collection string) error {
	owners, origin := o.owners[t.Name], t.Origins.Of(collection)
	owner := owners.byOrigin[origin]
	if origin == "" || owner == collection || owners.displaced[collection] {
		return nil
	}
	if owner == "" {
		owners.byOrigin[origin] = collection
		return nil
	}
	existing, err := o.stream.listCollections(ctx, []string{owner, collection})
	if err != nil {
		return err
	}
	gone := collection
	switch {
	case len(existing) == 2:
		return auditFault(origins.SharedFault(t.Name, origin, owner, collection), true)
	case slices.Contains(existing, collection):
		owners.byOrigin[origin], gone = collection, owner
	}
	owners.displaced[gone] = true
	return nil
}

// followBarrier updates what the tracker knows about the collections of a drop or a rename.
func (o *originTracker) followBarrier(ctx context.Context, e *Event) error {
	from, to := e.Names()
	delete(o.exists, from)
	for _, t := range o.targets.Where(mayRepeatOrigins) {
		owners := o.owners[t.Name]
		maps.DeleteFunc(owners.byOrigin, func(_, collection string) bool { return collection == from })
		delete(owners.displaced, from)
		if e.Op != OpRename {
			continue
		}
		if err := o.claimOrigin(ctx, t, to); err != nil {
			return err
		}
	}
	return nil
}

// repairAfter plans the repairs that a drop or a rename calls for, and reports whether that has changed the plan.
func (o *originTracker) repairAfter(p *plan.Plan, e *Event) (changed bool) {
	if e.KeepData {
		return false
	}
	for _, t := range o.targets {
		unplanned := slices.DeleteFunc(originsOfBarrier(t, e), func(origin string) bool { return p.WillRepair(t.Name, origin) })
		o.stream.repairOrigins(p, t, unplanned, e.String())
		changed = changed || len(unplanned) > 0
	}
	return changed
}

// listCollectionsOf finds the collections that a walk of some origins will read. Like prepare, it makes the walk wait until
// the stream has reached the source's head, because the list is not valid at an earlier position.
func (w *walker) listCollectionsOf(ctx context.Context, current *plan.Walk) error {
	s := w.stream
	t := s.targets.Find(current.Target)
	existing, err := s.collectionsWithOrigins(ctx, t, current.Origins)
	if err != nil {
		return err
	}
	maps.DeleteFunc(w.collections, func(name string, _ int64) bool { return current.Covers(t, name) && !s.replays })
	if len(existing) > 0 {
		needs := make([]Need, len(existing))
		for i, name := range existing {
			needs[i] = Need{Collection: name}
		}
		sizes, err := s.copier.Collections(ctx, needs)
		if err != nil {
			return err
		}
		maps.Copy(w.collections, sizes)
	}
	current.Total = w.queue.plan.Estimate(current, t, w.collections)
	w.listed[current.Target] = publicWalk(current)
	w.notBefore, err = s.copier.Head(ctx, w.queue.sent)
	return err
}

// noteLinkedWalks lets changes wait for a repair that has started during the session, if its target has keys.
func (w *walker) noteLinkedWalks() {
	if !w.stream.partitioned {
		w.queue.plan.NoteLinkedWalks(w.settling.links)
	}
}
