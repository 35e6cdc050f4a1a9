package kafka

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxParked bounds the memory of a lot, at about 20 MB.
const maxParked = 100_000

// lot is what a writer knows of its stream's parked entries, with the open attempt's changes to them.
type lot struct {
	slots  map[int64]slot
	queues map[documentID][]int64 // each document's entries, in order
	last   int64
	// changed says that a rollback leaves the lot untrue, so that it must be read again.
	changed bool
	// removals are held back until the commit: without transactions they must follow the records of a retry.
	removals []kafkawire.Record
}

// openLot reads the lot, unless the writer has it. The writer must have no transaction open.
func (l *lease) openLot(ctx context.Context) error {
	w := l.writer
	if w.lot != nil {
		return nil
	}
	var found shelf
	if w.state.Parked.Count > 0 {
		v, err := l.journal.read(ctx)
		if err == nil {
			v, err = l.journal.settle(ctx, v, settlePatience)
		}
		if err == nil {
			err = found.scan(ctx, l.journal, v)
		}
		if err != nil {
			return fault(err)
		}
	}
	w.lot = &lot{slots: map[int64]slot{}, queues: map[documentID][]int64{}, last: w.state.Parked.Last}
	for _, n := range found.numbers(0, w.state.Parked) {
		w.lot.put(n, found.slots[n])
	}
	w.lot.changed = false
	if err := l.withholdFromParked(ctx, &found); err != nil {
		w.lot = nil
		return l.explain(ctx, err)
	}
	return nil
}

func (l *lot) tally() tally { return tally{Count: int64(len(l.slots)), Last: l.last} }

// of returns the numbers of the entries for an event's document.
func (l *lot) of(e *pipeline.Event) []int64 {
	if len(l.queues) == 0 || !e.Op.OnDocument() {
		return nil
	}
	return l.queues[documentOf(e)]
}

func (l *lot) whole(number int64) bool { return l.slots[number].whole }

// put adds an entry after its document's others, or replaces the one with that number.
func (l *lot) put(number int64, s slot) {
	old, replaced := l.slots[number]
	if !replaced {
		l.queues[s.document] = append(l.queues[s.document], number)
	}
	l.bury(number, s.pieces, old.pieces)
	l.slots[number], l.last, l.changed = s, max(l.last, number), true
}

func (l *lot) remove(number int64) {
	s, found := l.slots[number]
	if !found {
		return
	}
	switch queue := l.queues[s.document]; {
	case len(queue) == 1:
		delete(l.queues, s.document)
	case queue[0] == number:
		l.queues[s.document] = queue[1:]
	default:
		l.queues[s.document] = slices.DeleteFunc(slices.Clone(queue), func(n int64) bool { return n == number })
	}
	delete(l.slots, number)
	l.bury(number, 0, max(1, s.pieces))
	l.changed = true
}

// supersede removes the entries that would only have a document read again, if the event says all
// that such a read would.
func (l *lot) supersede(queue []int64, e *pipeline.Event) {
	if e.After() == nil && e.Op != pipeline.OpDelete {
		return
	}
	for _, number := range queue {
		if !l.whole(number) {
			l.remove(number)
		}
	}
}

func (l *lot) bury(number int64, from, to int) {
	for index := from; index < to; index++ {
		l.removals = append(l.removals, kafkawire.Record{Key: pieceKey(number, index)})
	}
}
