package postgres

import (
	"context"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// This file applies deliveries in a way that finds the bad ones.
//
// A deferred constraint that fails at the commit names no change, and nothing can be parked by then. So deferred
// constraints are checked earlier. If that check fails, the changes are applied again with the constraints immediate.
// Rows that are valid together still get in, by way of the queue, and the changes that remain are bad.

// deliver applies the deliveries. It parks the bad ones, or returns the fault for one of them.
func (c *call) deliver(ctx context.Context, deliveries []delivery) error {
	c.write.Events += len(deliveries)
	if err := c.prepareWaiting(ctx, deliveries); err != nil {
		return err
	}
	switch {
	case c.attempt.assumed:
		return c.deliverAssuming(ctx, deliveries)
	case c.attempt.inParts:
		return c.deliverPart(ctx, deliveries)
	case c.write.Park:
		return c.deliverOrPark(ctx, deliveries)
	}
	return c.deliverOrHalt(ctx, deliveries)
}

// deliverOrPark applies the good deliveries and parks the bad ones. A mirror finds most of its bad events by itself. To
// find the others, the deliveries are bisected, and deferred constraints are checked after each subset. So a Go
// projector's row that needs a row from a later subset may be parked too, and a retry then applies it.
func (c *call) deliverOrPark(ctx context.Context, deliveries []delivery) error {
	// This query is worth its round trip only once the deliveries have been divided.
	anyDeferrable := sync.OnceValues(func() (wire.Result, error) {
		return c.session.Query(ctx, `select 1 from pg_trigger where tgdeferrable limit 1`)
	})
	err := c.bisect(ctx, deliveries, func(subset []delivery) error {
		all := len(subset) == len(deliveries)
		if !all {
			if found, err := anyDeferrable(); err != nil {
				return wire.InternalFault("look for deferred constraints", err)
			} else if len(found) == 0 {
				return c.applyAndCheckViews(ctx, subset, false)
			}
			c.session.RunWithNext("set constraints all deferred") // an earlier check made them immediate, and no command restores their defaults
		}
		if err := c.apply(ctx, subset, all); err != nil {
			return err
		}
		return c.checkAtEnd(ctx, checkAll)
	})
	if err != nil || c.write.Queue.Len() == 0 {
		return err
	}
	c.session.RunWithNext(checkAll)
	return c.write.Finish(ctx)
}

// bisect applies the deliveries in subsets that succeed, each in a savepoint. A delivery that is rejected alone goes to
// its target's reject.
func (c *call) bisect(ctx context.Context, deliveries []delivery, apply func([]delivery) error) error {
	var refused, byViews []refusal
	err := bisect.Search[delivery]{
		Try: func(subset []delivery) (rejection, err error) {
			return c.write.Try(wire.IsBadEvent, func() error { return apply(subset) })
		},
		Reject: func(d delivery, rejection error) error {
			c.sink.rejections.Record()
			if mayRetryForViews(d, rejection) {
				byViews = append(byViews, refusal{d, rejection})
				return nil
			}
			refused = append(refused, refusal{d, rejection})
			return d.route.target.reject(ctx, c, d, rejection)
		},
		Split: c.split, BlockEnd: betweenTransactions, Recent: &c.sink.rejections,
	}.Run(deliveries)
	if err == nil {
		err = c.retryViewRejections(ctx, deliveries, byViews)
	}
	if err != nil || c.write.Retrying {
		return err
	}
	return c.checkRefusals(deliveries, refused)
}

type refusal struct {
	delivery delivery
	err      error
}

// checkRefusals returns a fault if a trigger or a policy seems to refuse whatever a Go projector writes. A mirror finds
// that out for itself.
func (c *call) checkRefusals(deliveries []delivery, refused []refusal) error {
	passed := map[*route]bool{}
	for _, d := range deliveries {
		if !passed[d.route] && !c.held[d.document()] {
			passed[d.route] = true
			d.route.refusals.Reset()
		}
	}
	for _, r := range refused {
		to := r.delivery.route
		if !r.delivery.parksWhole() || passed[to] {
			continue
		}
		to.refusals.Add(r.delivery.event.Key, r.err)
		if to.refusals.BlameTarget(r.err) {
			return write.EveryRowRefused(to.name, r.err)
		}
	}
	return nil
}

// split divides the deliveries before the event that seems to have failed, or after it if it is the first.
func (c *call) split(deliveries []delivery) int {
	if at := slices.IndexFunc(deliveries, func(d delivery) bool { return d.event == c.failedAt }); at >= 0 {
		return max(at, 1)
	}
	return betweenTransactions(deliveries, len(deliveries)/2)
}

// betweenTransactions returns the index closest to near at which the cluster time changes, or near if none is close. A
// deferred constraint may hold only for a whole transaction of the source.
func betweenTransactions(deliveries []delivery, near int) int {
	for away := range min(near, bisect.MinBlock) + 1 {
		for _, at := range [...]int{near + away, near - away} {
			if at > 0 && at < len(deliveries) && deliveries[at].event.ClusterTime != deliveries[at-1].event.ClusterTime {
				return at
			}
		}
	}
	return near
}

func (c *call) deliverOrHalt(ctx context.Context, deliveries []delivery) error {
	check, err := c.deferredCheck(ctx)
	if err != nil {
		return err
	}
	if check == "" && !c.attempt.keepsViews {
		return c.apply(ctx, deliveries, true)
	}
	applied := false
	rejection, err := c.write.Try(func(err error) bool { return (applied && wire.IsBadEvent(err)) || view.IsRejection(err) }, func() error {
		if err := c.apply(ctx, deliveries, true); err != nil {
			return err
		}
		if check == "" {
			return c.checkViews(ctx)
		}
		if err := c.session.Exec(ctx); err != nil {
			return err
		}
		applied = true
		return c.checkAtEnd(ctx, check)
	})
	if rejection == nil {
		return err
	}
	if check == checkAll {
		return c.blameForCommit(ctx, deliveries, check, rejection)
	}
	if view.IsRejection(rejection) {
		return c.blameForCommit(ctx, deliveries, "", rejection)
	}
	c.session.RunWithNext(check)
	return c.applyAndCheckViews(ctx, deliveries, true)
}

// deliverPart applies one part of a large transaction. The earlier parts are no longer in memory when the constraints
// are checked after the last. So if that check fails, the stream must give the whole transaction again, and it is then
// applied with the constraints immediate, and with the views checked after each part.
func (c *call) deliverPart(ctx context.Context, deliveries []delivery) error {
	check, err := c.deferredCheck(ctx)
	if err != nil {
		return err
	}
	transaction := uint64(c.attempt.transaction)
	failedBefore := c.sink.rejectedTransaction.Load() == transaction+1
	if failedBefore && check != "" {
		c.session.RunWithNext(check)
	}
	apply := c.apply
	if failedBefore {
		apply = c.applyAndCheckViews
	}
	if c.write.Park {
		err = c.bisect(ctx, deliveries, func(subset []delivery) error {
			return apply(ctx, subset, !c.write.Partial && len(subset) == len(deliveries))
		})
	} else {
		err = apply(ctx, deliveries, !c.write.Partial)
	}
	if err != nil || c.write.Partial {
		return err
	}
	if err := c.write.Finish(ctx); err != nil || (check == "" && !c.attempt.keepsViews) {
		return err
	}
	if err := c.session.Exec(ctx); err != nil {
		return err
	}
	err = c.checkAtEnd(ctx, check)
	if !wire.IsBadEvent(err) || failedBefore {
		return err
	}
	c.sink.rejectedTransaction.Store(transaction + 1)
	return applyAgain("a large transaction", err)
}
