package postgres

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// change is one event on its way to one mirror's tables.
type change struct {
	route *route
	event *pipeline.Event
	// gone says that the event leaves its document without rows.
	gone bool
	// number rises in the source's order among the changes that have had to wait.
	number int
	// refusal is why the change failed when it was last tried.
	refusal error
	// earlier is a change to the same document that was waiting when this one came, and that may yet be written.
	earlier *change
	// saved takes the place of the event's document once the change has outlived its piece of a transaction.
	saved *savedRows
	// replaced counts the characters that were replaced in its rows.
	replaced int
}

// newChange returns nil for an update whose document was gone when it was looked up. Its delete follows.
func newChange(r *route, e *pipeline.Event) *change {
	state := stateAfter(e)
	if state == nil && e.Op != pipeline.OpDelete {
		return nil
	}
	return &change{route: r, event: e, gone: state == nil || !r.target.mirror.mapping.Matches(state)}
}

func (c *change) mirror() *mirror { return c.route.target.mirror }

func (c *change) document() document {
	return document{c.route.target.name, c.route.collection, c.event.Key}
}

// size estimates the bytes of the change's rows.
func (c *change) size() int {
	if c.saved != nil {
		return c.saved.size
	}
	return len(stateAfter(c.event))
}

func inSourceOrder(changes []*change) []*change {
	slices.SortFunc(changes, func(a, b *change) int { return cmp.Compare(a.number, b.number) })
	return changes
}

// filtered returns the changes that satisfy keep, in a new slice.
func filtered(changes []*change, keep func(*change) bool) []*change {
	return slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return !keep(c) })
}

func setOf(changes []*change) map[*change]bool {
	set := make(map[*change]bool, len(changes))
	for _, c := range changes {
		set[c] = true
	}
	return set
}

// without returns the changes that are not among others, in a new slice.
func without(changes, others []*change) []*change {
	excluded := setOf(others)
	return filtered(changes, func(c *change) bool { return !excluded[c] })
}

// queue holds the changes that Postgres has refused so far, since a later change may let them through. It has
// the latest of each document.
type queue struct {
	waiting map[document]*change
	// recent are those that began to wait in the source's latest transaction, and have not been tried again.
	recent []*change
	added  int

	// inPieces says that the attempt has been given a transaction in pieces, and transaction is its time.
	inPieces    bool
	transaction checkpoint.Time
	// savedBytes counts the saved rows that are in memory, and spilled those in the temporary table.
	savedBytes int
	spilled    int64
}

// add makes a change wait, to be tried again when its transaction ends.
func (q *queue) add(c *change) {
	q.addForEnd(c)
	q.recent = append(q.recent, c)
}

// addForEnd makes a change wait until no more will come.
func (q *queue) addForEnd(c *change) {
	if q.waiting == nil {
		q.waiting = map[document]*change{}
	}
	if before := q.waiting[c.document()]; before != nil {
		c.earlier = before.earlier
		if dependsOnOthers(before.refusal) {
			earlier := *before
			earlier.earlier = nil
			c.earlier = &earlier
		}
	}
	q.added++
	c.number = q.added
	q.waiting[c.document()] = c
}

func (q *queue) all() []*change { return inSourceOrder(slices.Collect(maps.Values(q.waiting))) }

// takeRecent returns the recent changes that still wait, and forgets that they are recent.
func (q *queue) takeRecent() []*change {
	recent := filtered(q.recent, func(c *change) bool { return q.waiting[c.document()] == c })
	q.recent = nil
	return recent
}

// snapshot returns the queue as it is, to be put back after a rollback to a savepoint.
func (q *queue) snapshot() queue {
	copied := *q
	copied.waiting, copied.recent = maps.Clone(q.waiting), slices.Clip(q.recent)
	return copied
}
