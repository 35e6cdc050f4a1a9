package write

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// Change is one event on its way to one mirror's tables.
type Change struct {
	mirror *table.Mirror
	event  *pipeline.Event
	// gone says that the event leaves its document without rows.
	gone bool
	// marked says that a soft delete has followed at markedAt, so that the change writes its row as a marked one.
	marked   bool
	markedAt time.Time
	// extra says that the change is a repair's removal of a row, whose event names no document.
	extra bool
	// masking is ledger.Waiting.Masking, for a change that has been read from the ledger.
	masking bool
	// number gives the source's order among the changes that have had to wait.
	number int
	// rejection is why the change failed when it was last tried.
	rejection error
	// earlier is a change to the same document that was waiting when this one came. It is written if this one is bad.
	earlier *Change
	// saved replaces the event's document once the change has outlived the call that brought it.
	saved       *savedRows
	substituted mapper.Substitutions
}

// AppendChange appends the event's change. It skips an update whose document was gone when it was looked up, because its
// delete follows.
func AppendChange(changes []*Change, m *table.Mirror, e *pipeline.Event) []*Change {
	state := table.StateAfter(e)
	if state == nil && e.Op != pipeline.OpDelete {
		return changes
	}
	return append(changes, &Change{mirror: m, event: e, gone: state == nil || !m.Mapping.Matches(state)})
}

type document struct {
	mirror *table.Mirror
	key    table.DocumentKey
}

func (c *Change) document() document { return document{c.mirror, c.mirror.DocumentKey(c.event)} }

// size estimates the bytes of the change's rows.
func (c *Change) size() int {
	if c.saved != nil {
		return c.saved.size
	}
	return len(table.StateAfter(c.event))
}

func sizeOf(changes []*Change) (size int) {
	for _, c := range changes {
		size += c.size()
	}
	return size
}

func inSourceOrder(changes []*Change) []*Change {
	slices.SortFunc(changes, func(a, b *Change) int { return cmp.Compare(a.number, b.number) })
	return changes
}

func filtered(changes []*Change, keep func(*Change) bool) []*Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c *Change) bool { return !keep(c) })
}

func eventsOf(changes []*Change) []*pipeline.Event {
	events := make([]*pipeline.Event, len(changes))
	for i, c := range changes {
		events[i] = c.event
	}
	return events
}

func setOf(changes []*Change) map[*Change]bool {
	set := make(map[*Change]bool, len(changes))
	for _, c := range changes {
		set[c] = true
	}
	return set
}

// without returns the changes that are not among others, in a new slice.
func without(changes, others []*Change) []*Change {
	excluded := setOf(others)
	return filtered(changes, func(c *Change) bool { return !excluded[c] })
}

// Queue holds the changes that Postgres has rejected so far, since a later change may let them through. It keeps the
// latest change to each document. The zero Queue is empty.
type Queue struct {
	// MayWait says that a change which other rows are in the way of outlives the attempt. See waiting.go.
	MayWait bool

	waiting map[document]*Change
	// recent holds the changes that began to wait in the source's latest transaction, and have not been tried again.
	recent   []*Change
	numbered int
	// spilled counts the changes whose saved rows are in the temporary table.
	spilled int64
}

// Len returns the number of changes that are waiting.
func (q *Queue) Len() int { return len(q.waiting) }

// add makes a change wait, to be tried again when its transaction ends.
func (q *Queue) add(c *Change) {
	q.addForEnd(c)
	q.recent = append(q.recent, c)
}

// addForEnd makes a change wait until no more changes will come.
func (q *Queue) addForEnd(c *Change) {
	if q.waiting == nil {
		q.waiting = map[document]*Change{}
	}
	if before := q.waiting[c.document()]; before != nil {
		c.earlier = before.earlier
		if dependsOnOthers(before.rejection) {
			earlier := *before
			earlier.earlier = nil
			c.earlier = &earlier
		}
	}
	q.numbered++
	c.number = q.numbered
	q.waiting[c.document()] = c
}

func (q *Queue) all() []*Change { return inSourceOrder(slices.Collect(maps.Values(q.waiting))) }

// takeRecent returns the recent changes that still wait, and forgets that they are recent.
func (q *Queue) takeRecent() []*Change {
	recent := filtered(q.recent, func(c *Change) bool { return q.waiting[c.document()] == c })
	q.recent = nil
	return recent
}
