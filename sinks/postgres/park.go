package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
)

// This file follows the rules in the package parking. A Go projector's and a history's events are parked whole. Any other
// mirror's events, and any defective event, are parked by reference.

var errNoRoute = errors.New("its target no longer takes its collection in the same way; drop it")

func (d delivery) parksWhole() bool { return d.route.target.parksWhole() && d.event.Defect == nil }

func (d delivery) toPark(why string) ledger.Entry {
	if m := d.route.keepingPast(); m != nil && d.parksWhole() {
		return ledger.Entry{Target: d.route.name, Event: m.ForParking(d.event), Reason: why}
	}
	return ledger.Entry{Target: d.route.name, Event: d.event, Reason: why}
}

// parkRejected parks a delivery that is bad and has been rolled back.
func (c *call) parkRejected(ctx context.Context, d delivery, rejection error) error {
	if d.parksWhole() {
		c.held[d.document()] = true
	}
	if d.entry != 0 {
		return c.ledger.SetReason(ctx, d.entry, rejection)
	}
	if c.comparison != nil {
		if err := c.comparison.Record(ctx, ledger.Unfit, d.event); err != nil {
			return err
		}
	}
	return c.ledger.Park(ctx, d.parksWhole(), d.toPark(parking.Reason(rejection)))
}

// findHeld adds to c.held those of the deliveries' documents that have an entry which is parked whole.
func (c *call) findHeld(ctx context.Context, deliveries []delivery) error {
	if !c.ledger.AnyParked() {
		return nil
	}
	var keys []string
	for _, d := range deliveries {
		if d.parksWhole() {
			keys = append(keys, d.document().Key)
		}
	}
	return c.ledger.FindHeld(ctx, keys, c.held)
}

// parkHeld parks the deliveries of held documents, and returns the others. It also removes the entries of those that
// are being retried. A rejection rolls both back.
func (c *call) parkHeld(ctx context.Context, deliveries []delivery) ([]delivery, error) {
	if len(c.held) == 0 && (len(deliveries) == 0 || deliveries[0].entry == 0) {
		return deliveries, nil
	}
	var behind []ledger.Entry
	var retried []int64
	free := slices.DeleteFunc(slices.Clone(deliveries), func(d delivery) bool {
		held := d.parksWhole() && c.held[d.document()]
		switch {
		case held && d.entry == 0:
			behind = append(behind, d.toPark(parking.WhyWaiting(d.event, d.route.name)))
		case !held && d.entry != 0 && d.parksWhole():
			retried = append(retried, d.entry)
		}
		return held
	})
	if err := c.ledger.Drop(ctx, retried); err != nil {
		return nil, err
	}
	return free, c.ledger.Park(ctx, true, behind...)
}

func (a *attempt) Retry(ctx context.Context, entries []pipeline.Parked) error {
	return a.do(ctx, func(c *call) error {
		c.write.Park, c.write.Retrying = true, true
		due, err := a.tx.Retryable(ctx, entries)
		if err != nil {
			return err
		}
		var deliveries []delivery
		for _, entry := range due {
			r := c.sink.routeNamed(entry.Event.Match, entry.Target)
			if r != nil && entry.Whole == r.target.parksWhole() {
				deliveries = append(deliveries, delivery{event: &entry.Event, route: r, entry: entry.Number})
			} else if err := a.tx.SetReason(ctx, entry.Number, errNoRoute); err != nil {
				return err
			}
		}
		if err := c.deliver(ctx, deliveries); err != nil {
			return err
		}
		return a.tx.ReportRetried(ctx, due)
	})
}

// CommitReporting implements pipeline.ParkReporter.
func (a *attempt) CommitReporting(ctx context.Context, report func(pipeline.ParkReport) checkpoint.Lane) error {
	return a.Commit(ctx, report(a.tx.ParkReport()))
}

func (a *attempt) Drop(ctx context.Context, numbers []int64) error {
	return a.do(ctx, func(*call) error { return a.tx.Drop(ctx, numbers) })
}

// Park parks an event for an at-least-once sink that keeps its ledger here.
func (a *attempt) Park(ctx context.Context, target string, e *pipeline.Event, why error) error {
	return a.do(ctx, func(*call) error {
		return a.tx.Park(ctx, false, ledger.Entry{Target: target, Event: e, Reason: parking.Reason(why)})
	})
}

// Supersede removes what Park has stored for the events' documents.
func (a *attempt) Supersede(ctx context.Context, events []*pipeline.Event) error {
	if !a.tx.AnyParked() || len(events) == 0 {
		return nil
	}
	return a.do(ctx, func(*call) error { return a.tx.Supersede(ctx, events) })
}
