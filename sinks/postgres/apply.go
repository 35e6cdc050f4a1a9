package postgres

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// delivery is an event on its way to one target.
type delivery struct {
	event *pipeline.Event
	route *route
	// entry is the number under which the event is parked, if this is a retry.
	entry int64
}

func (d delivery) document() ledger.Document {
	return ledger.Document{Target: d.route.name, Collection: d.event.Match, Key: parking.Queue(d.event, d.route.name)}
}

// project routes the events to their targets and applies them. It parks the events that the source has marked as defective.
func (c *call) project(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 || !events[0].Op.OnDocument() { // the rows of a dropped collection are kept
		if c.attempt.inParts {
			return c.deliverPart(ctx, nil)
		}
		return c.listDrop(ctx, events)
	}
	var defective []delivery
	// lastDefect holds each document's last defective event, and superseded says whether a good event follows that one.
	lastDefect, superseded := map[ledger.Document]*pipeline.Event{}, map[ledger.Document]bool{}
	deliveries := make([]delivery, 0, len(events))
	for i := range events {
		for _, r := range c.sink.routesOf(&events[i]) {
			switch d := (delivery{event: &events[i], route: r}); {
			case d.event.Defect != nil && !d.inLog():
				defective = append(defective, d)
				lastDefect[d.document()], superseded[d.document()] = d.event, false
			default:
				deliveries = append(deliveries, d)
				if len(defective) > 0 {
					superseded[d.document()] = true
				}
			}
		}
	}
	deliveries, err := c.withoutListed(ctx, deliveries)
	if err != nil {
		return err
	}
	if walk := events[0].Walk; walk != nil && walk.Mode.Compares() {
		return c.compareChunk(ctx, *walk, deliveries, defective, len(events))
	}
	// A document has one entry, and a mirror removes it when it writes a good event. So the entry is stored before
	// the good events if one of them is later, and after them if none is.
	var before, after []ledger.Entry
	for _, d := range defective {
		switch entry, doc := d.toPark(parking.Reason(d.event.Defect)), d.document(); {
		case lastDefect[doc] != d.event:
		case superseded[doc]:
			before = append(before, entry)
		default:
			after = append(after, entry)
		}
	}
	if err := c.ledger.Park(ctx, false, before...); err != nil {
		return err
	}
	deliveries, heldBack := withoutLogDefects(c.adaptToPast(deliveries))
	if err := c.findHeld(ctx, deliveries); err != nil {
		return err
	}
	if err := c.deliver(ctx, deliveries); err != nil {
		return err
	}
	if err := c.ledger.Park(ctx, true, heldBack...); err != nil {
		return err
	}
	return c.ledger.Park(ctx, false, after...)
}

// apply runs the sink's projectors once, in the order that New describes. last says that no deliveries follow in this
// attempt, so that no change may remain in the queue.
func (c *call) apply(ctx context.Context, deliveries []delivery, last bool) error {
	deliveries, err := c.parkHeld(ctx, deliveries)
	if err != nil {
		return err
	}
	return c.applyToTables(ctx, deliveries, last)
}

func (c *call) runProjectors(ctx context.Context, deliveries []delivery, last bool) error {
	byRoute := map[*route][]*pipeline.Event{}
	for _, d := range deliveries {
		byRoute[d.route] = append(byRoute[d.route], d.event)
	}
	var mirrors []*table.Mirror
	for r := range byRoute {
		c.limitStatements(r.name)
		if t, ok := r.target.(*mirrorTarget); ok {
			mirrors = append(mirrors, t.mirror)
		}
	}
	err := c.write.WatchTriggers(ctx, mirrors, func() error {
		p := pass{call: c, deliveries: deliveries, byRoute: byRoute, last: last, remaining: c.sink.projectors, ordered: map[*route]*table.Mirror{}}
		return p.run(ctx)
	})
	if err != nil || len(c.sink.perChange) == 0 {
		return err
	}
	return c.applyEach(ctx, deliveries)
}

// pass is one run through the sink's projectors, in which each gets all of its events at once.
type pass struct {
	call       *call
	deliveries []delivery
	byRoute    map[*route][]*pipeline.Event
	last       bool
	// remaining begins with the projector whose turn it is.
	remaining []routedProjector
	// ordered holds the mirrors that have had their turn, and whose changes must still be written in the source's order.
	ordered map[*route]*table.Mirror
}

func (p *pass) run(ctx context.Context) error {
	for ; len(p.remaining) > 0; p.remaining = p.remaining[1:] {
		if r := p.remaining[0].route; len(p.byRoute[r]) > 0 {
			if err := r.target.apply(ctx, p, p.byRoute[r]); err != nil {
				return err
			}
		}
	}
	return p.writeOrdered(ctx)
}

// writeOrdered writes the changes of the mirrors in p.ordered. A target that may read their tables calls it first.
func (p *pass) writeOrdered(ctx context.Context) error {
	if len(p.ordered) == 0 && p.call.write.Queue.Len() == 0 {
		return nil
	}
	var changes []*write.Change
	for _, d := range p.deliveries {
		if m := p.ordered[d.route]; m != nil {
			changes = write.AppendChange(changes, m, d.event)
		}
	}
	clear(p.ordered)
	mirrorFollows := slices.ContainsFunc(p.remaining, func(next routedProjector) bool { return next.projector.mirrors && len(p.byRoute[next.route]) > 0 })
	return p.call.write.InOrder(ctx, changes, p.last && !mirrorFollows)
}

// applyEach runs the projectors made by Project, event by event.
func (c *call) applyEach(ctx context.Context, deliveries []delivery) error {
	if err := c.session.Exec(ctx); err != nil {
		return err
	}
	for len(deliveries) > 0 {
		event, n := deliveries[0].event, 1
		for n < len(deliveries) && deliveries[n].event == event {
			n++
		}
		for _, p := range c.sink.perChange[event.Match] {
			if !slices.ContainsFunc(deliveries[:n], func(d delivery) bool { return d.route == p.route }) {
				continue
			}
			if err := c.afterProjector(p.projector.one(ctx, c.tx, event)); err != nil {
				c.failedAt = event
				return err
			}
			c.session.Heartbeat.Beat()
		}
		deliveries = deliveries[n:]
	}
	return nil
}
