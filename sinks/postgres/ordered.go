package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/typed"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	codeRestricted  = "23001"
	codeForeignKey  = "23503"
	codeUnsupported = "0A000"

	// maxTogetherBytes bounds the one statement that writes rows which all depend on each other.
	maxTogetherBytes = 32 << 20
	// More changes than manyChanges get at most fewPasses before their unique values are moved out of the way,
	// since each pass may free only one of them.
	manyChanges, fewPasses = 32, 4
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
			n, err := o.writePrefix(ctx, changes, size)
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
		refused, err := o.pass(ctx, changes[:n], size)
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
		if changes = changes[n:]; len(changes) > 0 {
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
		if size = 2 * len(part); suspects > 0 {
			size = max(suspects/2, 1)
		}
	}
	return written, nil
}

// pass tries each of the changes in turn, and returns those that are refused.
func (o *orderedWriter) pass(ctx context.Context, changes []*change, size int) (refused []*change, err error) {
	for ; len(changes) > 0; size = 1 {
		n, err := o.writePrefix(ctx, changes, size)
		if err != nil || n == len(changes) {
			return refused, err
		}
		refused, changes = append(refused, changes[n]), changes[n+1:]
	}
	return refused, nil
}

// retryRecent tries the changes of a transaction that has ended, so that they come before those of the next.
func (o *orderedWriter) retryRecent(ctx context.Context) error {
	recent := filtered(o.queue.takeRecent(), func(c *change) bool { return dependsOnOthers(c.refusal) })
	if len(recent) == 1 && len(o.stored) > 0 && o.stored[len(o.stored)-1].event.ClusterTime != recent[0].event.ClusterTime {
		// It was alone in its transaction. Only a child's rows can be in each other's way then.
		if key, _ := refusingKey(recent[0]); key.relation <= 0 && !o.queue.inPieces {
			return nil
		}
	}
	_, err := o.resolve(ctx, recent)
	return err
}

// resolve writes as many of the waiting changes as can be written by any means, and returns the others.
func (o *orderedWriter) resolve(ctx context.Context, changes []*change) (left []*change, err error) {
	for left = changes; len(left) > 0; {
		before := left
		if left, err = o.retry(ctx, before); err != nil {
			return nil, err
		}
		if left, err = o.exchange(ctx, left); err != nil {
			return nil, err
		}
		o.done(without(before, left))
		if len(left) < len(before) {
			continue
		}
		if !o.ended {
			break
		}
		if evicted, err := o.evict(ctx, left); err != nil || !evicted {
			return left, err
		}
	}
	return left, nil
}

// retry writes the changes for which some order, or one statement, is enough. It returns the others.
func (o *orderedWriter) retry(ctx context.Context, changes []*change) ([]*change, error) {
	for round := 0; len(changes) > 0 && (round < fewPasses || len(changes) <= manyChanges); round++ {
		order := slices.Clone(changes)
		if round%2 == 1 {
			slices.Reverse(order) // a chain that fails in one order goes through in the other
		}
		left, err := o.pass(ctx, order, 1)
		if err != nil {
			return nil, err
		}
		if left, err = o.writeTogether(ctx, inSourceOrder(left)); err != nil || len(left) == len(changes) {
			return left, err
		}
		changes = left
	}
	return changes, nil
}

// writeTogether tries the changes that depend on other rows in one statement, at whose end Postgres checks foreign
// keys and runs cascades. It returns the changes that are left.
func (o *orderedWriter) writeTogether(ctx context.Context, changes []*change) ([]*change, error) {
	// Until the end, a row of the same statement may refer to a deleted one that is to come back.
	batch := filtered(changes, func(c *change) bool { return dependsOnOthers(c.refusal) && (o.ended || !o.mayCascade(c)) })
	size := 0
	for _, c := range batch {
		size += c.size()
	}
	for tries := 0; len(batch) > 1 && size <= maxTogetherBytes && tries <= mostSuspects; tries++ {
		refusal, err := o.try(isBatchRefusal, func() error { return o.sendTogether(ctx, batch) })
		if err != nil {
			return nil, err
		}
		if refusal == nil {
			return without(changes, batch), nil
		}
		at, err := o.suspectIn(ctx, batch, refusal) // a bad change must not keep the others out
		if err != nil || at < 0 {
			return changes, err
		}
		batch = slices.Delete(batch, at, at+1)
	}
	return changes, nil
}

// suspectIn returns the index of the change that a refusal seems to be of, or -1.
func (o *orderedWriter) suspectIn(ctx context.Context, changes []*change, refusal error) (at int, err error) {
	for _, m := range o.sink.mirrors {
		at = m.suspectAmong(len(changes), refusal, func(p *piece, i int) {
			if changes[i].mirror() == m && err == nil {
				_, err = o.encodeChange(ctx, p, changes[i])
			}
		})
		if at >= 0 || err != nil {
			return at, err
		}
	}
	return -1, nil
}

// drain writes what waits, now that no more changes will come, and returns the bad changes.
func (o *orderedWriter) drain(ctx context.Context) ([]*change, error) {
	o.ended, o.queue.recent = true, nil
	left, err := o.resolve(ctx, o.queue.all())
	// Rows that still refer to a deleted document do so in the source too. That is what the user's cascade is for.
	for err == nil && slices.ContainsFunc(left, wasReferred) {
		before := len(left)
		o.cascading, o.spared = true, left
		if left, err = o.resolve(ctx, left); len(left) == before {
			break
		}
	}
	o.cascading, o.spared = false, nil
	return left, err
}

func wasReferred(c *change) bool { return errors.Is(c.refusal, errReferred) }

// finish empties the queue. A bad change is parked, or is the error.
func (o *orderedWriter) finish(ctx context.Context) error {
	if len(o.queue.waiting) == 0 {
		return nil
	}
	bad, err := o.drain(ctx)
	if err != nil {
		return err
	}
	return o.giveUp(ctx, bad)
}

func (o *orderedWriter) giveUp(ctx context.Context, bad []*change) error {
	if len(bad) > 0 && !o.park {
		return firstFault(bad)
	}
	if err := o.unparkStored(ctx); err != nil {
		return err
	}
	o.queue.waiting, o.queue.recent = nil, nil
	var earlier []*change // a row holds its document's last good state, however the spans are cut
	for _, c := range bad {
		if c.earlier != nil {
			earlier = append(earlier, c.earlier)
		}
	}
	if _, err := o.pass(ctx, inSourceOrder(earlier), 1); err != nil {
		return err
	}
	return o.settleChanges(ctx, bad, setOf(bad))
}

// firstFault names the first of the bad changes. One that is bad in itself comes before those that may only be
// waiting for it.
func firstFault(bad []*change) *recovery.Fault {
	at := slices.IndexFunc(bad, func(c *change) bool { return !dependsOnOthers(c.refusal) })
	if at < 0 {
		at = max(slices.IndexFunc(bad, func(c *change) bool { return !wasReferred(c) }), 0)
	}
	c := bad[at]
	if fault, ok := errors.AsType[*recovery.Fault](c.refusal); ok {
		named := *fault
		named.Event = c.event.Position
		return &named
	}
	return typed.BadEvent(c.event, c.refusal)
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
