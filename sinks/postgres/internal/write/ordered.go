package write

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// orderedWriter writes changes in the source's order, across tables.
//
// That order does not always satisfy the tables' constraints. A MongoDB transaction may be valid only as a whole, and a
// looked-up document may be in a later state than its change left it. So a change that is rejected waits in the queue. It
// is tried again when its transaction ends and when the span ends, unless a later change to its document has been
// written by then. Only a change that is still rejected at the end is a bad event.
type orderedWriter struct {
	call    *Call
	session *wire.Session
	queue   *Queue
	writers map[*table.Mirror]*Writer
	// ended says that no more changes will come, so the waiting ones are the source's last states.
	ended bool
	// cascading lets a delete cascade to mapped rows, except to those of the spared changes' documents.
	cascading bool
	spared    []*Change
	// stored holds the changes that have been written since their parked entries were last removed.
	stored []*Change
	// postponed holds a chunk that waits in the ledger as a whole.
	postponed []*Change
}

func (c *Call) ordered(q *Queue) *orderedWriter {
	return &orderedWriter{call: c, session: c.Tx.Session, queue: q, writers: map[*table.Mirror]*Writer{}}
}

// writerOf returns the writer for a change's mirror. The attempt has taken that mirror's layout before it made the change.
func (o *orderedWriter) writerOf(m *table.Mirror) *Writer {
	w := o.writers[m]
	if w == nil {
		w = &Writer{Layout: o.call.Layouts.Taken(m), call: o.call, session: o.session, mirror: m, queued: true}
		o.writers[m] = w
	}
	return w
}

// dependsOnOthers reports whether a rejection is due to other rows, which a later change may alter.
func dependsOnOthers(rejection error) bool {
	code := wire.Code(rejection)
	return wire.IsUniqueViolation(rejection) || code == wire.CodeForeignKey || code == wire.CodeRestrict ||
		errors.Is(rejection, errWouldCascade) || errors.Is(rejection, errWaited)
}

func isRejection(err error) bool { return wire.IsBadEvent(err) || errors.Is(err, errWouldCascade) }

// isBatchRejection also accepts the errors that come from putting several changes into one statement.
func isBatchRejection(err error) bool {
	code := wire.Code(err)
	return isRejection(err) || code == wire.CodeCardinality || code == wire.CodeUnsupported
}

// write writes the changes that Postgres accepts, and puts the others into the queue.
func (o *orderedWriter) write(ctx context.Context, changes []*Change) error {
	if done, err := o.writeChunk(ctx, changes); done || err != nil {
		return err
	}
	for size := len(changes); len(changes) > 0; size = 1 {
		if len(o.queue.recent) == 0 {
			n, err := o.writeNew(ctx, changes, size)
			if err != nil {
				return err
			}
			o.markWritten(changes[:n])
			if n == len(changes) {
				break
			}
			o.queue.add(changes[n])
			changes = changes[n+1:]
		}
		// Write the rest of the transaction in which a change was rejected, and then try its waiting changes again.
		n, transaction := 0, o.queue.recent[len(o.queue.recent)-1].event.ClusterTime
		for n < len(changes) && changes[n].event.ClusterTime == transaction {
			n++
		}
		rejected, err := tryEach(ctx, changes[:n], size, o.writeNew)
		if err != nil {
			return err
		}
		waits := setOf(rejected)
		for i, c := range changes[:n] {
			if waits[c] {
				o.queue.add(c)
			} else {
				o.markWritten(changes[i : i+1])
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

// markWritten records that the changes are written, so that earlier changes to their documents no longer wait.
func (o *orderedWriter) markWritten(changes []*Change) {
	for _, c := range changes {
		if kept := o.queue.keepLastState(c); kept != nil {
			o.queue.waiting[c.document()] = kept
		} else {
			delete(o.queue.waiting, c.document())
		}
		c.mirror.CountSubstitutions(o.call.Tx.Log(), c.substituted)
		o.writerOf(c.mirror).recordWritten(c.event)
		o.call.noteAccepted(c)
	}
	o.stored = append(o.stored, changes...)
}

// unparkStored removes the parked entries of the documents that have been written.
func (o *orderedWriter) unparkStored(ctx context.Context) error {
	stored := o.stored
	o.stored = nil
	if !o.call.Tx.AnyParked() || o.call.Comparing { // a repair does that itself
		return nil
	}
	written := map[*table.Mirror][]*pipeline.Event{}
	for _, c := range stored {
		if waiting := o.queue.waiting[c.document()]; waiting == nil || waiting.marked {
			written[c.mirror] = append(written[c.mirror], c.event)
		}
	}
	for m, events := range written {
		if err := o.call.Tx.ParkRejected(ctx, m.Target, events, nil); err != nil {
			return err
		}
	}
	return nil
}

// writePrefix writes changes up to the first one that is rejected, and returns how many it has written. It tries size of
// them first, doubles that after a success, and halves it after a rejection.
func (o *orderedWriter) writePrefix(ctx context.Context, changes []*Change, size int) (written int, err error) {
	toSearch := 0 // if not zero, this many of the next changes have been rejected together
	for written < len(changes) {
		part := changes[written:min(written+size, len(changes))]
		rejects := isBatchRejection
		if len(part) == 1 {
			rejects = isRejection
		}
		rejection, err := o.session.Try(rejects, func() error { return o.sendInBatches(ctx, part) })
		switch {
		case err != nil:
			return written, err
		case rejection == nil:
			written, toSearch = written+len(part), max(toSearch-len(part), 0)
		case len(part) == 1:
			part[0].rejection = rejection
			o.call.rejections++
			return written, nil
		default:
			toSearch = len(part)
		}
		size = 2 * len(part)
		if toSearch > 0 {
			size = max(toSearch/2, 1)
		}
	}
	return written, nil
}

// writeNew is writePrefix for changes that have not been tried yet. The child rows of one document may only be in each
// other's way, as when an array is reordered. Such a change has nothing to wait for, so its values are exchanged at once.
func (o *orderedWriter) writeNew(ctx context.Context, changes []*Change, size int) (written int, err error) {
	for ; written < len(changes); written, size = written+1, 1 {
		n, err := o.writePrefix(ctx, changes[written:], size)
		written += n
		if err != nil || written == len(changes) {
			return written, err
		}
		if key, ok := rejectingKey(changes[written]); !ok || key.relation == 0 {
			break
		}
		if left, err := o.exchange(ctx, changes[written:written+1]); err != nil || len(left) > 0 {
			return written, err
		}
	}
	return written, nil
}

type prefixWriter func(ctx context.Context, changes []*Change, size int) (written int, err error)

// tryEach tries each of the changes in turn, and returns those that are rejected.
func tryEach(ctx context.Context, changes []*Change, size int, write prefixWriter) (rejected []*Change, err error) {
	for ; len(changes) > 0; size = 1 {
		n, err := write(ctx, changes, size)
		if err != nil || n == len(changes) {
			return rejected, err
		}
		rejected, changes = append(rejected, changes[n]), changes[n+1:]
	}
	return rejected, nil
}

// writeInOrder is Write for tables on which the order can be observed.
func (w *Writer) writeInOrder(ctx context.Context, events []*pipeline.Event) error {
	var changes []*Change
	for _, e := range events {
		changes = AppendChange(changes, w.mirror, e)
	}
	waiting, bad, err := w.writeAlone(ctx, changes)
	if err == nil && len(bad) > 0 && !w.call.Park {
		return firstFault(bad)
	}
	for _, c := range waiting {
		w.Waiting[c.event] = true
	}
	for _, c := range bad {
		w.Rejected[c.event] = c.rejection
	}
	return err
}

// writeAlone writes changes that have a queue of their own. It returns those that wait in the ledger, and the bad ones.
func (w *Writer) writeAlone(ctx context.Context, changes []*Change) (waiting, bad []*Change, err error) {
	o := w.call.ordered(&Queue{MayWait: w.call.Queue.MayWait})
	o.writerOf(w.mirror).Repairs = w.Repairs
	if err := o.write(ctx, changes); err != nil {
		return nil, nil, err
	}
	rejected, err := o.drain(ctx)
	if err != nil {
		return nil, nil, err
	}
	waiting, bad, err = o.storeWaiting(ctx, rejected)
	return append(waiting, o.postponed...), bad, err
}
