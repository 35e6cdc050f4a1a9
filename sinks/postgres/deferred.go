package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file checks deferred constraints and triggers before the commit, where a failure would name no change.

const checkAll = "set constraints all immediate"

// deferredCheck returns the command that checks the deferred constraints, or "" if the commit can check them. A stream
// that halts on bad events checks only the mirrors' own keys, until a commit is rejected. If it made any other
// constraint immediate, it could blame a good change.
func (c *call) deferredCheck(ctx context.Context) (string, error) {
	if c.write.Park || c.sink.commitRejected.Load() {
		return checkAll, nil
	}
	return c.immediateKeys(ctx)
}

// immediateKeys returns the command that makes the mirrors' deferrable keys immediate, or "" if they have none.
func (c *call) immediateKeys(ctx context.Context) (string, error) {
	names, err := c.write.Layouts.DeferrableKeys(ctx)
	if len(names) == 0 {
		return "", err
	}
	return "set constraints " + strings.Join(names, ", ") + " immediate", nil
}

// checkDeferred runs a command of deferredCheck. That does the work of all the earlier statements' deferred triggers, so it
// cannot shrink. If statements have timed out, it runs without statement_timeout, as those triggers would in the commit.
func (c *call) checkDeferred(ctx context.Context, check string) error {
	if c.session.MaxRows == 0 {
		return c.session.Exec(ctx, wire.SQL(check))
	}
	return c.session.Exec(ctx, wire.WithoutTimeout(wire.SQL(check))...)
}

// checkAtEnd checks what must hold only at the end of a transaction of the source: the deferred constraints, unless check
// is "", and the views' queries.
func (c *call) checkAtEnd(ctx context.Context, check string) error {
	if check != "" {
		if err := c.checkDeferred(ctx, check); err != nil {
			return err
		}
	}
	return c.checkViews(ctx)
}

// applyAgain returns the fault that has the stream deliver some changes again, so that the bad one can be found.
func applyAgain(what string, rejection error) error {
	rejection = recovery.Classify(rejection, recovery.BadEvent).Err
	who := "a deferred constraint"
	if view.IsRejection(rejection) {
		who = "a view"
	}
	return &recovery.Fault{
		Cause: recovery.SinkFailed,
		Err:   fmt.Errorf("%s rejects %s, which is applied again to find the bad change: %w", who, what, rejection),
	}
}

var errTrial = errors.New("the changes were only tried")

// blameForCommit returns the fault for one of the deliveries, which checkAtEnd has rejected together. What that
// checks may hold only at the end of each transaction of the source. So it finds the first transaction that is
// rejected in the same way, and then the first change in that transaction.
func (c *call) blameForCommit(ctx context.Context, deliveries []delivery, check string, rejection error) error {
	try := func(some []delivery) (rejected, err error) {
		rejected, err = c.write.Try(func(err error) bool { return errors.Is(err, errTrial) || wire.IsBadEvent(err) }, func() error {
			if err := c.apply(ctx, some, true); err != nil {
				return err
			}
			return cmp.Or(c.checkAtEnd(ctx, check), errTrial)
		})
		if wire.Code(rejected) != wire.Code(rejection) {
			return nil, err
		}
		return rejected, err
	}
	// firstRejected returns the index of the first of the ends up to which the deliveries are rejected.
	firstRejected := func(ends []int) (int, error) {
		at, found, err := bisect.First(ends, func(ends []int) (rejected, err error) { return try(deliveries[:ends[len(ends)-1]]) })
		if err == nil && at < 0 { // another transaction has changed the outcome
			err = applyAgain("a span", rejection)
		}
		rejection = cmp.Or(found, rejection)
		return at, err
	}
	bounds := []int{0}
	for end := 1; end <= len(deliveries); end++ {
		if end == len(deliveries) || deliveries[end].event.ClusterTime != deliveries[end-1].event.ClusterTime {
			bounds = append(bounds, end)
		}
	}
	transaction, err := firstRejected(bounds[1:])
	if err != nil {
		return err
	}
	var ends []int
	for end := bounds[transaction] + 1; end <= bounds[transaction+1]; end++ {
		ends = append(ends, end)
	}
	at, err := firstRejected(ends)
	if err != nil {
		return err
	}
	blamed := ends[at] - 1
	if view.IsRejection(rejection) { // the view may fail at that change only because the transaction is unfinished
		alone, err := findSoleCause(deliveries[:bounds[transaction+1]], blamed, try)
		if err != nil {
			return err
		}
		blamed = max(blamed, alone)
	}
	return decoding.BadEvent(deliveries[blamed].event, recovery.Classify(rejection, recovery.BadEvent).Err)
}
