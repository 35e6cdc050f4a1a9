package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	codeRestricted  = "23001"
	codeForeignKey  = "23503"
	codeUnsupported = "0A000"
)

// orderedWriter writes changes in the source's order, across tables.
//
// That order does not always satisfy the tables' constraints. A MongoDB transaction may be valid only as a whole,
// and a looked-up document is in a later state than its change left it. So a change that is refused waits in the
// queue. It is tried again when its transaction ends and when the span does, unless a later change to its document
// has been written by then. Only what is refused at the end is a bad event.
type orderedWriter struct {
	*work
	queue   *queue
	writers map[*mirror]*writer
	// ended says that no more changes will come, so those that wait are the source's last states.
	ended bool
	// cascading lets a delete take mapped rows with it, except those of the spared changes' documents.
	cascading bool
	spared    []*change
	// stored are the changes that have been written since their parked entries were last removed.
	stored []*change
}

func (w *work) inOrder(q *queue) *orderedWriter {
	return &orderedWriter{work: w, queue: q, writers: map[*mirror]*writer{}}
}

// writerOf returns the writer of a mirror whose layout the attempt has taken, as it has for every change.
func (o *orderedWriter) writerOf(m *mirror) *writer {
	w := o.writers[m]
	if w == nil {
		at := slices.IndexFunc(o.attempt.layouts, func(used usedLayout) bool { return used.mirror == m })
		w = &writer{work: o.work, m: m, layout: o.attempt.layouts[at].layout, queued: true}
		o.writers[m] = w
	}
	return w
}

// dependsOnOthers reports whether a refusal is because of other rows, which a later change may alter.
func dependsOnOthers(refusal error) bool {
	code, _ := sqlState(refusal)
	return isTaken(refusal) || code == codeForeignKey || code == codeRestricted || errors.Is(refusal, errReferred)
}

func isRefusal(err error) bool { return isBad(err) || errors.Is(err, errReferred) }

// isBatchRefusal also accepts the errors that come from putting several changes into one statement.
func isBatchRefusal(err error) bool {
	code, _ := sqlState(err)
	return isRefusal(err) || code == codeTwice || code == codeUnsupported
}

// write writes the changes that Postgres takes, and leaves the others in the queue.
func (o *orderedWriter) write(ctx context.Context, changes []*change) error {
	for size := len(changes); len(changes) > 0; size = 1 {
		if len(o.queue.recent) == 0 {
			n, err := o.writeNew(ctx, changes, size)
			if err != nil {
				return err
			}
			o.done(changes[:n])
			if n == len(changes) {
				break
			}
			o.queue.add(changes[n])
			changes = changes[n+1:]
		}
		n, transaction := 0, o.queue.recent[len(o.queue.recent)-1].event.ClusterTime
		for n < len(changes) && changes[n].event.ClusterTime == transaction {
			n++
		}
		refused, err := pass(ctx, changes[:n], size, o.writeNew)
		if err != nil {
			return err
		}
		waits := setOf(refused)
		for i, c := range changes[:n] {
			if waits[c] {
				o.queue.add(c)
			} else {
				o.done(changes[i : i+1])
			}
		}
		changes = changes[n:]
		if len(changes) > 0 {
			if err := o.retryRecent(ctx); err != nil {
				return err
			}
		}
	}
	return o.unparkStored(ctx)
}

// done records that the changes are written, and so that earlier ones to their documents no longer wait.
func (o *orderedWriter) done(changes []*change) {
	for _, c := range changes {
		delete(o.queue.waiting, c.document())
		if c.replaced > 0 {
			c.mirror().replaced.Add(int64(c.replaced))
		}
		o.writerOf(c.mirror()).noteWritten(c.event)
	}
	o.stored = append(o.stored, changes...)
}

// unparkStored removes the parked entries of the documents that have been written.
func (o *orderedWriter) unparkStored(ctx context.Context) error {
	stored := o.stored
	o.stored = nil
	if !o.attempt.anyParked || o.chunk != nil { // a repair does that itself
		return nil
	}
	return o.settleChanges(ctx, filtered(stored, func(c *change) bool { return o.queue.waiting[c.document()] == nil }), nil)
}

func (o *orderedWriter) settleChanges(ctx context.Context, changes []*change, refused map[*change]bool) error {
	for len(changes) > 0 {
		r, refusals := changes[0].route, map[*pipeline.Event]error{}
		var events []*pipeline.Event
		var others []*change
		for _, c := range changes {
			if c.route != r {
				others = append(others, c)
				continue
			}
			events = append(events, c.event)
			if refused[c] {
				refusals[c.event] = c.refusal
			}
		}
		if err := o.settle(ctx, r, events, refusals); err != nil {
			return err
		}
		changes = others
	}
	return nil
}

// writePrefix writes changes up to the first that is refused, and returns how many. It tries size of them first.
func (o *orderedWriter) writePrefix(ctx context.Context, changes []*change, size int) (written int, err error) {
	suspects := 0 // if not zero, this many of the next changes have been refused together
	for written < len(changes) {
		part := changes[written:min(written+size, len(changes))]
		refuses := isBatchRefusal
		if len(part) == 1 {
			refuses = isRefusal
		}
		refusal, err := o.try(refuses, func() error { return o.sendInBatches(ctx, part) })
		switch {
		case err != nil:
			return written, err
		case refusal == nil:
			written, suspects = written+len(part), max(suspects-len(part), 0)
		case len(part) == 1:
			part[0].refusal = refusal
			o.refusals++
			return written, nil
		default:
			suspects = len(part)
		}
		size = 2 * len(part)
		if suspects > 0 {
			size = max(suspects/2, 1)
		}
	}
	return written, nil
}

// writeNew is writePrefix for changes that have not been tried. The rows of one document's child may only be in
// each other's way, as when an array is reordered, and then the change has nothing to wait for.
func (o *orderedWriter) writeNew(ctx context.Context, changes []*change, size int) (written int, err error) {
	for ; written < len(changes); written, size = written+1, 1 {
		n, err := o.writePrefix(ctx, changes[written:], size)
		written += n
		if err != nil || written == len(changes) {
			return written, err
		}
		if key, ok := refusingKey(changes[written]); !ok || key.relation == 0 {
			break
		}
		if left, err := o.exchange(ctx, changes[written:written+1]); err != nil || len(left) > 0 {
			return written, err
		}
	}
	return written, nil
}

// prefixWriter is writePrefix or writeNew.
type prefixWriter func(ctx context.Context, changes []*change, size int) (written int, err error)

// pass tries each of the changes in turn, and returns those that are refused.
func pass(ctx context.Context, changes []*change, size int, write prefixWriter) (refused []*change, err error) {
	for ; len(changes) > 0; size = 1 {
		n, err := write(ctx, changes, size)
		if err != nil || n == len(changes) {
			return refused, err
		}
		refused, changes = append(refused, changes[n]), changes[n+1:]
	}
	return refused, nil
}

// writeInOrder is write for tables on which order can show.
func (w *writer) writeInOrder(ctx context.Context, events []*pipeline.Event) error {
	o := w.inOrder(&queue{})
	o.writerOf(w.m).mends = w.mends
	r := &route{target: w.sink.targets[w.m.target]}
	var changes []*change
	for _, e := range events {
		if c := newChange(r, e); c != nil {
			changes = append(changes, c)
		}
	}
	if err := o.write(ctx, changes); err != nil {
		return err
	}
	bad, err := o.drain(ctx)
	if err == nil && len(bad) > 0 && !w.park {
		return firstFault(bad)
	}
	for _, c := range bad {
		w.refused[c.event] = c.refusal
	}
	return err
}
