package write

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
)

const (
	// maxTogetherBytes bounds the one statement that writes rows which all depend on each other.
	maxTogetherBytes = 32 << 20
	// maxGuesses is how many changes may be taken out of that statement because a rejection seems to be about them.
	maxGuesses = 4
	// If more than manyChanges are waiting, they get at most fewPasses before their unique values are exchanged, since
	// each pass may free only one of them.
	manyChanges, fewPasses = 32, 4
)

// retryRecent tries the waiting changes of a transaction that has ended, so that they come before those of the next.
func (o *orderedWriter) retryRecent(ctx context.Context) error {
	recent := filtered(o.queue.takeRecent(), func(c *Change) bool { return dependsOnOthers(c.rejection) })
	if len(recent) == 1 && len(o.stored) > 0 && o.stored[len(o.stored)-1].event.ClusterTime < recent[0].event.ClusterTime {
		return nil // nothing has been written since it was rejected
	}
	_, err := o.resolve(ctx, recent)
	return err
}

// resolve writes as many of the waiting changes as can be written by any means, and returns the others.
func (o *orderedWriter) resolve(ctx context.Context, changes []*Change) (left []*Change, err error) {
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
		o.markWritten(without(before, left))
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

// retry writes the changes that succeed in some order, or together in one statement. It returns the others.
func (o *orderedWriter) retry(ctx context.Context, changes []*Change) ([]*Change, error) {
	for round := 0; len(changes) > 0 && (round < fewPasses || len(changes) <= manyChanges); round++ {
		order := slices.Clone(changes)
		if round%2 == 1 {
			slices.Reverse(order) // a chain that fails in one order goes through in the other
		}
		left, err := tryEach(ctx, order, 1, o.writePrefix)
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
func (o *orderedWriter) writeTogether(ctx context.Context, changes []*Change) ([]*Change, error) {
	// A delete that may cascade waits until the end, since the deleted document may still come back.
	final := o.ended && !o.queue.MayWait
	batch := filtered(changes, func(c *Change) bool { return dependsOnOthers(c.rejection) && (final || !o.mayCascade(c)) })
	size := sizeOf(batch)
	for tries := 0; len(batch) > 1 && size <= maxTogetherBytes && tries <= maxGuesses; tries++ {
		rejection, err := o.tryTogether(ctx, batch)
		if err != nil {
			return nil, err
		}
		if rejection == nil {
			return without(changes, batch), nil
		}
		at, err := o.guessChange(ctx, batch, rejection) // a bad change must not keep the others out
		if err != nil || at < 0 {
			return changes, err
		}
		batch = slices.Delete(batch, at, at+1)
	}
	return changes, nil
}

// tryTogether writes the changes in one statement, or returns its rejection.
func (o *orderedWriter) tryTogether(ctx context.Context, changes []*Change) (rejection, err error) {
	return o.session.Try(isBatchRejection, func() error {
		_, err := o.sendBuffer(ctx, changes, true)
		return err
	})
}

// drain writes the waiting changes, now that no more will come, and returns the bad ones.
func (o *orderedWriter) drain(ctx context.Context) ([]*Change, error) {
	o.ended, o.queue.recent = true, nil
	left, err := o.resolve(ctx, o.queue.all())
	// Rows that still refer to a deleted document do so in the source too. That is what the user's cascade is for.
	for err == nil && !o.queue.MayWait && slices.ContainsFunc(left, wouldCascade) {
		before := len(left)
		o.cascading, o.spared = true, left
		left, err = o.resolve(ctx, left)
		if len(left) == before {
			break
		}
	}
	o.cascading, o.spared = false, nil
	if err != nil {
		return nil, err
	}
	return left, o.checkRefusals(ctx, left)
}

func wouldCascade(c *Change) bool { return errors.Is(c.rejection, errWouldCascade) }

func (o *orderedWriter) finish(ctx context.Context) error {
	if len(o.queue.waiting) == 0 {
		return nil
	}
	bad, err := o.drain(ctx)
	if err != nil {
		return err
	}
	return o.parkOrFail(ctx, bad)
}

// parkOrFail stores those of the rejected changes that may wait, parks the others and empties the queue. If bad events are
// not parked, it returns the fault for one.
func (o *orderedWriter) parkOrFail(ctx context.Context, rejected []*Change) error {
	_, bad, err := o.storeWaiting(ctx, rejected)
	if err != nil {
		return err
	}
	if len(bad) > 0 && !o.call.Park {
		return firstFault(bad)
	}
	if err := o.unparkStored(ctx); err != nil {
		return err
	}
	o.queue.waiting, o.queue.recent = nil, nil
	var earlier []*Change // a row must hold its document's last good state, wherever the spans end
	var entries []ledger.Entry
	for _, c := range bad {
		entries = append(entries, ledger.Entry{Target: c.mirror.Target, Event: c.event, Reason: parking.Reason(c.rejection)})
		if c.earlier != nil {
			earlier = append(earlier, c.earlier)
		}
	}
	if _, err := tryEach(ctx, inSourceOrder(earlier), 1, o.writePrefix); err != nil {
		return err
	}
	return o.call.Tx.Park(ctx, false, entries...)
}

// firstBad returns the first of the bad changes. A change that is bad in itself comes before those that may only be
// waiting for it.
func firstBad(bad []*Change) *Change {
	at := slices.IndexFunc(bad, func(c *Change) bool { return !dependsOnOthers(c.rejection) })
	if at < 0 {
		at = max(slices.IndexFunc(bad, func(c *Change) bool { return !wouldCascade(c) }), 0)
	}
	return bad[at]
}

func firstFault(bad []*Change) *recovery.Fault {
	c := firstBad(bad)
	if fault, ok := errors.AsType[*recovery.Fault](c.rejection); ok {
		named := *fault
		named.Event = c.event.Position
		return &named
	}
	return decoding.BadEvent(c.event, c.rejection)
}
