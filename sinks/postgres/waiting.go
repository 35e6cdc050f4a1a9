package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// maxTogetherBytes bounds the one statement that writes rows which all depend on each other.
	maxTogetherBytes = 32 << 20
	// More changes than manyChanges get at most fewPasses before their unique values are moved out of the way,
	// since each pass may free only one of them.
	manyChanges, fewPasses = 32, 4
)

// retryRecent tries the changes of a transaction that has ended, so that they come before those of the next.
func (o *orderedWriter) retryRecent(ctx context.Context) error {
	recent := filtered(o.queue.takeRecent(), func(c *change) bool { return dependsOnOthers(c.refusal) })
	if len(recent) == 1 && len(o.stored) > 0 && o.stored[len(o.stored)-1].event.ClusterTime < recent[0].event.ClusterTime {
		return nil // nothing has been written since it was refused
	}
	_, err := o.resolve(ctx, recent)
	return err
}

// resolve writes as many of the waiting changes as can be written by any means, and returns the others.
func (o *orderedWriter) resolve(ctx context.Context, changes []*change) (left []*change, err error) {
	for left = changes; len(left) > 0; {
		before := left
		left, err = o.retry(ctx, before)
		if err != nil {
			return nil, err
		}
		left, err = o.exchange(ctx, left)
		if err != nil {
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
		left, err := pass(ctx, order, 1, o.writePrefix)
		if err != nil {
			return nil, err
		}
		left, err = o.writeTogether(ctx, inSourceOrder(left))
		if err != nil || len(left) == len(changes) {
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
		left, err = o.resolve(ctx, left)
		if len(left) == before {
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
	if _, err := pass(ctx, inSourceOrder(earlier), 1, o.writePrefix); err != nil {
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
	return decoding.BadEvent(c.event, c.refusal)
}
