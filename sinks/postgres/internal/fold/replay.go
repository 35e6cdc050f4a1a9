package fold

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A verify or a repair reads the log by aggregate, and folds each from the zero state. A chunk has a position in the
// stream, so an aggregate that ends within it must equal its row at that moment, however many writes there are.
//
// A chunk's last aggregate may go on in the next chunk. It is carried in the walk's record, and judged once another
// aggregate or the sweep follows. Events that the stream applies to it meanwhile are folded into a second copy.

const carriedFormat = 1

// These are the values of ledger.Walk.Swept. Its Place holds the carried aggregate, and then the sweep's last id.
const (
	readingChunks = iota
	sweepingTable
)

// replayed is an aggregate as far as it has been replayed.
type replayed struct {
	Row
	// Failed says that one of its events is bad, so its state is unknown.
	Failed bool `json:"failed,omitempty"`
}

// carried is the last aggregate of the last chunk.
type carried struct {
	Format int      `json:"format"`
	Read   replayed `json:"read"`
	// Live is Read together with the stream's events since that chunk, if there are any. They begin at FirstLive. It is
	// right only if the log has no event between the two, which the next chunk shows.
	Live      *replayed `json:"live,omitempty"`
	FirstLive int64     `json:"first_live,omitempty"`
}

// latest returns the aggregate on the assumption that no event is missing from it.
func (c *carried) latest() replayed {
	if c.Live != nil {
		return *c.Live
	}
	return c.Read
}

// Replay is a walk that compares a Table with its log, as one call on an attempt sees it.
type Replay struct {
	table   Table
	repairs bool
	tx      *ledger.Tx
	record  *ledger.Walk
	carried *carried // nil before the first aggregate and after the last
}

// OpenReplay reads the walk's record from the ledger.
func (t Table) OpenReplay(ctx context.Context, tx *ledger.Tx, walk pipeline.Walk) (*Replay, error) {
	record, err := tx.OpenWalk(ctx, walk)
	if err != nil {
		return nil, err
	}
	r := &Replay{table: t, repairs: walk.Mode == pipeline.WalkRepair, tx: tx, record: record}
	if record.Comparing() && record.Swept == readingChunks && record.Place != nil {
		r.carried = new(carried)
		err = ledger.Decode(record.Place, r.carried, carriedFormat, "tidemark.walks")
	}
	return r, err
}

func (r *Replay) saveCarried(ctx context.Context) error {
	r.carried.Format = carriedFormat
	r.record.Place = []byte(ledger.Encode(r.carried))
	return r.record.Save(ctx)
}

// advance returns an aggregate after those of the events that it does not have yet.
func (r *Replay) advance(from replayed, events []*pipeline.Event) replayed {
	hasDefect := func(e *pipeline.Event) bool { return e.InLog(r.table.Target).Defect != nil }
	if !from.Failed && !slices.ContainsFunc(events, hasDefect) {
		row, err := r.table.fold(from.Row, events, func(e *pipeline.LogEntry, last int64) (bool, error) { return e.Sequence > last, nil })
		if err == nil {
			return replayed{Row: row}
		}
	}
	return replayed{Row: Row{ID: from.ID}, Failed: true}
}

// Chunk replays a chunk, and judges the aggregates that end in it or before it.
func (r *Replay) Chunk(ctx context.Context, chunk []pipeline.Event) error {
	events, keyless := make([]*pipeline.Event, 0, len(chunk)), map[string]ledger.Verdict{}
	for i := range chunk {
		if e := &chunk[i]; e.InLog(r.table.Target).NoAggregate {
			keyless[ledger.RowlessKey(e.Key)] = ledger.Unfit
		} else {
			events = append(events, e)
		}
	}
	var ended []replayed
	size := 0
	for _, a := range r.table.group(events) {
		from := replayed{Row: Row{ID: a.ID}}
		switch c := r.carried; {
		case c == nil:
		case c.Read.ID != a.ID:
			ended, size = append(ended, c.latest()), size+len(c.latest().State)
		case c.Live != nil && a.events[0].InLog(r.table.Target).Sequence < c.FirstLive: // the walk will read the live events too
			from = c.Read
		default:
			from = c.latest()
		}
		r.carried = &carried{Read: r.advance(from, a.events)}
		r.tx.Session.Heartbeat.Beat()
		if size >= wire.StatementBytes {
			if err := r.judge(ctx, ended); err != nil {
				return err
			}
			ended, size = nil, 0
		}
	}
	err := r.judge(ctx, ended)
	if err == nil {
		err = r.record.RecordRows(ctx, keyless)
	}
	if err == nil && r.carried != nil {
		err = r.saveCarried(ctx)
	}
	if err != nil {
		return err
	}
	return r.record.CountChecked(ctx, len(chunk))
}

// Met takes the changes that the stream has just given to the table. Their rows are not extra, wherever the walk is.
func (r *Replay) Met(ctx context.Context, changes []*pipeline.Event) error {
	if !r.record.Comparing() {
		return nil
	}
	var ids []string
	for _, a := range r.table.group(slices.DeleteFunc(slices.Clone(changes), func(e *pipeline.Event) bool {
		entry := e.InLog(r.table.Target)
		return entry == nil || entry.Defect != nil
	})) {
		ids = append(ids, a.ID)
		if c := r.carried; c != nil && c.Read.ID == a.ID {
			if err := r.followCarried(ctx, a.events); err != nil {
				return err
			}
		}
	}
	return r.record.MeetRows(ctx, ids)
}

func (r *Replay) followCarried(ctx context.Context, events []*pipeline.Event) error {
	c := r.carried
	first := slices.IndexFunc(events, func(e *pipeline.Event) bool { return e.InLog(r.table.Target).Sequence > c.latest().Sequence })
	if first < 0 {
		return nil
	}
	if c.Live == nil {
		c.FirstLive = events[first].InLog(r.table.Target).Sequence
	}
	c.Live = new(r.advance(c.latest(), events[first:]))
	return r.saveCarried(ctx)
}

// judge records a verdict for each aggregate, and in a repair writes the rows that differ. An aggregate with a bad or a
// parked event is unfit and left as it is, because its row rightly lacks that event and those after it.
func (r *Replay) judge(ctx context.Context, ended []replayed) error {
	parked, err := r.findParked(ctx, ended)
	if err != nil {
		return err
	}
	verdicts := make(map[string]ledger.Verdict, len(ended))
	var rows []Row
	for _, a := range ended {
		verdicts[a.ID] = ledger.Unfit
		if !a.Failed && !parked[parking.AggregateQueue(a.ID)] {
			verdicts[a.ID], rows = ledger.Correct, append(rows, a.Row)
		}
	}
	wrong, err := r.findWrong(ctx, rows, func(id string, verdict ledger.Verdict) { verdicts[id] = verdict })
	if err == nil && r.repairs {
		err = r.write(ctx, wrong)
		if err == nil { // a trigger may have undone the write
			_, err = r.findWrong(ctx, wrong, func(id string, _ ledger.Verdict) { verdicts[id] = verdicts[id].Unrepaired() })
		}
	}
	if err != nil {
		return err
	}
	return r.record.RecordRows(ctx, verdicts)
}

// findParked returns those of the aggregates' queues in which an event waits.
func (r *Replay) findParked(ctx context.Context, aggregates []replayed) (map[string]bool, error) {
	if len(aggregates) == 0 || !r.tx.AnyParked() {
		return nil, nil
	}
	queues := make([]string, len(aggregates))
	for i, a := range aggregates {
		queues[i] = parking.AggregateQueue(a.ID)
	}
	found, err := r.tx.ParkedAmong(ctx, r.table.Target, queues)
	parked := map[string]bool{}
	for _, d := range found {
		parked[d.Key] = true
	}
	return parked, err
}

const findDifferent = `
select n - 1, stored.found is null
from unnest($1, $2, $3) with ordinality want (id, sequence, state, n)
left join lateral (select true as found, sequence, state from %s where id = want.id limit 1) stored on true
where (stored.sequence, stored.state) is distinct from (want.sequence, want.state::jsonb)`

// findWrong returns the rows that the table lacks or has differently, and reports each with its verdict.
func (r *Replay) findWrong(ctx context.Context, rows []Row, report func(id string, verdict ledger.Verdict)) (wrong []Row, err error) {
	if len(rows) == 0 {
		return nil, nil
	}
	err = r.tx.Session.Exec(ctx, newRowArrays(rows...).statement(r.table.sql(findDifferent)).Each(func(found wire.Row) {
		row, verdict := rows[wire.Int(found[0])], ledger.Different
		if wire.IsTrue(found[1]) {
			verdict = ledger.Missing
		}
		wrong = append(wrong, row)
		report(row.ID, verdict)
	}))
	return wrong, wire.InternalFault("compare the table "+r.table.Name.Sanitize(), err)
}

func (r *Replay) write(ctx context.Context, rows []Row) error {
	if len(rows) == 0 {
		return nil
	}
	return wire.InternalFault("repair the table "+r.table.Name.Sanitize(), r.tx.Session.Exec(ctx, newRowArrays(rows...).statement(r.table.sql(upsertRows))))
}
