package postgres

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// A waiting change from a replay may be the first to mask its row, and may outlast that replay. If a newer change replaces
// it, the row keeps its clear values until the newer one is written. So if that one waits too it inherits
// ledger.Waiting.Masking, and if it is parked or is a soft delete, the row's masked columns are emptied.

// unmaskedRows holds the rows whose masking changes an attempt has replaced. For each mirror and each row's id, it has an
// event that only names the document.
type unmaskedRows map[*table.Mirror]map[string]*pipeline.Event

// noteUnmasked takes, by target, the ids of the rows whose masking changes the deliveries have replaced.
func (c *call) noteUnmasked(deliveries []delivery, replaced map[string]map[string]bool) {
	for _, d := range deliveries {
		if len(replaced[d.route.name]) == 0 {
			continue
		}
		m := c.sink.tables.ByTarget(d.route.name)
		id, hasID := m.RowID(d.event)
		if !hasID || !replaced[m.Target][id] {
			continue
		}
		if c.attempt.unmasked == nil {
			c.attempt.unmasked = unmaskedRows{}
		}
		if c.attempt.unmasked[m] == nil {
			c.attempt.unmasked[m] = map[string]*pipeline.Event{}
		}
		named := &pipeline.Event{Op: d.event.Op, Match: d.event.Match, Key: strings.Clone(d.event.Key)}
		if m.IsSoftDelete(d.event) {
			named.Op = pipeline.OpDelete
		}
		c.attempt.unmasked[m][id] = named
	}
}

// protectUnmasked ends a call. By then each of the newer changes has been written, stored to wait, or parked, unless the
// call has only a part of a transaction.
func (c *call) protectUnmasked(ctx context.Context) error {
	if c.write.Partial {
		return nil
	}
	for m, rows := range c.attempt.unmasked {
		if err := c.ledger.MarkMasking(ctx, m.Target, slices.Collect(maps.Keys(rows))); err != nil {
			return err
		}
		parked, err := m.ParkedAmong(ctx, c.ledger, slices.Collect(maps.Values(rows)))
		if err != nil {
			return err
		}
		maps.DeleteFunc(rows, func(_ string, e *pipeline.Event) bool { return !parked[m.DocumentKey(e)] && !m.IsSoftDelete(e) })
		if err := m.Blank(ctx, c.write.Layouts, slices.Collect(maps.Keys(rows))); err != nil {
			return err
		}
	}
	c.attempt.unmasked = nil
	return nil
}
