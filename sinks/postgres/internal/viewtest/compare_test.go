package viewtest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// rows returns a query's rows as text, in sorted order and with duplicates. Text shows what = does not, such as a scale.
func (h *harness) rows(query string, anyScale ...string) []string {
	h.Helper()
	row := "r"
	if len(anyScale) > 0 {
		var values []string
		for _, column := range h.columns(query) {
			name, _, _ := strings.Cut(column, " ")
			if slices.Contains(anyScale, name) {
				name = "trim_scale(" + name + ")"
			}
			values = append(values, name)
		}
		row = "row(" + strings.Join(values, ", ") + ")"
	}
	var batch pgx.Batch
	var all []string
	batch.Queue(`set local jit = off`) // The tables have no statistics, so Postgres takes them for large ones.
	batch.Queue(fmt.Sprintf("select %s::text from (%s) r", row, query)).Query(func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	if err := h.pool.SendBatch(h.Context(), &batch).Close(); err != nil {
		h.Fatalf("%v\nin %s", err, query)
	}
	slices.Sort(all)
	return all
}

// columns returns the name and the type of each of a query's columns.
func (h *harness) columns(query string) (columns []string) {
	h.Helper()
	conn, err := h.pool.Acquire(h.Context())
	h.must(err)
	defer conn.Release()
	statement, err := conn.Conn().Prepare(h.Context(), "", query)
	h.must(err)
	for _, field := range statement.Fields {
		columns = append(columns, fmt.Sprint(field.Name, " ", field.DataTypeOID))
	}
	return columns
}

// compareColumns checks that none of a view's bookkeeping is visible.
func (h *harness) compareColumns(v *view) {
	h.Helper()
	if got, want := h.columns("table "+v.name), h.columns(v.sql); !slices.Equal(got, want) {
		h.Fatalf("the view has the columns %q, and its query %q:\n%s", got, want, v.sql)
	}
}

// compareViews fails the test unless each filled view has exactly its query's rows. It refreshes the full ones first.
func (h *harness) compareViews() {
	h.Helper()
	for _, v := range h.views {
		if !v.filled {
			continue
		}
		if v.full {
			h.must(h.sink.RefreshView(h.Context(), v.name, 0))
		}
		got, want := h.rows("table "+v.name, v.anyScale...), h.rows(v.sql, v.anyScale...)
		if !slices.Equal(got, want) {
			message := fmt.Sprintf("%s is wrong. Its query is\n\t%s\nIt lacks %s\nand has too many of %s\nThe right answer was %s\nbefore %s%s",
				v.name, v.sql, without(want, got), without(got, want), v.answer, h.lastWrite, h.describeInputs(v))
			h.Fatal(strings.ReplaceAll(message, longText, "..."))
		}
		v.noteAnswer(want)
	}
}

func (v *view) noteAnswer(rows []string) {
	answer := fmt.Sprint(rows)
	if v.answer != "" && answer != v.answer {
		v.changes++
	}
	v.answer, v.hadRows = answer, v.hadRows || strings.Trim(answer, "[](), ") != ""
}

// without returns the difference of two multisets.
func without(rows, others []string) []string {
	rows = slices.Clone(rows)
	for _, other := range others {
		if i := slices.Index(rows, other); i >= 0 {
			rows = slices.Delete(rows, i, i+1)
		}
	}
	return rows
}

// describeInputs lists the rows of the tables that a view's query names.
func (h *harness) describeInputs(v *view) string {
	var description strings.Builder
	for _, table := range h.rows(`select tablename from pg_tables where schemaname = 'public'`) {
		name := strings.Trim(table, "()")
		if strings.Contains(v.sql, " "+name) {
			fmt.Fprintf(&description, "\n%s now has %s", name, h.rows("table "+name))
		}
	}
	return description.String()
}

// want checks a view's rows, so that a fixed case is known to reach the state that it is about.
func (h *harness) want(name, rows string) {
	h.Helper()
	if got := strings.Join(h.rows("table "+name), " "); got != rows {
		h.Fatalf("%s has %s, want %s", name, got, rows)
	}
}
