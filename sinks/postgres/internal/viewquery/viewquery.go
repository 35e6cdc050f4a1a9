// Package viewquery has Postgres check a view's query, and describe its columns and what it reads. It needs no SQL parser.
package viewquery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// MaxBytes limits the length of a query.
const MaxBytes = 64 << 10

// probe is the temporary view through which Postgres describes the query.
const probe = "pg_temp.tidemark_query"

// Description is what Postgres knows about a query.
type Description struct {
	// Plan is the plan of a full view.
	Plan viewplan.Plan
	// Aggregates and SetFunctions hold the names, without a schema, of the aggregates and of the set-returning functions
	// that the query calls.
	Aggregates, SetFunctions map[string]bool
}

// Describe checks a view's query, and leaves nothing behind in the connection's transaction.
func Describe(ctx context.Context, conn *pgx.Conn, view viewplan.Definition) (*Description, error) {
	if len(view.SQL) > MaxBytes {
		return nil, &viewplan.RefusalError{
			Reason: fmt.Sprintf("the query has %d bytes, and the limit is %d", len(view.SQL), MaxBytes),
			Remedy: "Move parts of it into views of their own",
		}
	}
	d := &Description{Plan: viewplan.Plan{Format: viewplan.Format, Key: view.Key}}
	err := Try(ctx, conn, func() error {
		// The extended protocol takes only one statement, and Postgres allows only a select in a view.
		_, err := conn.PgConn().ExecParams(ctx, "create view "+probe+" as\n"+view.SQL, nil, nil, nil, nil).Close()
		if err != nil {
			return RefusalOf(err, "Postgres rejects the query", "Write one select that Postgres accepts, with a different name for each column")
		}
		return d.read(ctx, conn)
	})
	if err != nil {
		return nil, err
	}
	if err := d.check(view); err != nil {
		return nil, err
	}
	return d, nil
}

const (
	selectSettings = `
select jsonb_object_agg(name, current_setting(name))
from unnest(array['search_path', 'TimeZone', 'DateStyle', 'IntervalStyle', 'bytea_output', 'lc_monetary', 'lc_numeric', 'lc_time',
                  'default_text_search_config']) name`

	selectInputs = `
select distinct array[n.nspname::text, c.relname::text]
from pg_rewrite r
join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid and d.refclassid = 'pg_class'::regclass
join pg_class c on c.oid = d.refobjid and c.oid <> r.ev_class and c.relkind <> 'c'
join pg_namespace n on n.oid = c.relnamespace
where r.ev_class = '` + probe + `'::regclass
order by 1`

	// With only pg_catalog in the search path, Postgres prints the schema of every other name.
	printingSettings = `set local search_path = pg_catalog; set local standard_conforming_strings = on; set local extra_float_digits = 1`
)

func (d *Description) read(ctx context.Context, conn *pgx.Conn) error {
	plan := &d.Plan
	if err := conn.QueryRow(ctx, selectSettings, pgx.QueryExecModeExec).Scan(&plan.Settings); err != nil {
		return err
	}
	// Rows are compared as text, so a float must be printed exactly.
	plan.Settings["extra_float_digits"], plan.Settings["standard_conforming_strings"] = "1", "on"
	if _, err := conn.Exec(ctx, printingSettings); err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, "select pg_get_viewdef('"+probe+"'::regclass)", pgx.QueryExecModeExec).Scan(&plan.Query); err != nil {
		return err
	}
	plan.Query = strings.TrimSuffix(strings.TrimSpace(plan.Query), ";")
	plan.Fill = plan.Query
	columns, err := Columns(ctx, conn, probe)
	if err != nil {
		return err
	}
	plan.Columns = columns
	rows, _ := conn.Query(ctx, selectInputs, pgx.QueryExecModeExec) // CollectRows returns the error.
	tables, err := pgx.CollectRows(rows, pgx.RowTo[[]string])
	if err != nil {
		return err
	}
	for _, table := range tables {
		plan.Inputs = append(plan.Inputs, viewplan.Input{Table: table})
	}
	return d.readFunctions(ctx, conn)
}

func (d *Description) check(view viewplan.Definition) error {
	switch {
	case len(d.Plan.Inputs) == 0:
		return &viewplan.RefusalError{Reason: "the query reads no table", Remedy: "Select from one of the sink's tables or views"}
	case len(d.Plan.Columns) == 0:
		return &viewplan.RefusalError{Reason: "the query has no columns", Remedy: "Select at least one"}
	}
	var names []string
	for _, column := range d.Plan.Columns {
		names = append(names, column.Name)
	}
	for _, name := range view.Key {
		if !slices.Contains(names, name) {
			return &viewplan.RefusalError{
				Reason: fmt.Sprintf("the key has %q, which is not a column of the query", name),
				Remedy: "Choose among " + strings.Join(names, ", "),
			}
		}
	}
	return checkTimeLiterals(view.SQL, d.Plan.Query)
}

const selectColumns = `
select a.attname::text,
       format_type(a.atttypid, a.atttypmod) || case when a.attcollation <> t.typcollation then ' collate ' || a.attcollation::regcollation else '' end
from pg_attribute a join pg_type t on t.oid = a.atttypid
where a.attrelid = $1::regclass and a.attnum > 0 and not a.attisdropped
order by a.attnum`

// Columns returns the columns of the table or view whose name is given as SQL.
func Columns(ctx context.Context, conn *pgx.Conn, table string) ([]viewplan.Column, error) {
	rows, _ := conn.Query(ctx, selectColumns, pgx.QueryExecModeExec, table) // CollectRows returns the error.
	return pgx.CollectRows(rows, pgx.RowToStructByPos[viewplan.Column])
}

// Try runs f in the connection's transaction, and then rolls back all that f has done.
func Try(ctx context.Context, conn *pgx.Conn, f func() error) error {
	if _, err := conn.Exec(ctx, "savepoint tidemark_try"); err != nil {
		return err
	}
	err := f()
	if _, undone := conn.Exec(ctx, "rollback to savepoint tidemark_try; release savepoint tidemark_try"); undone != nil {
		return errors.Join(undone, err)
	}
	return err
}

// RefusalOf returns a *viewplan.RefusalError if err says that a statement is wrong. It returns any other error as it is.
func RefusalOf(err error, reason, remedy string) error {
	var rejected *pgconn.PgError
	if !errors.As(err, &rejected) || rejected.Code == "42501" { // insufficient_privilege
		return err
	}
	switch rejected.Code[:2] {
	case "0A", "22", "3F", "42", "54": // not supported, a wrong literal, no such schema, wrong SQL, too complex
		if rejected.Hint != "" {
			remedy += ". " + strings.TrimSuffix(rejected.Hint, ".")
		}
		return &viewplan.RefusalError{Reason: reason + ": " + rejected.Message, Remedy: remedy}
	}
	return err
}
