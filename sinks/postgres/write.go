package postgres

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// write stores the rows of events that each have a key of their own, as a rule in one round trip.
func (w *writer) write(ctx context.Context, events []*pipeline.Event) error {
	switch {
	case !w.layout.anyOrder:
		return w.writeInOrder(ctx, events)
	case !w.park:
		return w.store(ctx, events)
	}
	for round := 0; len(events) > 0; round++ { // the first round only suspects
		waiting, refusals, err := w.storeWhatFits(ctx, events, round == 0)
		if err != nil {
			return err
		}
		if len(waiting) == len(events) && round > 0 {
			w.m.wary.items.Store(waryFor)
			maps.Copy(w.refused, refusals)
			break
		}
		events = waiting
	}
	return nil
}

// fewRows that have been refused before are tried one by one.
const fewRows = 16

// storeWhatFits returns the events whose rows Postgres refuses for now or, the first time, seems to.
func (w *writer) storeWhatFits(
	ctx context.Context, events []*pipeline.Event, first bool,
) (waiting []*pipeline.Event, refusals map[*pipeline.Event]error, err error) {
	refusals = map[*pipeline.Event]error{}
	rows := sieve[*pipeline.Event]{
		try: func(part []*pipeline.Event) (refusal, err error) {
			return w.try(isBad, func() error { return w.store(ctx, part) })
		},
		refuse: func(e *pipeline.Event, refusal error) error {
			waiting, refusals[e] = append(waiting, e), refusal
			return nil
		},
		wary: &w.m.wary,
	}
	size := len(events)
	if first {
		rows.suspect = w.m.suspect
	} else if size <= fewRows {
		size = 1
	}
	for part := range slices.Chunk(events, size) {
		if err := rows.sift(part); err != nil {
			return nil, nil, err
		}
	}
	return waiting, refusals, nil
}

// store writes all the rows, or fails, which may show only when the session next waits.
func (w *writer) store(ctx context.Context, events []*pipeline.Event) error {
	if w.copies(events) {
		if refusal, err := w.try(isTaken, func() error { return w.inPieces(ctx, events, w.copyPiece) }); refusal == nil {
			return err
		}
	}
	byKey := slices.Clone(events) // Postgres is quicker on neighbours in the index
	slices.SortFunc(byKey, func(a, b *pipeline.Event) int { return strings.Compare(a.Key, b.Key) })
	err := w.inPieces(ctx, byKey, w.upsertPiece)
	if err != nil && isBad(err) && !w.park {
		return cmp.Or(w.m.firstRefusal(events), err) // a halt is at the source's first bad event
	}
	return err
}

// sender writes as many of the events as make a piece, and returns the others.
type sender func(context.Context, *piece, []*pipeline.Event) ([]*pipeline.Event, error)

func (w *writer) inPieces(ctx context.Context, events []*pipeline.Event, send sender) (err error) {
	p := w.m.newPiece()
	for len(events) > 0 {
		events, err = send(ctx, p, events)
		if err != nil {
			return err
		}
		p.reset()
	}
	if p.replaced > 0 { // those of rows that are refused do not count
		if err := w.collect(); err != nil {
			return err
		}
	}
	w.m.replaced.Add(int64(p.replaced))
	p.free()
	return nil
}

// encode adds an event to the piece, unless it is bad.
func (w *writer) encode(p *piece, e *pipeline.Event) error {
	hasID, refusal := p.add(e)
	switch {
	case refusal != nil && (!w.park || w.queued):
		return refusal
	case refusal != nil:
		w.refused[e] = refusal
	case hasID:
		w.arrange(p, e)
	}
	return nil
}

// arrange records what must become of the stored children of the document that was last added to the piece.
func (w *writer) arrange(p *piece, e *pipeline.Event) {
	if w.layout.keepsChildren {
		p.noteLengths()
	}
	if places, partly := w.mends[e]; partly {
		p.only(places)
	} else if len(p.rows) > 1 {
		p.cleared.addField(p.id)
	}
}

func (w *writer) upsertPiece(ctx context.Context, p *piece, events []*pipeline.Event) ([]*pipeline.Event, error) {
	for ; len(events) > 0 && p.size() < quickPieceBytes; events = events[1:] {
		if err := w.encode(p, events[0]); err != nil {
			return nil, err
		}
	}
	statements := w.clearChildren(p)
	switch parent := w.layout.tables[0]; {
	case p.gone.length > 0:
		statements = append(statements, statement{parent.replace, append(parent.params(p.rows[0]), p.gone.param())})
	case p.rows[0].Count > 0:
		statements = append(statements, statement{parent.upsert, parent.params(p.rows[0])})
	}
	return events, w.send(ctx, w.m.failed, append(statements, w.writeChildren(p)...)...)
}

// clearChildren returns the deletes that come before writeChildren. A child with nothing of the user's attached
// loses all of a document's rows, which is quickest. Any other loses only those beyond the array's end.
func (w *writer) clearChildren(p *piece) (statements []statement) {
	for i, child := range w.layout.tables {
		switch {
		case i == 0:
		case child.keepsRows():
			if p.lengths != nil {
				statements = append(statements, sql(child.trim, p.lengths.ids.param(), p.lengths.of[i].param()))
			}
		default:
			if p.cleared.length > 0 {
				statements = append(statements, sql(child.remove, p.cleared.param()))
			}
			if stale, ok := p.stale[i]; ok {
				statements = append(statements, sql(child.removeAt, stale[0].param(), stale[1].param()))
			}
		}
	}
	return statements
}

func (w *writer) writeChildren(p *piece) (statements []statement) {
	for i, child := range w.layout.tables {
		if i == 0 || p.rows[i].Count == 0 {
			continue
		}
		query := child.insert
		if child.keepsRows() {
			query = child.upsert
		}
		statements = append(statements, statement{query, child.params(p.rows[i])})
	}
	return statements
}
