package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// This file keeps a history from listing a change twice. See table.Listed.

// withoutListed leaves out the deliveries of changes that their histories have listed, and records the others as listed.
func (c *call) withoutListed(ctx context.Context, deliveries []delivery) ([]delivery, error) {
	for _, m := range c.sink.tables.Mirrors {
		isOwn := func(d delivery) bool { return d.route.name == m.Target && !d.event.Position.IsZero() }
		if !m.Mapping.IsHistory() || !slices.ContainsFunc(deliveries, isOwn) {
			continue
		}
		progress, err := c.readProgress(ctx, m)
		if err != nil {
			return nil, err
		}
		deliveries = slices.DeleteFunc(deliveries, func(d delivery) bool { return isOwn(d) && progress.has(d.event) })
		before := progress.own
		for _, d := range deliveries {
			if isOwn(d) {
				progress.add(d.event)
			}
		}
		if progress.own == before {
			continue
		}
		if err := m.StoreListed(ctx, c.session, c.attempt.sourceName(), progress.own); err != nil {
			return nil, err
		}
	}
	return deliveries, nil
}

// sourceName identifies what the attempt's positions refer to, whatever its stream is called.
func (a *attempt) sourceName() string {
	name := a.lane.Checkpoint.Source
	if a.partition {
		name += strings.TrimPrefix(a.tx.Stream, a.group)
	}
	return name
}

// historyProgress says how far a history has listed the changes of one lane.
type historyProgress struct {
	own table.Listed
	// earlier holds what was recorded while a stream had another number of lanes.
	earlier []table.Listed
}

func (c *call) readProgress(ctx context.Context, m *table.Mirror) (historyProgress, error) {
	progress := historyProgress{own: table.Listed{Lane: c.attempt.laneNumber, Of: c.attempt.lane.Of}}
	all, err := m.ReadListed(ctx, c.session, c.attempt.sourceName())
	for _, listed := range all {
		switch {
		case listed.Of != progress.own.Of:
			progress.earlier = append(progress.earlier, listed)
		case listed.Lane == progress.own.Lane:
			progress.own = listed
		}
	}
	return progress, err
}

// has reports whether the history has listed a change. A log that was truncated reuses its positions, so a change with a
// later time is new wherever it is.
func (p *historyProgress) has(e *pipeline.Event) bool {
	if isReadByCopy(e) {
		return false
	}
	position := positionInSource(e)
	covers := func(l table.Listed) bool { return !position.After(l.Position) && e.ClusterTime <= l.Time }
	return covers(p.own) || slices.ContainsFunc(p.earlier, func(l table.Listed) bool {
		return covers(l) && l.Lane == checkpoint.LaneOf(e.Namespace.Database, e.Namespace.Collection, e.Key, max(l.Of, 1))
	})
}

// add records an event as listed. A copied document includes the changes before it, so those must not be listed later.
func (p *historyProgress) add(e *pipeline.Event) {
	if e.Walk != nil && e.Walk.Mode == pipeline.WalkVerify {
		return
	}
	if position := positionInSource(e); !isReadByCopy(e) || position.After(p.own.Position) {
		p.own.Position = position
	}
	p.own.Time = max(p.own.Time, e.ClusterTime)
}

// isReadByCopy reports whether an event is a document that a copy or a repair has read, and not a change.
func isReadByCopy(e *pipeline.Event) bool { return e.Walk != nil && e.LogPosition == "" }

// positionInSource returns a position that is the same whenever the change is delivered.
func positionInSource(e *pipeline.Event) checkpoint.Position {
	var replayed checkpoint.Position
	if e.LogPosition != "" && replayed.UnmarshalText([]byte(e.LogPosition)) == nil {
		return replayed
	}
	return e.Position.WithoutGeneration()
}
