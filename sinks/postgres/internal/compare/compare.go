// Package compare runs the walks that compare a mirror's tables with the source: verify, repair and rebuild. A walk first
// compares each chunk of documents with their rows. Then it sweeps the tables for rows that neither a chunk nor a change
// has met, which are extra. A repair also writes whatever differs.
package compare

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// Walk is a walk that compares, as one call on an attempt sees it.
type Walk struct {
	walk    pipeline.Walk
	repairs bool
	record  *ledger.Walk
	mirror  *table.Mirror
	call    *write.Call
	session *wire.Session
}

// Open reads the walk's record from the ledger.
func Open(ctx context.Context, call *write.Call, m *table.Mirror, walk pipeline.Walk) (*Walk, error) {
	record, err := call.Tx.OpenWalk(ctx, walk)
	if err != nil {
		return nil, err
	}
	return &Walk{walk: walk, repairs: walk.Mode == pipeline.WalkRepair, record: record, mirror: m, call: call, session: call.Tx.Session}, nil
}

// Met records the documents that changes have written while the walk runs. The walk skips those documents from then on.
func (w *Walk) Met(ctx context.Context, events []*pipeline.Event) error {
	if err := w.mirror.BlankParked(ctx, w.call.Layouts, w.walk, events); err != nil {
		return err
	}
	keys, seen := wire.NewByteaArray(), make(map[string]bool, len(events))
	for _, e := range events {
		if !e.Op.OnDocument() {
			continue
		}
		if key := w.mirror.WalkKey(e); !seen[key] {
			seen[key] = true
			keys.AddText(key)
		}
	}
	return w.record.Meet(ctx, keys, w.repairs)
}

// Record stores the same verdict for each of the events' documents.
func (w *Walk) Record(ctx context.Context, verdict ledger.Verdict, events ...*pipeline.Event) error {
	return w.record.Record(ctx, events, func(e *pipeline.Event) (string, ledger.Verdict) { return w.mirror.WalkKey(e), verdict })
}

// CountChecked adds to the number of documents that the walk has checked.
func (w *Walk) CountChecked(ctx context.Context, n int) error { return w.record.CountChecked(ctx, n) }

type difference struct {
	verdict ledger.Verdict
	// places is nil if more than maxPlaces rows differ. The document is then written whole.
	places write.Places
}

const maxPlaces = 1000

type differences map[*pipeline.Event]difference

// Compare records a verdict for each of a chunk's documents, and in a repair writes what differs. It skips the documents
// that a change has met, since their rows come from that change, which may be newer than the chunk.
func (w *Walk) Compare(ctx context.Context, events []*pipeline.Event) error {
	writer, err := w.call.Writer(ctx, w.mirror)
	if err != nil {
		return err
	}
	events, err = ledger.Unmet(ctx, w.record, events, w.mirror.WalkKey, false)
	if err != nil {
		return err
	}
	if err := writer.CheckValues(ctx, events); err != nil {
		return err
	}
	found, err := w.findDifferences(ctx, writer, events)
	if err != nil {
		return err
	}
	err = w.record.Record(ctx, events, func(e *pipeline.Event) (string, ledger.Verdict) {
		if writer.Rejected[e] != nil {
			return w.mirror.WalkKey(e), ledger.Unfit
		}
		return w.mirror.WalkKey(e), found[e].verdict
	})
	if err != nil || !w.repairs {
		return err
	}
	return w.repair(ctx, writer, events, found)
}

// repair writes the rows that differ, and parks the documents that cannot be written.
func (w *Walk) repair(ctx context.Context, writer *write.Writer, events []*pipeline.Event, found differences) error {
	writer.Repairs = map[*pipeline.Event]write.Places{}
	var wrong []*pipeline.Event
	for _, e := range events {
		rejection := writer.Rejected[e]
		if rejection != nil && (!w.call.Park || w.mirror.Mapping.IsHistory()) { // the caller parks a history's events whole
			return rejection
		}
		if d := found[e]; d.verdict != ledger.Correct && rejection == nil {
			wrong = append(wrong, e)
			if d.verdict == ledger.Different && d.places != nil {
				writer.Repairs[e] = d.places
			}
		}
	}
	if err := writer.Write(ctx, wrong); err != nil {
		return err
	}
	if err := w.recordUnrepaired(ctx, writer, wrong, found); err != nil {
		return err
	}
	unfit := slices.DeleteFunc(wrong, func(e *pipeline.Event) bool { return writer.Rejected[e] == nil })
	if err := w.Record(ctx, ledger.Unfit, unfit...); err != nil {
		return err
	}
	return w.call.Tx.ParkRejected(ctx, w.mirror.Target, events, writer.Rejected)
}

// recordUnrepaired compares the documents again after they were written, and records those that are still wrong.
func (w *Walk) recordUnrepaired(ctx context.Context, writer *write.Writer, written []*pipeline.Event, found differences) error {
	if !writer.Layout.MayIgnoreWrites() {
		return nil
	}
	written = slices.DeleteFunc(slices.Clone(written), func(e *pipeline.Event) bool { return writer.Rejected[e] != nil || writer.Waiting[e] })
	remaining, err := w.findDifferences(ctx, writer, written)
	if err != nil {
		return err
	}
	wrong := slices.DeleteFunc(written, func(e *pipeline.Event) bool { return remaining[e].verdict == ledger.Correct })
	return w.record.Record(ctx, wrong, func(e *pipeline.Event) (string, ledger.Verdict) {
		return w.mirror.WalkKey(e), found[e].verdict.Unrepaired()
	})
}

// findDifferences returns an entry for each document whose rows are wrong. A document that can have no rows, because the
// mapping or Postgres rejects its values, is added to writer.Rejected.
func (w *Walk) findDifferences(ctx context.Context, writer *write.Writer, events []*pipeline.Event) (differences, error) {
	found := differences{}
	return found, bisect.Search[*pipeline.Event]{
		Try: func(part []*pipeline.Event) (rejection, err error) {
			return w.session.Try(wire.IsBadEvent, func() (err error) {
				for len(part) > 0 && err == nil {
					part, err = w.compareBuffer(ctx, writer, part, found)
				}
				return err
			})
		},
		Reject: func(e *pipeline.Event, rejection error) error {
			writer.Rejected[e] = rejection
			return nil
		},
	}.Run(events)
}

// compareBuffer compares as many of the events' documents as fill a buffer, and returns the other events.
func (w *Walk) compareBuffer(ctx context.Context, writer *write.Writer, events []*pipeline.Event, found differences) ([]*pipeline.Event, error) {
	buf := w.call.NewBuffer(w.mirror)
	defer buf.Free()
	byID, unwanted := map[string]*pipeline.Event{}, map[*pipeline.Event]bool{}
	extents := make([]table.Extents, len(buf.Rows))
	for i := range extents {
		extents[i] = w.mirror.NewExtents(i)
	}
	for ; len(events) > 0 && !buf.Full() && w.session.HasRoom(buf.Count()); events = events[1:] {
		e := events[0]
		hasID, rejection := buf.Add(e)
		if rejection != nil {
			writer.Rejected[e] = rejection
		}
		if !hasID {
			continue
		}
		byID[w.mirror.IDText(buf.ID)] = e
		if buf.Added(0) == 0 {
			unwanted[e] = true
		}
		for i := range buf.Rows {
			if (i == 0 && unwanted[e]) || (i > 0 && !buf.KeepsChildren()) {
				extents[i].Add(buf.ID, buf.AddedRows(i))
			}
		}
	}
	var statements []wire.Statement
	for i, t := range writer.Layout.Tables { // the parent's rows come first, and decide the verdict
		note := func(row wire.Row) *pipeline.Event {
			e := byID[string(row[0])]
			if _, seen := found[e]; !seen {
				verdict := ledger.Different
				if unwanted[e] {
					verdict = ledger.Extra
				} else if i == 0 && !wire.IsTrue(row[2]) {
					verdict = ledger.Missing
				}
				found[e] = difference{verdict, write.Places{}}
			}
			return e
		}
		rows := buf.Rows[i]
		for _, differing := range t.Relation.Statements(fmt.Sprintf(byDocument, maxPlaces+1, t.Differing), rows, w.session.Rows(rows.Count)) {
			statements = append(statements, differing.Each(func(row wire.Row) { found.addPlaces(note(row), i, row[1]) }))
		}
		ids, wanted := extents[i].Params()
		statements = append(statements, wire.SQL(t.Surplus, ids, wanted).Each(func(row wire.Row) { note(row) }))
	}
	return events, wire.Wrap("compare the table "+w.mirror.Name().String(), w.session.Exec(ctx, statements...))
}

// byDocument makes Table.Differing return one row for each document, with only the first positions. Each row repeats the
// id, so the result could otherwise be as large as the rows themselves.
const byDocument = `select id, array_to_string((array_agg(at))[1:%d], ' '), bool_and(stored) from (%s) differing (id, at, stored) group by id`

// addPlaces takes a list of positions with spaces between them.
func (found differences) addPlaces(e *pipeline.Event, relation int, positions []byte) {
	d := found[e]
	if d.places == nil {
		return
	}
	for position := range bytes.FieldsSeq(positions) {
		d.places[write.Place{Relation: relation, Position: wire.Int(position)}] = true
	}
	if len(d.places) > maxPlaces {
		found[e] = difference{verdict: d.verdict}
	}
}
