package write

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// maxSingleRetries is the largest number of rejected rows that are tried again one by one.
const maxSingleRetries = 16

// Writer writes the last states of documents to one mirror's tables.
type Writer struct {
	Layout *table.Layout
	// Rejected holds the bad events, if they do not fail the call.
	Rejected map[*pipeline.Event]error
	// Waiting holds the events that have been stored to wait for other rows.
	Waiting map[*pipeline.Event]bool
	// Repairs limits which of a document's rows are written. A document without an entry is written whole.
	// Rows whose element or entry is gone are deleted in either case.
	Repairs map[*pipeline.Event]Places

	call    *Call
	session *wire.Session
	mirror  *table.Mirror
	// queued says that the writer serves an orderedWriter, which needs every rejection as an error.
	queued bool
}

// Writer returns a new writer for the mirror.
func (c *Call) Writer(ctx context.Context, m *table.Mirror) (*Writer, error) {
	l, err := c.Layouts.Of(ctx, m)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(l.Tables, (*table.Table).PartitionedByValue) {
		c.Tx.Session.RunWithNext("set local jit = off") // a lookup in many partitions looks costly enough to compile
	}
	return &Writer{Layout: l, Rejected: map[*pipeline.Event]error{}, Waiting: map[*pipeline.Event]bool{}, call: c, session: c.Tx.Session, mirror: m}, nil
}

func (w *Writer) fold(ctx context.Context, events []*pipeline.Event) error {
	last := w.lastPerKey(events)
	if err := w.Write(ctx, last); err != nil {
		return err
	}
	if err := w.call.Tx.ParkRejected(ctx, w.mirror.Target, last, w.Rejected); err != nil {
		return err
	}
	for len(w.Rejected) > 0 { // a row must hold its document's last good state, wherever the spans end
		events = w.earlierStates(events)
		clear(w.Rejected)
		if err := w.Write(ctx, w.lastPerKey(events)); err != nil {
			return err
		}
	}
	return nil
}

// lastPerKey returns, in order, the event that decides each row, since one upsert cannot touch a key twice. An update
// whose document was gone when it was looked up decides nothing, because its delete follows.
func (w *Writer) lastPerKey(events []*pipeline.Event) []*pipeline.Event {
	seen := make(map[table.DocumentKey]struct{}, len(events))
	last := make([]*pipeline.Event, 0, len(events))
	for _, e := range slices.Backward(events) {
		key := w.mirror.DocumentKey(e)
		if _, ok := seen[key]; !ok && (e.Op == pipeline.OpDelete || table.StateAfter(e) != nil) {
			seen[key] = struct{}{}
			last = append(last, e)
		}
	}
	slices.Reverse(last)
	return last
}

// earlierStates returns the events that come before a rejected event of the same document, and leave another state.
// It reports the rejected events, and those with the same state, as parked.
func (w *Writer) earlierStates(events []*pipeline.Event) (earlier []*pipeline.Event) {
	bad := map[table.DocumentKey]bson.Raw{}
	for _, e := range slices.Backward(events) {
		key := w.mirror.DocumentKey(e)
		switch state, afterIsBad := bad[key]; {
		case w.Rejected[e] != nil:
			bad[key] = table.StateAfter(e)
			w.call.Tx.ReportParked(w.mirror.Target, e)
		case afterIsBad && slices.Equal(state, table.StateAfter(e)):
			w.call.Tx.ReportParked(w.mirror.Target, e)
		case afterIsBad:
			earlier = append(earlier, e)
		}
	}
	slices.Reverse(earlier)
	return earlier
}

// Write stores the rows of events that are all for different documents, usually in one round trip.
func (w *Writer) Write(ctx context.Context, events []*pipeline.Event) error {
	switch {
	case w.mirror.Mapping.IsHistory():
		return w.repairVersions(ctx, events)
	case !w.Layout.AnyOrder:
		return w.writeInOrder(ctx, events)
	case !w.call.Park:
		return w.store(ctx, events)
	}
	for round := 0; len(events) > 0; round++ { // the first round may only have guessed which rows are bad
		waiting, rejections, err := w.storeAccepted(ctx, events, round == 0)
		if err != nil {
			return err
		}
		if len(waiting) == len(events) && round > 0 {
			w.mirror.Rejections.Record()
			maps.Copy(w.Rejected, rejections)
			break
		}
		events = waiting
	}
	return nil
}

// storeAccepted stores the rows that Postgres accepts. It returns the events whose rows were rejected. In the first
// round, that includes those whose rows only seem to be the reason for a rejection.
func (w *Writer) storeAccepted(
	ctx context.Context, events []*pipeline.Event, first bool,
) (waiting []*pipeline.Event, rejections map[*pipeline.Event]error, err error) {
	rejections = map[*pipeline.Event]error{}
	search := bisect.Search[*pipeline.Event]{
		Try: func(part []*pipeline.Event) (rejection, err error) {
			return w.session.Try(wire.IsBadEvent, func() error { return w.store(ctx, part) })
		},
		Reject: func(e *pipeline.Event, rejection error) error {
			waiting, rejections[e] = append(waiting, e), rejection
			return nil
		},
		Recent: &w.mirror.Rejections,
	}
	size := len(events)
	if first {
		search.Guess = w.guessRejected
	} else if size <= maxSingleRetries {
		size = 1
	}
	for part := range slices.Chunk(events, size) {
		if err := search.Run(part); err != nil {
			return nil, nil, err
		}
	}
	return waiting, rejections, nil
}

// store writes all the rows or fails. The failure may not show until the session next waits.
func (w *Writer) store(ctx context.Context, events []*pipeline.Event) error {
	if copied, err := w.tryCopy(ctx, events); copied || err != nil {
		return err
	}
	byKey := slices.Clone(events) // Postgres is faster if consecutive rows are neighbours in the index
	slices.SortFunc(byKey, func(a, b *pipeline.Event) int { return w.mirror.DocumentKey(a).Compare(w.mirror.DocumentKey(b)) })
	err := w.inBuffers(ctx, byKey, w.upsertBuffer)
	if wire.IsBadEvent(err) && !w.call.Park {
		return cmp.Or(w.firstRejection(events), err) // a stream must halt at the first bad event in the source's order
	}
	return err
}

// firstRejection returns the rejection of the first event that cannot be encoded, or nil.
func (w *Writer) firstRejection(events []*pipeline.Event) error {
	buf := w.call.NewBuffer(w.mirror)
	defer buf.Free()
	for _, e := range events {
		if _, rejection := buf.Add(e); rejection != nil {
			return rejection
		}
		buf.clearRows()
	}
	return nil
}

// sender writes as many of the events as fill a buffer, and returns the others.
type sender func(context.Context, *Buffer, []*pipeline.Event) ([]*pipeline.Event, error)

func (w *Writer) inBuffers(ctx context.Context, events []*pipeline.Event, send sender) (err error) {
	buf := w.call.NewBuffer(w.mirror)
	defer buf.Free()
	for len(events) > 0 {
		events, err = send(ctx, buf, events)
		if err != nil {
			return err
		}
		buf.Reset()
	}
	if buf.substituted.Any() { // they count only once their rows have been accepted
		if err := w.session.Wait(); err != nil {
			return err
		}
	}
	w.mirror.CountSubstitutions(w.call.Tx.Log(), buf.substituted)
	return nil
}

// encode adds an event to the buffer, unless it is bad.
func (w *Writer) encode(buf *Buffer, e *pipeline.Event) error {
	hasID, rejection := buf.Add(e)
	switch {
	case rejection != nil && (!w.call.Park || w.queued):
		return rejection
	case rejection != nil:
		w.Rejected[e] = rejection
	case hasID:
		w.planChildren(buf, e)
	}
	return nil
}

func (w *Writer) upsertBuffer(ctx context.Context, buf *Buffer, events []*pipeline.Event) ([]*pipeline.Event, error) {
	for ; len(events) > 0 && buf.size() < wire.StatementBytes && w.session.HasRoom(buf.Count()); events = events[1:] {
		if err := w.encode(buf, events[0]); err != nil {
			return nil, err
		}
	}
	statements, err := w.clearChildren(ctx, buf, false)
	if err != nil {
		return nil, err
	}
	statements = append(statements, w.marks(buf)...)
	switch parent := w.Layout.Tables[0]; {
	case buf.gone.Len() > 0:
		statements = append(statements, wire.SQL(parent.Replace, append(parent.Relation.Params(buf.Rows[0]), buf.gone.Param())...))
	case buf.Rows[0].Count > 0:
		statements = append(statements, wire.SQL(parent.Upsert, parent.Relation.Params(buf.Rows[0])...))
	}
	return events, w.session.Send(ctx, false, w.mirror.WriteError, append(statements, w.writeChildren(buf, false)...)...)
}

// Delete deletes the rows with these ids, and their children's rows. A mirror that keeps the past marks them instead.
func (w *Writer) Delete(ctx context.Context, ids []string) error {
	if w.mirror.KeepsPast() {
		return w.markNow(ctx, ids)
	}
	var statements []wire.Statement
	for i, t := range slices.Backward(w.Layout.Tables) {
		if i > 0 && w.mayDivide(t) {
			if err := w.session.Exec(ctx, statements...); err != nil { // the later tables may refer to this one
				return err
			}
			statements = nil
			if err := w.deleteAllInPages(ctx, i, wire.Texts(ids)); err != nil {
				return err
			}
		}
		statements = append(statements, wire.SQL(t.Delete, wire.Texts(ids)))
	}
	return w.session.Exec(ctx, statements...)
}
