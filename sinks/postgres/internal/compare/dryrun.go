package compare

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// PlanWalk implements pipeline.WalkPlanner for a mirror, with the comparison that a rebuild makes. It does so in a
// read-only transaction of its own.
func PlanWalk(ctx context.Context, s *wire.Session, m *table.Mirror, walk pipeline.Walk, sample []pipeline.Event) (plan pipeline.WalkPlan, err error) {
	fitted, err := m.ReadFitted(ctx, s)
	if err != nil {
		return plan, err
	}
	s.RunWithNext("begin read only")
	if fitted.KeyChanges {
		plan.Notes = append(plan.Notes, "The table has another key now, so the sample was not compared with its rows.")
	}
	events, ids := make([]*pipeline.Event, len(sample)), m.NewIDs()
	for i := range sample {
		events[i] = &sample[i]
		if id, err := m.AppendID(nil, events[i]); err == nil {
			ids.Add(id)
		}
	}
	w := &Walk{mirror: m, call: &write.Call{}, session: s}
	writer := w.call.ReadOnlyWriter(s, fitted.Layout)
	if err := writer.CheckValues(ctx, events); err != nil {
		return plan, err
	}
	found, err := w.findDifferences(ctx, writer, events)
	if err != nil {
		return plan, err
	}
	emptied, err := fitted.Emptied(ctx, s, ids)
	if err != nil {
		return plan, err
	}
	effect := &plan.Effect
	for _, e := range events {
		id, _ := m.RowID(e)
		switch state, verdict := table.StateAfter(e), found[e].verdict; {
		case writer.Rejected[e] != nil:
			effect.Rejected++
			plan.Rejection = cmp.Or(plan.Rejection, writer.Rejected[e])
		case verdict == ledger.Extra:
			effect.Removed++
		case state == nil || !m.Mapping.Matches(state):
			effect.Omitted++
		case verdict == ledger.Missing:
			effect.Added++
		case verdict == ledger.Different || slices.Contains(emptied, id):
			effect.Changed++
		default:
			effect.Unchanged++
		}
	}
	effect.Output = w.countRows(events)
	plan.Unsampled, err = fitted.CountOthers(ctx, s, ids, walk.Origins)
	if err != nil {
		return plan, err
	}
	return plan, s.Exec(ctx, wire.SQL("rollback"))
}

// countRows returns how many rows the documents give in each table.
func (w *Walk) countRows(events []*pipeline.Event) map[string]int64 {
	counts, buf := map[string]int64{}, w.call.NewBuffer(w.mirror)
	defer buf.Free()
	for _, e := range events {
		_, _ = buf.Add(e) // a rejected document gives no rows
		for i, r := range w.mirror.Relations {
			counts[strings.Join(r.Name, ".")] += int64(buf.Rows[i].Count)
		}
		buf.Reset()
	}
	return counts
}
