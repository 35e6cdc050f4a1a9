package view

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	recordFormat = 1

	readHome    = `select current_schema(), to_regclass('tidemark.views') is not null`
	readRecords = `
select record, stream_group, kept, rank, (select reason from tidemark.view_marks m where m.key = v.key limit 1),
       (extract(epoch from refreshed_at) * 1000000)::bigint
from tidemark.views v order by rank, key`
	readPlan     = `select plan from tidemark.views where key = $1`
	updateRecord = `update tidemark.views set record = $2::json, kept = $3 where key = $1`
	updateRank   = `update tidemark.views set rank = $2 where key = $1`
	addMark      = `insert into tidemark.view_marks values ($1, $2)`

	// clearMarks must come before the view's query is run. A mark that it does not remove is then from a transaction that
	// the query may not see.
	clearMarks  = `delete from tidemark.view_marks where ctid = any(array(select ctid from tidemark.view_marks where key = $1 for update skip locked))`
	forgetMarks = `select set_config('tidemark.marked_views', '', true)`

	lockView = `select pg_advisory_xact_lock(hashtextextended('tidemark view ' || $1, 0))`
)

// record is what is stored about a view, apart from its plan.
type record struct {
	Format int            `json:"format"`
	Target string         `json:"target"`
	Table  pgx.Identifier `json:"table"`
	// Mapping, Version, Full and Reads are as in pipeline.ViewState.
	Mapping string   `json:"mapping"`
	Version int      `json:"version,omitempty"`
	Full    bool     `json:"full,omitempty"`
	Reads   []string `json:"reads"`
	// Inputs is that of the compiled plan.
	Inputs map[string]string `json:"inputs"`

	// Shape is that of the view's table, and Staged identifies a new table that waits to take its place.
	Shape  string `json:"shape"`
	Staged string `json:"staged,omitempty"`
	// Layouts holds, by name, what readLayout gave for the view's table and its hidden tables when they were made.
	Layouts map[string]string `json:"layouts"`
	// Objects lists what has been made to keep the view, and Indexes the quoted names of the indexes that its upkeep relies on.
	Objects []object `json:"objects,omitempty"`
	Indexes []string `json:"indexes,omitempty"`
	// Masks has an entry for each mirror that the view reads, directly or not, with the masked paths that its rows had.
	Masks map[string][]string `json:"masks,omitempty"`
	// KnownMasks is what declaredMasks gave when the view was last filled or emptied.
	KnownMasks []string `json:"known_masks,omitempty"`

	group string
	kept  bool
	rank  int
	// mark is the reason of one of the view's marks, or "" if it has none.
	mark      string
	refreshed time.Time
}

func (r *record) key() string { return keyOf(r.Table) }

// hasDefinition reports whether the view was filled by the definition that v has. The record may be nil.
func (r *record) hasDefinition(v *View) bool {
	return r != nil && r.Target == v.Name && r.Mapping == v.Mapping && r.Version == v.Version
}

func (r *record) reads(table pgx.Identifier) bool {
	_, ok := r.Inputs[table.Sanitize()]
	return ok
}

func (r *record) update() wire.Statement {
	return wire.SQL(updateRecord, wire.Text(r.key()), wire.Text(ledger.Encode(r)), wire.Bool(r.kept))
}

// plan reads the stored plan.
func (r *record) plan(ctx context.Context, s *wire.Session) (*compiled, error) {
	rows, err := s.Query(ctx, readPlan, wire.Text(r.key()))
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("the record of the view %s has been deleted", r.Target)
	}
	c := &compiled{table: r.Table, inputs: r.Inputs, reads: r.Reads}
	return c, ledger.Decode(rows[0][0], &c.Plan, viewplan.Format, "the plan of the view "+r.Target)
}

// store is one reading of tidemark.views.
type store struct {
	// home is the schema of the views whose names have none.
	home string
	// records is in the order of the ranks.
	records []*record
}

// readStore works with any version of the schema, and with none.
func readStore(ctx context.Context, s *wire.Session) (*store, error) {
	rows, err := s.Query(ctx, readHome)
	if err != nil {
		return nil, err
	}
	st := &store{home: string(rows[0][0])}
	if !wire.IsTrue(rows[0][1]) {
		return st, nil
	}
	rows, err = s.Query(ctx, readRecords)
	for _, row := range rows {
		r := &record{group: string(row[1]), kept: wire.IsTrue(row[2]), rank: int(wire.Int(row[3])), mark: string(row[4]), refreshed: time.UnixMicro(wire.Int(row[5]))}
		if err := ledger.Decode(row[0], r, recordFormat, "a record of tidemark.views"); err != nil {
			return nil, err
		}
		st.records = append(st.records, r)
	}
	return st, err
}

func (st *store) find(matches func(*record) bool) *record {
	if at := slices.IndexFunc(st.records, matches); at >= 0 {
		return st.records[at]
	}
	return nil
}

// of returns the record of the view's table, or nil.
func (st *store) of(v *View) *record {
	return st.find(func(r *record) bool { return slices.Equal(r.Table, v.table(st.home)) })
}

// isVisible reports whether the record's target names its table in this session too.
func (st *store) isVisible(r *record) bool {
	return r.Target == strings.Join(r.Table, ".") || r.Table[0] == st.home
}

// kept returns the record of the kept view with this target's name, or nil.
func (st *store) kept(target string) *record {
	return st.find(func(r *record) bool { return r.kept && r.Target == target && st.isVisible(r) })
}

// readersOf returns the kept views that read a table themselves.
func (st *store) readersOf(table pgx.Identifier) []*record {
	return slices.DeleteFunc(slices.Clone(st.records), func(r *record) bool { return !r.kept || !r.reads(table) })
}

// rerank returns the statements that put each of the group's views after those that it reads.
func (st *store) rerank(group string) (statements []wire.Statement) {
	ranks := map[*record]int{}
	for range st.records { // no chain of views is longer than that
		for _, input := range st.records {
			for _, reader := range st.readersOf(input.Table) {
				ranks[reader] = max(ranks[reader], ranks[input]+1)
			}
		}
	}
	for _, r := range st.records {
		if r.group == group && r.rank != ranks[r] {
			statements = append(statements, wire.SQL(updateRank, wire.Text(r.key()), wire.Bigint(int64(ranks[r]))))
		}
	}
	return statements
}

func clearMarksOf(key string) []wire.Statement {
	return []wire.Statement{wire.SQL(clearMarks, wire.Text(key)), wire.SQL(forgetMarks)}
}
