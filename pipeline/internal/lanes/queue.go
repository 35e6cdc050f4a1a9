package lanes

import (
	"cmp"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// A lane that has fallen behind joins its waiting batches into one transaction, up to these sizes. Beyond them the
// cost of a commit is negligible, unless Config.Scale says otherwise, and only the cost of a retry grows.
const (
	maxJoinedBytes  = 6 << 20
	MaxJoinedEvents = 8192
)

// Batch holds events whose positions are in (After, End]. The caller queues a whole span as one Batch, and each lane
// receives a Batch with its share of the events.
type Batch[E, T any] struct {
	After  checkpoint.Position
	End    checkpoint.Checkpoint
	Events []E
	// Bytes is the memory that the events keep alive.
	Bytes int
	// Partial says that the batch ends inside a source transaction. It is passed on only if there is one lane.
	Partial bool
	// MaxEvents, if it is not 0, takes the place of MaxJoinedEvents when this batch is joined to the ones before it.
	MaxEvents int
	// Backlog says that the source has more events ready, and that these have been waiting for some time already.
	Backlog bool
	// Tag belongs to the caller. Batches that are joined keep the first one's, so it may change only at a step.
	Tag T

	step         bool
	reservations []*reservation
}

// reservation is the memory of one span. The events of all its batches point into the same replies from the source,
// so none of it is free until every one of those batches is done.
type reservation struct {
	bytes   int
	batches int
}

func (b *Batch[E, T]) onlyProgress() bool { return len(b.Events) == 0 && !b.step && !b.Partial }

// queue holds the batches that wait for one lane, in order.
type queue[E, T any] struct {
	batches []Batch[E, T]
	working bool          // a batch has been taken and is not done yet
	awaited bool          // another lane has events that the mark cannot pass until this lane has moved too
	wake    chan struct{} // signals a change to the queue or to the state of the Lanes
}

// push adds a batch. A batch that only moves the position extends the one before it, so that it can neither overtake
// unfinished work nor pile up behind it.
func (q *queue[E, T]) push(b Batch[E, T]) {
	if last := len(q.batches) - 1; last >= 0 && b.onlyProgress() {
		q.batches[last].End, q.batches[last].Partial, q.batches[last].Backlog = b.End, false, b.Backlog
		return
	}
	q.batches = append(q.batches, b)
}

// take removes the first batch, joined with as many of the following ones as fit. A step is never joined. A batch
// with an event that may halt the stream is not joined to earlier events, so that those are applied first. The same
// goes for the first batch of a large transaction, which may take long. scale multiplies the usual limits.
func (q *queue[E, T]) take(mayHalt func(E) bool, scale int) Batch[E, T] {
	joined, n := q.batches[0], 1
	joined.Events = slices.Clip(joined.Events) // the source's next span may share the array
	for _, next := range q.batches[1:] {
		if joined.step || next.step {
			break
		}
		tooLarge := joined.Bytes+next.Bytes > scale*maxJoinedBytes || len(joined.Events)+len(next.Events) > cmp.Or(next.MaxEvents, scale*MaxJoinedEvents)
		if len(joined.Events) > 0 && (tooLarge || slices.ContainsFunc(next.Events, mayHalt) || (next.Partial && !joined.Partial)) {
			break
		}
		joined.End, joined.Partial = next.End, next.Partial
		joined.Events = append(joined.Events, next.Events...)
		joined.Bytes += next.Bytes
		joined.reservations = append(joined.reservations, next.reservations...)
		n++
	}
	q.batches = slices.Delete(q.batches, 0, n)
	q.working, q.awaited = true, q.awaited && len(q.batches) > 0
	return joined
}

// onlyProgress reports whether everything that waits would only move the position.
func (q *queue[E, T]) onlyProgress() bool { return len(q.batches) == 1 && q.batches[0].onlyProgress() }

// isFilling reports whether the queue holds less than that many bytes of a backlog, which the next spans could join.
func (q *queue[E, T]) isFilling(bytes int) bool {
	for _, b := range q.batches {
		if b.step || b.Partial || b.MaxEvents > 0 {
			return false
		}
		bytes -= b.Bytes
	}
	return bytes > 0 && len(q.batches) > 0 && q.batches[len(q.batches)-1].Backlog
}

func (q *queue[E, T]) idle() bool { return !q.working && len(q.batches) == 0 }
