package ledger

import (
	"context"
	"slices"
	"unique"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// ParkedIndex is what the holder knows about its stream's parked events, including the open attempt's changes to
// them. The package parking states the rules that it follows.
type ParkedIndex struct {
	// Changed says that the index has uncommitted changes, so it must be loaded again after a rollback.
	Changed bool

	topic   *Topic
	writer  *Writer
	entries parkedEntries
	queues  map[documentID][]int64 // the numbers of each document's entries, in order
	last    int64
	// deletedKeys wait for the commit, because without transactions their tombstones must follow a retry's records.
	deletedKeys []string
}

// LoadParked reads the parked events that the committed ledger counts. The holder must have no transaction open.
func (t *Topic) LoadParked(ctx context.Context, count ParkedCount, w *Writer) (*ParkedIndex, error) {
	found := parkedEntries{}
	if count.Count > 0 {
		tail, err := t.ReadStable(ctx)
		if err == nil {
			_, err = t.scanParked(ctx, found, 0, tail)
		}
		if err != nil {
			return nil, err
		}
	}
	x := &ParkedIndex{topic: t, writer: w, entries: parkedEntries{}, queues: map[documentID][]int64{}, last: count.Last}
	for _, n := range found.numbers(0, count) {
		entry := found[n]
		x.entries[n], x.queues[entry.document] = entry, append(x.queues[entry.document], n)
	}
	return x, nil
}

// VisitWhole reads the events that are parked whole, a page at a time. It must be called right after LoadParked.
func (x *ParkedIndex) VisitWhole(ctx context.Context, visit func([]pipeline.Parked) error) error {
	numbers := slices.DeleteFunc(x.entries.numbers(0, x.Count()), func(n int64) bool { return !x.isWhole(n) })
	for len(numbers) > 0 {
		page, complete, err := x.topic.fetchParked(ctx, x.entries, x.entries.firstPage(numbers))
		if err != nil {
			return err
		}
		if !complete {
			return x.topic.errPartDeleted()
		}
		if err := visit(page); err != nil {
			return err
		}
		numbers = numbers[len(page):]
	}
	return nil
}

// Count returns the count that the next ledger record must have.
func (x *ParkedIndex) Count() ParkedCount {
	return ParkedCount{Count: int64(len(x.entries)), Last: x.last}
}

// Queue returns the numbers of the parked events of an event's document, in order.
func (x *ParkedIndex) Queue(e *pipeline.Event) []int64 {
	if len(x.queues) == 0 || !e.Op.OnDocument() {
		return nil
	}
	return x.queues[documentOf(e)]
}

// Blocks reports whether the document's later changes must wait behind its queue.
func (x *ParkedIndex) Blocks(queue []int64) bool { return slices.ContainsFunc(queue, x.isWhole) }

func (x *ParkedIndex) isWhole(number int64) bool { return x.entries[number].whole }

// CanRetry reports whether an event is still parked, is the first of its document, and has every field that it needs.
func (x *ParkedIndex) CanRetry(number int64) bool {
	entry, found := x.entries[number]
	return found && x.queues[entry.document][0] == number && entry.redaction != RedactedNeeded
}

// AssignNumber numbers an event that is about to be parked. It reports whether the event takes a new number.
func (x *ParkedIndex) AssignNumber(parked *pipeline.Parked) (isNew bool) {
	if queue := x.Queue(&parked.Event); len(queue) > 0 && !x.isWhole(queue[len(queue)-1]) {
		if !parked.Whole {
			parked.Number = queue[len(queue)-1]
			return false
		}
		// A retry of the earlier entry would publish the document's latest state before this older change.
		x.Supersede(queue[len(queue)-1:], &parked.Event)
	}
	parked.Number = x.last + 1
	return true
}

// Put buffers a parked event, which must already be redacted. It replaces any that has the same number.
func (x *ParkedIndex) Put(parked *pipeline.Parked, redaction Redaction) error {
	event, err := parking.Encode(&parked.Event, parked.Whole)
	if err != nil {
		return err
	}
	parts := slices.Collect(slices.Chunk(event, x.writer.maxPayloadBytes()))
	old, replaces := x.entries[parked.Number]
	entry := parkedEntry{
		document: documentOf(&parked.Event), target: unique.Make(parked.Target), whole: parked.Whole,
		redaction: max(redaction, old.redaction), parts: len(parts),
	}
	if !replaces {
		x.queues[entry.document] = append(x.queues[entry.document], parked.Number)
	}
	x.deleteParts(parked.Number, entry.parts, old.parts)
	x.entries[parked.Number], x.last = entry, max(x.last, parked.Number)

	for i, data := range parts {
		part := parkedPart{header: x.writer.header, Event: data}
		if i == 0 {
			part.Parts, part.Document, part.Whole, part.Redaction = entry.parts, entry.document, entry.whole, entry.redaction
			part.Target, part.Reason, part.At = parked.Target, parking.Shorten(parked.Reason), parked.At
		}
		if err := put(x.writer, partKey(parked.Number, i), part); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes a parked event, if there is one with that number.
func (x *ParkedIndex) Remove(number int64) {
	entry, found := x.entries[number]
	if !found {
		return
	}
	switch queue := x.queues[entry.document]; {
	case len(queue) == 1:
		delete(x.queues, entry.document)
	case queue[0] == number:
		x.queues[entry.document] = queue[1:]
	default:
		x.queues[entry.document] = slices.DeleteFunc(slices.Clone(queue), func(n int64) bool { return n == number })
	}
	delete(x.entries, number)
	x.deleteParts(number, 0, entry.parts)
}

// RemoveTarget removes all of a target's parked events.
func (x *ParkedIndex) RemoveTarget(target string) {
	for _, number := range x.entries.numbers(0, x.Count()) {
		if x.entries[number].target.Value() == target {
			x.Remove(number)
		}
	}
}

// Supersede removes those of the queue's entries that the event makes unnecessary.
func (x *ParkedIndex) Supersede(queue []int64, e *pipeline.Event) {
	for _, number := range queue {
		if !x.isWhole(number) && parking.Supersedes(e) {
			x.Remove(number)
		}
	}
}

// deleteParts notes a change to an entry, after which its parts from one index up to another are no longer used.
func (x *ParkedIndex) deleteParts(number int64, from, to int) {
	x.Changed = true
	for index := from; index < to; index++ {
		x.deletedKeys = append(x.deletedKeys, partKey(number, index))
	}
}

// PutTombstones buffers the tombstones of the removed events, just before the commit.
func (x *ParkedIndex) PutTombstones() error {
	keys := x.deletedKeys
	x.deletedKeys = nil
	return x.writer.delete(keys...)
}
