// Package fold keeps the table of a Fold, which has a row for each aggregate of an event log. It applies spans to the
// table, and compares the table with a replay of the log.
package fold

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/foldstate"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// maxLargeBytes bounds the large states that are in memory together.
const maxLargeBytes = 4 << 20

const (
	createTable = `create table %s (id text primary key, sequence bigint not null, state jsonb not null)`

	// readRows looks each id up in the index, also while the table's statistics still say that it is empty. It returns
	// the size of a large state in place of the state, unless $2 is set.
	readRows = `
select n - 1, sequence, case when wanted then state::text end, case when not wanted then octet_length(state::text) end
from unnest($1) with ordinality ids (k, n), lateral (
    select sequence, state, $2 or (pg_column_size(state) <= 1024 and pg_column_compression(state) is null) as wanted
    from %s where id = k limit 1) stored`

	insertRows = `insert into %s (id, sequence, state) select unnest($1), unnest($2), unnest($3)::jsonb`
	upsertRows = insertRows + ` on conflict (id) do update set sequence = excluded.sequence, state = excluded.state`
)

// CreateTable returns the SQL that creates a table with this unqualified name.
func CreateTable(name string) string { return fmt.Sprintf(createTable, wire.Quote(name)) }

// Table is a Fold's table.
type Table struct {
	Name pgx.Identifier
	// Target is the name under which events have their LogEntry.
	Target   string
	Function foldstate.Function
}

func (t Table) sql(format string) string { return fmt.Sprintf(format, t.Name.Sanitize()) }

// Row is an aggregate after some of its events. A walk stores it as JSON.
type Row struct {
	ID       string `json:"id"`
	Sequence int64  `json:"sequence"`
	// State is nil before the aggregate's first event.
	State []byte `json:"state"`
}

// aggregate is a row together with its events in one span.
type aggregate struct {
	Row
	events []*pipeline.Event
	// unread is the size of a large state that has not been read yet.
	unread int
}

// group returns the events' aggregates, in the order of their first events.
func (t Table) group(events []*pipeline.Event) (aggregates []*aggregate) {
	byID := map[string]*aggregate{}
	for len(events) > 0 {
		id, n := events[0].InLog(t.Target).Aggregate, 1
		for n < len(events) && events[n].InLog(t.Target).Aggregate == id {
			n++
		}
		if a := byID[id]; a != nil {
			a.events = append(a.events, events[:n]...)
		} else {
			byID[id] = &aggregate{Row: Row{ID: id}, events: events[:n:n]}
			aggregates = append(aggregates, byID[id])
		}
		events = events[n:]
	}
	return aggregates
}

// Apply folds events into their aggregates' rows. It keeps nothing in memory afterwards, so once the caller has rolled
// back after an error, no state has changed.
func (t Table) Apply(ctx context.Context, s *wire.Session, events []*pipeline.Event) error {
	aggregates := t.group(events)
	if err := t.read(ctx, s, aggregates, false); err != nil {
		return err
	}
	added, changed := t.newWriter(s, insertRows), t.newWriter(s, upsertRows)
	for i, a := range aggregates {
		if a.unread > 0 {
			if err := t.read(ctx, s, nextLarge(aggregates[i:]), true); err != nil {
				return err
			}
		}
		row, err := t.fold(a.Row, a.events, (*pipeline.LogEntry).Follows)
		switch {
		case err != nil:
		case a.State == nil:
			err = added.add(ctx, row)
		case row.Sequence != a.Sequence:
			err = changed.add(ctx, row)
		}
		if err != nil {
			return err
		}
		a.State = nil
		s.Heartbeat.Beat()
	}
	if err := added.flush(ctx); err != nil {
		return err
	}
	return changed.flush(ctx)
}

// fold returns a row after more events. follows says whether an event that comes after a sequence is to be applied.
// The error is the fault of a bad event.
func (t Table) fold(row Row, events []*pipeline.Event, follows func(*pipeline.LogEntry, int64) (bool, error)) (Row, error) {
	state, err := t.Function.Resume(row.State)
	if err != nil {
		fault := decoding.BadEvent(events[0], fmt.Errorf("its aggregate's row in %s is unreadable: %w", t.Name.Sanitize(), err))
		fault.Remedy = "If the state's type has changed, raise the Fold's Version and rebuild it. Otherwise run `tidemark verify --repair`"
		return row, fault
	}
	started := row.State != nil
	for _, e := range events {
		entry, applies := e.InLog(t.Target), true
		if started {
			applies, err = follows(entry, row.Sequence)
		}
		if applies {
			started, row.Sequence, err = true, entry.Sequence, state.Apply(e.Document)
		}
		if err != nil {
			return row, badEvent(e, err)
		}
	}
	row.State, err = state.JSON()
	if err != nil {
		return row, badEvent(events[len(events)-1], err)
	}
	return row, nil
}

// badEvent returns the fault for an event that has caused an error, whether or not that is marked as Permanent.
func badEvent(e *pipeline.Event, err error) error {
	if permanent := decoding.AsBadEvent(err); permanent != nil && permanent.Error() == err.Error() {
		err = permanent.Err
	}
	return decoding.BadEvent(e, err)
}

// read fills in the rows of the aggregates that have one.
func (t Table) read(ctx context.Context, s *wire.Session, aggregates []*aggregate, withLarge bool) error {
	ids := wire.NewTextArray()
	for _, a := range aggregates {
		ids.AddText(a.ID)
		a.unread = 0
	}
	query := wire.SQL(t.sql(readRows), ids.Param(), wire.Bool(withLarge)).Each(func(row wire.Row) {
		a := aggregates[wire.Int(row[0])]
		a.Sequence, a.State, a.unread = wire.Int(row[1]), row[2], int(wire.Int(row[3]))
	})
	return wire.Wrap("read the table "+t.Name.Sanitize(), s.Exec(ctx, query))
}

// nextLarge returns as many of the aggregates with unread states as fit in memory together, and at least one.
func nextLarge(aggregates []*aggregate) (next []*aggregate) {
	for i, size := 0, 0; i < len(aggregates) && size < maxLargeBytes; i++ {
		if a := aggregates[i]; a.unread > 0 {
			next, size = append(next, a), size+a.unread
		}
	}
	return next
}

// rowArrays holds rows as the three parameters of a statement.
type rowArrays struct {
	ids, sequences, states *wire.Array
	bytes                  int
}

func newRowArrays(rows ...Row) *rowArrays {
	r := &rowArrays{ids: wire.NewTextArray(), sequences: wire.NewBigintArray(), states: wire.NewTextArray()}
	for _, row := range rows {
		r.add(row)
	}
	return r
}

func (r *rowArrays) add(row Row) {
	r.ids.AddText(row.ID)
	r.sequences.AddBigint(row.Sequence)
	r.states.AddBytes(row.State)
	r.bytes += len(row.ID) + len(row.State)
}

func (r *rowArrays) statement(sql string) wire.Statement {
	return wire.SQL(sql, r.ids.Param(), r.sequences.Param(), r.states.Param())
}

// writer sends rows in statements of a bounded size, and does not wait for them.
type writer struct {
	table   Table
	session *wire.Session
	format  string
	rows    *rowArrays
}

func (t Table) newWriter(s *wire.Session, format string) *writer {
	return &writer{table: t, session: s, format: format, rows: newRowArrays()}
}

func (w *writer) add(ctx context.Context, row Row) error {
	w.rows.add(row)
	if w.rows.bytes < wire.StatementBytes {
		return nil
	}
	return w.flush(ctx)
}

func (w *writer) flush(ctx context.Context) error {
	if w.rows.ids.Len() == 0 {
		return nil
	}
	statement := w.rows.statement(w.table.sql(w.format))
	w.rows = newRowArrays()
	return w.session.Send(ctx, true, func(err error) error { return wire.Wrap("write the table "+w.table.Name.Sanitize(), err) }, statement)
}
