package write

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A history's rows are never folded, queued or parked here. They are all written in order, or the call fails. Postgres
// numbers them from what the table holds, so a rollback to any savepoint leaves no hole.

// AppendVersions adds a version to a history for each event, which comes from Mirror.VersionOf or, in a retry, from
// Mirror.ForParking. A copy of the last version adds none, nor does a delete without a document if the last version is one.
func (c *Call) AppendVersions(ctx context.Context, m *table.Mirror, events []*pipeline.Event) error {
	w, err := c.Writer(ctx, m)
	if err != nil {
		return err
	}
	if len(w.Layout.Tables[0].ValueChecks) > 0 {
		if err := w.CheckValues(ctx, statesOf(events)); err != nil {
			return err
		}
	}
	return w.appendVersions(ctx, events, nil)
}

// repairVersions is Write for a history, in which the events' documents differ from their last versions.
func (w *Writer) repairVersions(ctx context.Context, events []*pipeline.Event) error {
	if len(events) == 0 {
		return nil
	}
	unfilled, err := w.mirror.UnfilledColumns(ctx, w.session)
	if err != nil {
		return err
	}
	versions := make([]*pipeline.Event, len(events))
	for i, e := range events {
		versions[i] = w.mirror.VersionOf(e) // it is never nil for a copy
	}
	return w.appendVersions(ctx, versions, unfilled)
}

// appendVersions first fills the unfilled columns of the last versions that differ in nothing else.
func (w *Writer) appendVersions(ctx context.Context, events []*pipeline.Event, unfilled []string) error {
	t := w.Layout.Tables[0]
	return w.inBuffers(ctx, events, func(ctx context.Context, buf *Buffer, events []*pipeline.Event) ([]*pipeline.Event, error) {
		rest, err := w.encodeVersions(buf, events)
		if err != nil {
			return nil, err
		}
		statements := w.marks(buf)
		if buf.Rows[0].Count > 0 {
			params := t.Relation.Params(buf.Rows[0])
			if len(unfilled) > 0 {
				statements = append(statements, wire.SQL(t.FillLastVersions(unfilled), params...))
			}
			statements = append(statements, wire.SQL(t.Append, params...))
		}
		return rest, w.session.Send(ctx, true, w.mirror.WriteError, statements...)
	})
}

// encodeVersions adds as many of the events to the buffer as can go into one statement, and returns the others.
func (w *Writer) encodeVersions(buf *Buffer, events []*pipeline.Event) ([]*pipeline.Event, error) {
	encoded := map[table.DocumentKey]bool{}
	for n, e := range events {
		state, key := versionState(e), w.mirror.DocumentKey(e)
		readsLastVersion := e.Op == pipeline.OpCopy || state == nil // a statement does not see its own rows
		if buf.size() >= wire.StatementBytes || !w.session.HasRoom(buf.Count()) || (readsLastVersion && encoded[key]) {
			return events[n:], nil
		}
		change := table.ChangeOf(e)
		change.Number, change.Masked = int64(n), w.call.Retrying
		if _, rejection := buf.addState(e, state, change); rejection != nil {
			return nil, rejection
		}
		encoded[key] = true
	}
	return nil, nil
}

// statesOf returns a copy event with the document of each version, even of a delete.
func statesOf(events []*pipeline.Event) (states []*pipeline.Event) {
	for _, e := range events {
		state := *e
		state.Op, state.Document = pipeline.OpCopy, versionState(e)
		states = append(states, &state)
	}
	return states
}

// versionState returns the document that an event's version holds, or nil for a delete that does not have it.
func versionState(e *pipeline.Event) bson.Raw {
	if e.Op == pipeline.OpDelete && len(e.Before) > 0 {
		return e.Before
	}
	return table.StateAfter(e)
}
