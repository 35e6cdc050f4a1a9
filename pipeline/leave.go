package pipeline

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// leaveToCopies marks each change whose document a copy has yet to reach. That copy will read the document
// with the change in it, so a target that applied both would count it twice.
func (w *walker) leaveToCopies(ctx context.Context, events []Event) error {
	if len(w.plan.Walks) == 0 {
		return nil
	}
	byCollection := map[string][]*Event{}
	for i := range events {
		if e := &events[i]; e.Defect == nil || e.Defect.Cause == recovery.MissingImage || w.targets.replay() {
			byCollection[e.Match] = append(byCollection[e.Match], e)
		}
	}
	for collection, changes := range byCollection {
		w.meet(collection)
		takers := w.targets.where(func(t *target) bool { return t.selects(collection) })
		for _, t := range takers {
			if err := w.leaveToCopy(ctx, w.plan.walkOf(t.name), changes); err != nil {
				return err
			}
		}
		for _, e := range changes {
			e.left = len(takers) > 0 && len(e.Except) == len(takers)
			if e.left {
				e.Defect = nil // the copy needs no images, and a replay meets it again
			}
		}
	}
	return nil
}

// leaveToCopy does that for one walk, if there is one, and one collection's changes.
func (w *walker) leaveToCopy(ctx context.Context, copying *walk, changes []*Event) (err error) {
	if copying == nil || copying.Mode != WalkCopy || w.leavesOut(copying, changes[0].Match) {
		return nil
	}
	collection := walkedAs(w.documents, changes[0].Match)
	beyond := slices.Repeat([]bool{copying.pending(collection)}, len(changes))
	if collection == copying.Collection {
		ids := make([]bson.RawValue, len(changes))
		for i, e := range changes {
			ids[i] = e.ID
		}
		beyond, err = w.documents.Beyond(ctx, collection, copying.Cursor, ids)
		if err != nil {
			return err
		}
		if len(beyond) != len(ids) {
			return fmt.Errorf("the source compared %d of %d keys with the copy's cursor", len(beyond), len(ids))
		}
	}
	for i, e := range changes {
		if beyond[i] {
			e.Except = append(e.Except, copying.Target)
		}
	}
	return nil
}

// meet notes a collection that may have been created since they were listed.
func (w *walker) meet(collection string) {
	collection = walkedAs(w.documents, collection)
	if _, known := w.collections[collection]; !known && w.collections != nil {
		w.collections[collection] = 0
	}
}

// followRename keeps documents that a walk has not read from escaping it under a name that it has passed.
// It reports whether that has changed the plan.
func (w *walker) followRename(e *Event) (changed bool) {
	if e.Op != OpRename || w.targets.replay() {
		return false
	}
	from, to := e.Names()
	w.meet(to)
	for i := range w.plan.Walks {
		current := &w.plan.Walks[i]
		t := w.targets.find(current.Target)
		unread := (current.pending(from) || from == current.Collection) && !w.leavesOut(current, from)
		if t == nil || !t.selects(from) || !t.selects(to) || !unread || (current.pending(to) && !w.leavesOut(current, to)) {
			continue
		}
		if to == current.Collection { // its cursor stood among the documents that the rename has replaced
			current.leaveCollection()
		}
		current.Renamed, changed = append(current.Renamed, to), true
	}
	return changed
}

// putRename commits a rename with the plan that follows it, which takes a ledger of one lane.
func (s *session) putRename(ctx context.Context, after checkpoint.Position, span Span) error {
	if len(s.ledger) > 1 {
		s.behind = false
		return ErrReopen
	}
	return s.putStep(ctx, after, span, &step{})
}
