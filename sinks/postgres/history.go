package postgres

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A Mirror's history is a target of its own. So adding it copies only the history, and it lists a change even if the
// Mirror's table folds that change, lets it wait or parks it. It must list every change, so its bad events are parked whole.

// historiesOf returns a projector for each history that the projectors' mappings name.
func historiesOf(projectors []Projector) (histories []Projector) {
	for _, p := range projectors {
		if p.mirrors && p.mapping != nil && p.mapping.History != (mapping.History{}) {
			p.isHistory, p.need.Images = true, true
			histories = append(histories, p)
		}
	}
	return histories
}

// newTableMirror returns the mirror that a Mirror's projector, or that of its history, fills.
func newTableMirror(p Projector) (*table.Mirror, error) {
	spec := *cmp.Or(p.mapping, &mapping.Spec{})
	if p.isHistory {
		return table.NewHistory(strings.Join(p.into, "."), spec)
	}
	return table.NewMirror(p.into, spec)
}

// keepingPast returns the route's mirror if that keeps the past, and otherwise nil.
func (r *route) keepingPast() *table.Mirror {
	if t, ok := r.target.(*mirrorTarget); ok && t.mirror.KeepsPast() {
		return t.mirror
	}
	return nil
}

// adaptToPast returns the deliveries as the mirrors that keep the past take them. A history gets each change as it lists it.
//
// If a copy has not reached a changed document, it can no longer deliver the state before the change. So that state is
// delivered first, as a copy. A table with soft deletes needs it only before a delete.
func (c *call) adaptToPast(deliveries []delivery) []delivery {
	if !slices.ContainsFunc(c.sink.tables.Mirrors, (*table.Mirror).KeepsPast) {
		return deliveries
	}
	adapted, seen := make([]delivery, 0, len(deliveries)), map[ledger.Document]bool{}
	for _, d := range deliveries {
		m, e := d.route.keepingPast(), d.event
		if m == nil {
			adapted = append(adapted, d)
			continue
		}
		if slices.Contains(e.Uncopied, m.Target) && !seen[d.document()] {
			seen[d.document()] = true
			if len(e.Before) > 0 && (m.Mapping.IsHistory() || e.Op == pipeline.OpDelete) && m.Mapping.Matches(e.Before) {
				adapted = append(adapted, delivery{event: copyBefore(e), route: d.route})
			}
		}
		if m.Mapping.IsHistory() {
			d.event = m.VersionOf(e)
		}
		if d.event != nil {
			adapted = append(adapted, d)
		}
	}
	return adapted
}

// copyBefore returns an event that copies a document as it was before a change.
func copyBefore(e *pipeline.Event) *pipeline.Event {
	copied := *e
	copied.Op, copied.Document, copied.Before, copied.Survivor, copied.Delta, copied.Raw = pipeline.OpCopy, e.Before, nil, nil, nil, nil
	return &copied
}

// appendVersions is apply for a history.
func (t *mirrorTarget) appendVersions(ctx context.Context, p *pass, events []*pipeline.Event) error {
	c := p.call
	if err := p.writeOrdered(ctx); err != nil { // the history may have a foreign key to its table
		return err
	}
	if err := c.write.AppendVersions(ctx, t.mirror, events); err != nil {
		c.failedAt = guessFailedEvent(events, err)
		return err
	}
	if !c.attempt.partition {
		return nil
	}
	return c.session.Send(ctx, false, t.mirror.WriteError, t.mirror.ForgetOtherMasks())
}

// listDrop adds a delete version for each document that a drop or a rename takes from an origin. The repair that follows
// would miss those whose _ids are used again before it runs. A log gives these deletes itself.
func (c *call) listDrop(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 || events[0].KeepData || events[0].Op == pipeline.OpDropDatabase || c.attempt.partition {
		return nil
	}
	e := &events[0]
	from, to := e.Names()
	var deliveries []delivery
	for _, r := range c.sink.routesFrom(from) {
		m := r.keepingPast()
		if m == nil || !m.Mapping.IsHistory() || !m.HasOrigin() || m.NoCopy {
			continue
		}
		if e.Op != pipeline.OpRename || m.OriginOf(to) != m.OriginOf(from) {
			deliveries = append(deliveries, delivery{event: e, route: r})
		}
	}
	deliveries, err := c.withoutListed(ctx, deliveries)
	if err != nil {
		return err
	}
	for _, d := range deliveries {
		m := d.route.keepingPast()
		parked, err := c.ledger.ParkedCollections(ctx, m.Target)
		if err != nil {
			return err
		}
		if slices.Contains(parked, from) { // parked versions must come first, so the deletes are left to the repair
			continue
		}
		c.limitStatements(m.Target)
		if err := c.write.MarkOrigin(ctx, m, m.OriginOf(from), e.Time); err != nil {
			return err
		}
	}
	return nil
}

// excludeParkedVersions comes after a history's walk has begun. A document with parked versions cannot be compared or
// repaired, because those must come first. So the walk counts it as unfit, and passes over it.
func (t *mirrorTarget) excludeParkedVersions(ctx context.Context, c *call, walk pipeline.Walk) error {
	if !t.mirror.Mapping.IsHistory() || !walk.Mode.Compares() || !c.ledger.AnyParked() {
		return nil
	}
	comparison, err := t.openWalk(ctx, c, walk)
	if err != nil {
		return err
	}
	return ledger.EachPageParkedWhole(ctx, c.session, t.mirror.Target, func(page []pipeline.Parked) error {
		byKey := map[string]*pipeline.Event{}
		for i := range page {
			e := &page[i].Event
			key := t.mirror.WalkKey(e)
			if (walk.Origins.IsZero() || walk.Origins.Has(t.mirror.OriginOf(e.Match))) && (!walk.Row.Only || key == ledger.RowKey(walk.Row.ID)) {
				byKey[key] = e
			}
		}
		return comparison.Record(ctx, ledger.Unfit, slices.Collect(maps.Values(byKey))...)
	})
}
