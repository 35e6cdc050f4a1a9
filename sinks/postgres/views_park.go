package postgres

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
)

// parkBadDocuments finds the documents on which a view's whole query fails, parks them and removes their rows. So they end
// up as if they had come after the view. It reports whether it has done so.
//
// A partition's stream could not retry them, since a row does not show from which partition it has come.
func (c *call) parkBadDocuments(ctx context.Context, v *view.View) (bool, error) {
	if !c.attempt.park || c.attempt.partition {
		return false, nil
	}
	// The commit must not check these layouts, because the fill is about to add triggers to their tables.
	bad, err := c.viewStep().FindBadDocuments(ctx, v, &table.Layouts{Tx: c.ledger, Set: c.sink.tables})
	if bad == nil || err != nil {
		return false, err
	}
	m := bad.Layout.Mirror
	var entries []ledger.Entry
	for _, id := range slices.Sorted(maps.Keys(bad.Reasons)) {
		e := c.documentOf(m, id)
		if e == nil {
			return false, nil
		}
		entries = append(entries, ledger.Entry{Target: m.Target, Event: e, Reason: parking.Reason(bad.Reasons[id])})
	}
	if err := c.ledger.Park(ctx, false, entries...); err != nil {
		return false, err
	}
	if err := bad.Remove(ctx, c.session); err != nil {
		return false, err
	}
	c.ledger.Log().Warn("parked the documents on which a view's query fails", "view", v.Name, "target", m.Target, "documents", len(entries))
	return true, c.finishViews(ctx)
}

// documentOf returns an event that names the document of one of a mirror's rows, or nil if the row does not show which that is.
func (c *call) documentOf(m *table.Mirror, id string) *pipeline.Event {
	t, ok := c.sink.targets[m.Target].(*mirrorTarget)
	if !ok {
		return nil
	}
	collections := t.from.Names
	if m.HasOrigin() {
		collections = t.from.rules().Collections([]string{m.Origin(id)})
	}
	if len(collections) != 1 {
		return nil
	}
	e := m.DocumentOf(collections[0], id)
	if e == nil {
		return nil
	}
	e.Namespace, e.ClusterTime, e.Time = pipeline.Namespace{Collection: e.Match}, c.attempt.lane.Checkpoint.Time, time.Now()
	if sources := c.sink.sources.Load(); sources != nil && len((*sources)[m.Target]) == 1 {
		e.Namespace = (*sources)[m.Target][0]
	}
	return e
}
