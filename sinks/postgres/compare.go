package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// chunk is a chunk of a walk that compares.
type chunk struct {
	walk    *walkRow
	mirror  *mirror
	repairs bool
}

// place is one of a document's rows: its parent's, at 0 in relation 0, or a child's.
type place struct {
	relation int
	position int64
}

// mend holds the places where a document's rows are not as they should be.
type mend map[place]bool

// difference is how one document's rows differ.
type difference struct {
	verdict verdict
	places  mend
}

// A row that was evicted was there, and was wrong.
const recordVerdicts = `
insert into tidemark.met as m (walk, key, verdict) select $1, unnest($2), nullif(unnest($3), '')
on conflict (walk, key) do update set verdict = case
    when m.verdict = 'evicted' and excluded.verdict = 'missing' then 'different'
    when m.verdict = 'evicted' and excluded.verdict is null then 'extra'
    else excluded.verdict end`

func (w *work) compareChunk(ctx context.Context, walk pipeline.Walk, events []pipeline.Event) error {
	row, m, err := w.openWalk(ctx, walk)
	if err != nil {
		return err
	}
	w.chunk = &chunk{walk: row, mirror: m, repairs: walk.Mode == pipeline.WalkRepair}
	w.park = w.park && w.chunk.repairs
	deliveries := make([]delivery, 0, len(events))
	var duplicates []delivery
	for i := range events {
		for _, r := range w.sink.routes[events[i].Match] {
			switch d := (delivery{event: &events[i], route: r}); {
			case r.target.mirror != m:
			case d.event.Defect != nil: // in a chunk that compares, it is the second document with an _id
				duplicates = append(duplicates, d)
			default:
				deliveries = append(deliveries, d)
			}
		}
	}
	if err := w.recordDuplicates(ctx, duplicates); err != nil {
		return err
	}
	if err := w.deliver(ctx, deliveries); err != nil {
		return err
	}
	const count = `update tidemark.walks set checked = checked + $2 where number = $1`
	return ownFault("record a walk", w.exec(ctx, sql(count, row.number, bigint(int64(len(events))))))
}

func (w *work) recordDuplicates(ctx context.Context, duplicates []delivery) error {
	events := make([]*pipeline.Event, len(duplicates))
	for i, d := range duplicates {
		events[i] = d.event
	}
	if err := w.record(ctx, events, func(*pipeline.Event) verdict { return duplicate }); err != nil || !w.park {
		return err
	}
	return w.setAside(ctx, duplicates, func(d delivery) string { return reason(d.event.Defect) })
}

func (w *work) record(ctx context.Context, events []*pipeline.Event, judge func(*pipeline.Event) verdict) error {
	if len(events) == 0 {
		return nil
	}
	keys, verdicts := newByteas(), newTexts()
	for _, e := range events {
		keys.addText(w.chunk.mirror.metKey(e))
		verdicts.addText(string(judge(e)))
	}
	return ownFault("record a walk", w.exec(ctx, sql(recordVerdicts, w.chunk.walk.number, keys.param(), verdicts.param())))
}

// compare judges a chunk's documents, and in a repair writes what differs. It passes over those that a
// change has met: their rows are that change's, which may be newer than the chunk.
func (w *writer) compare(ctx context.Context, r *route, events []*pipeline.Event) error {
	events, err := unmet(ctx, w.work, w.chunk.walk, events, w.m.metKey, false)
	if err != nil {
		return err
	}
	found, err := w.differences(ctx, events)
	if err != nil {
		return err
	}
	judge := func(e *pipeline.Event) verdict {
		if w.refused[e] != nil {
			return unfit
		}
		return found[e].verdict
	}
	if err := w.record(ctx, events, judge); err != nil || !w.chunk.repairs {
		return err
	}
	w.mends = map[*pipeline.Event]mend{}
	var wrong []*pipeline.Event
	for _, e := range events {
		if w.refused[e] != nil && !w.park {
			return w.refused[e]
		}
		if d := found[e]; d.verdict != right && w.refused[e] == nil {
			wrong = append(wrong, e)
			if d.verdict == different {
				w.mends[e] = d.places
			}
		}
	}
	if err := w.write(ctx, wrong); err != nil {
		return err
	}
	if err := w.recordUnrepaired(ctx, wrong, found); err != nil {
		return err
	}
	if err := w.record(ctx, slices.DeleteFunc(wrong, func(e *pipeline.Event) bool { return w.refused[e] == nil }), judge); err != nil {
		return err
	}
	return w.settle(ctx, r, events, w.refused)
}

// mayIgnoreWrites reports whether a statement can succeed on one of the tables without having its effect.
func (l *layout) mayIgnoreWrites() bool {
	return slices.ContainsFunc(l.tables, func(t *tableSQL) bool { return t.triggers || t.policies })
}

// recordUnrepaired compares the documents again after they were written, and records those that are still wrong.
func (w *writer) recordUnrepaired(ctx context.Context, written []*pipeline.Event, found map[*pipeline.Event]difference) error {
	if !w.layout.mayIgnoreWrites() {
		return nil
	}
	written = slices.DeleteFunc(slices.Clone(written), func(e *pipeline.Event) bool { return w.refused[e] != nil })
	left, err := w.differences(ctx, written)
	if err != nil {
		return err
	}
	wrong := slices.DeleteFunc(written, func(e *pipeline.Event) bool { return left[e].verdict == right })
	return w.record(ctx, wrong, func(e *pipeline.Event) verdict { return found[e].verdict.unrepaired() })
}

// differences has an entry for each document whose rows are wrong. Those that can have none are refused,
// whether by the mapping or by Postgres when it reads their values.
func (w *writer) differences(ctx context.Context, events []*pipeline.Event) (map[*pipeline.Event]difference, error) {
	found := map[*pipeline.Event]difference{}
	compare := func(ctx context.Context, p *piece, events []*pipeline.Event) ([]*pipeline.Event, error) {
		return w.comparePiece(ctx, p, events, found)
	}
	return found, sieve[*pipeline.Event]{
		try: func(part []*pipeline.Event) (refusal, err error) {
			return w.try(isBad, func() error { return w.inPieces(ctx, part, compare) })
		},
		refuse: func(e *pipeline.Event, refusal error) error {
			w.refused[e] = refusal
			return nil
		},
		wary: new(wariness),
	}.sift(events)
}

func (w *writer) comparePiece(
	ctx context.Context, p *piece, events []*pipeline.Event, found map[*pipeline.Event]difference,
) ([]*pipeline.Event, error) {
	byID, unwanted := map[string]*pipeline.Event{}, map[*pipeline.Event]bool{}
	ids, counts := make([]*array, len(p.rows)), make([]*array, len(p.rows))
	for i := range p.rows {
		ids[i], counts[i] = w.m.newIDs(), newBigints()
	}
	for ; len(events) > 0 && !p.full(); events = events[1:] {
		e := events[0]
		hasID, refusal := p.add(e)
		if refusal != nil {
			w.refused[e] = refusal
		}
		if !hasID {
			continue
		}
		byID[w.m.idText(p.id)] = e
		if p.added(0) == 0 {
			unwanted[e] = true
		}
		for i := range p.rows {
			if i > 0 || unwanted[e] {
				ids[i].addField(p.id)
				counts[i].addBigint(int64(p.added(i)))
			}
		}
	}
	p.replaced = 0 // nothing is written
	var statements []statement
	for i, t := range w.layout.tables {
		statements = append(statements, statement{t.differing, t.params(p.rows[i])}, sql(t.surplus, ids[i].param(), counts[i].param()))
	}
	results, err := w.run(ctx, statements...)
	if err != nil {
		return nil, fmt.Errorf("compare the table %s: %w", w.m.name(), err)
	}
	for n, rows := range results { // the parent's come first, and decide the verdict
		for _, row := range rows {
			e := byID[string(row[0])]
			d, ok := found[e]
			if !ok {
				d = difference{verdict: different, places: mend{}}
				if unwanted[e] {
					d.verdict = extra
				} else if n == 0 && !isTrue(row[2]) {
					d.verdict = missing
				}
				found[e] = d
			}
			d.places[place{n / 2, integer(row[1])}] = true
		}
	}
	return events, nil
}
