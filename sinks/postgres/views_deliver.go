package postgres

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file keeps the views in an attempt. A view's query is like a deferred constraint: it may fail in the middle of a
// transaction of the source, and must hold only at its end. So the upkeep runs where those constraints are checked, and the
// same searches find the change to blame. Every call also ends with an upkeep that blames nothing, for its other writes.

// beginViews comes before the attempt's first write. A process that declares no view still keeps those of its stream, as
// during a deploy that adds the first.
func (c *call) beginViews() {
	a := c.attempt
	a.keepsViews = len(c.sink.views.Views) > 0 || c.sink.tables.HaveViewTriggers()
	if a.keepsViews {
		c.sink.views.Begin(c.session, a.group)
	}
}

// checkViews applies the changes so far to the views, and returns the rejection of a view whose query fails on them.
func (c *call) checkViews(ctx context.Context) error {
	if !c.attempt.keepsViews {
		return nil
	}
	c.attempt.tx.ExpectLongStatements()
	return c.session.Finish(c.sink.views.KeepOrReject(ctx, c.session))
}

// finishViews ends a call.
func (c *call) finishViews(ctx context.Context) error {
	if !c.attempt.keepsViews || c.write.Partial {
		return nil
	}
	c.attempt.tx.ExpectLongStatements()
	return c.sink.views.Keep(ctx, c.session)
}

func (c *call) applyAndCheckViews(ctx context.Context, deliveries []delivery, last bool) error {
	if err := c.apply(ctx, deliveries, last); err != nil {
		return err
	}
	return c.checkViews(ctx)
}

// maxViewRetries bounds the rounds of retryViewRejections, each of which may free only one delivery.
const maxViewRetries = 8

// retryViewRejections ends a search in which views have rejected some deliveries on their own. One of those may be good
// together with another, or after a later delivery, so they are tried again for as long as that helps. It parks the others.
func (c *call) retryViewRejections(ctx context.Context, deliveries []delivery, rejected []refusal) error {
	if len(rejected) == 0 {
		return nil
	}
	rejected = withoutSuperseded(deliveries, rejected)
	for round, before := 0, len(rejected)+1; len(deliveries) > 1 && len(rejected) < before && round < maxViewRetries; round++ {
		before = len(rejected)
		var left []refusal
		for _, together := range byTransaction(rejected) {
			still, err := c.retryTogetherOrAlone(ctx, together)
			if err != nil {
				return err
			}
			left = append(left, still...)
		}
		rejected = left
	}
	for _, r := range rejected {
		if err := c.parkRejected(ctx, r.delivery, r.err); err != nil {
			return err
		}
	}
	return nil
}

// retryTogetherOrAlone tries the deliveries of one transaction together, then without one of them, and then each alone. It
// returns the refusals that remain.
func (c *call) retryTogetherOrAlone(ctx context.Context, refused []refusal) (left []refusal, err error) {
	var deliveries []delivery
	for _, r := range refused {
		deliveries = append(deliveries, r.delivery)
	}
	try := func(some []delivery) (rejection, err error) {
		return c.write.Try(wire.IsBadEvent, func() error { return c.applyAndCheckViews(ctx, some, false) })
	}
	rejection, err := try(deliveries)
	if rejection == nil {
		return nil, err
	}
	if len(refused) == 1 {
		return []refusal{{deliveries[0], rejection}}, nil
	}
	at, err := findSoleCause(deliveries, 0, try)
	if err != nil {
		return nil, err
	}
	for i := range refused {
		if at >= 0 && deliveries[i].event != deliveries[at].event {
			continue // it has just been applied
		}
		still, err := c.retryTogetherOrAlone(ctx, refused[i:i+1])
		if err != nil {
			return nil, err
		}
		left = append(left, still...)
	}
	return left, nil
}

// maxOmissions bounds the trials of findSoleCause.
const maxOmissions = 32

// findSoleCause returns the index of a delivery, from first on, without whose event try accepts the others. It returns -1 if it
// finds none.
func findSoleCause(deliveries []delivery, first int, try bisect.Try[delivery]) (int, error) {
	for at := first; at < min(len(deliveries), first+maxOmissions); at++ {
		omitted := func(d delivery) bool { return d.event == deliveries[at].event }
		if rejection, err := try(slices.DeleteFunc(slices.Clone(deliveries), omitted)); rejection == nil {
			return at, err
		}
	}
	return -1, nil
}

// byTransaction groups refusals by the transaction of the source.
func byTransaction(refused []refusal) (groups [][]refusal) {
	for i, r := range refused {
		if i == 0 || r.delivery.event.ClusterTime != refused[i-1].delivery.event.ClusterTime {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}

// withoutSuperseded removes the refusals of the deliveries that a later one to the same document makes needless.
func withoutSuperseded(deliveries []delivery, refused []refusal) []refusal {
	last := map[ledger.Document]*pipeline.Event{}
	for _, d := range deliveries {
		if parking.Supersedes(d.event) {
			last[d.document()] = d.event
		}
	}
	return slices.DeleteFunc(refused, func(r refusal) bool { return last[r.delivery.document()] != r.delivery.event })
}

// mayRetryForViews reports whether a delivery that was rejected alone may still be tried again. One that is parked whole
// cannot, since later changes to its document must not pass it.
func mayRetryForViews(d delivery, rejection error) bool {
	return view.IsRejection(rejection) && !d.parksWhole()
}
